//! What clients and the router say to each other.
//!
//! Messages and deliveries travel packed into byte strings, so that neither side allocates for each.

use alloc::{boxed::Box, string::String, vec::Vec};
use core::fmt;

use cloister_runtime::{Refusal, codec::take};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use crate::{
    hiring,
    log::place::{self as log, Clock, Place},
    pipelines::protocol as pipelines,
};

/// The role that may publish.
pub const PUBLISHER: &str = "publisher";
/// The role that may subscribe.
pub const SUBSCRIBER: &str = "subscriber";

/// What a client asks.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with [`Reply::Published`], [`Reply::Carried`] or [`Reply::Stopped`].
    Publish(Publication),
    /// Opens a named inbox. Answered with a stream that begins with [`Reply::Listening`], and ends
    /// any earlier one. A subscriber draws the number `client` once, and repeats it when it reconnects.
    Listen { inbox: String, opening: Opening, client: u64 },
    /// The deliveries before this position have been dealt with. Answered with [`Reply::Done`].
    Acknowledge { inbox: String, position: Position },
    /// Adds all of these or none. One that is there already is no error. Answered with
    /// [`Reply::Done`], or for an unnamed inbox with [`Reply::Subscribed`].
    Subscribe { inbox: String, filters: Vec<(u32, String)> },
    /// Listens with no acknowledgements. Answered with a stream of [`Reply::Events`].
    Watch { filters: Vec<String>, inbox: Option<String>, from: Option<Box<log::Cursor>> },
    /// Answered with [`Reply::Page`].
    List { selection: Selection, after: Option<Cursor> },
    /// Removes these subscriptions, or with `None` whole inboxes. Answered with [`Reply::Count`].
    Remove { selection: Selection, ids: Option<Vec<u32>> },
    /// For the job board, which answers with [`Reply::Hiring`].
    Hiring(hiring::Request),
    /// Publishes these packed [`Message`]s, unless this name has done so under this key.
    PublishOnce {
        key: String,
        #[serde(with = "serde_bytes")]
        messages: Vec<u8>,
    },
    /// Answered with [`Reply::Synced`], once the router has read all that is in the log now.
    Sync,
    /// Like `Listen`, for an unnamed inbox. That goes with the call, and is paused at `place`.
    Follow { inbox: String, place: Box<Place> },
    /// Gives an unnamed inbox subscriptions that were made earlier. Answered like `Subscribe`.
    Restore { inbox: String, since: Box<Clock>, filters: Vec<(u32, String)> },
    /// Ends the pause of an unnamed inbox. Answered with [`Reply::Done`].
    Resume { inbox: String },
    /// Asks for a [`Progress`] that follows all that is in the log now. Answered with [`Reply::Done`].
    Drain { inbox: String },
    /// Like `Acknowledge`, and ends the stream. Answered once the inbox's cursor is durable. An inbox
    /// that has no subscriptions is removed.
    Leave { inbox: String, position: Position },
    /// Like `Publish`, or with a key like `PublishOnce`, but answered only once the messages have been
    /// routed for every listener of this router.
    PublishAndWait { key: Option<String>, publication: Publication },
    /// About submitted pipelines. Answered with [`Reply::Pipelines`].
    Pipelines(pipelines::Request),
}

/// What the router answers.
#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The request was carried out.
    Done,
    /// All of the publication's messages, which are this many, are in the log.
    Published(u64),
    /// The messages before `number` are in the log, and that one is refused.
    Stopped { number: u64, refusal: Refusal },
    /// Deliveries follow from `position`, for this many subscriptions. A new one must take an id from
    /// `unused_id` on.
    Listening { position: Position, subscriptions: u64, unused_id: u64 },
    /// Packed [`Item`]s.
    Deliveries(#[serde(with = "serde_bytes")] Vec<u8>),
    /// The lines of server-sent events.
    Events(String),
    /// These subscriptions of the inbox were removed.
    Removed(Vec<u32>),
    /// A page of inboxes, with `next` if there is another.
    Page { inboxes: Vec<Listed>, next: Option<Cursor> },
    /// How many inboxes and subscriptions were removed.
    Count { inboxes: u64, subscriptions: u64 },
    /// From the job board.
    Hiring(hiring::Reply),
    /// A cluster's log has all of the publication's messages. This is their receipt.
    Carried(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Where the router is in the log.
    Synced(Box<Place>),
    /// Among the deliveries. It is acknowledged like them.
    Reached(Box<Progress>),
    /// The subscriptions apply to the publications after these.
    Subscribed(Box<Clock>),
    /// About submitted pipelines.
    Pipelines(pipelines::Reply),
}

impl From<hiring::Request> for Request {
    fn from(request: hiring::Request) -> Self {
        Self::Hiring(request)
    }
}

impl From<hiring::Reply> for Reply {
    fn from(reply: hiring::Reply) -> Self {
        Self::Hiring(reply)
    }
}

impl From<pipelines::Request> for Request {
    fn from(request: pipelines::Request) -> Self {
        Self::Pipelines(request)
    }
}

impl From<pipelines::Reply> for Reply {
    fn from(reply: pipelines::Reply) -> Self {
        Self::Pipelines(reply)
    }
}

/// How far a listener has come.
#[derive(Serialize, Deserialize)]
pub struct Progress {
    /// All that it matched before this has been sent.
    pub place: Place,
    /// Why publications just before that place were left out, if any were. A gap takes one position.
    pub gap: Option<GapCause>,
    /// It answers a [`Request::Drain`].
    pub is_drained: bool,
    /// The newest envelope that its router has read from each router.
    pub newest_read: Clock,
}

/// Why a subscriber cannot have a stretch of the log. It may have matched none of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum GapCause {
    /// The publications have left the retention.
    Expired,
    /// A single router's host has lost or altered publications that are within the retention.
    Damaged,
    /// A cluster's stream lacks the publications. Its routers cannot tell whether they expired.
    Missing,
    /// The position is from before the subscriber's name was first granted.
    BeforeGrant,
    /// The inbox is from a release that kept its messages in memory only.
    Upgraded,
}

