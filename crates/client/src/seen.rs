//! What a client has seen of each service, by which it notices one that went back.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    time::{Duration, Instant},
};

use cloister_runtime::{
    codec::exactly,
    configuration::Configuration,
    protocol::{MAX_MARKS, Mark, ServerFrame, Welcome},
};
use cloister_seal::Bytes32;
use serde::{Deserialize, Serialize};

use crate::{Error, files};

/// The key and the newest log positions of each service. For a profile that has a file, they are
/// kept in a file beside it, which all processes of the client share.
#[derive(Clone, Default)]
pub(crate) struct SeenServices {
    path: Option<PathBuf>,
    services: Arc<Mutex<Services>>,
}

/// By lineage.
type Services = BTreeMap<Bytes32, Seen>;

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    services: Services,
}

#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    key: Bytes32,
    /// The keys that rotations have replaced, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    earlier: Vec<Bytes32>,
    epoch: u64,
    /// The newest of each recent run, newest first. One alone would not do: of two copies met on
    /// two connections, the one that got further would hide the other.
    marks: Vec<Mark>,
}

impl Seen {
    fn new(keys: &[Bytes32], epoch: u64, marks: Vec<Mark>) -> Self {
        let (key, earlier) =
            keys.split_last().map(|(key, rest)| (*key, rest.into())).unwrap_or_default();
        Self { key, earlier, epoch, marks }
    }

    fn keys(&self) -> Vec<Bytes32> {
        [&self.earlier[..], &[self.key]].concat()
    }
}

impl SeenServices {
    pub fn beside(file: &Path) -> Self {
        Self { path: Some(file.with_added_extension("seen")), ..Self::default() }
    }

    /// The service's keys, oldest first, as far as they are known. A `pinned` key takes the place of
    /// those seen, unless it is among them.
    pub fn keys(
        &self,
        configuration: &Configuration,
        pinned: Option<Bytes32>,
    ) -> Result<Vec<Bytes32>, Error> {
        let seen = keys_of(&*self.refreshed()?, configuration);
        Ok(pinned.filter(|pinned| !seen.contains(pinned)).map_or(seen, |pinned| vec![pinned]))
    }

    /// Remembers `keys`, which [`marks`](Self::marks) has accepted.
    pub fn note_keys(&self, configuration: &Configuration, keys: &[Bytes32]) {
        let seen = Seen::new(keys, configuration.epoch_number(), Vec::new());
        self.note(configuration.lineage(), seen);
        self.save();
    }

    /// The marks in this epoch, or an error if a later one has been seen, or if the service's `keys`
    /// lack the newest that is known.
    pub fn marks(
        &self,
        configuration: &Configuration,
        keys: &[Bytes32],
        pinned: Option<Bytes32>,
    ) -> Result<Vec<Mark>, Error> {
        let known = self.keys(configuration, pinned)?;
        if known.last().is_some_and(|newest| !keys.contains(newest)) {
            let system = configuration.system.clone();
            return Err(match known.iter().any(|key| keys.contains(key)) {
                true => Error::Superseded { system },
                false => Error::Replaced { system },
            });
        }
        let services = self.refreshed()?;
        let seen = services.get(&configuration.lineage());
        match seen {
            Some(seen) if seen.epoch == configuration.epoch_number() => Ok(seen.marks.clone()),
            Some(seen) if seen.epoch > configuration.epoch_number() => Err(Error::WentBack {
                system: configuration.system.clone(),
                seen: seen.marks.first().map_or(0, |mark| mark.position),
            }),
            _ => Ok(Vec::new()),
        }
    }

    /// Records it in memory only.
    fn note(&self, lineage: Bytes32, seen: Seen) {
        merge(&mut self.lock(), lineage, seen);
    }

    /// Writes down what was noted. A profile in a read-only place still works, with a warning.
    fn save(&self) {
        // A connection may outlive a throw-away deployment, whose profile nobody will use again.
        let is_deleted = || self.path.iter().any(|path| !files::folder_of(path).exists());
        if let Err(error) = self.refreshed().and_then(|services| self.write(&services))
            && !is_deleted()
        {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "cannot remember the service's state, so a rollback may go unnoticed: {error}"
                )
            });
        }
    }

    pub fn forget(&self, configuration: &Configuration) -> Result<(), Error> {
        let mut services = self.refreshed()?;
        configuration.cluster().for_each(|router| _ = services.remove(&router.lineage()));
        self.write(&services)
    }

    fn lock(&self) -> MutexGuard<'_, Services> {
        self.services.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn refreshed(&self) -> Result<MutexGuard<'_, Services>, Error> {
        let mut services = self.lock();
        // A power cut can leave the file empty, since it is not worth a sync for each change.
        if let Some(path) =
            self.path.as_ref().filter(|path| path.metadata().is_ok_and(|file| file.len() > 0))
        {
            let stored: Stored = files::read_toml(
                path,
                "a record of the services seen (remove it to start afresh)",
            )?;
            stored
                .services
                .into_iter()
                .for_each(|(lineage, seen)| merge(&mut services, lineage, seen));
        }
        Ok(services)
    }

    fn write(&self, services: &Services) -> Result<(), Error> {
        let Some(path) = &self.path else { return Ok(()) };
        let stored = Stored { version: files::VERSION, services: services.clone() };
        let text =
            files::to_toml("The newest state of each service that this client has seen.", &stored)?;
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(files::folder_of(path))?;
            file.write_all(text.as_bytes())?;
            file.persist(path).map(drop).map_err(Into::into)
        };
        write().map_err(Error::file(path))
    }
}

