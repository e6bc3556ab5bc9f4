//! Deletes files and groups. The service forgets a file at once, and keeps asking its host to erase
//! the object until that is done, so no crash leaves one behind.

use alloc::{collections::BTreeSet, format, string::String, vec::Vec};
use core::ops::Bound::{Excluded, Unbounded};

use cloister_runtime::{Peer, Refusal, names::nfc};

use crate::{
    ObjectId,
    change::Change,
    deletion,
    limits::{BATCH, BLOCKING_MS, ERASURES, RETRY_MS},
    protocol::{Reply, ToHost, prefix},
    shield::{Out, Outcome, Shield, admin, host_says, pending, tell_host},
};

impl Shield {
    /// Any writer may, since it could overwrite the files too.
    pub(crate) fn delete(
        &mut self,
        from: &Peer,
        group: &str,
        names: &[String],
        out: &mut Out<'_>,
    ) -> Outcome {
        let (writer, group) = (self.identify(from, out)?, self.directory.group_called(group)?);
        self.check_writer(&group, &writer, from.key())?;
        if names.len() > BATCH {
            return Err(Refusal::limit(format!("a request may hold at most {BATCH} names")));
        }
        let is_here =
            |object: &_| self.directory.files.get(object).is_some_and(|f| *f.group == group);
        let find = |name: &String| {
            let named = self.directory.file_called(&group, name, false).map(|(object, _)| object);
            named.or_else(|| name.parse().ok().filter(is_here)).ok_or_else(|| {
                Refusal::not_found(format!("`{group}` has no file called {name:.512?}"))
            })
        };
        let objects = names.iter().map(find).collect::<Result<_, _>>()?;
        self.delete_files(from, objects, false, out)
    }

    /// It leaves the files that the writer neither wrote nor can read, which it may not know of.
    pub(crate) fn delete_folders(
        &mut self,
        from: &Peer,
        group: &str,
        folders: &[String],
        out: &mut Out<'_>,
    ) -> Outcome {
        let (writer, group) = (self.identify(from, out)?, self.directory.group_called(group)?);
        self.check_writer(&group, &writer, from.key())?;
        if folders.len() > BATCH {
            return Err(Refusal::limit(format!("a request may hold at most {BATCH} names")));
        } else if folders.iter().any(String::is_empty) {
            // An unset variable in a script must not stand for the whole group.
            return Err(Refusal::invalid("name a folder, or `.` for all files"));
        }
        let prefixes = BTreeSet::from_iter(folders.iter().map(|it| nfc(&prefix(it)).into_owned()));
        let (mut empty, mut objects, mut has_left) = (prefixes.clone(), BTreeSet::new(), false);
        for &(_, object) in self.group(&group)?.files.iter() {
            let Some(file) = self.directory.files.get(&object) else { continue };
            let name = nfc(&file.name);
            let ends = [0].into_iter().chain(name.match_indices('/').map(|(at, _)| at + 1));
            let above = Vec::from_iter(ends.filter_map(|end| prefixes.get(&name[..end])));
            if above.is_empty() {
                continue;
            } else if self.readable(&writer, object).is_some() || self.is_by(&writer, object, file)
            {
                above.into_iter().for_each(|prefix| _ = empty.remove(prefix));
                objects.insert(object);
            } else {
                has_left |= file.stored.is_some();
            }
        }
        match empty.first() {
            Some(prefix) => Err(Refusal::not_found(format!(
                "`{group}` has no files below {:.512?} that you wrote or can read",
                if prefix.is_empty() { "." } else { prefix }
            ))),
            None => self.delete_files(from, objects, has_left, out),
        }
    }

    /// Even all of a group's files fit the room that a request has in the log.
    fn delete_files(
        &mut self,
        from: &Peer,
        objects: BTreeSet<ObjectId>,
        has_left: bool,
        out: &mut Out<'_>,
    ) -> Outcome {
        self.draw_salt(out)?;
        objects.iter().try_for_each(|&object| out.commit(self, Change::Deleted { object }))?;
        let reply = Reply::Deleted { objects: objects.iter().copied().collect(), has_left };
        self.await_erasure(from, objects, reply)
    }

