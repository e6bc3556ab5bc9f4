//! The one call: takes a batch of events to the present phase, and hands back its actions.

use alloc::{
    boxed::Box,
    format,
    string::{String, ToString},
};
use core::mem;

use cloister_boundary::{Action, Enclave, Event, MAX_INPUT, Outcome, Purpose, Start, read_events};

use super::{
    joining::Joining,
    opening::{Opened, Opening},
    recovering::Recovering,
    serving::Serving,
    waiting::Waiting,
};
use crate::{
    failure::Failure,
    identity::{configuration::Configuration, context::Context},
    network::connections::Network,
    platform::{Platform, heap},
    service::{changes::check_guards, definition::Service},
    wire::refusal::Refusal,
};

const SWEEP_MS: u64 = 1000;
/// A host that leaves this many actions uncollected is trying to fill the heap.
const MAX_UNCOLLECTED: usize = 16 << 20;

/// A service with the whole runtime around it. A host drives it through [`Enclave::call`].
pub struct Runtime<S> {
    status: Status<S>,
    network: Network,
    swept_ms: u64,
    /// The wake-up that the host was last asked for, until its time has come.
    wake_at: Option<u64>,
}

enum Status<S> {
    Unstarted(Box<dyn Platform>),
    Running(Box<(Context, Phase<S>)>),
    Stopped,
}

#[expect(clippy::large_enum_variant, reason = "there is one, and it is boxed")]
enum Phase<S> {
    Opening(Opening<S>),
    Serving(Serving<S>),
    Waiting(Waiting),
}

/// Why a run ends.
enum End {
    Done(String),
    Failed(Failure),
}

impl From<Failure> for End {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl<S: Service> Enclave for Runtime<S> {
    fn call(&mut self, input: &[u8], output: &mut [u8]) -> Outcome {
        let more_work = !matches!(self.status, Status::Stopped)
            && self.work(input).unwrap_or_else(|end| self.stop(end));
        let written = self.network.actions.take(output);
        Outcome { written, again: more_work || self.network.actions.waiting() > 0 }
    }
}

impl<S: Service> Runtime<S> {
    /// An enclave that waits for its first call.
    pub fn new(platform: Box<dyn Platform>) -> Self {
        Self {
            status: Status::Unstarted(platform),
            network: Network::default(),
            swept_ms: 0,
            wake_at: None,
        }
    }

    fn work(&mut self, input: &[u8]) -> Result<bool, End> {
        if input.len() > MAX_INPUT {
            return Err(Failure::Host("its batch of events is too large").into());
        }
        for event in read_events(input) {
            self.event(
                event.or(Err(Failure::Host("its events are not in this enclave's format")))?,
            )?;
            if self.network.actions.waiting() > MAX_UNCOLLECTED {
                return Err(Failure::Host("it does not collect the enclave's actions").into());
            }
        }
        let Status::Running(running) = &mut self.status else { return Ok(false) };
        let ((context, phase), network) = (&mut **running, &mut self.network);
        let now_ms = network.now_ms();
        if now_ms.abs_diff(self.swept_ms) >= SWEEP_MS {
            self.swept_ms = now_ms;
            if let Phase::Serving(serving) = phase {
                serving.measure(network);
                serving.keep_up(network);
                serving.keep_time(network);
            }
            network.sweep();
        }
        let (more, wish) = match phase {
            Phase::Opening(_) => (false, None),
            Phase::Serving(serving) => {
                serving.advance_change(context, network)?;
                let more = serving.turn(context, network)?;
                (more, serving.wake_at.filter(|_| serving.is_accepting()))
            }
            Phase::Waiting(waiting) => {
                let more = waiting.turn(context, network)?;
                if let Some(result) = waiting.result() {
                    return Err(result.map_or_else(End::Failed, End::Done));
                }
                (more, None)
            }
        };
        let wake_at = wish.unwrap_or(u64::MAX).min(self.swept_ms.saturating_add(SWEEP_MS));
        if wake_at > now_ms && self.wake_at.replace(wake_at) != Some(wake_at) {
            network.actions.push(&Action::WakeAt(wake_at));
        }
        Ok(more || wish.is_some_and(|at| at <= now_ms))
    }

