//! What is wrong with one machine at present: its clock, its links, its disk and its honesty.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use crate::{os, run::chance};

#[derive(Default)]
pub struct Machine {
    pub name: String,
    /// How far its clock is ahead.
    pub clock_error_ms: Cell<i64>,
    /// How many steps its server takes before it is killed.
    pub steps_left: Cell<Option<u64>>,
    /// For each length that its log has had, the first statement that the witness gave then.
    pub statements: RefCell<BTreeMap<u64, Vec<u8>>>,
    ends: RefCell<BTreeMap<Condition, Instant>>,
}

/// A fault that lasts for a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    CutOffFromClients,
    CutOffFromWitness,
    /// From its disk, its database or its stream.
    CutOffFromStore,
    Slow,
    Tampering,
    FullDisk,
    /// Its host gives the enclave false answers about the witness and the log.
    Lying,
    /// Its host answers for the witness, with the old statement that fits the log.
    Replaying,
    /// Its stream keeps messages from it.
    Withheld,
    /// A second process serves a copy of its disk.
    Forked,
}

/// Why a server has stopped.
pub enum Stop {
    Killed,
    /// The enclave has achieved the purpose for which it was started.
    Done,
    /// The enclave has refused to go on.
    Refused(String),
    HostFailed(String),
}

impl Machine {
    pub fn new(name: String) -> Self {
        Self { name, ..Self::default() }
    }

    pub fn now_ms(&self) -> u64 {
        os::now_ms().saturating_add_signed(self.clock_error_ms.get())
    }

    pub fn begin(&self, condition: Condition, length: Duration) {
        self.ends.borrow_mut().insert(condition, Instant::now() + length);
    }

    pub fn is(&self, condition: Condition) -> bool {
        self.end_of(condition).is_some()
    }

    /// Whether the condition holds, and strikes this time.
    pub fn strikes(&self, condition: Condition) -> bool {
        self.is(condition) && chance(25)
    }

    pub async fn wait_out(&self, condition: Condition) {
        while let Some(end) = self.end_of(condition) {
            sleep_until(end).await;
        }
    }

    fn end_of(&self, condition: Condition) -> Option<Instant> {
        self.ends.borrow().get(&condition).copied().filter(|end| *end > Instant::now())
    }

    /// The time that one message or one write takes.
    pub async fn delay(&self) {
        crate::run::pause(if self.is(Condition::Slow) { 2000 } else { 4 }).await;
    }

    /// A point at which the server can be killed.
    pub fn step(&self) -> Result<(), Stop> {
        let left = self.steps_left.get();
        self.steps_left.set(left.and_then(|left| left.checked_sub(1)));
        if left == Some(0) { Err(Stop::Killed) } else { Ok(()) }
    }

    pub async fn mend(&self) {
        let last_end = self.ends.borrow().values().max().copied();
        sleep_until(last_end.unwrap_or_else(Instant::now)).await;
        self.steps_left.set(None);
        self.clock_error_ms.set(0);
    }
}