    pub(crate) fn delete_group(&mut self, from: &Peer, group: &str, out: &mut Out<'_>) -> Outcome {
        let group = admin(from).and_then(|_| self.directory.group_called(group))?;
        let objects = BTreeSet::from_iter(self.group(&group)?.files.iter().map(|file| file.1));
        self.draw_salt(out)?;
        out.commit(self, Change::GroupDeleted { group })?;
        let reply = Reply::GroupDeleted(objects.len() as u64);
        self.await_erasure(from, objects, reply)
    }

    fn await_erasure(&mut self, from: &Peer, objects: BTreeSet<ObjectId>, reply: Reply) -> Outcome {
        self.erasures.failed_ms = None;
        self.erasures.calls.push((from.call(), objects, reply));
        pending(from)
    }

    /// Brings the work under way into line with a change, whichever replica has made it.
    pub(crate) fn note_deletion(&mut self, change: &Change) {
        let writes = self.writes.values_mut();
        match change {
            Change::Deleted { object } => writes.for_each(|w| w.is_void |= w.object == *object),
            Change::GroupDeleted { group } => {
                writes.for_each(|write| write.is_void |= write.target.group == *group);
            }
            Change::Erased { object } => {
                self.erasures.calls.iter_mut().for_each(|(_, left, _)| _ = left.remove(object));
            }
            _ => {}
        }
    }

    /// Notes what the host has erased, answers those who waited for it, and asks for more.
    pub(crate) fn erase(&mut self, out: &mut Out<'_>) {
        while let Some(&object) = self.erasures.done.first() {
            if self.directory.erasing.contains(&object)
                && !(out.log_has_room()
                    && out.replicas().take_turn()
                    && out.commit(self, Change::Erased { object }).is_ok())
            {
                break;
            }
            self.erasures.done.remove(&object);
        }
        for (call, _, reply) in self.erasures.calls.extract_if(.., |(_, left, _)| left.is_empty()) {
            out.reply(call, &reply);
        }
        let now_ms = out.now_ms();
        let is_late = |_: &_, asked_ms: &mut u64| now_ms.abs_diff(*asked_ms) >= 5 * BLOCKING_MS;
        if self.erasures.asked.extract_if(.., is_late).count() > 0 {
            self.fail_erasures("the store did not answer in time", out);
        }
        self.erasures.failed_ms.take_if(|failed_ms| now_ms.abs_diff(*failed_ms) >= RETRY_MS);
        while self.erasures.failed_ms.is_none()
            && self.erasures.asked.len() + self.erasures.done.len() < ERASURES
            && out.host().has_room()
            && let Some(object) = self.next_to_erase()
        {
            let (record, store) = (deletion::sign(object, out.keys()), &self.directory.store);
            let bucket = store.as_ref().and_then(|store| store.bucket.as_ref());
            let requests = bucket.map(|bucket| bucket.presign_erasure(object, &record, now_ms));
            let store = store.as_ref().map(|store| store.url.clone());
            if tell_host(&ToHost::Erase { object, record, store, requests }, out).is_err() {
                break;
            }
            self.erasures.asked.insert(object, now_ms);
            self.erasures.last = Some(object);
        }
    }

    fn next_to_erase(&self) -> Option<ObjectId> {
        let (all, erasures) = (&self.directory.erasing, &self.erasures);
        let later = all.range((erasures.last.map_or(Unbounded, Excluded), Unbounded));
        let is_free =
            |it: &ObjectId| !erasures.asked.contains_key(it) && !erasures.done.contains(it);
        later.chain(all.iter()).copied().find(is_free)
    }

    pub(crate) fn host_erased(
        &mut self,
        object: ObjectId,
        failure: Option<&str>,
        out: &mut Out<'_>,
    ) {
        if self.erasures.asked.remove(&object).is_some() {
            match failure {
                Some(reason) => self.fail_erasures(&host_says(reason), out),
                None => _ = self.erasures.done.insert(object),
            }
        }
    }

    fn fail_erasures(&mut self, reason: &str, out: &mut Out<'_>) {
        self.erasures.failed_ms = Some(out.now_ms());
        for (call, left, _) in self.erasures.calls.extract_if(.., |(_, left, _)| !left.is_empty()) {
            let message = format!(
                "the service has deleted the files, but the store may still hold {} of them, and the \
                 service will keep trying to remove those; {reason}",
                left.len()
            );
            out.refuse(call, Refusal::unavailable(message));
        }
    }
}
