//! What routers seal: envelopes for the log, and receipts for publishers.
//!
//! A frame of the log is a length, the byte 2, the generation of the key, a token of that generation, and a
//! sealed record. That holds a [`Header`], [`Details`] and a publication's packed messages. In the first
//! release's frames the sealed record, which begins with the byte 1, follows the length at once, and has no details.

use alloc::{format, rc::Rc, string::String, vec::Vec};
use core::{mem, ops::Range};

use cloister_matcher::HeaderRef;
use cloister_runtime::{
    Refusal,
    capabilities::keys::Keys,
    codec::{decode, encode, take},
};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::{
    place::{Clock, Mark, Serial},
    revocations::Page,
};
use crate::protocol::{Message, Stamp, pack, unpack_bytes};

/// The purpose of the key, which every router derives from the root key.
const KEY: &str = "pubsub cluster";
/// The contexts for sealing. Each ends with the version of its format.
const FIRST_ENVELOPE: &[u8] = b"cloister pubsub envelope 1";
const ENVELOPE: &[u8] = b"cloister pubsub envelope 2";
const RECEIPT: &[u8] = b"cloister pubsub receipt 1";
const VERSION: u8 = 2;
const TOKEN_BYTES: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Header {
    pub router: u8,
    pub serial: Serial,
    /// The publications that come before it in the log. A reader that lacks one has a gap.
    pub after: Clock,
    /// The revocations that its router knew. A router that lacks one delivers nothing.
    pub revocations: Clock,
    pub body: Body,
}

/// It is stored, so variants are only ever appended. A single router has only publications.
#[derive(Serialize, Deserialize)]
pub enum Body {
    Publication {
        /// Whose grant it came with, and when that was issued.
        publisher: String,
        issued_us: u64,
        /// The stamp of its first message.
        origin: u128,
        first: u64,
    },
    /// Shows readers that nothing is missing, and its router how far the stream has come.
    Beat {
        /// Asks for the revocations that the header does not name.
        is_lacking: bool,
    },
    Revocations(Page),
    /// Packed changes of the state follow, for the other routers to apply.
    Changes,
    /// Asks for a copy of the named inboxes, since its router has missed changes.
    CopyWanted,
    /// Packed changes follow, which are this page of such a copy.
    Copy {
        page: u64,
        is_last: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub struct Details {
    /// When it was sealed, by the witness's clock where there is one.
    pub published_ms: Option<u64>,
    /// The same by its router's clock. The witness's time is that of the last round, which may be old.
    pub sealed_ms: u64,
    /// The envelopes of changes that its router had sent or applied.
    pub shared: Clock,
    /// Stands for the idempotency key under which it was published.
    pub key: Option<u128>,
    /// Packed changes that a cluster's routers apply if, and only if, the stream has this publication.
    #[serde(with = "serde_bytes")]
    pub changes: Vec<u8>,
}

/// An envelope in the clear, and how far its messages have been routed.
pub struct Envelope {
    pub header: Header,
    pub details: Details,
    /// The generation of the key that sealed it.
    pub generation: u32,
    plain: Vec<u8>,
    /// Where the rest of the messages begins, and the rest of their properties if any has some.
    offset: usize,
    properties: Range<usize>,
    /// How many messages lie before.
    pub index: u32,
}

/// A message of an envelope.
pub struct Next<'a> {
    pub header: HeaderRef<'a>,
    pub packed: &'a [u8],
    pub properties: &'a [u8],
}

impl Envelope {
    /// `properties` is empty, or has packed bytes for each message. Also returns the frame.
    pub fn seal(
        keys: Keys<'_>,
        (header, details): (Header, Details),
        messages: &[u8],
        properties: &[u8],
    ) -> Result<(Self, Vec<u8>), Refusal> {
        let mut plain = Vec::with_capacity(messages.len() + properties.len() + 512);
        pack(&mut plain, &(&header, &details, Bytes::new(properties)));
        let (offset, generation) = (plain.len(), keys.generation());
        plain.extend_from_slice(messages);
        let sealed = seal(keys, ENVELOPE, &plain)?;
        let head = [&[VERSION][..], &generation.to_le_bytes(), &token(keys, generation)].concat();
        let length = ((head.len() + sealed.len()) as u32).to_le_bytes();
        let frame = [&length[..], &head, &sealed].concat();
        let properties = offset - properties.len()..offset;
        Ok((Self { header, details, generation, plain, offset, properties, index: 0 }, frame))
    }

    /// Whether a frame is under a key that the cluster has switched to, and this router has not. Such a
    /// frame must not be passed over, or its messages would be missing once the router has the key.
    pub fn is_under_later_key(keys: Keys<'_>, frame: &[u8]) -> bool {
        let [VERSION, a, b, c, d, ref rest @ ..] = *frame else { return false };
        let generation = u32::from_le_bytes([a, b, c, d]);
        generation > keys.generation() && rest.starts_with(&token(keys, generation))
    }

