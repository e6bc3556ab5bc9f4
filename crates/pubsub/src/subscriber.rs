//! Keeps an inbox's subscriptions, and takes its deliveries once each across reconnections.

mod publishers;
mod silence;
mod stream;

use std::{
    collections::{BTreeMap, HashMap, HashSet, VecDeque},
    fmt, mem,
    sync::Arc,
    time::Duration,
};

use cloister_client::Replies;
use cloister_pubsub_enclave::{
    Recent,
    limits::{BATCH_FILTER_BYTES, BATCH_FILTERS},
    place::{Clock, Place},
    protocol::{GapCause, Item, Opening, Position, Reply, Request, Selection, Stamp},
};

use self::{publishers::Publishers, silence::SilenceWatch};
use crate::{
    Error, Event, Filter, Message, Profile, Refusal, Router, SubscriptionId,
    session::{self, PATIENCE, SYSTEM, Session, random},
};

/// How a [`Subscriber`] behaves.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SubscriberOptions {
    /// How long to try to reconnect. The default is a minute.
    pub patience: Duration,
    /// Opens the inbox of this name, or makes it. The router keeps its subscriptions and its position
    /// while no client has it open. A client that had it open is refused from then on.
    pub inbox: Option<String>,
    /// Goes on from here instead of from now, with no named inbox. Subscribe before asking for the
    /// first event: a filter that is added later gets only what is published after it.
    pub position: Option<crate::Position>,
}

impl Default for SubscriberOptions {
    fn default() -> Self {
        Self { patience: PATIENCE, inbox: None, position: None }
    }
}

/// Receives the messages that match its filters. Its profile needs the role `subscriber`.
///
/// Its *inbox* is its subscriptions and a position in the router's message log. The router keeps a
/// named inbox. An unnamed one lives in this value, and outlasts any lost connection.
///
/// ```no_run
/// # use cloister_pubsub::{Event, Profile, Subscriber};
/// # async fn run(profile: Profile) -> Result<(), Box<dyn std::error::Error>> {
/// let mut subscriber = Subscriber::connect(&profile).await?;
/// subscriber.subscribe(&"volume > 1e6".parse()?).await?;
/// loop {
///     match subscriber.next().await? {
///         Event::Message(message) => println!("{:?}", message.header().get("symbol")),
///         Event::Gap { cause, .. } => eprintln!("gap: {cause}"),
///         other => eprintln!("{other:?}"),
///     }
/// }
/// # }
/// ```
pub struct Subscriber {
    session: Session,
    inbox: String,
    /// How to open a named inbox. `None` for an unnamed one.
    opening: Option<Opening>,
    /// A random number, by which routers tell this subscriber from another with the same inbox.
    client: u64,
    filters: BTreeMap<u32, Subscription>,
    ids: HashMap<Arc<str>, u32>,
    last_id: u32,
    /// The router has other subscriptions than `filters`, so they must be listed again.
    is_stale: bool,
    removed: VecDeque<SubscriptionId>,
    /// The deliveries.
    stream: Option<Replies<Router>>,
    /// The router has ended the stream for good, so the inbox may be another client's by now.
    was_refused: bool,
    stage: Stage,
    /// A step towards `Flowing` that is under way, kept so that a cancelled wait does not undo it.
    step: Option<(Replies<Router>, Stage)>,
    /// Deliveries from an earlier position wait for the first call for an event, and so for all filters.
    is_wanted: bool,
    drain: Drain,
    /// The last reply's items, and how much of them has been taken.
    items: Arc<Vec<u8>>,
    taken: usize,
    /// Subscription ids that did not fit the next delivery, and were sent ahead of it.
    early_ids: Vec<u8>,
    /// A gap that has been reported and not yet taken.
    gap: Option<GapCause>,
    /// How much of the stream has been taken.
    position: Position,
    owes_acknowledgement: bool,
    /// The last place that the router reported. What was taken since is known by `origins`.
    place: Place,
    /// The next number expected from each recent publisher, by which repeats are dropped.
    origins: Recent,
    publishers: Publishers,
    silence: SilenceWatch,
}

struct Subscription {
    text: Arc<str>,
    /// In an unnamed inbox, it applies to the publications after these.
    since: Arc<Clock>,
}

/// How far the inbox at the present router has been set up.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    /// It has the filters up to this id.
    Filling(u32),
    Paused,
    Flowing,
}

/// Whether the router is to say when it has sent all that is in its log.
enum Drain {
    Idle,
    Wanted,
    /// Dropping the call would cancel it.
    Asked {
        _call: Option<Replies<Router>>,
    },
}

impl Subscriber {
    /// Connects, checks the router's attestation, and makes an unnamed inbox.
    pub async fn connect(profile: &Profile) -> Result<Self, Error> {
        Self::connect_with(profile, &SubscriberOptions::default()).await
    }

