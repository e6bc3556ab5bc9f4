//! What a router commits about its log: each run, its head, what has expired, and revocations.

use alloc::{format, vec::Vec};
use core::mem;

use cloister_runtime::{
    Refusal,
    capabilities::message_log::{LIVE, Order},
    codec::encode,
};

use super::{
    envelope::{Body, Receipt},
    outgoing::{Asker, Sending, Unconfirmed},
    place::{Clock, Serial},
    reader::Reader,
    revocations::Page,
    state::{BEAT_MS, Log, Waiter},
};
use crate::{
    change::{Change, Step},
    listening::random,
    protocol::Reply,
    router::{Out, Router},
};

/// The low bits of a run are random, so that two copies of one disk never share one.
const RUN_BITS: u32 = 24;
/// The rest is at least the time in seconds, up to this. So a run that follows a return to a backup
/// is above those that the backup lacks, and positions from them hide nothing.
const LATEST_SECOND: u64 = 1 << 36;
/// How long the other routers of a cluster have to take up a new key.
const ROTATION_MS: u64 = 60_000;
/// How often the witness is asked for the time, while only the host's clock says that messages expire.
const RECHECK_MS: u64 = 10_000;

impl Router {
    /// Takes up the log where the state says that it ends, unless it has done so.
    pub(crate) fn start(&mut self, out: &mut Out<'_>) -> Result<(), Refusal> {
        if self.log.sending.last.run > 0 {
            return Ok(());
        }
        // It has become a cluster while it routed a publication, whose deliveries would wait for ever.
        if self.log.live.open.is_some() {
            self.evict_all(&self.log.unavailable("has begun a new run"), out);
        }
        let ((run, mut place), now_ms) = (self.log.logged, out.now_ms());
        place.service.copy_from_slice(&out.keys().succession().first().0[..8]);
        (self.log.live, self.log.last_read_ms) = (Reader::new(LIVE, place.into()), now_ms);
        self.begin_run(run, &self.log.unavailable("has begun a new run"), out)?;
        if self.log.is_shared() && self.log.upgraded_ms.is_none() {
            self.commit_step(Step::Upgraded(now_ms), out)?;
        }
        self.name_unshared_state(out)?;
        if let Some(newest) = self.log.segments.newest() {
            self.log.unproven = Some(newest.last);
            out.host().send(encode(&Order::Fetch { reader: LIVE, from: newest.last_at }))?;
        }
        // The last run may have ended before these were stored, and no router takes a later
        // revocation without them.
        let router = self.log.router();
        for page in Vec::from_iter(self.log.revocations.pages(router, place.revocations.of(router)))
        {
            self.log.send(Body::Revocations(page), &[], out)?;
        }
        Ok(())
    }

    /// Begins a run above `earlier`, and refuses what waits. Nothing of a cluster's run leaves
    /// before the state has it.
    pub(super) fn begin_run(
        &mut self,
        earlier: u64,
        why: &Refusal,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        let count = ((earlier >> RUN_BITS) + 1).max((out.now_ms() / 1000).min(LATEST_SECOND));
        let run = count << RUN_BITS | random()? >> (64 - RUN_BITS);
        // A single router's run counts only with its first publication, so a start alone writes nothing.
        if self.log.is_shared() {
            self.commit_head(run, out)?;
        }
        let (is_shared, log) = (self.log.is_shared(), &mut self.log);
        log.confirming.refuse(|_| true, why, out);
        log.confirming.waiting.clear();
        // Some of what it promised may now never be stored.
        log.sending = Sending { last: Serial { run, number: 0 }, ..Sending::default() };
        log.sharing.copied = 0;
        let begin = Order::Begin { from: log.live.place.sequence, is_shared };
        log.sending.unsent.push_back(encode(&begin));
        // The host must have this order before any reader's.
        log.sending.flush(out);
        log.waiters.iter_mut().for_each(|(_, number, _)| *number = is_shared.into());
        Ok(())
    }

    pub(super) fn commit_step(&mut self, step: Step, out: &mut Out<'_>) -> Result<(), Refusal> {
        out.commit(self, step.into())
    }

    /// Commits how far the log has been read, with all that follows from that.
    fn commit_head(&mut self, run: u64, out: &mut Out<'_>) -> Result<(), Refusal> {
        for segment in Vec::from_iter(self.log.segments.take_unlogged()) {
            self.commit_step(Step::Extended(segment), out)?;
        }
        let streams = Vec::from_iter(mem::take(&mut self.log.unlogged_streams));
        if !streams.is_empty() {
            self.commit_step(Step::Numbered(streams), out)?;
        }
        self.log.logged_ms = out.now_ms();
        self.commit_step(Step::Reached(run, self.log.live.place), out)
    }

