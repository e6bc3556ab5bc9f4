//! The work that a router does on its log between requests.

use alloc::{format, string::String, vec::Vec};

use cloister_runtime::{
    capabilities::message_log::{LIVE, Report},
    codec::{decode, split_frame},
};

use super::{envelope::Envelope, state::Waiter};
use crate::{
    protocol::Reply,
    router::{Out, Router},
};

/// A cluster's router that reads no new publication and none of its own heartbeats for this long
/// sends its clients elsewhere.
const SILENCE_MS: u64 = 20_000;

impl Router {
    pub(crate) fn take_report(&mut self, message: &[u8], out: &mut Out<'_>) {
        match decode(message) {
            Ok(Report::Fetched { reader: LIVE, chunk }) if self.log.is_shared() => {
                self.log.live.fetched(chunk)
            }
            Ok(Report::Fetched { reader: LIVE, chunk }) => self.check_end(&chunk.frames, out),
            Ok(Report::Fetched { reader, chunk }) => self.give_to_reader(reader, chunk),
            Ok(Report::Stored { number, next }) => self.log.sending.note_stored(number, next),
            // The host chooses this text, and it reaches clients' terminals.
            Ok(Report::Down(why)) => {
                self.go_down(why.chars().filter(|c| !c.is_control()).take(400).collect(), out)
            }
            Err(_) => {}
        }
    }

    /// A log that was rolled back or cut short shows at once, and not only when a subscriber reads it.
    fn check_end(&mut self, frames: &[u8], out: &mut Out<'_>) {
        let frame = split_frame(frames, frames.len()).ok().flatten();
        let shown = frame.and_then(|(frame, _)| Envelope::open(out.keys(), frame));
        let newest = self.log.unproven.take().filter(|newest| self.log.segments.holds(*newest));
        if newest.is_some() && newest != shown.map(|envelope| envelope.header.serial) {
            self.log.note_damage(out);
        }
    }

    pub(crate) fn poll_log(&mut self, out: &mut Out<'_>) {
        if self.start(out).is_err() {
            return;
        }
        // Reading more while deliveries are left unsent would only fill the queues.
        if self.listeners.is_backed_up {
            out.wake_at(0);
        } else if out.log_has_room() {
            self.make_queue_room(out);
            self.read_live(out);
            self.confirm(out);
            self.catch_up(out);
        }
        self.answer_waiters(out);
        self.note_rotation(out);
        if self.log.is_shared() {
            let silence_ms = out.now_ms().abs_diff(self.log.last_read_ms);
            if self.log.down.is_none() && silence_ms >= SILENCE_MS {
                let why = "its host brings nothing from NATS, or it has missed a rotation of the cluster's key";
                self.go_down(why.into(), out);
            }
            self.poll_sharing(out);
            self.log.beat_if_due(out);
        } else {
            self.expire(out);
            self.refuse_unstored(out);
        }
    }

    /// Comes last in a poll, since anything before it may have made orders or shared changes.
    pub(crate) fn flush_log(&mut self, out: &mut Out<'_>) {
        self.seal_shared_changes(out);
        self.log.sharing.is_fresh = false;
        self.log.sending.flush(out);
    }

    fn answer_waiters(&mut self, out: &mut Out<'_>) {
        if self.log.waiters.is_empty() {
            return;
        }
        let (read_back, mut routed) = (self.log.read_back(), self.log.live.place.publications);
        self.own_readers().for_each(|reader| routed.lower(&reader.place.publications));
        let ready = self.log.waiters.extract_if(.., |(_, number, waiter)| match waiter {
            Waiter::Listeners(published, _) => routed.covers(published),
            _ => *number <= read_back,
        });
        for (call, _, waiter) in ready.collect::<Vec<_>>() {
            let reply = match waiter {
                Waiter::Reply(reply) | Waiter::Listeners(_, reply) => reply,
                Waiter::Connect => {
                    self.mqtt.note_synced(call);
                    continue;
                }
                Waiter::Sync => Reply::Synced(self.log.live.place.into()),
                Waiter::Drain(id, run) => {
                    if let Some(listener) = self.listeners.get_mut(id).filter(|own| own.run == run)
                    {
                        listener.awaited = Some(self.log.live.place.publications.into());
                    }
                    self.listeners.mark_due(id);
                    Reply::Done
                }
            };
            out.reply(call, &reply);
        }
    }

    fn go_down(&mut self, why: String, out: &mut Out<'_>) {
        self.log.down = Some(why);
        if let Err(refusal) = self.log.check_stream() {
            self.log.waiters.drain(..).for_each(|(call, ..)| out.refuse(call, refusal.clone()));
            self.log.confirming.refuse(|_| true, &refusal, out);
            self.evict_all(&refusal, out);
        }
    }

    /// After a single router's host has failed to store: confirms what it did store, refuses the
    /// rest, and tries afresh with the next publication.
    fn refuse_unstored(&mut self, out: &mut Out<'_>) {
        let log = &mut self.log;
        let is_routed = log.sending.stored == 0 && log.live.open.is_none();
        if let Some(why) = log.down.take_if(|_| is_routed && out.log_has_room()) {
            let refusal = log.unavailable(&format!("cannot store messages: {why}"));
            self.confirm(out);
            let _ = self.begin_run(self.log.sending.last.run, &refusal, out);
        }
    }
}
