//! Replaces the root key while serving.
//!
//! One enclave makes the next key, and the other replicas or routers fetch it as a joiner would. Only
//! then is anything written under it, so nobody meets a record that it cannot open.

use alloc::format;
use core::mem;

use cloister_seal::Bytes32;

use super::{
    certifier::Subject,
    joining::Joining,
    serving::{Rotation, Serving},
};
use crate::{
    failure::Failure,
    identity::{
        change::Change,
        context::Context,
        root::Root,
        succession::{MAX_GENERATION, MAX_ROTATIONS},
    },
    network::connections::Network,
    service::definition::Service,
    state::machine::Entry,
    wire::{
        codec::decode,
        protocol::{CA_OVERLAP_SECONDS, Rotate, Rotated},
        refusal::Refusal,
    },
};

impl<S: Service> Serving<S> {
    /// Takes the steps that the owner has asked for in this call. Returns whether the service has
    /// news of its keys.
    pub(super) fn rotate(
        &mut self,
        context: &Context,
        network: &mut Network,
    ) -> Result<bool, Failure> {
        let steps = mem::take(&mut self.transfers.steps);
        let has_steps = !steps.is_empty();
        for (call, step) in steps {
            match step {
                Rotate::Prepare { change } => {
                    let present = context.configuration.last_change();
                    let change = change.and_then(|change| decode::<Change>(&change).ok());
                    let last_change = change.map_or(present, |change| change.digest());
                    // Anyone can show a change, and another router may be using its key by now.
                    if context.router.is_some()
                        && last_change != present
                        && self.journal.next_for == Some(last_change)
                        && self.journal.prepared_root().is_none()
                    {
                        network.refuse(call, has_fetched());
                        continue;
                    }
                    network.finish(call, self.prepare_root(last_change, present))
                }
                Rotate::Fetch { from, approval } => {
                    let (mut joining, own) = (Joining::new(&from), self.certifier.current.as_ref());
                    let own = own.ok_or(Failure::Host("it serves with no certificate"))?;
                    match joining.approved(context, own, call, approval, network) {
                        Ok(()) => self.rotation.fetching = Some(joining),
                        Err(refusal) => network.refuse(call, refusal),
                    }
                }
                Rotate::Switch { service_key, now, overlap_until } => {
                    if service_key != self.journal.root().service_key() {
                        let next = self.switchable(context).filter(|_| !self.is_changing());
                        let Some(next) = next.filter(|next| next.service_key() == service_key)
                        else {
                            network.refuse(call, unprepared());
                            continue;
                        };
                        let next = next.copy()?;
                        self.journal.raise_floor(now.saturating_mul(1000), network.now_ms());
                        self.switch_root(context, next, overlap_until, network)?;
                    }
                    self.rotation.switching.push(call);
                }
            }
        }
        self.take_fetched(context, network)?;
        self.replace_exposed_root(context, network)?;
        Ok(has_steps)
    }

    /// Replaces a root key that a change has exposed, in the very record of that change where it can. So
    /// nobody can have the change without the rotation. Returns false while that is yet to be done.
    ///
    /// A router must not draw a key that the others lack. With none at hand, it serves only the owner
    /// until it gets one.
    pub(super) fn replace_exposed_root(
        &mut self,
        context: &Context,
        network: &mut Network,
    ) -> Result<bool, Failure> {
        let is_stranded = context.router.is_some() && self.switchable(context).is_none();
        let Some(state) = self.state.as_ref().filter(|state| state.is_exposed && !is_stranded)
        else {
            return Ok(true);
        };
        let present = state.configuration.last_change();
        // The kit needs a certificate.
        if self.certifier.current.is_some() && self.journal.may_commit() {
            if self.switchable(context).is_none() {
                self.prepare_root(present, present).map_err(Failure::Rotation)?;
            }
            let next = self.switchable(context).ok_or(Failure::NoKey)?.copy()?;
            let now = network.now_ms().max(self.journal.signed_ms()) / 1000;
            self.switch_root(context, next, now.saturating_add(CA_OVERLAP_SECONDS), network)?;
        }
        Ok(false)
    }

    fn prepare_root(&mut self, last_change: Bytes32, present: Bytes32) -> Result<Bytes32, Refusal> {
        // Routers may have fetched the key of an earlier try, and would switch to it with the change.
        let is_repeat = last_change != present && self.journal.next_for == Some(last_change);
        if let Some(prepared) = self.journal.prepared_root().filter(|_| is_repeat) {
            return Ok(prepared.service_key());
        }
        let is_needed =
            last_change != present || self.state.as_ref().is_some_and(|state| state.is_exposed);
        let limit = if is_needed { MAX_GENERATION } else { MAX_ROTATIONS };
        if self.journal.root().generation() as usize >= limit {
            return Err(Refusal::limit(format!(
                "a service's root key can be rotated at most {MAX_ROTATIONS} times, and beyond that only by a change"
            )));
        }
        let next = self.journal.root().successor();
        let next = next.map_err(|error| Refusal::unavailable(format!("{error}")))?;
        let service_key = next.service_key();
        self.journal.keep_next(next, last_change, present);
        self.journal.prepared = Some(service_key);
        Ok(service_key)
    }

