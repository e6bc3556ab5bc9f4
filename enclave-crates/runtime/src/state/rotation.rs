//! How a log moves from one root key to the next.
//!
//! Records are sealed under the new key from some position on. They are chained to the earlier ones
//! by hashes, so whoever has an old key cannot alter what a later record follows.

use alloc::vec::Vec;

use cloister_seal::Bytes32;
use zeroize::Zeroizing;

use super::{
    chain,
    journal::Journal,
    machine::{Entry, State, StateMachine},
};
use crate::{failure::Failure, identity::root::Root};

impl Journal {
    /// The key that is to follow the present one, if a rotation has been prepared.
    pub fn next_root(&self) -> Option<&Root> {
        self.next.as_ref().filter(|next| next.generation() > self.root.generation())
    }

    /// The same, if this run has made it. No other may be handed over.
    pub fn prepared_root(&self) -> Option<&Root> {
        self.next_root().filter(|next| self.prepared == Some(next.service_key()))
    }

    /// Keeps `next` for the history that ends with `last_change`. Until that is the `present` one,
    /// the key opens nothing, or a host could withhold the change from those whom it shuts out.
    pub fn keep_next(&mut self, next: Root, last_change: Bytes32, present: Bytes32) {
        (self.next, self.next_for) = (Some(next), Some(last_change));
        self.is_next_open = last_change == present;
    }

    /// Has the next record, and all later ones, sealed under `root`. The service gets a new CA, which
    /// clients of the old one accept until the second `until`. A replica must have the turn, or begin
    /// an epoch.
    pub fn switch_root<S: StateMachine>(
        &mut self,
        root: Root,
        state: &mut State<S>,
        until: u64,
    ) -> Result<(), Failure> {
        let (key, rollover) = state.authority()?.successor(
            &state.configuration.system,
            self.signed_ms() / 1000,
            until,
        )?;
        for entry in [Entry::Authority(key), Entry::Rotated(rollover)] {
            state.apply(self.add_without_turn(entry).map_err(Failure::Rotation)?);
        }
        // A snapshot lets the host drop the records that the old key opens.
        self.compaction.restart();
        self.compaction.has_old_key_records = true;
        self.root = root;
        Ok(())
    }

    /// The service key, once a record under its root key is durable and witnessed.
    pub fn confirmed_key(&self) -> Option<Bytes32> {
        let is_confirmed = match &self.replica {
            Some(replica) => replica.confirmed.position >= self.key_since,
            None => self.rounds_over() >= self.key_round,
        };
        (is_confirmed && self.head_key == self.root.service_key()).then_some(self.head_key)
    }

    /// Whether the witness has declined to learn the present key, as one of the first release does.
    pub fn has_old_witness(&self) -> bool {
        self.witness.as_ref().is_some_and(|witness| witness.kept_key.is_some())
    }

    /// Notes that the head is sealed under the present key.
    pub(super) fn note_key(&mut self) {
        if self.head_key != self.root.service_key() {
            self.head_key = self.root.service_key();
            (self.key_since, self.key_round) = (self.chain.head.position, self.rounds_begun);
        }
    }

    /// Whether this key is, or was, or is about to be the service's.
    pub(super) fn knows_key(&self, service_key: Bytes32) -> bool {
        [&self.root]
            .into_iter()
            .chain(&self.next)
            .any(|root| root.generation_of(service_key).is_some())
    }

    /// Opens another replica's record. If that replica has switched to a prepared key, so does this.
    pub(super) fn open_followed(
        &self,
        position: u64,
        sealed: &[u8],
    ) -> Result<(Zeroizing<Vec<u8>>, Option<Root>), Failure> {
        let failure = match chain::open(&self.root.log_key, position, sealed) {
            Ok(plaintext) => return Ok((plaintext, None)),
            Err(failure) => failure,
        };
        let Some(next) = self.next_root() else { return Err(failure) };
        for generation in self.root.generation() + 1..=next.generation() {
            let root = next.as_of(generation)?;
            if let Ok(plaintext) = chain::open(&root.log_key, position, sealed) {
                return Ok((plaintext, Some(root)));
            }
        }
        Err(failure)
    }
}