    /// Opens a frame without its length. `None` for anything that no router of this service sealed.
    pub fn open(keys: Keys<'_>, frame: &[u8]) -> Option<Self> {
        let (generation, context, sealed) = match frame.split_first()? {
            (&VERSION, rest) => {
                let (generation, rest) = rest.split_first_chunk()?;
                (u32::from_le_bytes(*generation), ENVELOPE, rest.get(TOKEN_BYTES..)?)
            }
            _ => (0, FIRST_ENVELOPE, frame),
        };
        let plain =
            mem::take(&mut *keys.cluster_secret_of(generation, KEY)?.open(context, sealed).ok()?);
        let (header, rest) = take(&plain).ok()?;
        let ((details, properties), messages): ((Details, &Bytes), _) = match context {
            ENVELOPE => take(rest).ok()?,
            _ => ((Details::default(), Bytes::new(&[])), rest),
        };
        let offset = plain.len() - messages.len();
        let properties = offset - properties.len()..offset;
        Some(Self { header, details, generation, plain, offset, properties, index: 0 })
    }

    /// Its router and serial.
    #[inline]
    pub fn id(&self) -> (u8, Serial) {
        (self.header.router, self.header.serial)
    }

    pub fn is_publication(&self) -> bool {
        matches!(self.header.body, Body::Publication { .. })
    }

    /// The stamp of the next message.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        match self.header.body {
            Body::Publication { origin, first, .. } => {
                Stamp { origin, number: first.saturating_add(self.index.into()) }
            }
            _ => Stamp { origin: 0, number: 0 },
        }
    }

    /// The messages that are yet to be routed, or the changes.
    #[inline]
    pub fn rest(&self) -> &[u8] {
        self.plain.get(self.offset..).unwrap_or_default()
    }

    /// The next message. The router that sealed it has checked it.
    #[inline]
    pub fn message(&self) -> Option<Next<'_>> {
        let (start, mut rest) = (self.rest(), self.rest());
        let Message { header, .. } = Message::unpack(&mut rest)?;
        let (packed, (properties, _)) =
            (&start[..start.len() - rest.len()], self.next_properties());
        Some(Next { header: HeaderRef::parse(header).ok()?, packed, properties })
    }

    /// The next message's properties, and where those of the one after it begin.
    #[inline]
    fn next_properties(&self) -> (&[u8], usize) {
        let Some(mut rest @ [_, ..]) = self.plain.get(self.properties.clone()) else {
            return (&[], self.properties.end);
        };
        let properties = unpack_bytes(&mut rest).unwrap_or_default();
        (properties, self.properties.end - rest.len())
    }

    /// Moves past the next message, whose packed form has this length.
    #[inline]
    pub fn step(&mut self, length: usize) {
        self.properties.start = self.next_properties().1;
        (self.offset, self.index) = (self.offset + length, self.index + 1);
    }

    /// Moves past the messages before this one, or past all. It does not read their headers.
    pub fn skip_to(&mut self, index: u32) {
        while self.index < index {
            let mut rest = self.rest();
            let Some(Message { .. }) = Message::unpack(&mut rest) else { return };
            self.step(self.rest().len() - rest.len());
        }
    }
}

/// A publication that is being routed.
pub struct Open {
    pub envelope: Envelope,
    pub mark: Rc<Mark>,
}

/// Tells the next router that a publisher connects to which publications and revocations must
/// precede its further messages.
#[derive(Serialize, Deserialize)]
pub struct Receipt {
    pub publications: Clock,
    pub revocations: Clock,
}

impl Receipt {
    pub fn seal(&self, keys: Keys<'_>) -> Result<Vec<u8>, Refusal> {
        Ok([&keys.generation().to_le_bytes()[..], &seal(keys, RECEIPT, &encode(self))?].concat())
    }

    /// Also returns the generation of the key that sealed it.
    pub fn open(keys: Keys<'_>, bytes: &[u8]) -> Result<(Self, u32), Refusal> {
        let open = || {
            let (generation, sealed) = bytes.split_first_chunk()?;
            let generation = u32::from_le_bytes(*generation);
            let plain = keys.cluster_secret_of(generation, KEY)?.open(RECEIPT, sealed).ok()?;
            Some((decode(&plain).ok()?, generation))
        };
        open().ok_or_else(|| match bytes.first_chunk().map(|first| u32::from_le_bytes(*first)) {
            Some(generation) if generation > keys.generation() => {
                Refusal::unavailable("this router is yet to take the cluster's new key")
            }
            _ => Refusal::invalid("the receipt is not from this cluster"),
        })
    }
}

fn seal(keys: Keys<'_>, context: &[u8], plain: &[u8]) -> Result<Vec<u8>, Refusal> {
    let sealed = keys.present_secret(KEY).seal(context, plain);
    sealed.map_err(|error| Refusal::unavailable(format!("{error}")))
}

/// Shows a router that has only earlier keys that this generation exists. Without it, one invented
/// frame would have every router wait for a key that never comes.
fn token(keys: Keys<'_>, generation: u32) -> [u8; TOKEN_BYTES] {
    let secret = keys.secret("pubsub generations");
    let hash = Bytes32::hash(
        "cloister pubsub generation 1",
        &[secret.expose(), &generation.to_le_bytes()],
    );
    hash.0.first_chunk().copied().unwrap_or_default()
}