    /// The prepared key, if this enclave may be the first to write under it.
    ///
    /// Whoever has the old key can forge a log. If any enclave that has the new key could go on from
    /// such a log, the forger would speak for the service again. So only the enclave that made the
    /// key may, and only once. The exception is a router, which has a log of its own to move, and
    /// does so only at the word of an owner whom it trusts.
    ///
    /// A key serves only under the history that it was made for, since others may have had it before.
    fn switchable(&self, context: &Context) -> Option<&Root> {
        if self.journal.next_for != Some(self.state.as_ref()?.configuration.last_change()) {
            return None;
        }
        let is_fetched = |next: &&Root| self.rotation.fetched == Some(next.service_key());
        let fetched = self.journal.next_root().filter(is_fetched);
        self.journal.prepared_root().or(fetched.filter(|_| context.router.is_some()))
    }

    /// The sealed key and the kit are stored before the record, so that after a crash at any point
    /// both this machine and the share holders can open the log.
    fn switch_root(
        &mut self,
        context: &Context,
        next: Root,
        overlap_until: u64,
        network: &mut Network,
    ) -> Result<(), Failure> {
        let state = self.state.as_mut().ok_or(Failure::NoLog)?;
        self.journal.switch_root(next, state, overlap_until)?;
        if state.is_exposed {
            state.apply(self.journal.add(Entry::Unexposed).map_err(Failure::Rotation)?);
        }
        self.seal_again(context, network)?;
        self.store_kit(context, network)
    }

    fn take_fetched(&mut self, context: &Context, network: &mut Network) -> Result<(), Failure> {
        let answers = mem::take(&mut self.transfers.answers);
        let Some(joining) = &self.rotation.fetching else { return Ok(()) };
        let mut answers = answers.iter().filter(|(call, _)| joining.is_answer(*call));
        let outcome = answers.find_map(|(_, frame)| joining.answered(context, frame, network));
        let Some((call, outcome)) = outcome.or_else(|| joining.lost(network)) else {
            return Ok(());
        };
        joining.hang_up(network);
        let last_change = joining.last_change;
        self.rotation.fetching = None;
        let own = self.journal.root();
        match outcome {
            Ok(next) if next.includes(own) && next.generation() > own.generation() => {
                next.store(context, &mut network.actions)?;
                self.count_side_write();
                self.rotation.fetched = Some(next.service_key());
                self.journal.keep_next(next, last_change, context.configuration.last_change());
                self.rotation.sealing.push(call);
            }
            Ok(_) => {
                let reason = "the new root key does not follow the one that this enclave has";
                network.refuse(call, Refusal::conflict(reason));
            }
            Err(reason) => network.refuse(call, Refusal::conflict(reason)),
        }
        Ok(())
    }

    /// Has a new key certified once the log is under it, and answers the steps that are done.
    pub(super) fn finish_rotation(
        &mut self,
        context: &Context,
        network: &mut Network,
    ) -> Result<(), Failure> {
        if self.is_kit_due {
            self.store_kit(context, network)?;
        }
        let Rotation { sealing, switching, .. } = &mut self.rotation;
        let is_stored = self.writes_before + self.writes_after == 0;
        if is_stored {
            sealing.drain(..).for_each(|call| network.finish(call, Ok(())));
        }
        let (Some(key), Some(state)) = (self.journal.confirmed_key(), &self.state) else {
            return Ok(());
        };
        self.journal.prepared.take_if(|prepared| *prepared == key);
        if self.certifier.service_key() != Some(key) {
            let subject = Subject::new(state.authority()?, Some(self.journal.root()));
            self.certifier.replace(subject, network);
        }
        let certified = self.certifier.current.as_ref().and_then(|current| current.service_key);
        if is_stored && certified == Some(key) && !self.journal.is_compacting() {
            for call in switching.drain(..) {
                let rotated = Rotated {
                    generation: self.journal.root().generation(),
                    overlap_until: state.overlap_until(),
                    has_old_witness: self.journal.has_old_witness(),
                    secrets: state.service.secrets_to_replace(),
                };
                network.finish(call, Ok(rotated));
            }
        }
        Ok(())
    }
}

fn unprepared() -> Refusal {
    Refusal::conflict(
        "this enclave has not prepared that root key: it has restarted, or another rotation has begun",
    )
}

fn has_fetched() -> Refusal {
    Refusal::conflict(
        "this router has another router's key for that change; if that router is lost, restart this one",
    )
}
