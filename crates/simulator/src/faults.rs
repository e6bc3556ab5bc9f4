//! Chooses the faults of a run, and when and where each strikes.

use std::{cell::Cell, rc::Rc, time::Duration};

use cloister_client::SystemKind;
use tokio::{
    task::spawn_local,
    time::{Instant, sleep},
};

use crate::{
    bucket::Bucket,
    machine::Condition,
    run::{below, chance, flip_bit, note, pick, reach, span},
    server::Server,
};

const LONGEST_MS: u64 = 40_000;
/// Grants last much longer, so a clock that is this wrong ends none.
const CLOCK_ERROR_MS: u64 = 2 * 86_400_000;
/// A witness is trusted for the time. Services refuse approvals that are an hour behind its clock.
const WITNESS_ERROR_MS: u64 = 1_800_000;

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    For(Condition),
    ClockJump,
    FailingBucket,
    RepeatedMessage,
    DamagedMessage,
    LostWrite,
    DamagedLog,
    Rollback,
    VouchedRollback,
    Fork,
}

const FAULTS: [(&str, Fault); 19] = [
    ("a kill", Fault::Kill),
    ("a partition from clients", Fault::For(Condition::CutOffFromClients)),
    ("a partition from the witness", Fault::For(Condition::CutOffFromWitness)),
    ("a partition from the store", Fault::For(Condition::CutOffFromStore)),
    ("delays", Fault::For(Condition::Slow)),
    ("tampering with connections", Fault::For(Condition::Tampering)),
    ("a full disk", Fault::For(Condition::FullDisk)),
    ("a lying host", Fault::For(Condition::Lying)),
    ("messages withheld", Fault::For(Condition::Withheld)),
    ("a clock jump", Fault::ClockJump),
    ("a failing object store", Fault::FailingBucket),
    ("a message repeated", Fault::RepeatedMessage),
    ("a message damaged", Fault::DamagedMessage),
    ("a lost write", Fault::LostWrite),
    ("a damaged log", Fault::DamagedLog),
    ("a rollback", Fault::Rollback),
    ("a rollback with the witness's old statements", Fault::VouchedRollback),
    ("a fork", Fault::Fork),
    // Kills are the commonest fault, so they have two tickets.
    ("a kill", Fault::Kill),
];

/// What faults can strike.
pub struct Targets<'a> {
    pub servers: &'a [Rc<Server>],
    pub bucket: &'a Bucket,
    pub has_lost_messages: &'a Cell<bool>,
}

impl Targets<'_> {
    /// Makes faults for about this long, and returns once they have all ended.
    pub async fn strike_for(&self, length: Duration) {
        // A run that leaves most kinds out gets further with the others.
        let share = *pick(&[15, 35, 100]);
        let kinds = Vec::from_iter(FAULTS.into_iter().filter(|_| chance(share)));
        let (end, gap_ms) =
            (Instant::now() + length, length.as_millis() as u64 * 2 / (2 + below(12)));
        while Instant::now() < end {
            sleep(Duration::from_millis(below(gap_ms + 1) + 1)).await;
            let server = pick(self.servers);
            let possible =
                Vec::from_iter(kinds.iter().filter(|(_, fault)| self.is_possible(*fault, server)));
            if !possible.is_empty() {
                let (name, fault) = pick(&possible);
                reach(format!("fault: {name}"));
                let details = self.strike(*fault, server);
                note(format_args!("FAULT at {}: {name}{details}", server.machine.name));
            }
        }
        for server in self.servers {
            server.machine.mend().await;
        }
        self.bucket.fail_for(Duration::ZERO);
        note("the faults stop");
    }

    /// Only a witness guards against a host that lies about the log.
    fn is_possible(&self, fault: Fault, server: &Server) -> bool {
        let is_witnessed = server.witness.is_some();
        let is_router =
            server.deployment.borrow().description().router(server.system.name()).is_some();
        match fault {
            Fault::For(Condition::CutOffFromWitness | Condition::Lying) => is_witnessed,
            Fault::LostWrite | Fault::DamagedLog | Fault::Rollback => is_witnessed,
            Fault::VouchedRollback => is_witnessed,
            Fault::Fork => is_witnessed && !server.storage.is_database,
            Fault::For(Condition::Withheld) | Fault::RepeatedMessage => is_router,
            Fault::DamagedMessage => server.system.has_message_log(),
            Fault::FailingBucket => server.system.needs_store(),
            Fault::Kill | Fault::ClockJump | Fault::For(_) => true,
        }
    }

    /// Returns some details for the trace.
    fn strike(&self, fault: Fault, server: &Rc<Server>) -> String {
        let (machine, storage, length) = (&server.machine, &server.storage, span(LONGEST_MS));
        match fault {
            Fault::Kill => machine.steps_left.set(Some(span(200).as_millis() as u64)),
            Fault::For(condition) => {
                self.has_lost_messages.update(|has| has || condition == Condition::Withheld);
                machine.begin(condition, length);
                return format!(" for {length:?}");
            }
            Fault::ClockJump => {
                let is_witness = server.system.options().kind == SystemKind::Witness;
                let error_ms = span(if is_witness { WITNESS_ERROR_MS } else { CLOCK_ERROR_MS })
                    .as_millis() as i64
                    * pick(&[-1, 1]);
                machine.clock_error_ms.set(error_ms);
                return format!(" to {error_ms:+} ms");
            }
            Fault::FailingBucket => self.bucket.fail_for(length),
            Fault::RepeatedMessage => server.stream.repeat_one(),
            Fault::DamagedMessage => {
                self.has_lost_messages.set(true);
                server.stream.damage_one();
                let store = storage.store();
                let frames = &mut store.disk.borrow_mut().messages;
                frames
                    .values_mut()
                    .nth_back(below(4) as usize)
                    .into_iter()
                    .for_each(|frame| flip_bit(frame));
            }
            Fault::LostWrite | Fault::Rollback => {
                let is_last = matches!(fault, Fault::LostWrite);
                let disk = if is_last {
                    storage.copies.before_last_write()
                } else {
                    storage.copies.earlier()
                };
                let details = format!(" to record {}", disk.head().position);
                server.show(disk);
                if !storage.is_database || chance(50) {
                    server.restart.notify_waiters();
                }
                return details;
            }
            Fault::VouchedRollback => {
                machine.begin(Condition::Replaying, length);
                return self.strike(Fault::Rollback, server) + &format!(" for {length:?}");
            }
            Fault::DamagedLog => {
                let mut disk = storage.store().disk.borrow().clone();
                let harm = disk.damage();
                server.show(disk);
                server.restart.notify_waiters();
                return format!(" ({harm})");
            }
            Fault::Fork => {
                machine.begin(Condition::Forked, length);
                spawn_local(server.clone().fork());
                return format!(" for {length:?}");
            }
        }
        String::new()
    }
}