    /// Like [`connect`](Self::connect), with options.
    pub async fn connect_with(
        profile: &Profile,
        options: &SubscriberOptions,
    ) -> Result<Self, Error> {
        if options.inbox.is_some() && options.position.is_some() {
            let message = "a named inbox keeps its own position; give a name or a position";
            return Err(Refusal::invalid(message).into());
        }
        let unnamed = format!("tmp-{:016x}", u64::from_le_bytes(random()?));
        let session = session::open(profile, options.patience).await?;
        let place = match (&options.position, &options.inbox) {
            (Some(position), _) => position.place,
            (None, Some(_)) => Place::default(),
            (None, None) => match session.call_idempotent(&Request::Sync).await? {
                Reply::Synced(place) => *place,
                _ => return Err(Error::PROTOCOL),
            },
        };
        let nodes = profile.nodes(SYSTEM)?;
        let routers = nodes.iter().filter_map(|node| node.description().router(SYSTEM));
        let mut subscriber = Self {
            session,
            inbox: options.inbox.clone().unwrap_or(unnamed),
            opening: options.inbox.as_ref().map(|_| Opening::First),
            client: u64::from_le_bytes(random()?),
            filters: BTreeMap::new(),
            ids: HashMap::new(),
            last_id: 0,
            is_stale: false,
            removed: VecDeque::new(),
            stream: None,
            was_refused: false,
            stage: Stage::Opening,
            step: None,
            is_wanted: options.position.is_none(),
            drain: Drain::Idle,
            items: Arc::default(),
            taken: 0,
            early_ids: Vec::new(),
            gap: None,
            position: Position::default(),
            owes_acknowledgement: false,
            place,
            origins: Recent::default(),
            publishers: Publishers::default(),
            silence: SilenceWatch::new(routers),
        };
        for &(origin, next) in options.position.iter().flat_map(|position| &position.streams) {
            subscriber.origins.raise(origin, next);
            subscriber.publishers.note(origin, false);
        }
        subscriber.restore().await?;
        Ok(subscriber)
    }

    /// The position just after the last event that was taken. `None` for a named inbox, whose
    /// position the router keeps.
    pub fn position(&self) -> Option<crate::Position> {
        let origins = self.publishers.origins().into_iter();
        let streams = origins.map(|origin| (origin, self.origins.peek(origin))).collect();
        self.opening.is_none().then_some(crate::Position { place: self.place, streams })
    }

    /// In a cluster, the number of the router that it last used.
    pub fn router(&self) -> Option<u8> {
        self.session.router()
    }

    /// The inbox's name, as `cloister pubsub subscriptions list` shows it.
    pub fn inbox(&self) -> &str {
        &self.inbox
    }

    /// The inbox's subscriptions and the text of their filters.
    pub fn subscriptions(&self) -> impl ExactSizeIterator<Item = (SubscriptionId, &str)> {
        self.filters.iter().map(|(id, own)| (SubscriptionId(*id), &*own.text))
    }

    /// Adds a subscription, which gets all that is published once this has returned. If the inbox has
    /// one with the same text already, that is the one.
    pub async fn subscribe(&mut self, filter: &Filter) -> Result<SubscriptionId, Error> {
        self.subscribe_all([filter]).await?.pop().ok_or(Error::PROTOCOL)
    }

