//! Hands each group's objects and then its head to the host, and answers those who wait for that.
//!
//! The host only says whether the store took them. A lie can keep members from reading, as the host
//! always can, but nothing that it says is ever computed on.

use alloc::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    format,
    string::String,
    vec::Vec,
};

use cloister_runtime::{
    Call, Grant, Outbox, Refusal, Service, capabilities::keys::Keys, codec::encode,
};
use cloister_seal::Bytes32;

use crate::{
    group::{Group, Object},
    job::{no_group, public_key},
    metadata::{KeyId, PAGE, Place, Signer},
    names::Names,
    protocol::{NEWEST, Outcome, Reply, ToHost, newest},
    state::State,
};

pub(crate) const RETRY_MS: u64 = 2000;
/// How long another replica has to publish a version of its own making.
const WATCH_MS: u64 = 2000;
/// How much one call answers with, and what a signature counts for. The runtime notices a full
/// buffer only afterwards.
const ANSWER_BYTES: usize = 1 << 20;
const SIGNATURE_COST: usize = 2048;
const REASON_CHARS: usize = 400;

/// None of this is durable: after a start, every group is published again.
#[derive(Default)]
pub(crate) struct Publishing {
    groups: BTreeMap<String, Progress>,
    /// Groups that have a version to publish, and none under way.
    due: VecDeque<String>,
    sending: Option<Sending>,
    publications: u64,
    failed: BTreeSet<String>,
    failed_ms: u64,
    /// Groups that another replica has changed, and since when the first has waited.
    watched: BTreeSet<String>,
    watched_ms: Option<u64>,
    waiters: BTreeMap<Call, Waiter>,
    /// How many of the host's next reports under each name are about a group that has been deleted.
    outdated_reports: BTreeMap<String, usize>,
}

#[derive(Default)]
struct Progress {
    /// The head in the store, and the one on its way there.
    stored: Option<SignedHead>,
    in_flight: Option<SignedHead>,
    /// It is due, being sent, or on its way.
    is_busy: bool,
}

struct SignedHead {
    version: u64,
    log: Bytes32,
    bytes: Vec<u8>,
}

/// A publication that has not reached its head. The group may change meanwhile.
struct Sending {
    group: String,
    /// The version that the store has; 0 if that is not known.
    base: u64,
    has_public_key: bool,
    /// How far it has come in the backlog, counting what has been trimmed, and in the chain.
    objects: usize,
    page: u64,
}

pub(crate) struct Challenge {
    pub nonce: Bytes32,
    pub known: Option<Bytes32>,
}

/// What a call gets once the store has its version.
pub(crate) enum PendingReply {
    Outcome(Outcome),
    Edited(Outcome, Option<Names>),
    Head(Challenge),
}

struct Waiter {
    group: String,
    incarnation: u32,
    version: u64,
    wanted: PendingReply,
}

impl Publishing {
    pub fn waiting(&self) -> usize {
        self.waiters.len()
    }

    pub fn abandon(&mut self, call: Call) {
        self.waiters.remove(&call);
    }

    /// Schedules the publication of the group's present version.
    pub fn schedule(&mut self, group: &Group) {
        let progress = self.groups.entry(group.summary.group.clone()).or_default();
        if !progress.is_busy && progress.version() < group.summary.version {
            progress.is_busy = true;
            self.due.push_back(group.summary.group.clone());
        }
    }

    /// Schedules a publication for a little later, in case the replica that made the version stops first.
    pub fn schedule_later(&mut self, group: &str) {
        self.watched.insert(group.into());
    }

    /// Answers `call` once the group's present version is published, or that has failed.
    pub fn wait(&mut self, call: Call, group: &Group, wanted: PendingReply) {
        let (name, version) = (group.summary.group.clone(), group.summary.version);
        let incarnation = group.summary.key.incarnation();
        self.waiters.insert(call, Waiter { group: name, incarnation, version, wanted });
        self.schedule(group);
    }

    /// Drops all that is under way for a group that has been deleted.
    pub fn forget(&mut self, group: &str) {
        if self.groups.remove(group).is_some_and(|progress| progress.in_flight.is_some()) {
            *self.outdated_reports.entry(group.into()).or_default() += 1;
        }
        self.sending.take_if(|sending| sending.group == group);
        self.due.retain(|due| due != group);
        self.failed.remove(group);
    }

