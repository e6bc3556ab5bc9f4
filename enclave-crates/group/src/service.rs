//! Takes requests, and works through them a little in each call.

use alloc::{collections::BTreeMap, format, rc::Rc, string::String, vec, vec::Vec};

use cloister_ibbe::MasterKey;
use cloister_runtime::{
    Answer, Call, Capabilities, HttpRequest, Outbox, Peer, Refusal, Service, Settings,
    capabilities::binding::Claim, codec::decode,
};
use cloister_seal::random;

use crate::{
    edits::Prepared,
    enrolling::{Sweeper, Swept},
    erasing::Erasing,
    group::{Group, failure},
    https,
    job::{Job, Step, Tools, no_group},
    lapsing::LapseSweeper,
    limits::{self, check},
    metadata::{Action, Author, group_name},
    names::Member,
    protocol::{ADMIN, Edit, FromHost, MEMBER, Reply, Request, Verb},
    publishing::{Challenge, PendingReply, Publishing, signer},
    queue::{Order, Queue, Task},
    state::{Change, State},
};

/// The rough microseconds of work in one call, and what a small step counts for. A request that
/// comes during a large change waits for about four calls.
const BUDGET: usize = 5000;
const STEP_WORK: usize = 50;
/// A publication that frees this much is worth logging, so that a start need not hold it again.
const LARGE_BACKLOG: usize = 256 << 10;

/// The service of the `group` system.
#[derive(Default)]
pub struct KeyService {
    state: State,
    /// The last one used, with the generation of the root key that it is derived from. None is stored.
    master: Option<(u32, Rc<MasterKey>)>,
    queue: Queue,
    /// The change under way, with the call of the administrator who waits for it.
    running: Option<(Option<Call>, Job)>,
    sweeper: Sweeper,
    lapse_sweeper: LapseSweeper,
    publishing: Publishing,
    erasing: Erasing,
    /// Publications that are worth logging, by group.
    unlogged: BTreeMap<String, u64>,
    has_started: bool,
}

type Out<'a> = Outbox<'a, KeyService>;