    /// Adds many subscriptions in few requests. After an error, the earlier ones may have been added.
    pub async fn subscribe_all<'f>(
        &mut self,
        filters: impl IntoIterator<Item = &'f Filter>,
    ) -> Result<Vec<SubscriptionId>, Error> {
        let texts: Vec<_> = filters.into_iter().map(|filter| filter.to_string().into()).collect();
        self.subscribe_texts(&texts).await
    }

    /// Makes these the inbox's only subscriptions, and returns the text of those that it removed.
    /// The new ones are added first, so that no message falls between the two.
    pub async fn replace_subscriptions<'f>(
        &mut self,
        filters: impl IntoIterator<Item = &'f Filter>,
    ) -> Result<Vec<String>, Error> {
        let wanted: HashSet<_> = self.subscribe_all(filters).await?.into_iter().collect();
        let others = self.subscriptions().filter(|(id, _)| !wanted.contains(id));
        let (ids, texts): (Vec<_>, _) = others.map(|(id, text)| (id, text.to_owned())).unzip();
        for id in ids {
            self.unsubscribe(id).await?;
        }
        Ok(texts)
    }

    pub(crate) async fn subscribe_texts(
        &mut self,
        texts: &[Arc<str>],
    ) -> Result<Vec<SubscriptionId>, Error> {
        let (mut ids, mut batch, mut bytes) = (Vec::new(), HashMap::new(), 0);
        for text in texts {
            if let Some(id) = self.ids.get(text).or(batch.get(text)) {
                ids.push(SubscriptionId(*id));
                continue;
            }
            if batch.len() == BATCH_FILTERS || bytes + text.len() > BATCH_FILTER_BYTES {
                self.add(mem::take(&mut batch)).await?;
                bytes = 0;
            }
            let used_up = || Refusal::limit("this inbox has used up its ids; open another");
            self.last_id = self.last_id.checked_add(1).ok_or_else(used_up)?;
            batch.insert(text.clone(), self.last_id);
            ids.push(SubscriptionId(self.last_id));
            bytes += text.len();
        }
        if !batch.is_empty() {
            self.add(batch).await?;
        }
        Ok(ids)
    }

    async fn add(&mut self, batch: HashMap<Arc<str>, u32>) -> Result<(), Error> {
        let mut filters: Vec<_> = batch.iter().map(|(text, id)| (*id, text.to_string())).collect();
        filters.sort_unstable();
        let inbox = self.inbox.clone();
        let request = match self.is_wanted {
            true => Request::Subscribe { inbox, filters },
            false => Request::Restore { inbox, since: Box::default(), filters },
        };
        let since = match self.call(&request).await? {
            Reply::Subscribed(since) => Arc::from(since),
            _ => Arc::default(),
        };
        let own = |text: &Arc<str>| Subscription { text: text.clone(), since: Arc::clone(&since) };
        self.filters.extend(batch.iter().map(|(text, id)| (*id, own(text))));
        self.ids.extend(batch);
        Ok(())
    }

    /// Removes a subscription. Messages that it has already matched may still arrive.
    pub async fn unsubscribe(&mut self, SubscriptionId(id): SubscriptionId) -> Result<(), Error> {
        self.call(&Request::Remove { selection: self.selection(), ids: Some(vec![id]) }).await?;
        self.forget(id);
        Ok(())
    }

    /// Waits for the next event. It is cancel-safe.
    ///
    /// Calling it tells the router, in time, that the earlier events have been dealt with. So if
    /// this process dies, the next client of a named inbox may see the last few again.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            match self.next_received()? {
                Some(event) => return Ok(event),
                // Unboxed, this large future would be copied for every message.
                None => Box::pin(self.receive()).await?,
            }
        }
    }

    /// Like [`next`](Self::next), but `None` once the inbox is empty: every message that had been
    /// published before this call has then been taken, or lies in a gap.
    pub async fn next_queued(&mut self) -> Result<Option<Event>, Error> {
        let mut has_asked = false;
        loop {
            if let Some(event) = self.next_received()? {
                return Ok(Some(event));
            }
            match self.drain {
                Drain::Idle if has_asked => return Ok(None),
                Drain::Idle => (self.drain, has_asked) = (Drain::Wanted, true),
                _ => Box::pin(self.receive()).await?,
            }
        }
    }

    /// An event that needs no waiting. After `None`, the next wait acknowledges all earlier events,
    /// so this is the moment to flush what was made of them.
    pub fn next_received(&mut self) -> Result<Option<Event>, Error> {
        while let mut rest @ [_, ..] = &self.items[self.taken..] {
            let item = Item::unpack(&mut rest).ok_or(Error::PROTOCOL)?;
            self.taken = self.items.len() - rest.len();
            let (ids, stamped) = match item {
                Item::Delivery { ids, stamped } => (ids, stamped),
                Item::Ids(ids) => {
                    self.early_ids.extend_from_slice(ids);
                    continue;
                }
            };
            let (stamp, message) = Stamp::open(stamped).ok_or(Error::PROTOCOL)?;
            let (header, payload) = (message.header, message.payload);
            let message = if self.early_ids.is_empty() {
                Message::within(&self.items, [ids, header, payload], stamp.origin)
            } else {
                let ids = [&mem::take(&mut self.early_ids), ids].concat();
                Message::copied([&ids, header, payload], stamp.origin)
            };
            let is_new = is_new(&mut self.origins, stamp);
            self.publishers.note(stamp.origin, is_new);
            self.position.next += 1;
            if is_new {
                return Ok(Some(Event::Message(message)));
            }
        }
        if let Some(cause) = self.gap.take() {
            self.position.next += 1;
            return Ok(Some(Event::Gap { missed: None, cause }));
        }
        Ok(self.removed.pop_front().map(Event::Removed))
    }

    /// Ends an unnamed inbox. A named one keeps what has not been taken, for its next client,
    /// unless it has no subscriptions.
    pub async fn close(mut self) -> Result<(), Error> {
        while !self.was_refused {
            let request = Request::Leave { inbox: self.inbox.clone(), position: self.position };
            let has_left = match &self.stream {
                Some(stream) => stream.connection().call(&request).await.is_ok(),
                None => false,
            };
            // An unnamed inbox goes with its connection.
            if has_left || self.opening.is_none() {
                break;
            }
            self.pass_repeats().await?;
        }
        Ok(())
    }

    fn selection(&self) -> Selection {
        Selection { holder: Some(session::holder(&self.session)), inbox: Some(self.inbox.clone()) }
    }

    fn note_removal(&mut self, id: u32) {
        if self.forget(id) {
            self.removed.push_back(SubscriptionId(id));
        }
    }

    fn forget(&mut self, id: u32) -> bool {
        self.filters.remove(&id).inspect(|own| _ = self.ids.remove(&own.text)).is_some()
    }
}

/// After a lost connection, the log is read again from a little before what was taken.
#[inline]
fn is_new(origins: &mut Recent, Stamp { origin, number }: Stamp) -> bool {
    let next = origins.next(origin);
    let is_new = number >= *next;
    *next = number.saturating_add(1).max(*next);
    is_new
}

impl fmt::Debug for Subscriber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").finish_non_exhaustive()
    }
}