impl fmt::Display for GapCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "publications have left the retention",
            Self::Damaged => "the router's host has lost or altered part of the message log",
            Self::Missing => {
                "publications are missing from the stream; they have left its retention, or NATS lost them"
            }
            Self::BeforeGrant => "this name may not read what was published before it was first granted",
            Self::Upgraded => "the router was upgraded, and the earlier release lost what it had queued",
        })
    }
}

/// A batch of messages.
#[derive(Serialize, Deserialize)]
pub struct Publication {
    /// `None` from a client that never sends a message again.
    pub numbering: Option<Numbering>,
    /// Packed [`Message`]s.
    #[serde(with = "serde_bytes")]
    pub messages: Vec<u8>,
}

/// The place of a batch among its publisher's messages.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Numbering {
    /// Chosen at random by the publisher.
    pub stream: [u8; 16],
    /// The number of the batch's first message.
    pub first: u64,
    /// All before this were confirmed. A router that does not know the stream starts here.
    pub confirmed: u64,
    /// The last [`Reply::Carried`], or empty. With it another router keeps the messages in order.
    #[serde(with = "serde_bytes")]
    pub receipt: Vec<u8>,
}

/// How a client comes to a named inbox. Either way it starts at the inbox's cursor.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Opening {
    /// Makes the inbox if it is not there.
    First,
    /// Is refused if the inbox has gone.
    Again,
}

/// A place among the deliveries of one stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Names the stream, so that a late acknowledgement cannot count for another.
    pub run: u64,
    /// The number of the next delivery.
    pub next: u64,
}

/// Which inboxes are meant. Only the owner may mean those of another name.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Selection {
    pub holder: Option<String>,
    pub inbox: Option<String>,
}

/// The last thing that a page listed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Cursor {
    pub holder: String,
    pub inbox: String,
    /// `None` if the inbox was listed to its end.
    pub id: Option<u32>,
}

/// An inbox, with as many of its subscriptions as the page holds.
#[derive(Serialize, Deserialize)]
pub struct Listed {
    pub holder: String,
    pub inbox: String,
    pub permanent: bool,
    pub listening: bool,
    pub subscriptions: Vec<(u32, String)>,
}

/// One message of a [`Publication`].
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Message<'a> {
    #[serde(with = "serde_bytes")]
    pub header: &'a [u8],
    #[serde(with = "serde_bytes")]
    pub payload: &'a [u8],
}

impl<'a> Message<'a> {
    /// The same as [`pack`], but quicker.
    #[inline]
    pub fn pack(self, bytes: &mut Vec<u8>) {
        pack_bytes(bytes, self.header);
        pack_bytes(bytes, self.payload);
    }

    /// The same as [`unpack`], but quicker.
    #[inline]
    pub fn unpack(bytes: &mut &'a [u8]) -> Option<Self> {
        Some(Self { header: unpack_bytes(bytes)?, payload: unpack_bytes(bytes)? })
    }
}

/// One step of [`Reply::Deliveries`]. Subscription ids take four bytes each, little-endian.
#[derive(Serialize, Deserialize)]
pub enum Item<'a> {
    /// Takes one position. `stamped` is a [`Stamp`] and then a packed [`Message`].
    Delivery {
        #[serde(with = "serde_bytes")]
        ids: &'a [u8],
        #[serde(with = "serde_bytes")]
        stamped: &'a [u8],
    },
    /// Some ids of the next delivery, which has too many for one reply. Takes no position.
    Ids(#[serde(with = "serde_bytes")] &'a [u8]),
}

