//! Carries a change of the configuration through, from its log record to the new certificate.
//!
//! Requests wait meanwhile. Each step is taken only once the last is durable and witnessed, and the
//! log alone says which is next. So a start after a crash, and a replica that finds the change in
//! the shared log, go the same way.

use alloc::format;
use core::mem;

use cloister_boundary::Action;
use serde_bytes::Bytes;

use super::serving::Serving;
use crate::{
    failure::Failure,
    identity::context::Context,
    network::connections::Network,
    service::definition::Service,
    state::machine::{Entry, Handover},
    wire::{codec, refusal::Refusal},
};

impl<S: Service> Serving<S> {
    /// Takes the next step of a change, if one is under way.
    pub fn advance_change(
        &mut self,
        context: &mut Context,
        network: &mut Network,
    ) -> Result<(), Failure> {
        if !self.is_changing() || self.compacting || !self.journal.is_idle() {
            return Ok(());
        }
        let (Some(state), journal) = (&mut self.state, &mut self.journal) else { return Ok(()) };
        // Another replica may have made the handover.
        journal.use_witness(state.witness());
        if !journal.is_confirmed() {
            journal.gate();
            return Ok(());
        }
        let count = state.configuration.changes().len();
        let refused = |refusal: Refusal| Failure::Change(count + 1, refusal);
        if state.witness_key() != state.configuration.present_witness() {
            // The old witness has confirmed the change, so no older copy can get this far.
            if journal.may_commit() {
                let handover = Handover { changes: count, position: journal.head().position + 1 };
                state.apply(journal.add(Entry::Handover(handover)).map_err(refused)?);
                journal.use_witness(state.witness());
            }
        } else if let Some(change) = self.changing.given.get(count) {
            if journal.may_commit() {
                super::control::change(state, change.clone(), journal, network).map_err(refused)?;
            }
        } else if context.configuration.changes().len() != count {
            let (old, new) = (&context.configuration, &state.configuration);
            // Clients must check new settings against their floors, and show their grants again.
            self.changing.must_dismiss |= old.settings != new.settings
                || old.owner != new.owner
                || old.former_owners() != new.former_owners();
            context.configure(state.configuration.clone());
            self.certifier.mesh = S::CAPABILITIES.mesh.map(|settings| settings(&state.service));
            network.actions.push(&Action::NeedQuote);
        } else if self.replace_exposed_root(context, network)? {
            if !self.certifier.attests(&context.configuration, self.journal.root())
                || self.writes_before > 0
            {
                self.journal.pass_turn();
                return Ok(());
            }
            if mem::take(&mut self.changing.must_dismiss) {
                let reason = format!("the configuration of `{}` has changed", S::SYSTEM);
                network.dismiss_all(&Refusal::unavailable(reason));
            }
            let changes = codec::encode(&context.configuration.changes());
            network.actions.push(&Action::Configured(Bytes::new(&changes)));
            self.changing.done = count;
        }
        Ok(())
    }
}
