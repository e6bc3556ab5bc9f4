//! A service's message log: the files in its state folder, or a stream on JetStream.

use std::{cell::RefCell, convert::Infallible, rc::Rc, time::Duration};

use cloister_host::{
    host_code::{Port, PortEvent},
    message_log::FIRST_SEQUENCE,
};
use cloister_runtime::{
    capabilities::message_log::{CHUNK_BYTES, Chunk, LIVE, Order, Report, framed_length},
    codec::{decode, encode},
};
use tokio::{
    sync::{Notify, mpsc},
    task::{JoinSet, spawn_local},
    time::timeout,
};

use crate::{
    disk::Store,
    machine::{Condition, Machine, Stop},
    run::{below, chance, flip_bit, pick, reach},
};

/// How long NATS may be away before the host says so.
const PATIENCE: Duration = Duration::from_secs(4);
/// How long any reader but the live one waits for a message.
const WAIT: Duration = Duration::from_secs(1);

/// The messages that a cluster shares. A message's sequence number is its index and one.
#[derive(Default)]
pub struct Stream {
    messages: RefCell<Vec<Vec<u8>>>,
    added: Notify,
}

impl Stream {
    fn publish(&self, message: Vec<u8>) {
        self.messages.borrow_mut().push(message);
        self.added.notify_waiters();
    }

    pub fn repeat_one(&self) {
        let message = Some(&*self.messages.borrow())
            .filter(|all| !all.is_empty())
            .map(|all| pick(all).clone());
        message.into_iter().for_each(|message| self.publish(message));
    }

    /// Loses or alters one of the newest messages, or moves it behind the others.
    pub fn damage_one(&self) {
        let mut messages = self.messages.borrow_mut();
        let Some(place) = messages.len().checked_sub(1 + below(4) as usize) else { return };
        let mut message = std::mem::take(&mut messages[place]);
        match below(3) {
            0 => messages.push(message),
            1 => {
                flip_bit(&mut message);
                messages[place] = message;
            }
            _ => {}
        }
        self.added.notify_waiters();
    }
}

/// Carries out a service's orders.
#[derive(Clone)]
pub struct MessageLog {
    pub machine: Rc<Machine>,
    pub folder: Rc<Store>,
    pub stream: Rc<Stream>,
    pub port: Port,
}

impl MessageLog {
    pub async fn run(self) -> Result<(), Stop> {
        self.use_folder().await?;
        let (frames, unstored) = mpsc::unbounded_channel();
        tokio::select! {
            () = self.use_stream(frames) => Ok(()),
            never = self.publish(unstored) => match never? {},
        }
    }

    async fn next_order(&self) -> Vec<u8> {
        loop {
            match self.port.receive().await {
                Some(PortEvent::Message(order)) => return order,
                Some(PortEvent::Started) => {}
                None => std::future::pending().await,
            }
        }
    }

    async fn report(&self, report: Report) {
        let _ = self.port.send(encode(&report)).await;
    }

    /// Ends when the service asks for a shared log.
    async fn use_folder(&self) -> Result<(), Stop> {
        let (mut next, mut is_dropping) = (FIRST_SEQUENCE, false);
        loop {
            let order = self.next_order().await;
            match decode(&order).expect("the service sends orders") {
                Order::Begin { is_shared: true, .. } => return Ok(()),
                Order::Begin { from, .. } => {
                    (next, is_dropping) = (from.max(FIRST_SEQUENCE), false)
                }
                Order::Store { .. } if is_dropping => {}
                Order::Store { .. } if self.machine.is(Condition::FullDisk) => {
                    is_dropping = true;
                    reach("the message log is full");
                    self.report(Report::Down("the disk is full".into())).await;
                }
                Order::Store { number, frame, .. } => {
                    self.machine.wait_out(Condition::CutOffFromStore).await;
                    // A kill before the sync leaves a part of the frame.
                    self.append(next, &frame[..below(frame.len() as u64) as usize]);
                    self.machine.delay().await;
                    self.machine
                        .step()
                        .inspect_err(|_| reach("fault: a torn write to the message log"))?;
                    self.append(next, frame);
                    next += frame.len() as u64;
                    self.machine.step()?;
                    self.report(Report::Stored { number, next }).await;
                }
                Order::Fetch { reader, from } => {
                    self.machine.delay().await;
                    let chunk = chunk(
                        from,
                        self.folder
                            .disk
                            .borrow()
                            .messages
                            .range(from..)
                            .map(|(at, frame)| (*at, frame)),
                        Vec::len,
                    );
                    self.report(Report::Fetched { reader, chunk }).await;
                }
                Order::Trim { before } => {
                    self.folder.disk.borrow_mut().messages.retain(|at, _| *at >= before)
                }
                Order::Damaged => reach("a service finds its message log damaged"),
            }
        }
    }

