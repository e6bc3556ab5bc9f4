//! The sealed log's store: a state folder, or a session with PostgreSQL.
//!
//! In both a write is atomic, and is durable before it is confirmed.

use std::{cell::RefCell, rc::Rc, time::Duration};

use cloister_boundary::{Event, EventWriter, Write};
use cloister_runtime::codec::decode;
use serde_bytes::Bytes;
use tokio::{
    sync::{OwnedMutexGuard, mpsc},
    task::spawn_local,
    time::timeout,
};

use crate::{
    disk::{Copies, Disk, Keys, Store},
    events::Events,
    machine::{Condition, Machine, Stop},
    run::{chance, pick, reach},
};

const TURN_WAIT: Duration = Duration::from_millis(500);
/// The database ends a session that is idle for this long, and with it the turn.
const IDLE_SESSION: Duration = Duration::from_secs(5);

pub enum Job {
    /// An encoded [`Write`].
    Write(Vec<u8>),
    Load(u64),
    Follow {
        from: u64,
        turn: bool,
    },
    EndTurn,
}

/// Where one server keeps its state.
pub struct Storage {
    pub copies: Rc<Copies>,
    pub in_use: RefCell<Rc<Store>>,
    /// Every key that was sealed on this machine.
    pub keys: Rc<RefCell<Keys>>,
    pub is_database: bool,
}

impl Storage {
    pub fn store(&self) -> Rc<Store> {
        self.in_use.borrow().clone()
    }

    /// Does the jobs in their order.
    pub async fn work(
        self: Rc<Self>,
        machine: Rc<Machine>,
        mut jobs: mpsc::UnboundedReceiver<Job>,
        events: Events,
    ) -> Result<(), Stop> {
        let (folder, mut held_turn) = (self.store(), None::<OwnedMutexGuard<()>>);
        loop {
            let job = match timeout(IDLE_SESSION, jobs.recv()).await {
                Ok(Some(job)) => job,
                Ok(None) => return Ok(()),
                Err(_) => {
                    held_turn = None;
                    continue;
                }
            };
            machine.delay().await;
            held_turn.take_if(|_| machine.is(Condition::CutOffFromStore));
            machine.wait_out(Condition::CutOffFromStore).await;
            machine.step()?;
            // A database can fail over to another copy while its replicas run.
            let store = if self.is_database { self.store() } else { folder.clone() };
            match job {
                Job::Write(_) if machine.is(Condition::FullDisk) => {
                    return Err(Stop::HostFailed("the disk is full".into()));
                }
                Job::Write(write) => {
                    let is_extend = matches!(decode(&write), Ok(Write::Extend { .. }));
                    let (storage, sender) = (self.clone(), machine.clone());
                    let commit = async move {
                        sender.delay().await;
                        storage.write(
                            &mut store.disk.borrow_mut(),
                            &decode(&write).expect("the host has encoded it"),
                        )
                    };
                    // A database commits a statement that is on its way, even if its sender is killed.
                    let mut is_stored = match is_extend {
                        true => spawn_local(commit).await.unwrap_or(Err(Stop::Killed))?,
                        false => commit.await?,
                    };
                    machine.step()?;
                    if is_extend && machine.strikes(Condition::Lying) {
                        reach("fault: a false answer to a replica's write");
                        is_stored = !is_stored;
                    }
                    machine.delay().await;
                    events.send(if is_stored { Event::Stored } else { Event::Overtaken });
                }
                Job::Load(from) => {
                    send_page(&store.disk.borrow(), from, &events, |more| Event::LoadEnded { more })
                }
                Job::Follow { from, turn } => {
                    if turn && held_turn.is_none() && !machine.strikes(Condition::Lying) {
                        held_turn = timeout(TURN_WAIT, store.turn.clone().lock_owned()).await.ok();
                        if held_turn.is_none() {
                            reach("a replica is denied the turn");
                            events.send(Event::NoTurn);
                            continue;
                        }
                    }
                    let stale = machine.strikes(Condition::Lying).then(|| self.copies.earlier());
                    stale.iter().for_each(|_| reach("fault: records withheld from a replica"));
                    let present = store.disk.borrow();
                    let disk = stale.as_ref().unwrap_or(&present);
                    let last = disk.head().hash.0;
                    send_page(disk, from, &events, |more| Event::Followed { more, last });
                }
                Job::EndTurn => held_turn = None,
            }
        }
    }

    /// False if another replica's record came first.
    fn write(&self, disk: &mut Disk, write: &Write<'_>) -> Result<bool, Stop> {
        let (position, record, keep_from) = match *write {
            Write::SealedKey { name, sealed_key } => {
                self.keys.borrow_mut().insert(name.into(), sealed_key.to_vec());
                if !self.is_database {
                    disk.keys.insert(name.into(), sealed_key.to_vec());
                }
                return Ok(true);
            }
            Write::RecoveryKit(kit) => {
                disk.kit = kit.to_vec();
                return Ok(true);
            }
            Write::Create { sealed_key, record } => {
                disk.keys.insert("first".into(), sealed_key.to_vec());
                (1, record, 1)
            }
            Write::Extend { previous, .. } if previous != disk.head().hash.0 => {
                reach("a replica's write is overtaken");
                return Ok(false);
            }
            Write::Append { position, record, keep_from }
            | Write::Extend { position, record, keep_from, .. } => (position, record, keep_from),
        };
        if disk.log.keys().last().map_or(1, |last| last + 1) != position {
            return Err(Stop::HostFailed(format!("record {position} does not continue the log")));
        }
        self.copies.remember(disk);
        disk.log.insert(position, (**record).into());
        if keep_from > disk.first {
            disk.log = disk.log.split_off(if self.is_database { &disk.first } else { &keep_from });
            disk.first = keep_from;
            if keep_from > 1 {
                reach("a snapshot replaces the log");
            }
        }
        Ok(true)
    }
}

/// Sends the next records, and then the event that says whether there are more.
fn send_page(disk: &Disk, from: u64, events: &Events, end: impl FnOnce(bool) -> Event<'static>) {
    let (mut room, mut page) =
        (if chance(80) { 1 << 20 } else { *pick(&[1, 2000_usize]) }, Vec::new());
    let mut records = disk.log.range(if from == 0 { disk.first } else { from }..).peekable();
    while let Some((position, record)) = records.next_if(|_| room > 0) {
        room = room.saturating_sub(record.len());
        page.push((*position, record.clone()));
    }
    let end = end(records.peek().is_some());
    events.write(move |batch: &mut EventWriter| {
        for (position, record) in page {
            batch.push(&Event::Loaded { position, record: Bytes::new(&record) });
        }
        batch.push(&end);
    });
}
