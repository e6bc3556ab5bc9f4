//! All of an enclave's connections: it turns their readiness into events, fairly, and carries
//! out the enclave's actions on them.

mod outbound;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use cloister_boundary::{ConnectionId, Event, EventWriter, MAX_READ};
use mio::{Registry, Token};
use serde_bytes::Bytes;

use super::connection::{Connection, Input, Phase, Socket};
use super::launch::Addresses;
use super::listeners::{Arrival, LISTENERS, Listeners, Speaks};
use super::metrics::Metrics;
use crate::HostError;

/// How many bytes of output the host holds for one connection.
const CREDIT: usize = 256 << 10;
/// A batch takes no more connections' bytes once it is this large, so that a call stays short.
const BATCH: usize = 1 << 20;
/// Nor after so many reads, of which one in a handshake counts for several. Answers leave only when
/// a call ends, so with long calls the peers, the enclave and the disk would each wait for the others.
const BATCH_READS: usize = 16;
const HANDSHAKE_READ: usize = 4;
/// How long a closing connection has to drain.
const CLOSING_TIME: Duration = Duration::from_secs(if cfg!(test) { 2 } else { 15 });
/// How many closing connections are kept once another peer arrives. The enclave limits the open
/// ones, so without this a peer that never closes its end could make the host hold any number.
const MAX_CLOSING: usize = if cfg!(test) { 100 } else { 1024 };
/// A bound on one turn of the loop, so that a flood cannot keep the enclave from being called.
const ACCEPTS_PER_TURN: usize = 64;
/// How long the last bytes of a peer that is gone wait for the enclave to resume.
const LAST_BYTES_TIME: Duration = Duration::from_secs(60);
/// How often deadlines are checked, and how often while a listener is stuck.
const SWEEP: Duration = Duration::from_secs(1);
const QUICK_SWEEP: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    /// Peers wait in the listeners' queues.
    Waiting,
    Accepting,
    /// Peers are turned away.
    Closing,
}

pub(super) struct Network {
    pub mode: Mode,
    /// The enclave has said that it speaks a protocol of its own. An older build may not.
    pub has_protocol: bool,
    registry: Registry,
    listeners: Listeners,
    connections: HashMap<ConnectionId, Connection>,
    /// Taking turns from the front is what makes reading fair.
    to_read: VecDeque<ConnectionId>,
    to_write: Vec<ConnectionId>,
    /// Those in [`Phase::Closing`], oldest first.
    closing: BTreeSet<ConnectionId>,
    notices: VecDeque<Event<'static>>,
    buffer: Vec<u8>,
    swept: Instant,
    trimmed: Instant,
    metrics: Arc<Metrics>,
}

impl Network {
    /// Binds the clients' addresses, and replaces them with what was bound.
    pub fn bind(
        addresses: &mut Addresses,
        registry: &Registry,
        metrics: Arc<Metrics>,
    ) -> Result<Self, HostError> {
        let mut listeners = Listeners::new();
        for (service, speaks, address) in [
            ("clients", Speaks::Runtime, &mut addresses.main),
            ("HTTPS", Speaks::Runtime, &mut addresses.https),
            ("the service's own protocol", Speaks::Own, &mut addresses.protocol),
        ] {
            if let Some(address) = address {
                *address = listeners.bind(service, speaks, *address, registry)?;
            }
        }
        Ok(Self {
            mode: Mode::Waiting,
            has_protocol: false,
            listeners,
            registry: registry.try_clone().map_err(HostError::system("watch sockets"))?,
            connections: HashMap::new(),
            to_read: VecDeque::new(),
            to_write: Vec::new(),
            closing: BTreeSet::new(),
            notices: VecDeque::new(),
            buffer: vec![0; MAX_READ],
            swept: Instant::now(),
            trimmed: Instant::now(),
            metrics,
        })
    }

    pub fn notice(&mut self, event: &mio::event::Event) {
        let id = ConnectionId(event.token().0 as u64);
        if event.token() == LISTENERS {
            self.listeners.wake();
        } else if let Some(Connection { socket: Some(socket), .. }) = self.connections.get_mut(&id)
        {
            socket.notice(event);
            self.touch(id);
        }
    }