impl Service for KeyService {
    const SYSTEM: &'static str = "group";
    const CAPABILITIES: Capabilities<Self> = Capabilities::NONE
        .host_messages(Self::on_host_message)
        .replicas(Self::follow)
        .expiry(&[MEMBER], Self::set_lapsed);
    type Request = Request;
    type Reply = Reply;
    type Change = Change;

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        settings.refuse_unknown(Self::SYSTEM, &[]).map(|()| Self::default())
    }

    fn handle(
        &mut self,
        from: &Peer,
        request: Request,
        out: &mut Out<'_>,
    ) -> Result<Answer<Reply>, Refusal> {
        match request {
            Request::Change { group, verb, names, parts, ticket } => {
                let (author, group) = (holder(from, ADMIN)?, group_name(&group)?);
                check_scope(from, &group)?;
                if parts > 0 {
                    let waiting = self.queue.len() + self.publishing.waiting();
                    check(waiting + 1, limits::WAITING, "requests that wait; try again")?;
                }
                let order = Order { group, verb, author, names: Vec::new(), is_edit: false };
                self.queue.begin(from.call(), order, (names, parts, ticket))?;
                Ok(if parts == 0 { Answer::Later } else { Answer::Stream })
            }
            Request::Part { ticket, names } => {
                let taken = self.queue.part(&holder(from, ADMIN)?, ticket, names);
                taken.map(|()| Answer::Now(Reply::Taken)).map_err(|(change, refusal)| {
                    change.into_iter().for_each(|call| out.refuse(call, refusal.clone()));
                    refusal
                })
            }
            Request::Head { group, nonce, known } => {
                let grant = from.grant(ADMIN).or_else(|_| from.grant(MEMBER))?;
                let (group, challenge) = (group_name(&group)?, Challenge { nonce, known });
                if let Some(group) = self.state.groups.get(&group) {
                    group.count_request(&grant.name, known);
                }
                match !self.is_sweeping() && !self.is_rotating(out) {
                    true => {
                        self.await_publication(from.call(), &group, PendingReply::Head(challenge))?
                    }
                    false => self.queue.push(from.call(), Task::Head { group, challenge }),
                }
                Ok(Answer::Later)
            }
            Request::Enrol { rebind } => match self.state.as_stored(holder(from, MEMBER)?) {
                holder if rebind && self.state.claim(&holder) == Claim::Rival => {
                    self.queue.push(from.call(), Task::Rebind(holder));
                    Ok(Answer::Later)
                }
                holder => self.enrol(&holder, 0, out).map(Answer::Now),
            },
            Request::Key { root } => {
                let holder = self.state.as_stored(holder(from, MEMBER)?);
                self.enrol(&holder, root, out).map(Answer::Now)
            }
            Request::StandInKey { group, root, generation } => {
                let holder = self.state.as_stored(holder(from, MEMBER)?);
                self.state.check_stand_in(
                    &holder,
                    self.group(&group_name(&group)?)?,
                    generation,
                )?;
                let identity = Member { name: holder.name.as_bytes(), generation }.identity();
                let key = self.master(root, out)?.user_key(&identity).to_bytes();
                Ok(Answer::Now(Reply::Key { generation, key }))
            }
            Request::Groups { after } => {
                from.grant(ADMIN).or_else(|_| from.grant(MEMBER))?;
                let member = holder(from, MEMBER).ok().map(|holder| self.state.as_stored(holder));
                Ok(Answer::Now(self.state.list(&after, |group| {
                    check_scope(from, &group.summary.group).is_ok()
                        || member
                            .iter()
                            .any(|own| group.generation_of(own.name.as_bytes()).is_some())
                })))
            }
            Request::Members { group, from: partition } => {
                let group = group_name(&group)?;
                check_scope(from, &group)?;
                Ok(Answer::Now(self.group(&group)?.list(partition)))
            }
            Request::Page { group, after } => {
                let group = group_name(&group)?;
                check_scope(from, &group)?;
                Ok(Answer::Now(self.group(&group)?.page_after(&after)))
            }
            Request::Edit { group, edit, names } => self.edit(from, &group, edit, &names),
            Request::Delete { group } => {
                let (author, group) = (holder(from, ADMIN)?, group_name(&group)?);
                check_scope(from, &group)?;
                self.queue.push(from.call(), Task::Delete { group, author });
                Ok(Answer::Later)
            }
        }
    }

    fn apply(&mut self, change: Change) {
        if let Change::Delete { group, .. } = &change {
            self.publishing.forget(group);
            self.unlogged.remove(group);
        }
        self.state.apply(change);
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.state.snapshot()
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        Some(Self { state: self.state.clone(), ..fresh })
    }

    fn size(&self) -> usize {
        self.state.group_bytes
    }

    fn poll(&mut self, out: &mut Out<'_>) {
        if !core::mem::replace(&mut self.has_started, true) {
            self.state.groups.values().for_each(|group| self.publishing.schedule(group));
        }
        while !self.unlogged.is_empty()
            && out.log_has_room()
            && out.replicas().take_turn()
            && let Some((group, version)) = self.unlogged.pop_first()
        {
            let _ = out.commit(self, Change::Published { group, version });
        }
        while !self.erasing.done.is_empty()
            && out.log_has_room()
            && out.replicas().take_turn()
            && let Some((group, incarnation)) = self.erasing.done.pop_first()
        {
            let _ = out.commit(self, Change::Erased { group, incarnation });
        }
        let mut done = 0;
        while out.log_has_room() {
            let Some(work) = self.work(out) else { break };
            done += STEP_WORK + work;
            if done >= BUDGET {
                out.wake_at(0);
                break;
            }
        }
        if self.running.is_some() {
            out.replicas().keep_turn();
        }
        self.erasing.advance(&self.state, out);
        self.publishing.answer(&self.state, out);
        self.publishing.send(&self.state, out);
    }

    fn abandoned(&mut self, call: Call, _: &mut Out<'_>) {
        self.queue.abandon(call);
        self.publishing.abandon(call);
        self.erasing.abandon(call);
        self.running.take_if(|(waiting, _)| *waiting == Some(call));
    }

    fn revoked(&mut self, name: &str, out: &mut Out<'_>) {
        // Its calls may be abandoned only later, and none must take effect after this.
        let running = self.running.take_if(|(call, job)| call.is_some() && job.is_by(name));
        for call in self.queue.calls_by(name).into_iter().chain(running.and_then(|(call, _)| call))
        {
            self.queue.abandon(call);
            out.refuse(call, Refusal::forbidden(format!("`{name}` was revoked by the owner")));
        }
        // A request always has room for these.
        let changes = self.state.spellings.of(name).flat_map(|name| self.state.revoke(name));
        let _ = self.commit(Vec::from_iter(changes), out);
    }

    fn route(request: &HttpRequest) -> Result<Request, Refusal> {
        https::route(request)
    }

    fn render(reply: &Reply) -> String {
        https::render(reply)
    }

    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![
            ("group_groups", self.state.groups.len() as u64),
            ("group_memory_bytes", self.state.group_bytes as u64),
            ("group_unpublished_bytes", self.state.backlog_bytes as u64),
        ]
    }
}