    fn append(&self, at: u64, frame: &[u8]) {
        let messages = &mut self.folder.disk.borrow_mut().messages;
        messages.split_off(&at);
        messages.insert(at, frame.into());
    }

    async fn use_stream(&self, frames: mpsc::UnboundedSender<Vec<u8>>) {
        let mut fetches = JoinSet::new();
        loop {
            let order = self.next_order().await;
            match decode(&order).expect("the service sends orders") {
                Order::Store { frame, .. } => _ = frames.send(frame.into()),
                Order::Fetch { reader, from } => {
                    _ = fetches.spawn_local(self.clone().fetch(reader, from))
                }
                Order::Begin { .. } | Order::Trim { .. } | Order::Damaged => {}
            }
            while fetches.try_join_next().is_some() {}
        }
    }

    /// One message at a time, as the real host does.
    async fn publish(
        &self,
        mut frames: mpsc::UnboundedReceiver<Vec<u8>>,
    ) -> Result<Infallible, Stop> {
        loop {
            let Some(mut message) = frames.recv().await else { return Err(Stop::Killed) };
            while message.len() < 256 << 10
                && let Ok(frame) = frames.try_recv()
            {
                message.extend(frame);
            }
            self.reach_nats().await;
            self.machine.step()?;
            // A message that is on its way arrives even if its sender is killed.
            let (machine, stream) = (self.machine.clone(), self.stream.clone());
            let _ = spawn_local(async move {
                machine.delay().await;
                stream.publish(message);
            })
            .await;
            self.machine.step()?;
        }
    }

    async fn reach_nats(&self) {
        while timeout(PATIENCE, self.machine.wait_out(Condition::CutOffFromStore)).await.is_err() {
            reach("a router is told that NATS is away");
            self.report(Report::Down("NATS is away".into())).await;
        }
    }

    async fn fetch(self, reader: u64, from: u64) {
        let read = async {
            loop {
                self.reach_nats().await;
                let added = self.stream.added.notified();
                let found = {
                    let messages = self.stream.messages.borrow();
                    let shown = (1..).zip(&*messages).skip(from.saturating_sub(1) as usize);
                    chunk(from, shown.filter(|_| !self.machine.strikes(Condition::Withheld)), |_| 1)
                };
                if !found.frames.is_empty() {
                    return found;
                }
                added.await;
            }
        };
        let chunk = match reader {
            LIVE => read.await,
            _ => timeout(WAIT, read).await.unwrap_or(Chunk {
                first: from,
                next: from,
                frames: Vec::new(),
            }),
        };
        self.machine.delay().await;
        self.report(Report::Fetched { reader, chunk }).await;
    }
}

/// Some of the first whole messages. Each takes `width` sequence numbers.
fn chunk<'a>(
    from: u64,
    messages: impl Iterator<Item = (u64, &'a Vec<u8>)>,
    width: fn(&Vec<u8>) -> usize,
) -> Chunk {
    let mut chunk = Chunk { first: from, next: from, frames: Vec::new() };
    let whole = messages
        .filter(|(_, message)| !message.is_empty() && framed_length(message) == message.len());
    for (at, message) in whole.take(if chance(30) { 1 } else { usize::MAX }) {
        if chunk.frames.is_empty() {
            chunk.first = at;
        } else if chunk.frames.len() + message.len() > CHUNK_BYTES {
            break;
        }
        chunk.frames.extend(message);
        chunk.next = at + width(message) as u64;
    }
    chunk
}