    fn event(&mut self, event: Event<'_>) -> Result<(), End> {
        let network = &mut self.network;
        match (event, &mut self.status) {
            (Event::Tick(now_ms), _) => {
                self.wake_at.take_if(|at| *at <= now_ms);
                network.set_clock(now_ms)
            }
            (Event::Opened { connection, credit }, _) => network.opened(connection, credit),
            (Event::OpenedForProtocol { connection, credit }, _) => {
                match S::CAPABILITIES.protocol {
                    Some(own) => network.opened_for(connection, credit, own.name, own.farewell),
                    None => network.close(connection),
                }
            }
            (Event::Bytes { connection, bytes }, _) => network.received(connection, bytes),
            (Event::Writable { connection, credit }, _) => network.writable(connection, credit),
            (Event::Closed { connection }, _) => network.closed(connection),
            (event, Status::Running(running)) => match &mut **running {
                (context, Phase::Serving(serving)) => {
                    if let Some(event) = serving.replica_event(context, event, network)? {
                        serving.event(context, event, network)?;
                    }
                }
                (context, Phase::Waiting(waiting)) => waiting.event(context, event, network)?,
                (context, Phase::Opening(opening)) => {
                    if let Some(opened) = opening.event(context, event, network)? {
                        running.1 = after_opening(context, opened, network)?;
                    }
                }
            },
            (event, status) => match (event, mem::replace(status, Status::Stopped)) {
                (Event::Start(start), Status::Unstarted(platform)) => {
                    *status = Status::Running(Box::new(begin(platform, &start, network)?))
                }
                _ => return Err(Failure::Host("its first event is not a start").into()),
            },
        }
        Ok(())
    }

    /// Drops the keys and the state, and tells the peers and the host why.
    fn stop(&mut self, end: End) -> bool {
        self.status = Status::Stopped;
        let network = &mut self.network;
        match end {
            End::Done(summary) => network.actions.push(&Action::Done(&summary)),
            End::Failed(failure) => {
                network
                    .cut_off_all(&Refusal::unavailable(format!("the service stopped: {failure}")));
                network.hold_fresh(|| (0, None));
                network.flush(0);
                network.actions.push(&Action::Failed(&failure.to_string()));
            }
        }
        *network = Network::with_actions(mem::take(&mut network.actions));
        false
    }
}

/// The phase that follows the opening of the log.
fn after_opening<S: Service>(
    context: &mut Context,
    opened: Opened<S>,
    network: &mut Network,
) -> Result<Phase<S>, End> {
    match opened {
        Opened::Ready { journal, state, is_outdated } => {
            let mut serving = Serving::new(context, *journal, *state, network)?;
            if is_outdated {
                serving.seal_again(context, network)?;
            }
            Ok(Phase::Serving(serving))
        }
        Opened::Verified(summary) => Err(End::Done(summary)),
        Opened::Again(..) => Err(Failure::NoLog.into()),
    }
}

fn begin<S: Service>(
    platform: Box<dyn Platform>,
    start: &Start<'_>,
    network: &mut Network,
) -> Result<(Context, Phase<S>), End> {
    if start.names.len() > 32 || start.sealed_keys.len() > 1024 {
        return Err(Failure::Host("it passed over 32 host names or 1,024 sealed keys").into());
    }
    if start.configuration.len() > 1 << 20 {
        return Err(Failure::Host("it passed over 1 MiB of configuration").into());
    }
    let configuration =
        Configuration::decode(start.configuration).map_err(Failure::Configuration)?;
    if configuration.system != S::SYSTEM {
        return Err(
            Failure::OtherSystem { actual: S::SYSTEM, configured: configuration.system }.into()
        );
    }
    if S::CAPABILITIES.protocol.is_some() {
        network.actions.push(&Action::HasProtocol);
    }
    if let percent @ ..100 = heap::scaled(100) {
        network.actions.push(&Action::Notice(&format!(
            "this enclave's heap cannot grow here, so its limits on memory are {percent}% of the full ones; \
             `cloister enclave build --heap` gives it more"
        )));
    }
    let is_replica = start.purpose == Purpose::Replicate;
    if is_replica && !S::CAPABILITIES.has_replicas() {
        return Err(Failure::Unreplicable(S::SYSTEM).into());
    }
    if is_replica && configuration.present_witness().is_none() {
        network.actions.push(&Action::Notice(
            "with no witness, the database is trusted for freshness: it can hide a revocation from a replica",
        ));
    }
    let mut context = Context {
        is_replica,
        router: configuration.router().filter(|_| S::CAPABILITIES.has_cluster()),
        platform,
        configuration,
        names: start.names.iter().map(|name| name.to_string()).collect(),
    };
    if matches!(start.purpose, Purpose::Join { .. } | Purpose::Recover { .. }) {
        check_guards::<S>(&context.configuration)?;
    }
    let phase = match &start.purpose {
        Purpose::Join { from } => Phase::Waiting(Waiting::to_join(Joining::new(from), network)?),
        Purpose::Recover { kit } => {
            Phase::Waiting(Waiting::to_recover(Recovering::new(&context, kit)?, network)?)
        }
        Purpose::Serve | Purpose::Replicate | Purpose::Verify => {
            let mut opening = Opening::new(&context, start, start.purpose == Purpose::Verify)?;
            match opening.begin(&context, network)? {
                Some(opened) => after_opening(&mut context, opened, network)?,
                None => Phase::Opening(opening),
            }
        }
    };
    Ok((context, phase))
}
