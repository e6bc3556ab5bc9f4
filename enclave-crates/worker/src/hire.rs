//! One job on one worker: moves its chunks across the boundary, and runs its orders one by one.

use alloc::{collections::VecDeque, format, vec::Vec};
use core::mem;

use cloister_runtime::{
    Call, Outbox, Refusal, Service,
    codec::{decode, encode},
};
use serde_bytes::Bytes;

use crate::{
    chunk::{JobId, Kind},
    job::Job,
    limits::{CHUNK_BYTES, PIECE_BYTES, WINDOW_BYTES, cost},
    order::Order,
    outputs::OutgoingChunk,
    progress::{BadChunk, Need},
    protocol::{FromHost, Reply, ToHost},
    task::Task,
};

/// How often the client is told that the worker is working, and that it is waiting.
const WORKING_MS: u64 = 200;
const WAITING_MS: u64 = 1000;
/// How long a client has to advertise its job again, as it does when the router has restarted.
const GRACE_MS: u64 = 10_000;

pub struct Hire {
    pub call: Call,
    pub slot: u64,
    /// Since when the router no longer lists the job.
    pub withdrawn_ms: Option<u64>,
    pub id: u64,
    orders: u64,
    job: Job,
    task: Option<Task>,
    need: Need,
    is_open: bool,
    reported_ms: u64,
    /// The chunks from the client, and their cost.
    inbox: VecDeque<Vec<u8>>,
    held: usize,
    /// The pieces so far of the client's next chunk, and of a spill.
    partial: [Vec<u8>; 2],
    /// The size of the last chunk of several pieces, which the next is likely to have too.
    last_size: usize,
    outbox: VecDeque<OutgoingChunk>,
    /// How much of the first outgoing chunk has been sent, and the cost of those that the host holds.
    sent: usize,
    untaken: usize,
}

impl Hire {
    pub fn new(call: Call, slot: u64, id: u64, job: Job) -> Self {
        Self {
            call,
            slot,
            withdrawn_ms: None,
            id,
            orders: 0,
            job,
            task: None,
            need: Need::Chunk,
            is_open: false,
            reported_ms: 0,
            inbox: VecDeque::new(),
            held: 0,
            partial: Default::default(),
            last_size: 0,
            outbox: VecDeque::new(),
            sent: 0,
            untaken: 0,
        }
    }

    pub fn job(&self) -> JobId {
        self.job.key.job
    }

    pub fn is_confined(&self) -> bool {
        self.job.confinement.is_some()
    }

    pub fn add_lookups(&self, bytes: &[u8]) -> Result<(), Refusal> {
        if self.is_confined() {
            return Err(Refusal::forbidden(
                "a confined job reads only what its custodian gives it",
            ));
        }
        let is_taken = self.orders == 0 && self.job.context.add_lookups(bytes);
        is_taken
            .then_some(())
            .ok_or_else(|| Refusal::unavailable("this worker has no room for the lookup tables"))
    }

    pub fn on_host_message(
        &mut self,
        message: FromHost<'_>,
        out: &mut Outbox<'_, impl Service<Reply = Reply>>,
    ) -> Result<(), Refusal> {
        match message {
            FromHost::Opened { access, .. } if !mem::replace(&mut self.is_open, true) => {
                out.item(self.call, &Reply::Hired { hire: self.id, access });
            }
            FromHost::Failed { reason, .. } => {
                let reason: alloc::string::String = reason.escape_debug().take(200).collect();
                return Err(Refusal::unavailable(format!("its host says: {reason}")));
            }
            FromHost::Piece { is_spill, is_last, bytes, .. } => {
                let partial = &mut self.partial[usize::from(is_spill)];
                if partial.len() + bytes.len() > CHUNK_BYTES || self.held > 2 * CHUNK_BYTES {
                    return Err(BadChunk.into());
                }
                if partial.is_empty() && !is_last {
                    partial.reserve_exact(self.last_size.next_multiple_of(PIECE_BYTES));
                }
                partial.extend_from_slice(bytes);
                if is_last && partial.len() > PIECE_BYTES {
                    self.last_size = partial.len();
                }
                match is_last.then(|| mem::take(partial)) {
                    Some(chunk) if is_spill => {
                        let (Some(task), Need::Loading) = (&mut self.task, self.need) else {
                            return Err(BadChunk.into());
                        };
                        task.loaded(&self.job, &chunk)?;
                        self.need = Need::Time;
                    }
                    Some(chunk) => {
                        self.held += cost(&chunk);
                        self.inbox.push_back(chunk);
                    }
                    None => {}
                }
            }
            FromHost::Took { cost, .. } => {
                self.untaken = self.untaken.saturating_sub(cost as usize)
            }
            FromHost::Expect { .. } | FromHost::Opened { .. } | FromHost::Pipeline { .. } => {}
        }
        Ok(())
    }

