//! The service: who may ask what, and the work that is done between requests.

use alloc::{format, string::String, vec, vec::Vec};

use cloister_runtime::{
    Answer, Call, Capabilities, HttpRequest, Peer, Refusal, Service, Settings, codec::decode,
};

use crate::{
    change::Change,
    directory::Directory,
    https,
    protocol::{Action, Batch, FromHost, MEMBER, Reply, Request},
    rendering,
    shield::{Out, Outcome, Shield, admin},
    write::Write,
};

impl Service for Shield {
    const SYSTEM: &'static str = "share";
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

    fn handle(&mut self, from: &Peer, request: Request, out: &mut Out<'_>) -> Outcome {
        let reply = match request {
            Request::SetStore { url, credentials } => {
                admin(from).and_then(|_| self.set_store(url, credentials, out))
            }
            Request::Create { group, linear, pad, keeps_keys } => {
                self.create(admin(from)?, &group, (linear, pad), keeps_keys, out)
            }
            Request::Add { group, names, rights } => {
                let batch = Batch { group, add: names, rights, ..Batch::default() };
                self.change(admin(from)?, batch, out).map(Reply::Changed)
            }
            Request::Remove { group, names, rights, force } => {
                let batch = Batch { group, remove: names, rights, force, ..Batch::default() };
                self.change(admin(from)?, batch, out).map(Reply::Changed)
            }
            Request::Change(batch) => self.change(admin(from)?, batch, out).map(Reply::Changed),
            Request::Sync { group, names, rights, force, dry_run } => {
                let batch = Batch { group, rights, force, dry_run, ..Batch::default() };
                self.sync(admin(from)?, &names, batch, out)
            }
            Request::Members { group, after } => {
                admin(from).and_then(|_| self.members(&group, after))
            }
            Request::Log { group, after } => admin(from).and_then(|_| self.log(&group, after)),
            Request::Groups { after } => self.groups(from, after, out),
            Request::Rebind { name, force } => self.rebind(admin(from)?, &name, force, out),
            Request::DeleteGroup { group } => return self.delete_group(from, &group, out),
            Request::Delete { group, names } => return self.delete(from, &group, &names, out),
            Request::DeleteFolders { group, folders } => {
                return self.delete_folders(from, &group, &folders, out);
            }
            Request::Missing { objects } => self.note_missing(from, &objects, out),
            Request::Compare { group, files } => self.compare(from, &group, &files, out),
            Request::Unknown { objects } => self.unknown(from, objects, out),
            Request::Adopt { object, footer, key } => {
                self.adopt(from, object, (&footer, &key), out)
            }
            Request::Rewrite { object, version } => {
                return self.rewrite(from, object, version, out);
            }
            Request::Enrol => self.enrol(from, out),
            Request::Keys => self.all_keys(from, out),
            Request::Fingerprints { after } => self.fingerprints(from, after, out),
            Request::Files { group, after } => self.files(from, group, after, out),
            Request::Inventory { group, only_stale, after } => {
                self.inventory(from, group, only_stale, after, out)
            }
            Request::ReadNamed { group, name } => {
                return self.read_named(from, (&group, &name), out);
            }
            Request::Read { object } => return self.read(from, object, out),
            Request::Put { target, content } => return self.put(from, target, &content, out),
            Request::Begin { target, size, direct } => {
                return self.begin(from, target, size, direct, out);
            }
            Request::Cancel { write } => self.cancel(from, write, out),
            Request::Append { write, offset, content } => {
                return self.append(from, write, offset, &content, out);
            }
            Request::Finish { write } => return self.finish(from, write, out),
            Request::Seal { write, content } => return self.seal(from, write, content, out),
            Request::Trailer { write } => self.own(from, write, out).and_then(Write::trailer),
            Request::Presign { write, step } => {
                let write = self.own(from, write, out).and_then(Write::direct)?;
                write.presign(step, out.now_ms()).map(Reply::Presigned)
            }
            Request::Beat { write } => self.own(from, write, out).map(|_| Reply::Done),
            Request::Stored { write } => {
                self.own(from, write, out).and_then(Write::direct)?;
                self.stored(write, out)
            }
        };
        reply.map(Answer::Now)
    }

    fn apply(&mut self, change: Change) {
        if let (Change::Salt(salt), true) = (&change, self.has_started) {
            self.salt = Some(*salt);
        }
        self.note_deletion(&change);
        self.directory.apply(change);
    }