    /// Does all the I/O that needs no call of the enclave.
    pub fn advance(&mut self) {
        self.accept();
        self.write();
        let now = Instant::now();
        if now >= self.next_sweep() {
            self.sweep(now);
        }
        self.metrics.connections.set(self.connections.len());
    }

    /// How long the loop may sleep if nothing happens.
    pub fn patience(&self) -> Duration {
        let can_accept = self.mode == Mode::Accepting && self.listeners.has_waiting();
        if self.to_write.is_empty() && !can_accept {
            self.next_sweep().saturating_duration_since(Instant::now())
        } else {
            Duration::ZERO
        }
    }

    pub fn has_events(&self, with_bytes: bool) -> bool {
        !self.notices.is_empty() || with_bytes && !self.to_read.is_empty()
    }

    /// Adds the events that wait to a batch, with one read for each connection whose turn it is.
    pub fn fill(&mut self, batch: &mut EventWriter, with_bytes: bool) {
        while batch.as_bytes().len() < BATCH
            && let Some(notice) = self.notices.pop_front()
        {
            batch.push(&notice);
        }
        let mut reads = 0;
        for _ in 0..if with_bytes { self.to_read.len() } else { 0 } {
            if batch.as_bytes().len() >= BATCH || reads >= BATCH_READS {
                break;
            }
            let Some(id) = self.to_read.pop_front() else { break };
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.to_read = false;
            if connection.paused || !matches!(connection.phase, Phase::Open) {
                continue;
            }
            let Some(socket) = &mut connection.socket else { continue };
            reads += if connection.handshake_reads > 0 { HANDSHAKE_READ } else { 1 };
            connection.handshake_reads = connection.handshake_reads.saturating_sub(1);
            let input = socket.read(&mut self.buffer, |bytes| {
                self.metrics.received.add(bytes.len());
                batch.push(&Event::Bytes { connection: id, bytes: Bytes::new(bytes) });
            });
            match input {
                Input::Ended => self.ended(id),
                Input::More => self.touch(id),
                Input::Drained => {}
            }
        }
    }

    pub fn send(&mut self, id: ConnectionId, bytes: &[u8]) {
        let Some(connection) = self.open(id) else { return };
        if connection.output.len() + connection.owed + bytes.len() > CREDIT {
            tracing::error!("the enclave sent more than its credit; closing that connection");
            return self.ended(id);
        }
        connection.output.extend(bytes);
        self.metrics.sent.add(bytes.len());
        self.touch(id);
    }