    /// Does one slice of work, and says whether there was any that it could do.
    pub fn advance(
        &mut self,
        out: &mut Outbox<'_, impl Service<Reply = Reply>>,
    ) -> Result<bool, Refusal> {
        if self.withdrawn_ms.is_some_and(|then| out.now_ms().abs_diff(then) >= GRACE_MS) {
            return Err(Refusal::unavailable("the router no longer lists the job"));
        }
        let has_sent = self.send(out)?;
        let can_work = self.outbox.is_empty() && out.host().has_room();
        let has_worked = can_work && self.work(out)?;
        if has_worked {
            self.send(out)?;
        }
        let is_active = has_sent || has_worked;
        let (report, every) =
            if is_active { (Reply::Working, WORKING_MS) } else { (Reply::Waiting, WAITING_MS) };
        if self.is_open && out.now_ms().abs_diff(self.reported_ms) >= every {
            self.reported_ms = out.now_ms();
            out.item(self.call, &report);
        }
        out.wake_at(out.now_ms().saturating_add(WAITING_MS / 2));
        Ok(is_active)
    }

    fn work(&mut self, out: &mut Outbox<'_, impl Service<Reply = Reply>>) -> Result<bool, Refusal> {
        let slot = self.slot;
        match self.need {
            Need::Time => {}
            Need::Loading => return Ok(false),
            Need::Load(run, sequence) => {
                self.need = Need::Loading;
                out.host().send(encode(&ToHost::Load { slot, spill: (run, sequence) }))?;
                return Ok(true);
            }
            Need::Nothing { has_spilled } => {
                (self.task, self.need) = (None, Need::Chunk);
                if has_spilled {
                    out.host().send(encode(&ToHost::Forget { slot }))?;
                }
                return Ok(true);
            }
            Need::Chunk => {
                let Some(chunk) = self.inbox.pop_front() else { return Ok(false) };
                self.held -= cost(&chunk);
                out.host().send(encode(&ToHost::Took { slot, cost: cost(&chunk) as u32 }))?;
                self.take(&chunk)?;
            }
        }
        if let Some(task) = &mut self.task {
            self.need = task.step(&mut self.job, &mut self.outbox)?;
        }
        Ok(true)
    }

    fn take(&mut self, chunk: &[u8]) -> Result<(), BadChunk> {
        if let Some(task) = &mut self.task {
            let (label, plaintext) = self.job.open_input(chunk)?;
            return task.take(label, plaintext);
        }
        let (label, plaintext) = self.job.key.open(chunk).or(Err(BadChunk))?;
        let order = match &mut self.job.confinement {
            _ if label.kind != Kind::Order => None,
            Some(confinement) => confinement.begin(label.task, &plaintext),
            None => decode::<Order>(&plaintext).ok(),
        };
        let order = order.filter(|order| order.turn == (self.id, self.orders)).ok_or(BadChunk)?;
        self.orders += 1;
        self.task = Some(Task::begin(label.task, order, &mut self.job)?);
        Ok(())
    }

    fn send(&mut self, out: &mut Outbox<'_, impl Service<Reply = Reply>>) -> Result<bool, Refusal> {
        let mut has_sent = false;
        while let Some(OutgoingChunk { spill, chunk }) = self.outbox.front()
            && out.host().has_room()
            && (spill.is_some() || self.untaken < WINDOW_BYTES)
        {
            let end = chunk.len().min(self.sent + PIECE_BYTES);
            let (bytes, is_last) = (Bytes::new(&chunk[self.sent..end]), end == chunk.len());
            out.host().send(encode(&ToHost::Piece {
                slot: self.slot,
                spill: *spill,
                is_last,
                bytes,
            }))?;
            (self.sent, has_sent) = (end, true);
            if is_last {
                self.untaken += if spill.is_none() { cost(chunk) } else { 0 };
                self.sent = 0;
                self.outbox.pop_front();
            }
        }
        Ok(has_sent)
    }
}