/// The routers of a cluster have the same keys, so the one that has got furthest gives them.
fn keys_of(services: &Services, configuration: &Configuration) -> Vec<Bytes32> {
    let seen = |node: &Configuration| services.get(&node.lineage());
    let newest = match configuration.router() {
        Some(_) => {
            let routers = configuration.cluster().filter_map(|router| seen(&router));
            routers.min_by_key(|seen| std::cmp::Reverse(seen.earlier.len()))
        }
        None => seen(configuration),
    };
    newest.map(Seen::keys).unwrap_or_default()
}

fn merge(services: &mut Services, lineage: Bytes32, seen: Seen) {
    let known = services.entry(lineage).or_insert_with(|| seen.clone());
    if seen.earlier.contains(&known.key) {
        (known.key, known.earlier) = (seen.key, seen.earlier);
    }
    if known.key != seen.key && !known.earlier.contains(&seen.key) || seen.epoch < known.epoch {
        return;
    }
    if seen.epoch > known.epoch {
        (known.epoch, known.marks) = (seen.epoch, Vec::new());
    }
    for mark in seen.marks {
        match known.marks.iter_mut().find(|known| known.run == mark.run) {
            Some(known) => known.position = known.position.max(mark.position),
            None => known.marks.push(mark),
        }
    }
    known.marks.sort_by_key(|mark| std::cmp::Reverse(mark.position));
    known.marks.truncate(MAX_MARKS);
}

pub(crate) type Greeting = Arc<OnceLock<(Vec<Bytes32>, Option<Mark>)>>;

/// Records the marks that arrive on one connection.
pub(crate) struct MarkRecorder {
    seen: SeenServices,
    lineage: Bytes32,
    /// The service's keys and the client's newest mark, once the keys have been accepted. The next
    /// reply is then the answer to the hello.
    greeting: Greeting,
    epoch: u64,
    received: Option<Mark>,
    noted: Option<Mark>,
    /// Set by the answer to the hello. If the service went back, its marks are not recorded, since
    /// they could displace the mark that proves the rollback.
    continuous: Option<bool>,
    unsaved: bool,
    saved_at: Option<Instant>,
}

impl MarkRecorder {
    const SAVE_EVERY: Duration = Duration::from_secs(1);

    pub fn new(seen: &SeenServices, configuration: &Configuration, greeting: Greeting) -> Self {
        let (seen, lineage, epoch) =
            (seen.clone(), configuration.lineage(), configuration.epoch_number());
        Self {
            seen,
            lineage,
            greeting,
            epoch,
            received: None,
            noted: None,
            continuous: None,
            unsaved: false,
            saved_at: None,
        }
    }

    /// Sees each frame before the application does.
    pub fn observe(&mut self, header: &ServerFrame, body: &[u8]) {
        match header {
            ServerFrame::Mark(mark) => self.received = Some(*mark),
            ServerFrame::Reply(_) if self.continuous.is_none() && self.greeting.get().is_some() => {
                self.continuous =
                    Some(exactly::<Welcome>(body).is_ok_and(|welcome| welcome.missing.is_none()));
            }
            _ => {}
        }
        if let Some((keys, newest)) = self.greeting.get()
            && self.continuous == Some(true)
            && let Some(mark) = self.received.filter(|_| self.received != self.noted.or(*newest))
        {
            self.seen.note(self.lineage, Seen::new(keys, self.epoch, vec![mark]));
            (self.noted, self.unsaved) = (Some(mark), true);
        }
        if self.unsaved && self.saved_at.is_none_or(|then| then.elapsed() >= Self::SAVE_EVERY) {
            self.seen.save();
            (self.unsaved, self.saved_at) = (false, Some(Instant::now()));
        }
    }
}

impl Drop for MarkRecorder {
    fn drop(&mut self) {
        if self.unsaved {
            self.seen.save();
        }
    }
}