impl KeyService {
    fn edit(
        &mut self,
        from: &Peer,
        group: &str,
        edit: Edit,
        names: &[String],
    ) -> Result<Answer<Reply>, Refusal> {
        let (author, group) = (holder(from, ADMIN)?, group_name(group)?);
        check_scope(from, &group)?;
        match self.state.prepare(&group, edit, names)? {
            Prepared::DryRun(outcome, names) => {
                Ok(Answer::Now(Reply::Edited { outcome, difference: Some(names) }))
            }
            Prepared::Change(verb, names) => {
                let order = Order { group, verb, author, names: Vec::new(), is_edit: true };
                let ticket = u128::from_le_bytes(random().map_err(|_| failure())?);
                self.queue.begin(from.call(), order, (names, 0, ticket)).map(|()| Answer::Later)
            }
        }
    }

    fn follow(&mut self, change: Change) {
        match &change {
            Change::Commit(commit) => self.publishing.schedule_later(&commit.summary.group),
            Change::Delete { group, incarnation } => {
                self.erasing.followed.insert((group.clone(), *incarnation));
            }
            _ => {}
        }
        self.apply(change);
    }

    fn set_lapsed(&mut self, names: &[String], is_lapsed: bool, out: &mut Out<'_>) {
        let stored = names.iter().flat_map(|name| self.state.spellings.of(name));
        let changes = stored.filter_map(|name| self.state.lapse(name, is_lapsed));
        // The runtime leaves room for these.
        let _ = self.commit(Vec::from_iter(changes), out);
    }

    fn on_host_message(&mut self, message: &[u8], out: &mut Out<'_>) {
        match decode(message) {
            Ok(FromHost::Published { group } | FromHost::Failed { group, .. })
                if self.publishing.take_outdated_report(&group) => {}
            Ok(FromHost::Erased { group, incarnation, failure }) => {
                self.erasing.reported((group, incarnation), failure, out);
            }
            Ok(FromHost::Published { group }) => {
                let known = self.state.groups.get(&group);
                if let Some(version) = known.and_then(|known| self.publishing.published(known))
                    && self.state.trim(&group, version) >= LARGE_BACKLOG
                {
                    self.unlogged.insert(group, version);
                }
            }
            Ok(FromHost::Failed { group, reason, needs_all }) => {
                self.publishing.failed(&group, &reason, needs_all, out);
            }
            Err(_) => {}
        }
    }

    fn master(&mut self, root: u32, out: &Out<'_>) -> Result<Rc<MasterKey>, Refusal> {
        if let Some((_, master)) = self.master.as_ref().filter(|(held, _)| *held == root) {
            return Ok(master.clone());
        }
        let seed = out.keys().secret_of(root, "group master key");
        let seed = seed.ok_or_else(|| Refusal::not_found("there is no such master key"))?;
        Ok(self.master.insert((root, MasterKey::from_seed(seed.expose()).into())).1.clone())
    }

    /// Whether a root key that has been replaced still opens some group's newest key, or would open
    /// the next. That is mended before all other work, and no head is given as the newest meanwhile.
    fn is_rotating(&self, out: &Out<'_>) -> bool {
        self.state.root < out.keys().generation() || !self.state.outdated.is_empty()
    }

    /// Whether some group may still give its key to a name that is revoked, rebound or lapsed.
    fn is_sweeping(&self) -> bool {
        !self.state.sweeps.is_empty() || !self.state.unsettled.is_empty()
    }

    fn group(&self, name: &str) -> Result<&Group, Refusal> {
        self.state.groups.get(name).ok_or_else(|| no_group(name))
    }

    fn commit(
        &mut self,
        changes: impl IntoIterator<Item = Change>,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        changes.into_iter().try_for_each(|change| out.commit(self, change))
    }

    fn enrol(&mut self, holder: &Author, root: u32, out: &mut Out<'_>) -> Result<Reply, Refusal> {
        let master = self.master(root, out)?;
        let (binding, reply) = self.state.enrol(holder, &master)?;
        self.commit(binding, out).map(|()| reply)
    }

    fn await_publication(
        &mut self,
        call: Call,
        group: &str,
        wanted: PendingReply,
    ) -> Result<(), Refusal> {
        let group = self.state.groups.get(group).ok_or_else(|| no_group(group))?;
        self.publishing.wait(call, group, wanted);
        Ok(())
    }

