//! Stores a router's sealed frames in JetStream, and reads the stream back for it.

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use cloister_client::{Backoff, Deployment};
use cloister_host::{
    HostError,
    host_code::{Port, PortEvent},
    message_log::{FIRST_SEQUENCE, FolderLog},
};
use cloister_nats::{Bytes, Connection, Error, Event, Message, Reader, Retention, Stream};
use cloister_runtime::{
    capabilities::message_log::{CHUNK_BYTES, Chunk, LIVE, Order, Report, framed_length},
    codec::{decode, encode},
};
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
        watch,
    },
    task::{JoinSet, yield_now},
    time::{sleep, timeout},
};
use tracing::{info, warn};

use crate::cluster::SharedLog;

/// How long NATS may be away before the router sends its clients elsewhere.
const PATIENCE: Duration = Duration::from_secs(4);
/// No frame is added to a message that has this much. With the largest frame it still fits a chunk.
const MESSAGE_BYTES: usize = 256 << 10;
/// How long a subscriber's reader waits for a message, and then for the router's next order.
const WAIT: Duration = Duration::from_secs(1);
const IDLE: Duration = Duration::from_secs(10);
/// JetStream reserves the size of a stream, and has this error for one that is larger than its storage.
const NO_STORAGE: u64 = 10047;
/// The most readers that stay open. Each buffers some megabytes, so the oldest is closed for a new one.
const READERS: usize = 64;

pub struct JetStream {
    stream: Stream,
    /// As it was at the start.
    log: SharedLog,
    retention: Cell<Retention>,
    /// A random prefix for the ids of this process's messages.
    tag: u64,
    /// Why NATS has not taken the message that is waiting, if it has not.
    fault: watch::Sender<Option<String>>,
}

impl JetStream {
    pub async fn open(log: &SharedLog, tag: u64) -> Result<Self, Error> {
        let connection = Connection::open(&log.url.parse()?, PATIENCE).await?;
        let stream = Stream::new(&connection, &log.name)?.synced().at_most(CHUNK_BYTES);
        let retention = apply(&stream, log).await?.into();
        Ok(Self { stream, log: log.clone(), retention, tag, fault: watch::Sender::default() })
    }

    /// Ends when the server does.
    pub async fn serve(self, port: Port, folder: &FolderLog, deployment: &Deployment) {
        // The router limits how much it has waiting to be stored, so this channel needs no bound.
        let (frames, unstored) = unbounded_channel();
        tokio::select! {
            () = self.store(folder, unstored, &port) => {}
            () = self.execute_orders(frames, &port) => {}
            () = port.answer_health_checks(async || self.check().await) => {}
            () = self.follow_retention(deployment) => {}
        }
    }

    /// Gives NATS each new retention, from a change of the settings or from a new `cloister.toml`.
    async fn follow_retention(&self, deployment: &Deployment) {
        let (mut applied, mut last_read) = (self.log.clone(), None);
        loop {
            sleep(WAIT).await;
            let present = Deployment::load(deployment.dir()).ok();
            let read = present.and_then(|present| SharedLog::of(&present).ok().flatten());
            // A file that is being copied can end within the number, so it must say the same twice.
            if let Some(log) = read.as_ref().filter(|log| log.name == applied.name)
                && read == last_read
                && (log.age, log.bytes, log.is_size_set)
                    != (applied.age, applied.bytes, applied.is_size_set)
            {
                match apply(&self.stream, log).await {
                    Ok(retention) => {
                        info!("NATS has the new retention");
                        self.retention.set(retention);
                        applied = log.clone();
                    }
                    Err(error) => warn!("the new retention is not in force yet: {error}"),
                }
            }
            last_read = read;
        }
    }

    async fn check(&self) -> Result<(), String> {
        self.fault.borrow().clone().map_or(Ok(()), Err)?;
        match self.stream.bounds().await {
            // The next message would make the stream again too, but none comes to an unhealthy router.
            Err(Error::NoStream { .. }) => self.stream.create(self.retention.get()).await,
            found => found.map(drop),
        }
        .map_err(|error| error.to_string())
    }

    async fn execute_orders(&self, frames: UnboundedSender<Vec<u8>>, port: &Port) {
        let (mut readers, mut tasks) =
            (BTreeMap::<u64, UnboundedSender<u64>>::new(), JoinSet::new());
        while let Some(event) = port.receive().await {
            let PortEvent::Message(message) = event else {
                // A new enclave must not get the answers to an old one's orders.
                (readers, tasks) = Default::default();
                continue;
            };
            match decode(&message) {
                Ok(Order::Store { frame, .. }) => _ = frames.send(frame.to_vec()),
                Ok(Order::Fetch { reader, from }) => {
                    if readers.get(&reader).is_some_and(|orders| orders.send(from).is_ok()) {
                        continue;
                    }
                    while tasks.try_join_next().is_some() {}
                    readers.retain(|_, orders| !orders.is_closed());
                    if let Some(&oldest) =
                        readers.keys().rev().nth(READERS).filter(|id| **id != LIVE)
                    {
                        readers.remove(&oldest);
                    }
                    let (sender, orders) = unbounded_channel();
                    let _ = sender.send(from);
                    readers.insert(reader, sender);
                    tasks.spawn(fetch(self.stream.clone(), reader, orders, port.clone()));
                }
                // JetStream itself numbers its messages and enforces the retention.
                Ok(Order::Begin { .. } | Order::Trim { .. } | Order::Damaged) => {}
                Err(error) => warn!("the router's order cannot be read: {error}"),
            }
        }
    }

