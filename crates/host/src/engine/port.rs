//! The host's end of the plain messages between a service and its system's own host code.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use cloister_boundary::{
    Action, Event, EventWriter, MAX_INPUT, MAX_MESSAGE, PORT_WINDOW, message_cost,
};
use serde_bytes::Bytes;
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, mpsc};

use super::health::Health;
use super::mailbox::{Answer, Generation};
use crate::HostError;

/// The host's end of a service's [host messages](cloister_runtime::capabilities::host). Each message
/// from the service goes to one clone.
#[derive(Clone)]
pub struct Port(Arc<Shared>);

/// What a [`Port`] receives.
#[derive(Debug, PartialEq, Eq)]
pub enum PortEvent {
    /// An enclave is ready: the first, or one that replaces a lost one and has only its durable
    /// state. Messages that were sent before this was received never reach a replacement.
    Started,
    /// From the service.
    Message(Vec<u8>),
}

struct Shared {
    /// Takes what the host code says to the thread that calls the enclave.
    answer: Box<dyn Fn(Generation, Answer) + Send + Sync>,
    health: Arc<Health>,
    room: Arc<Semaphore>,
    /// The enclave whose start was last received.
    generation: AtomicU32,
    inbox: Mutex<Inbox>,
}

struct Inbox {
    events: mpsc::UnboundedReceiver<(Generation, PortEvent)>,
    /// The cost of the messages received since the enclave was last told.
    unreported: usize,
}

impl Port {
    /// Waits while 2 MiB of earlier messages have not reached the service.
    pub async fn send(&self, message: Vec<u8>) -> Result<(), HostError> {
        if message.len() > MAX_MESSAGE {
            return Err(HostError::MessageTooLarge);
        }
        let generation = self.0.generation.load(Ordering::Relaxed);
        let room = self.0.room.clone().acquire_many_owned(message_cost(&message) as u32).await;
        let room = room.map_err(|_| HostError::Stopped)?;
        (self.0.answer)(generation, Answer::Message(message, room));
        Ok(())
    }

    /// Has `/healthz` call `check`, and fail with its reason if it fails or takes over 5 seconds.
    /// This never ends, so run it beside the code's own work, for instance in `tokio::select!`.
    pub async fn answer_health_checks(&self, check: impl AsyncFnMut() -> Result<(), String>) {
        self.0.health.answer(check).await;
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.room.is_closed()
    }

    /// `None` once the server has stopped. It is cancel-safe.
    pub async fn receive(&self) -> Option<PortEvent> {
        let mut inbox = self.0.inbox.lock().await;
        let (generation, event) = inbox.events.recv().await?;
        match &event {
            PortEvent::Started => {
                inbox.unreported = 0;
                self.0.generation.store(generation, Ordering::Relaxed);
            }
            PortEvent::Message(message) => inbox.unreported += message_cost(message),
        }
        // A report costs an ecall, so small messages share one.
        if inbox.unreported >= PORT_WINDOW / 4 {
            let cost = std::mem::take(&mut inbox.unreported) as u32;
            (self.0.answer)(generation, Answer::Taken(cost));
        }
        Some(event)
    }
}

impl std::fmt::Debug for Port {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}

/// The other end of a [`Port`], for a program that calls the enclave itself.
pub struct EnclaveEnd {
    queue: PortQueue,
    answers: mpsc::UnboundedReceiver<(Generation, Answer)>,
    taken: u32,
}

impl EnclaveEnd {
    /// Both ends.
    pub fn new() -> (Self, Port) {
        let (sender, answers) = mpsc::unbounded_channel();
        let (queue, port) =
            PortQueue::new(move |generation, answer| _ = sender.send((generation, answer)));
        (Self { queue, answers, taken: 0 }, port)
    }

    /// Takes any of the enclave's actions, and passes on those that concern the host code.
    pub fn act(&mut self, action: &Action<'_>) {
        match action {
            Action::Ready if !self.queue.started => self.queue.tell(PortEvent::Started),
            Action::Message(bytes) => self.queue.tell(PortEvent::Message(bytes.to_vec())),
            Action::Taken { messages } => self.queue.taken(*messages),
            Action::Reloading => {
                self.queue.forget_enclave();
                self.taken = 0;
            }
            _ => {}
        }
    }

    /// Waits until there is something to [`fill`](Self::fill) a batch with. It is cancel-safe.
    pub async fn wait(&mut self) {
        while !self.queue.has_events() && self.taken == 0 {
            match self.answers.recv().await {
                Some((generation, _)) if generation != self.queue.generation => {}
                Some((_, Answer::Message(message, room))) => self.queue.post(message, room),
                Some((_, Answer::Taken(cost))) => self.taken += cost,
                _ => std::future::pending().await,
            }
        }
    }

    /// Adds what the host code has said to a batch.
    pub fn fill(&mut self, batch: &mut EventWriter) {
        if let cost @ 1.. = std::mem::take(&mut self.taken) {
            batch.push(&Event::Taken { cost });
        }
        self.queue.fill(batch);
    }
}

/// The driver's side, for the whole run.
pub(super) struct PortQueue {
    events: mpsc::UnboundedSender<(Generation, PortEvent)>,
    room: Arc<Semaphore>,
    waiting: VecDeque<(Vec<u8>, OwnedSemaphorePermit)>,
    untaken: VecDeque<OwnedSemaphorePermit>,
    pub health: Arc<Health>,
    pub started: bool,
    /// Rises whenever the service loses its memory, which a replica also does when it reads the log again.
    pub generation: Generation,
}

impl PortQueue {
    pub fn new(answer: impl Fn(Generation, Answer) + Send + Sync + 'static) -> (Self, Port) {
        let (sender, events) = mpsc::unbounded_channel();
        let room = Arc::new(Semaphore::new(PORT_WINDOW));
        let inbox = Mutex::new(Inbox { events, unreported: 0 });
        let health = Arc::<Health>::default();
        let port = Shared {
            answer: Box::new(answer),
            health: health.clone(),
            room: room.clone(),
            generation: AtomicU32::new(0),
            inbox,
        };
        let (waiting, untaken) = Default::default();
        (
            Self { events: sender, room, waiting, untaken, health, started: false, generation: 0 },
            Port(Arc::new(port)),
        )
    }

    pub fn tell(&mut self, event: PortEvent) {
        self.started |= event == PortEvent::Started;
        let _ = self.events.send((self.generation, event));
    }

    pub fn post(&mut self, message: Vec<u8>, room: OwnedSemaphorePermit) {
        self.waiting.push_back((message, room));
    }

    pub fn has_events(&self) -> bool {
        self.started && !self.waiting.is_empty()
    }

    /// Leaves most of the batch to the network.
    pub fn fill(&mut self, batch: &mut EventWriter) {
        while self.started
            && batch.as_bytes().len() < MAX_INPUT / 8
            && let Some((message, room)) = self.waiting.pop_front()
        {
            batch.push(&Event::Message(Bytes::new(&message)));
            self.untaken.push_back(room);
        }
    }

    pub fn taken(&mut self, messages: u32) {
        self.untaken.drain(..self.untaken.len().min(messages as usize));
    }

    pub fn forget_enclave(&mut self) {
        (self.started, self.generation) = (false, self.generation + 1);
        self.waiting.clear();
        self.untaken.clear();
    }
}

impl Drop for PortQueue {
    fn drop(&mut self) {
        // Before the channel, so that whoever sees it end also finds the port closed.
        self.room.close();
    }
}
