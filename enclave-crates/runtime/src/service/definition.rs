//! The trait that a system implements, and the capabilities that it can declare.

use alloc::{format, string::String, vec::Vec};
use core::ops::RangeInclusive;

use cloister_seal::Bytes32;
use serde::{Serialize, de::DeserializeOwned};

use super::outbox::Outbox;
use crate::{
    identity::{change::Effect, configuration::Configuration, settings::Settings},
    network::{
        framing::{Ending, Farewell},
        http::request::HttpRequest,
        peer::{Call, Peer},
    },
    state::machine::{Entry, StateMachine},
    wire::{refusal::Refusal, report::Tally},
};

/// A program that runs in an enclave.
///
/// The runtime does TLS, attestation, grants, sealing and rollback protection. A service sees
/// decrypted requests from known peers, and keeps its state as a series of [`Change`](Self::Change)s.
/// Nothing that it sends leaves the enclave before all changes committed so far are durable and,
/// where there is a witness, witnessed.
///
/// A service must not panic, must do bounded work in each method, and must check its own limits
/// before it commits a change: an enclave's [heap](crate::heap) is bounded.
///
/// The three message types travel as [postcard](https://docs.rs/postcard). To stay compatible with
/// older clients and logs, make them enums and only ever append variants.
///
/// ```
/// use cloister_runtime::{Answer, Outbox, Peer, Refusal, Service, Settings};
///
/// struct Total(u64);
///
/// impl Service for Total {
///     const SYSTEM: &'static str = "total";
///     type Request = u64;
///     type Reply = u64;
///     type Change = u64;
///
///     fn new(_: &Settings) -> Result<Self, Refusal> {
///         Ok(Total(0))
///     }
///
///     fn handle(&mut self, from: &Peer, add: u64, out: &mut Outbox<Self>) -> Result<Answer<u64>, Refusal> {
///         from.grant("member")?;
///         let total = self.0.checked_add(add).ok_or(Refusal::limit("the total must fit in 64 bits"))?;
///         out.commit(self, total)?;
///         Ok(Answer::Now(total))
///     }
///
///     fn apply(&mut self, total: u64) {
///         self.0 = total;
///     }
///
///     fn snapshot(&self) -> impl Iterator<Item = u64> {
///         [self.0].into_iter()
///     }
/// }
/// ```
pub trait Service: Sized + 'static {
    /// The system's name: its section in `cloister.toml`, and part of what is attested.
    const SYSTEM: &'static str;
    /// What the service needs beyond requests and a log. See [`capabilities`](crate::capabilities).
    const CAPABILITIES: Capabilities<Self> = Capabilities::NONE;
    /// Whether the owner may know all that the service knows. Unless it may, and until there are
    /// share holders to approve, the configuration can only change in ways that gain the owner nothing.
    const TRUSTS_OWNER: bool = false;
    /// What a client asks.
    type Request: Serialize + DeserializeOwned;
    /// An answer, or one item of a stream.
    type Reply: Serialize + DeserializeOwned;
    /// One durable step of the state. It is stored, so its encoding must stay readable for good.
    type Change: Serialize + DeserializeOwned;

    /// The empty state. A refusal stops the server, and the host sees its message.
    fn new(settings: &Settings) -> Result<Self, Refusal>;

    /// Refuses a deployment in which the service would not be safe, such as one with no witness. It
    /// is called before `new`, at `init` and at each start.
    fn check(_configuration: &Configuration) -> Result<(), Refusal> {
        Ok(())
    }

    /// Says what it means that the setting `name` changes on existing state, or why it cannot.
    /// `new` has passed [`new`](Self::new). By default no setting can change.
    fn check_setting(name: &str, _old: &Settings, _new: &Settings) -> Result<Effect, Refusal> {
        let system = Self::SYSTEM;
        Err(Refusal::invalid(format!("`{system}` cannot change `{name}` on existing state")))
    }

    /// Takes on the changed settings of `fresh`, which comes from [`new`](Self::new). Like
    /// [`apply`](Self::apply), it is called again at each later start, at the same place in the log.
    /// A snapshot is applied after the settings that the service had when it was taken.
    ///
    /// All connections end afterwards. By default the state moves into `fresh`, which takes memory
    /// for a second copy, and drops all that is not durable.
    fn reconfigure(&mut self, mut fresh: Self) {
        self.snapshot().for_each(|change| fresh.apply(change));
        *self = fresh;
    }

    /// Takes one request. The changes that it commits become durable together, even if it then
    /// refuses.
    fn handle(
        &mut self,
        from: &Peer,
        request: Self::Request,
        out: &mut Outbox<'_, Self>,
    ) -> Result<Answer<Self::Reply>, Refusal>;

    /// Changes the durable state: once through [`Outbox::commit`], and again at each later start.
    /// The result must depend on the state and the change alone.
    fn apply(&mut self, change: Self::Change);

    /// Changes that build the present state from an empty one. They are read a few at a time, and
    /// requests wait until the last has been, unless there is [a copy](Self::copy_for_snapshot) to read.
    fn snapshot(&self) -> impl Iterator<Item = Self::Change>;

    /// Gives `fresh`, which comes from [`new`](Self::new), all that [`snapshot`](Self::snapshot) reads.
    /// The snapshot is then read from that copy, and requests go on meanwhile. No other method is
    /// called on it.
    ///
    /// The copy must be quick to make, so keep large tables in the collections of [`cow`](crate::cow).
    /// A state of a few megabytes needs none.
    fn copy_for_snapshot(&self, _fresh: Self) -> Option<Self> {
        None
    }

    /// A number that rises and falls with the durable state. When it halves, the log is compacted.
    /// A service whose changes never delete much need not give one.
    fn size(&self) -> usize {
        0
    }

    /// Goes on with deferred work. Called after each batch of requests, when a client has room
    /// again, and at the time given to [`Outbox::wake_at`].
    fn poll(&mut self, _out: &mut Outbox<'_, Self>) {}

    /// Nobody waits for this unfinished call any more.
    fn abandoned(&mut self, _call: Call, _out: &mut Outbox<'_, Self>) {}

    /// The owner revoked `name`, and its connections are closed. Changes committed here become
    /// durable together with the revocation.
    fn revoked(&mut self, _name: &str, _out: &mut Outbox<'_, Self>) {}

    /// A change of the owner has voided the grants that were issued so far with a time, in
    /// microseconds, in this range. They may be a thief's, so drop what would go on acting for them.
    /// Like [`apply`](Self::apply), it is called again at each later start, at the same place in the
    /// log. A snapshot is applied after all the calls that came before it.
    fn grants_voided(&mut self, _issued_us: RangeInclusive<u64>) {}

    /// The secrets in the state that were made elsewhere, such as an API key, each in a sentence that
    /// says how to replace it. A rotation cannot replace them, so it shows this to the owner.
    fn secrets_to_replace(&self) -> Vec<String> {
        Vec::new()
    }

    /// Figures for `/metrics`, which the host reads. A name that ends in `_total` is a counter.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// What `cloister status` shows the owner, such as [who is connected](Outbox::connected). By
    /// default it is nothing, so a service gives away only what it chooses to.
    fn report(&self, _out: &Outbox<'_, Self>) -> Vec<Tally> {
        Vec::new()
    }

    /// The request that an HTTPS client means.
    fn route(_request: &HttpRequest) -> Result<Self::Request, Refusal> {
        Err(Refusal::not_found("this service has no HTTPS routes"))
    }

    /// A reply as an HTTPS client gets it: JSON, or nothing. The items of a stream go out as
    /// server-sent events, one for each line. A line that begins with `id: ` is the next event's id.
    fn render(reply: &Self::Reply) -> String {
        serde_json::to_string(reply).unwrap_or_default()
    }
}

/// The optional parts of the runtime that a service turns on, with the functions that each calls.
///
/// Begin with [`NONE`](Self::NONE) and chain the methods. [`capabilities`](crate::capabilities) has
/// an example of each.
pub struct Capabilities<S: Service> {
    pub(crate) host_messages: Option<OnMessage<S>>,
    pub(crate) has_message_log: bool,
    pub(crate) mesh: Option<fn(&S) -> Bytes32>,
    pub(crate) replicas: Option<fn(&mut S, S::Change)>,
    pub(crate) cluster: Option<Cluster<S>>,
    pub(crate) issued_role: Option<&'static str>,
    pub(crate) protocol: Option<OwnProtocol<S>>,
    pub(crate) lapsing: Option<(&'static [&'static str], SetLapsed<S>)>,
}

pub(crate) struct Cluster<S> {
    pub announce: Announce<S>,
    pub sync: SyncRevocations<S>,
}

pub(crate) struct OwnProtocol<S> {
    pub name: &'static str,
    pub receive: OnBytes<S>,
    pub farewell: Farewell,
}

/// Takes a client's unused bytes of the service's own protocol, and returns how many it has used.
pub type OnBytes<S> = fn(&mut S, &Peer, &[u8], &mut Outbox<'_, S>) -> Result<usize, Refusal>;
/// Takes a message from the system's own host code.
pub type OnMessage<S> = fn(&mut S, &[u8], &mut Outbox<'_, S>);
/// Takes some names, and whether they have now lapsed.
pub type SetLapsed<S> = fn(&mut S, &[String], bool, &mut Outbox<'_, S>);
/// Takes a name, and the time in microseconds up to which its grants are about to be revoked.
pub type Announce<S> = fn(&mut S, &str, u64, &mut Outbox<'_, S>) -> Result<(), Refusal>;
/// Takes the owner's call, to be answered once all revocations so far have been passed on.
pub type SyncRevocations<S> = fn(&mut S, Call) -> Result<(), Refusal>;

impl<S: Service> Capabilities<S> {
    /// No capability is turned on.
    pub const NONE: Self = Self {
        host_messages: None,
        has_message_log: false,
        mesh: None,
        replicas: None,
        cluster: None,
        issued_role: None,
        protocol: None,
        lapsing: None,
    };
}

/// How a request is answered.
#[derive(Debug)]
#[non_exhaustive]
pub enum Answer<R> {
    /// With this reply.
    Now(R),
    /// By [`Outbox::reply`] or [`Outbox::refuse`]. The connection's next request waits until then,
    /// which keeps requests in order and slows their sender down.
    Later,
    /// By any number of [`Outbox::item`]s, until a reply or a refusal ends them. The connection's
    /// other requests go on meanwhile.
    Stream,
}

impl<S: Service> Outbox<'_, S> {
    /// Logs `change` and applies it to `service`. It is refused, and nothing changes, if the
    /// changes that wait to be written would pass 2 MiB; one request always has room for 1.5 MiB.
    /// So is a change that postcard cannot read back, such as an untagged enum.
    pub fn commit(&mut self, service: &mut S, change: S::Change) -> Result<(), Refusal> {
        // What is applied now is what a later start will read.
        if let Entry::Service(change) = self.journal.add(Entry::Service(change))? {
            service.apply(change);
        }
        Ok(())
    }

    /// Ends `call` with its reply.
    pub fn reply(&mut self, call: Call, reply: &S::Reply) {
        self.network.answer(call, Ending::Last, reply, S::render);
    }

    /// Sends the next item of a stream. A client that falls 8 MiB behind is cut off, so send only
    /// while it [`has_room`](Self::has_room).
    pub fn item(&mut self, call: Call, item: &S::Reply) {
        self.network.answer(call, Ending::More, item, S::render);
    }
}

impl<S: Service> StateMachine for S {
    type Change = <S as Service>::Change;

    fn apply_own(&mut self, change: Self::Change) {
        self.apply(change);
    }

    fn apply_followed(&mut self, change: Self::Change) {
        S::CAPABILITIES.replicas.unwrap_or(S::apply)(self, change);
    }

    fn apply_settings(&mut self, settings: &Settings) {
        // A later build may refuse settings from the past. It checks the present ones at its start.
        if let Ok(fresh) = S::new(settings) {
            self.reconfigure(fresh);
        }
    }

    fn apply_voiding(&mut self, issued_us: RangeInclusive<u64>) {
        self.grants_voided(issued_us);
    }

    fn changes(&self) -> impl Iterator<Item = Self::Change> {
        self.snapshot()
    }

    fn copy(&self, settings: &Settings) -> Option<Self> {
        self.copy_for_snapshot(S::new(settings).ok()?)
    }
}