    /// One message at a time, since a retry among several could reorder them, which would be a gap.
    async fn store(&self, folder: &FolderLog, mut frames: UnboundedReceiver<Vec<u8>>, port: &Port) {
        while let Err(error) = self.take_over(folder, port).await {
            warn!("{error}; trying again");
            sleep(WAIT).await;
        }
        for number in 0u64.. {
            let Some(mut bytes) = frames.recv().await else { return };
            while bytes.len() < MESSAGE_BYTES
                && let Ok(frame) = frames.try_recv()
            {
                bytes.extend(frame);
            }
            self.publish(&format!("{:x}-{number}", self.tag), bytes.into(), port).await;
        }
    }

    /// Moves the log that the router kept while it was single into the stream, ahead of all that it
    /// stores from now on. If this is cut short it repeats some frames, which readers pass over.
    async fn take_over(&self, folder: &FolderLog, port: &Port) -> Result<(), HostError> {
        let mut from = 0;
        loop {
            let chunk = folder.read(from)?;
            if chunk.frames.is_empty() {
                return folder.trim(u64::MAX);
            }
            self.publish(&format!("single-{}", chunk.first), chunk.frames.into(), port).await;
            from = chunk.next;
            folder.trim(from)?;
        }
    }

    async fn publish(&self, id: &str, bytes: Bytes, port: &Port) {
        let mut backoff = backoff();
        while let Err(error) = self.stream.publish("sealed", id, bytes.clone()).await {
            if backoff.failures() == 0 {
                warn!("{error}; turning clients away until it works again");
            }
            self.fault.send_replace(Some(error.to_string()));
            report(port, &Report::Down(error.to_string())).await;
            if matches!(error, Error::NoStream { .. }) {
                // If this fails, so does the next try.
                let _ = self.stream.create(self.retention.get()).await;
            }
            backoff.wait().await;
        }
        if backoff.failures() > 0 {
            self.fault.send_replace(None);
            info!("NATS takes messages again");
        }
    }
}

/// Makes the stream with the log's retention, or as much of it as NATS takes, which it returns.
async fn apply(stream: &Stream, log: &SharedLog) -> Result<Retention, Error> {
    // The first release made streams with no limit, and the default one would delete their messages.
    let is_limited = match stream.size_limit().await {
        Err(Error::NoStream { .. }) => true,
        limit => limit?.is_some() || log.is_size_set,
    };
    let mut retention = Retention { age: Some(log.age), bytes: is_limited.then_some(log.bytes) };
    match stream.create(retention).await {
        Err(Error::Refused { code: NO_STORAGE, .. }) => {
            warn!("NATS has less storage than the retention's size, and will refuse messages when that is full");
            retention.bytes = None;
            stream.create(retention).await
        }
        outcome => outcome,
    }
    .map(|()| retention)
}

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(250), Duration::from_millis(500))
}

/// If the enclave has stopped, the port ends too.
async fn report(port: &Port, report: &Report) {
    let _ = port.send(encode(report)).await;
}

/// Answers one reader's orders, each of which says where to read from.
async fn fetch(stream: Stream, reader: u64, mut orders: UnboundedReceiver<u64>, port: Port) {
    let mut open = None::<Cursor>;
    loop {
        let from = match timeout(IDLE, orders.recv()).await {
            Ok(Some(from)) => from,
            Ok(None) => return,
            Err(_) if reader == LIVE => continue,
            Err(_) => {
                orders.close();
                continue;
            }
        };
        // A place from when the router was single says nothing of where its frame is in the stream.
        let from = if from >= FIRST_SEQUENCE { 1 } else { from };
        open.take_if(|cursor| cursor.next != from);
        let cursor = open.get_or_insert_with(|| Cursor::new(&stream, from));
        let mut backoff = backoff();
        let chunk = loop {
            match timeout(WAIT, cursor.wait(&stream)).await {
                Ok(Ok(())) => break cursor.take().await,
                Ok(Err(error)) if reader == LIVE => {
                    report(&port, &Report::Down(error.to_string())).await
                }
                Err(_) if reader == LIVE => continue,
                Ok(Err(_)) => {}
                Err(_) => break cursor.take().await,
            }
            backoff.wait().await;
            if reader != LIVE {
                break cursor.take().await;
            }
        };
        report(&port, &Report::Fetched { reader, chunk }).await;
    }
}

/// A place in the stream. It skips missing messages, since the enclave detects gaps by itself.
struct Cursor {
    reader: Reader,
    next: u64,
    /// Read, and not yet handed on.
    held: Option<Message>,
}

impl Cursor {
    fn new(stream: &Stream, next: u64) -> Self {
        Self { reader: stream.read(next), next, held: None }
    }

    /// Waits until it holds a message. It is cancel-safe.
    async fn wait(&mut self, stream: &Stream) -> Result<(), Error> {
        while self.held.is_none() {
            match self.reader.next().await {
                Ok(event) => self.hold(event),
                // The stream was made anew, or has lost its end. The enclave drops any repeats.
                Err(Error::Rewound { .. }) => *self = Self::new(stream, 1),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn hold(&mut self, event: Event) {
        if let Event::Message(message) = event
            && message.payload.len() <= CHUNK_BYTES
            && framed_length(&message.payload) == message.payload.len()
        {
            self.held = Some(message);
        }
    }

    /// As many of the messages that have arrived as fit a chunk.
    async fn take(&mut self) -> Chunk {
        let first = self.held.as_ref().map_or(self.next, |message| message.position);
        let mut frames = Vec::new();
        while let Some(message) =
            self.held.take_if(|message| frames.len() + message.payload.len() <= CHUNK_BYTES)
        {
            frames.extend_from_slice(&message.payload);
            self.next = message.position.saturating_add(1);
            // The reader repeats an error for as long as it lasts.
            tokio::select! {
                biased;
                Ok(event) = self.reader.next() => self.hold(event),
                () = yield_now() => {}
            }
        }
        Chunk { first, next: self.next, frames }
    }
}