impl<'a> Item<'a> {
    /// The same as [`pack`], but quicker.
    #[inline]
    pub fn pack(self, bytes: &mut Vec<u8>) {
        let Self::Delivery { ids, stamped } = self else { return pack(bytes, &self) };
        bytes.push(0);
        pack_bytes(bytes, ids);
        pack_bytes(bytes, stamped);
    }

    /// The same as [`unpack`], but quicker.
    #[inline]
    pub fn unpack(bytes: &mut &'a [u8]) -> Option<Self> {
        let [0, rest @ ..] = *bytes else { return unpack(bytes) };
        *bytes = rest;
        Some(Self::Delivery { ids: unpack_bytes(bytes)?, stamped: unpack_bytes(bytes)? })
    }
}

/// Who published a message, and its number among theirs, so that a subscriber can tell a repeat.
#[derive(Clone, Copy)]
pub struct Stamp {
    /// A hash of the publisher's name and stream.
    pub origin: u128,
    pub number: u64,
}

impl Stamp {
    /// Appends the stamp.
    #[inline]
    pub fn write(self, bytes: &mut Vec<u8>) {
        bytes.extend_from_slice(&self.origin.to_le_bytes());
        bytes.extend_from_slice(&self.number.to_le_bytes());
    }

    /// Takes a stamped message apart.
    #[inline]
    pub fn open(stamped: &[u8]) -> Option<(Self, Message<'_>)> {
        let (origin, rest) = stamped.split_first_chunk()?;
        let (number, mut rest) = rest.split_first_chunk()?;
        let (origin, number) = (u128::from_le_bytes(*origin), u64::from_le_bytes(*number));
        Some((Self { origin, number }, Message::unpack(&mut rest)?))
    }
}

/// Identifies a publisher's stream. The name is part of the hash, so no publisher can pose as
/// another.
pub fn origin(publisher: &str, stream: &[u8]) -> u128 {
    let Bytes32(hash) = Bytes32::hash("cloister pubsub origin 1", &[publisher.as_bytes(), stream]);
    hash.first_chunk().map_or(0, |half| u128::from_le_bytes(*half))
}

/// Appends a [`Message`] or an [`Item`].
#[inline]
pub fn pack(bytes: &mut Vec<u8>, value: &impl Serialize) {
    // Neither those types nor a vector can fail.
    let _ = postcard::serialize_with_flavor(value, cloister_boundary::Append(bytes));
}

/// Takes a [`Message`] or an [`Item`] from the front of `bytes`.
#[inline]
pub fn unpack<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, rest) = take(bytes).ok()?;
    *bytes = rest;
    Some(value)
}

/// Packs a byte string. Each message is packed and unpacked several times on its way, so the lengths
/// of one and two bytes do without serde.
#[inline]
pub(crate) fn pack_bytes(bytes: &mut Vec<u8>, value: &[u8]) {
    match value.len() {
        length @ 0..0x80 => bytes.push(length as u8),
        length @ 0x80..0x4000 => bytes.extend([length as u8 | 0x80, (length >> 7) as u8]),
        _ => return pack(bytes, &Bytes::new(value)),
    }
    bytes.extend_from_slice(value);
}

#[inline]
pub(crate) fn unpack_bytes<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (length, rest) = match *bytes {
        [low @ 0..0x80, rest @ ..] => (usize::from(*low), rest),
        [low, high @ 0..0x80, rest @ ..] => {
            (usize::from(low & 0x7f) | usize::from(*high) << 7, rest)
        }
        _ => return unpack::<&Bytes>(bytes).map(|value| &**value),
    };
    let (value, rest) = rest.split_at_checked(length)?;
    *bytes = rest;
    Some(value)
}

#[cfg(test)]
mod tests {
    use alloc::vec;

    use super::*;

    #[test]
    fn the_quick_ways_to_pack_agree_with_postcard_at_every_size_of_a_length() {
        for length in [0, 1, 127, 128, 300, 16_383, 16_384, 70_000] {
            let (long, mut quick, mut slow) = (vec![0xfe; length], Vec::new(), Vec::new());
            let message = Message { header: b"h", payload: &long };
            let items = || [Item::Delivery { ids: &long, stamped: b"s" }, Item::Ids(&long)];
            message.pack(&mut quick);
            assert!(Message::unpack(&mut &quick[..quick.len() - 1]).is_none());
            items().into_iter().for_each(|item| item.pack(&mut quick));
            pack(&mut slow, &(message, items()));
            assert!(quick == slow);

            let mut rest = &slow[..];
            let read =
                (Message::unpack(&mut rest), Item::unpack(&mut rest), Item::unpack(&mut rest));
            quick.clear();
            pack(&mut quick, &(read.0.unwrap(), read.1.unwrap(), read.2.unwrap()));
            assert!(quick == slow && rest.is_empty());
        }
    }
}