    /// Commits the log's head, and behind that confirms the publications that it holds.
    pub(super) fn confirm(&mut self, out: &mut Out<'_>) {
        let Log { confirming, live, logged, logged_ms, unlogged_streams, .. } = &self.log;
        let (read_back, place) = (self.log.read_back(), live.place);
        let is_back = |sent: &Unconfirmed| sent.number <= read_back;
        // A single router's deliveries wait for the commit too, since a kill before it makes them void.
        let is_due = confirming.waiting.front().is_some_and(is_back)
            || place.publications != logged.1.publications
                && (!self.log.is_shared()
                    || unlogged_streams.len() > 1024
                    || out.now_ms().abs_diff(*logged_ms) >= BEAT_MS.0);
        if !is_due || self.commit_head(self.log.sending.last.run, out).is_err() {
            return;
        }
        let receipt = Receipt { publications: place.publications, revocations: *self.log.known() };
        let (confirming, mut sealed) = (&mut self.log.confirming, None);
        while let Some(sent) = confirming.waiting.pop_front_if(|sent| is_back(sent)) {
            let (call, reply) = match sent.asker {
                Some(Asker::Client(call, Some(reply))) => (call, Ok(reply)),
                Some(Asker::Client(call, None)) => {
                    let receipt = sealed.get_or_insert_with(|| receipt.seal(out.keys()));
                    (call, receipt.clone().map(Reply::Carried))
                }
                Some(Asker::Own(ticket)) => {
                    confirming.outcomes.push_back((ticket, Ok(())));
                    continue;
                }
                None => continue,
            };
            match reply {
                Ok(reply) if sent.waits_for_listeners => {
                    self.log.waiters.push((
                        call,
                        0,
                        Waiter::Listeners(place.publications.into(), reply),
                    ));
                }
                Ok(reply) => out.reply(call, &reply),
                Err(refusal) => out.refuse(call, refusal),
            }
        }
    }

    /// Has the host of a single router delete what has left the retention.
    pub(super) fn expire(&mut self, out: &mut Out<'_>) {
        let (Log { segments, settings, .. }, now_ms) = (&mut self.log, out.now_ms());
        let is_overdue = segments.is_overdue(now_ms, settings);
        let time_ms = out.witnessed_ms().unwrap_or(now_ms);
        let old = segments.beyond_age(time_ms, settings).filter(|_| is_overdue);
        match segments.beyond_size(settings).or(old) {
            Some(segment) if self.commit_step(Step::Expired(segment.last), out).is_ok() => {
                self.log.sending.unsent.push_back(encode(&Order::Trim { before: segment.next }));
            }
            None if is_overdue && now_ms.abs_diff(self.log.logged_ms) >= RECHECK_MS => {
                let _ = self.commit_head(self.log.sending.last.run, out);
            }
            _ => {}
        }
    }

    /// Once no router seals under an earlier key any more, notes where that ended.
    pub(super) fn note_rotation(&mut self, out: &mut Out<'_>) {
        let (log, generation, now_ms) = (&mut self.log, out.keys().generation(), out.now_ms());
        if log.oldest_generation() >= generation {
            return;
        }
        // A clock that jumps must not cut the others' time short.
        let (waited_ms, then_ms) = log.rotated_ms.unwrap_or((0, now_ms));
        let waited_ms = waited_ms.saturating_add(now_ms.abs_diff(then_ms).min(BEAT_MS.0));
        log.rotated_ms = Some((waited_ms, now_ms));
        let mut last = Clock::default();
        if !log.is_shared() {
            last.raise(1, log.sending.last);
        } else if log.is_open && waited_ms >= ROTATION_MS {
            last = log.newest_read;
            last.merge(&log.live.place.publications);
        } else {
            return;
        }
        log.rotated_ms = None;
        let _ = self.commit_step(Step::Rotated(generation, last), out);
    }

    /// Commits a revocation that the owner has brought to this router, and sends it to the others.
    pub(crate) fn announce(
        &mut self,
        name: &str,
        issued_us: u64,
        out: &mut Out<'_>,
    ) -> Result<(), Refusal> {
        if !self.log.is_shared() || self.log.is_revoked(name, issued_us) {
            return Ok(());
        }
        self.start(out)?;
        let Log { revocations, sending, .. } = &self.log;
        let page = revocations.next(self.log.router(), sending.last.run, name, issued_us)?;
        self.learn(&page, out)?;
        self.log.send(Body::Revocations(page), &[], out).map(drop)
    }

    /// Commits the new revocations in `page`, and ends all that their names have under way.
    pub(super) fn learn(&mut self, page: &Page, out: &mut Out<'_>) -> Result<(), Refusal> {
        let names = self.log.revocations.new_names(page);
        if !names.is_empty() {
            self.commit_step(Step::Revoked(page.clone()), out)?;
        }
        for name in names {
            // The name may have a later grant. Its clients come back, and that is checked then.
            let refusal = self.log.unavailable(&format!("has heard that `{name}` is revoked"));
            self.log.confirming.refuse(|publisher| publisher == name, &refusal, out);
            // Those publications may be void, so what is sent again under that grant must be stored.
            let refused = self.log.confirming.waiting.iter().filter(|sent| sent.publisher == name);
            for origin in refused.flat_map(|sent| sent.origins).flatten() {
                *self.log.sending.streams.next(origin) = 0;
            }
            self.job_board.refuse_all_of(name, &refusal, out);
            self.evict_all_of(name, &refusal, out);
            self.mqtt_revoked(name, self.log.revocations.until_us(name), out)?;
            let first = self.registry.first_grant(name);
            if first.is_some_and(|first| self.log.is_revoked(name, first.issued_us)) {
                out.commit(self, Change::Forgotten { holder: name.into() })?;
            }
        }
        Ok(())
    }
}