    pub fn pause(&mut self, id: ConnectionId, paused: bool) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.paused = paused;
        if matches!(connection.phase, Phase::Open) {
            connection.deadline = None;
        }
        self.touch(id);
    }

    pub fn close(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        match connection.phase {
            Phase::Connecting { .. } => return self.remove(id),
            Phase::Open => connection.deadline = Some(Instant::now() + CLOSING_TIME),
            Phase::Closing => {}
        }
        connection.phase = Phase::Closing;
        self.closing.insert(id);
        self.touch(id);
    }

    pub fn close_all(&mut self) {
        self.mode = Mode::Closing;
        self.ids().into_iter().for_each(|id| self.close(id));
    }

    pub fn is_empty(&self) -> bool {
        self.connections.is_empty()
    }

    /// Closes the remaining connections, and drops the events that the last enclave did not get.
    pub fn reset(&mut self) {
        self.ids().into_iter().for_each(|id| self.remove(id));
        self.notices.clear();
        self.to_read.clear();
        self.mode = Mode::Waiting;
    }

    fn ids(&self) -> Vec<ConnectionId> {
        self.connections.keys().copied().collect()
    }

    fn open(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.connections.get_mut(&id).filter(|connection| matches!(connection.phase, Phase::Open))
    }

    fn accept(&mut self) {
        for _ in 0..if self.mode == Mode::Accepting { ACCEPTS_PER_TURN } else { 0 } {
            match self.listeners.accept() {
                None => return,
                Some(Arrival::Refused) => {
                    if self.metrics.refused.get().is_multiple_of(1000) {
                        tracing::warn!("refusing connections; raise the limit on open files");
                    }
                    self.metrics.refused.add(1);
                }
                Some(Arrival::Accepted(_, _, Speaks::Own)) if !self.has_protocol => {}
                Some(Arrival::Accepted(id, stream, speaks)) => {
                    if let Ok(socket) = Socket::register(stream, &self.registry, token(id)) {
                        self.connections.insert(id, Connection::new(Some(socket), Phase::Open));
                        self.opened(id, speaks);
                    }
                }
            }
            while self.closing.len() > MAX_CLOSING
                && let Some(oldest) = self.closing.pop_first()
            {
                self.remove(oldest);
            }
        }
    }

    fn opened(&mut self, id: ConnectionId, speaks: Speaks) {
        self.metrics.opened.add(1);
        let (connection, credit) = (id, CREDIT as u32);
        self.notices.push_back(match speaks {
            Speaks::Runtime => Event::Opened { connection, credit },
            Speaks::Own => Event::OpenedForProtocol { connection, credit },
        });
        self.touch(id);
    }

    fn ended(&mut self, id: ConnectionId) {
        self.notices.push_back(Event::Closed { connection: id });
        self.close(id);
    }

    fn remove(&mut self, id: ConnectionId) {
        self.connections.remove(&id);
        self.closing.remove(&id);
    }

    /// Has [`write`](Self::write) look at a connection on which something happened.
    fn touch(&mut self, id: ConnectionId) {
        if let Some(connection) = self.connections.get_mut(&id)
            && !std::mem::replace(&mut connection.to_write, true)
        {
            self.to_write.push(id);
        }
    }

    /// Flushes each connection that was touched, and sees what follows from its new state.
    pub fn write(&mut self) {
        for id in std::mem::take(&mut self.to_write) {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.to_write = false;
            let mut more = false;
            match (&connection.phase, &mut connection.socket) {
                (Phase::Connecting { .. }, _) => {
                    self.check_connecting(id);
                    continue;
                }
                (Phase::Closing, Some(socket)) if socket.readable => {
                    more = matches!(socket.read(&mut self.buffer, |_| ()), Input::More);
                }
                _ => {}
            }
            if connection.flush(self.mode == Mode::Closing) {
                self.remove(id);
                continue;
            }
            if matches!(connection.phase, Phase::Open) {
                self.announce(id);
            } else if more {
                self.touch(id);
            }
        }
    }

    fn announce(&mut self, id: ConnectionId) {
        let Some(connection) = self.connections.get_mut(&id) else { return };
        // Small amounts wait, so that a reply does not cost a second call.
        if connection.owed >= CREDIT / 8 {
            let credit = std::mem::take(&mut connection.owed) as u32;
            self.notices.push_back(Event::Writable { connection: id, credit });
        }
        let Some(socket) = &connection.socket else { return };
        if connection.paused {
            match socket.remains() {
                Some(false) => self.ended(id),
                Some(true) => {
                    connection.deadline.get_or_insert_with(|| Instant::now() + LAST_BYTES_TIME);
                }
                None => {}
            }
        } else if socket.readable && !std::mem::replace(&mut connection.to_read, true) {
            self.to_read.push_back(id);
        }
    }

    fn next_sweep(&self) -> Instant {
        self.swept + if self.listeners.is_stuck() { QUICK_SWEEP } else { SWEEP }
    }

    fn sweep(&mut self, now: Instant) {
        self.swept = now;
        if self.listeners.is_stuck() {
            self.listeners.wake();
        }
        if now < self.trimmed + SWEEP {
            return;
        }
        self.trimmed = now;
        for id in self.ids() {
            let Some(connection) = self.connections.get_mut(&id) else { continue };
            connection.trim();
            if connection.deadline.is_some_and(|deadline| deadline <= now) {
                match connection.phase {
                    Phase::Connecting { .. } => self.dial(id, std::io::ErrorKind::TimedOut.into()),
                    Phase::Open => self.ended(id),
                    Phase::Closing => self.remove(id),
                }
            }
        }
    }
}

fn token(id: ConnectionId) -> Token {
    Token(id.0 as usize)
}