    fn snapshot(&self) -> impl Iterator<Item = Change> {
        self.directory.snapshot()
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        Some(Self { directory: self.directory.clone(), ..fresh })
    }

    fn size(&self) -> usize {
        let Directory { users, memberships, files, log, .. } = &self.directory;
        users.len() + memberships + files.len() + log.len()
    }

    fn poll(&mut self, out: &mut Out<'_>) {
        if !core::mem::replace(&mut self.has_started, true) && out.replicas().are_in_use() {
            let unstored = self.directory.files.iter().filter(|(_, file)| {
                file.stored.as_ref().is_none_or(|stored| stored.version < file.issued)
            });
            self.elsewhere.extend(unstored.map(|(object, _)| (*object, None)));
        }
        self.end_lapsed_writes(out);
        self.note_stored(out);
        self.admit_queued(out);
        self.wrap(out);
        self.feed_host(out);
        self.fetch_sources(out);
        self.erase(out);
        self.expire_reads(out);
        if !self.writes.is_empty() || !self.reads.is_empty() || !self.directory.erasing.is_empty() {
            out.wake_at(out.now_ms().saturating_add(5_000));
        }
    }

    fn abandoned(&mut self, call: Call, out: &mut Out<'_>) {
        self.reads.retain(|_, read| read.call != call);
        self.erasures.calls.retain(|(waiting, ..)| *waiting != call);
        self.abandon_write(call, out);
    }

    fn revoked(&mut self, name: &str, out: &mut Out<'_>) {
        for name in Vec::from_iter(self.directory.users_called(name).map(String::from)) {
            // One name takes far less than the room that a request is sure to have.
            let (action, time_ms, by) = (Action::Revoke, out.now_ms(), "owner".into());
            let _ = out
                .commit(self, Change::LoggedEverywhere { name: name.clone(), action, time_ms, by });
            let _ = out.commit(self, Change::Forgotten { name });
        }
    }

    fn secrets_to_replace(&self) -> Vec<String> {
        let bucket = self.directory.store.as_ref().and_then(|store| store.bucket.as_ref());
        Vec::from_iter(bucket.map(|bucket| {
            format!(
                "replace the store's access key {} with `cloister share store set`, and delete it at the store",
                bucket.access_key_id()
            )
        }))
    }

    /// Nothing about users, groups or files: only what passes through the host anyway.
    fn metrics(&self) -> Vec<(&'static str, u64)> {
        vec![("share_uploaded_bytes_total", self.uploaded_bytes)]
    }

    fn route(request: &HttpRequest) -> Result<Request, Refusal> {
        https::route(request)
    }

    fn render(reply: &Reply) -> String {
        rendering::render(reply)
    }
}

impl Shield {
    fn follow(&mut self, change: Change) {
        match &change {
            Change::Issued { object, .. } => drop(self.elsewhere.insert(*object, None)),
            Change::Stored { object, .. } => drop(self.elsewhere.remove(object)),
            _ => {}
        }
        self.apply(change);
    }

    fn set_lapsed(&mut self, names: &[String], is_lapsed: bool, out: &mut Out<'_>) {
        for name in names {
            // The runtime has made room for these.
            let time_ms = out.now_ms();
            let _ = out.commit(self, Change::Lapsed { name: name.clone(), is_lapsed, time_ms });
        }
    }

    fn on_host_message(&mut self, message: &[u8], out: &mut Out<'_>) {
        match decode(message) {
            Ok(FromHost::Taken { write, bytes }) => self.host_took(write, bytes, out),
            Ok(FromHost::Presign { write, step }) => self.presign_for_host(write, step, out),
            Ok(FromHost::Stored { write }) => self.host_stored(write, out),
            Ok(FromHost::Fetched { read, bytes }) if self.reads.contains_key(&read) => {
                self.fetched(read, bytes, out)
            }
            Ok(FromHost::Fetched { read, bytes }) => self.source_fetched(read, bytes, out),
            Ok(FromHost::Erased { object, failure }) => self.host_erased(object, failure, out),
            Ok(FromHost::Failed { ticket, reason }) => self.host_failed(ticket, reason, out),
            Ok(FromHost::UploadLost { write, reason }) => self.upload_lost(write, reason, out),
            Ok(FromHost::CheckStore) => self.offer_trial(out),
            Err(_) => {}
        }
    }
}