    /// Whether the host's report under this name is one about a deleted group, and so has been dealt with.
    pub fn take_outdated_report(&mut self, group: &str) -> bool {
        let Some((group, count)) = self.outdated_reports.remove_entry(group) else { return false };
        self.outdated_reports.extend((count > 1).then(|| (group, count - 1)));
        true
    }

    /// Notes the host's report that a publication succeeded. Returns its version.
    pub fn published(&mut self, group: &Group) -> Option<u64> {
        let progress = self.groups.get_mut(&group.summary.group)?;
        progress.stored = Some(progress.in_flight.take()?);
        progress.is_busy = false;
        let version = progress.version();
        self.failed.remove(&group.summary.group);
        self.schedule(group);
        Some(version)
    }

    /// Notes the host's report that a publication failed, and tells those who wait for it.
    pub fn failed(
        &mut self,
        group: &str,
        reason: &str,
        needs_all: bool,
        out: &mut Outbox<'_, impl Service<Reply = Reply>>,
    ) {
        let Some(progress) = self.groups.get_mut(group) else { return };
        let Some(SignedHead { version: tried, .. }) = progress.in_flight.take() else { return };
        progress.is_busy = false;
        progress.stored.take_if(|_| needs_all);
        let stored = progress.version();
        if self.failed.is_empty() {
            self.failed_ms = out.now_ms();
        }
        self.failed.insert(group.into());
        let reason = printable(reason);
        let is_hit = |_: &Call, waiter: &mut Waiter| {
            waiter.group == group && (stored + 1..=tried).contains(&waiter.version)
        };
        for (call, waiter) in self.waiters.extract_if(.., is_hit) {
            match waiter.wanted {
                PendingReply::Outcome(outcome) => {
                    let outcome = Outcome { unpublished: Some(reason.clone()), ..outcome };
                    out.reply(call, &Reply::Changed(outcome));
                }
                PendingReply::Edited(Outcome { version, .. }, _) => {
                    let words = format!(
                        "version {version} of `{group}` is made, but is not in the store: {reason}; \
                         the service keeps trying"
                    );
                    out.refuse(call, Refusal::unavailable(words));
                }
                PendingReply::Head(_) => {
                    let words =
                        format!("the newest version of `{group}` is not in the store: {reason}");
                    out.refuse(call, Refusal::unavailable(words));
                }
            }
        }
    }

    /// Answers those whose version is in the store.
    pub fn answer(&mut self, state: &State, out: &mut Outbox<'_, impl Service<Reply = Reply>>) {
        let mut sent = 0;
        self.waiters.retain(|&call, waiter| {
            let group = state.groups.get(&waiter.group);
            if group.is_none_or(|group| group.summary.key.incarnation() != waiter.incarnation) {
                out.refuse(call, no_group(&waiter.group));
                return false;
            }
            let stored =
                self.groups.get(&waiter.group).and_then(|progress| progress.stored.as_ref());
            let ready = stored.filter(|head| head.version >= waiter.version && out.has_room(call));
            let Some(head) = ready else { return true };
            if sent >= ANSWER_BYTES {
                out.wake_at(0);
                return true;
            }
            let reply = match &waiter.wanted {
                PendingReply::Outcome(outcome) => Reply::Changed(outcome.clone()),
                PendingReply::Edited(outcome, difference) => {
                    Reply::Edited { outcome: outcome.clone(), difference: difference.clone() }
                }
                PendingReply::Head(Challenge { nonce, known }) => Reply::Head {
                    head: (*known != Some(head.log)).then(|| head.bytes.clone().into()),
                    signature: out.keys().sign(NEWEST, &newest(nonce, &head.log)).into(),
                },
            };
            sent += match &reply {
                Reply::Head { head: Some(head), .. } => SIGNATURE_COST + head.len(),
                Reply::Edited { difference: Some(names), .. } => {
                    SIGNATURE_COST + Grant::MAX_NAME_BYTES * names.len()
                }
                _ => SIGNATURE_COST,
            };
            out.reply(call, &reply);
            false
        });
    }