    /// Takes one step, and says how much work that was. `None` if nothing can be done now.
    fn work(&mut self, out: &mut Out<'_>) -> Option<usize> {
        if let Some((call, job)) = self.running.take() {
            return Some(self.advance(call, job, out).unwrap_or_else(|refusal| {
                // A sweep is tried again, in the next call.
                call.into_iter().for_each(|call| out.refuse(call, refusal.clone()));
                BUDGET
            }));
        }
        // A draft or a sweep may be another replica's. If that one has died, the turn comes here.
        let is_idle = self.state.draft.is_empty() && !self.is_sweeping() && !self.queue.has_tasks();
        if is_idle && !self.is_rotating(out) || !out.replicas().take_turn() {
            return None;
        }
        if !self.state.draft.is_empty() {
            return out.commit(self, Change::Discard).ok().map(|()| 0);
        }
        if self.state.root < out.keys().generation() {
            let change = Change::Master(out.keys().generation());
            return out.commit(self, change).ok().map(|()| self.state.groups.len());
        }
        let is_behind = self.state.backlog_bytes > limits::BACKLOG_BYTES;
        if let Some(group) = self.state.outdated.first().filter(|_| !is_behind) {
            self.running = Some((None, Job::new(group.clone(), Action::Rotate, None, Vec::new())));
            return Some(0);
        }
        let mut sweep =
            || self.sweeper.next(&self.state).or_else(|| self.lapse_sweeper.next(&self.state));
        match if is_behind { None } else { sweep() } {
            Some(Swept::Passed) => {}
            Some(Swept::Needs(job)) => self.running = Some((None, *job)),
            Some(Swept::All(change)) => out.commit(self, *change).ok()?,
            None => {
                let (call, task) = self.queue.pop()?;
                let begun = match is_behind && !matches!(task, Task::Delete { .. }) {
                    true => Err(Refusal::unavailable(format!(
                        "over {} bytes wait for the store; try again once it has taken them",
                        limits::BACKLOG_BYTES
                    ))),
                    false => self.begin(call, task, out),
                };
                begun.unwrap_or_else(|refusal| out.refuse(call, refusal));
            }
        }
        Some(0)
    }

    fn begin(&mut self, call: Call, task: Task, out: &mut Out<'_>) -> Result<(), Refusal> {
        match task {
            Task::Change(Order { group, verb, author, names, is_edit }) => {
                let is_told = is_edit && matches!(verb, Verb::Sync { .. });
                let difference = names.first().filter(|_| is_told).cloned();
                let mut job = Job::asked(&self.state, group, verb, author, names)?;
                (job.is_edit, job.difference) = (is_edit, difference);
                self.running = Some((Some(call), job));
            }
            Task::Head { group, challenge } => {
                self.await_publication(call, &group, PendingReply::Head(challenge))?;
            }
            Task::Rebind(holder) => {
                if self.state.claim(&holder) == Claim::Rival {
                    self.commit(self.state.rebind(&holder)?, out)?;
                }
                self.queue.push_front(call, Task::Enrol(holder));
            }
            Task::Enrol(holder) => {
                let reply = self.enrol(&holder, 0, out)?;
                out.reply(call, &reply);
            }
            Task::Delete { group, .. } => {
                let incarnation = self.group(&group)?.summary.key.incarnation();
                check(incarnation as usize + 1, u32::MAX as usize, "deletions, one after another")?;
                out.commit(self, Change::Delete { group: group.clone(), incarnation })?;
                self.erasing.wait(call, (group, incarnation));
            }
        }
        Ok(())
    }

    fn advance(
        &mut self,
        call: Option<Call>,
        mut job: Job,
        out: &mut Out<'_>,
    ) -> Result<usize, Refusal> {
        let (master, now_ms) = (self.master(self.state.root, out)?, out.now_ms());
        let Step { changes, work, outcome } = job.step(
            &self.state,
            &Tools { master: &master, signer: &signer(out.keys(), self.state.root), now_ms },
        )?;
        self.commit(changes, out)?;
        match (outcome, call) {
            (None, _) => self.running = Some((call, job)),
            (Some(outcome), Some(call)) => {
                let wanted = match job.is_edit {
                    true => PendingReply::Edited(outcome, job.difference),
                    false => PendingReply::Outcome(outcome),
                };
                self.await_publication(call, &job.group, wanted)?;
            }
            (Some(_), None) => {
                self.state
                    .groups
                    .get(&job.group)
                    .into_iter()
                    .for_each(|group| self.publishing.schedule(group));
            }
        }
        Ok(work)
    }
}

fn holder(from: &Peer, role: &str) -> Result<Author, Refusal> {
    Ok(Author { name: from.grant(role)?.name.clone(), key: from.key().unwrap_or_default() })
}

fn check_scope(from: &Peer, group: &str) -> Result<(), Refusal> {
    let names =
        |scope: &String| scope.split(',').any(|name| name.trim().eq_ignore_ascii_case(group));
    match from.grant(ADMIN)?.scope.as_ref().is_none_or(names) {
        true => Ok(()),
        false => {
            Err(Refusal::forbidden(format!("the scope of this grant does not list `{group}`")))
        }
    }
}