    /// Sends as much as the host has room for.
    pub fn send(&mut self, state: &State, out: &mut Outbox<'_, impl Service<Reply = Reply>>) {
        if !self.failed.is_empty() {
            // The host's clock may jump either way.
            match out.now_ms().abs_diff(self.failed_ms) >= RETRY_MS {
                true => core::mem::take(&mut self.failed)
                    .iter()
                    .filter_map(|group| state.groups.get(group))
                    .for_each(|group| self.schedule(group)),
                false => out.wake_at(self.failed_ms.saturating_add(RETRY_MS)),
            }
        }
        if !self.watched.is_empty() {
            let since_ms = *self.watched_ms.get_or_insert(out.now_ms());
            if out.now_ms().abs_diff(since_ms) >= WATCH_MS {
                self.watched_ms = None;
                let watched = core::mem::take(&mut self.watched);
                watched
                    .iter()
                    .filter_map(|name| state.groups.get(name))
                    .for_each(|group| self.schedule(group));
            } else {
                out.wake_at(since_ms.saturating_add(WATCH_MS));
            }
        }
        while out.host().has_room() {
            let Some(message) = self.next(state, out.keys()) else {
                return;
            };
            // The limits keep every message under the most that the host takes.
            let _ = out.host().send(encode(&message));
        }
    }

    fn next(&mut self, state: &State, keys: Keys<'_>) -> Option<ToHost> {
        let Some(sending) = &mut self.sending else {
            let group = self.due.pop_front()?;
            let base = self.groups.get(&group).map_or(0, Progress::version);
            let incarnation = state.groups.get(&group)?.summary.key.incarnation();
            self.publications += 1;
            self.sending = Some(Sending {
                group: group.clone(),
                base,
                has_public_key: base > 0,
                objects: 0,
                page: 0,
            });
            return Some(match incarnation {
                0 => ToHost::Begin { group, base },
                _ => ToHost::BeginLater { group, incarnation, base },
            });
        };
        let group = state.groups.get(&sending.group)?;
        let signer = &signer(keys, group.root);
        // If a key cannot be sealed now, the next poll tries again.
        if let Some(Object { place, bytes, .. }) =
            sending.next(group, state, self.publications, signer).ok()?
        {
            return Some(ToHost::Object { place, bytes });
        }
        let bytes = group.head(signer).ok()?;
        let (version, log) = (group.summary.version, group.summary.log);
        self.groups.get_mut(&sending.group)?.in_flight =
            Some(SignedHead { version, log, bytes: bytes.clone() });
        self.sending = None;
        Some(ToHost::Head(bytes.into()))
    }
}

/// The host chooses its reasons, and they reach people's terminals.
pub(crate) fn printable(reason: &str) -> String {
    reason.chars().filter(|c| !c.is_control()).take(REASON_CHARS).collect()
}

/// Signs with the service key of generation `root`, which the state never has before the runtime does.
pub(crate) fn signer(keys: Keys<'_>, root: u32) -> impl Fn(&str, &[u8]) -> Vec<u8> {
    move |purpose, bytes| keys.sign_as(root, purpose, bytes).unwrap_or_default()
}

impl Progress {
    fn version(&self) -> u64 {
        self.stored.as_ref().map_or(0, |head| head.version)
    }
}

impl Sending {
    /// The next object that the group's present head needs.
    fn next(
        &mut self,
        group: &Group,
        state: &State,
        publication: u64,
        signer: Signer<'_>,
    ) -> Result<Option<Object>, Refusal> {
        self.objects = self.objects.max(group.trimmed);
        if let Some(object) = group.backlog.get(self.objects - group.trimmed) {
            self.objects += 1;
            return Ok(Some(object.clone()));
        }
        if !core::mem::replace(&mut self.has_public_key, true) {
            let bytes = public_key(state, group.root, group.summary.partition_size as usize);
            let place = Place::PublicKey(group.summary.public_key);
            return Ok(Some(Object::new(0, place, bytes.unwrap_or_default().into())));
        }
        let KeyId { era, number: newest } = group.summary.key;
        let number = (self.page.max(era) / PAGE + 1) * PAGE;
        if self.base == 0 && number <= newest {
            let page = group.page(KeyId { era, number }, group.key(number)?, signer)?;
            self.page = number;
            return Ok(Some(Object::new(0, Place::Page(number), page)));
        }
        let unsent = group.partitions.iter().find(|partition| {
            partition.version > self.base && partition.sent_in.get() != publication
        });
        Ok(unsent.inspect(|unsent| unsent.sent_in.set(publication)).map(|unsent| unsent.object()))
    }
}
