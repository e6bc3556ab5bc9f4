//! All that a client needs: addresses, a trust policy and a grant.

use std::{
    fmt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use cloister_attest::{Grant, Policy, SigningKey};
use cloister_runtime::{
    Settings, capabilities::statement::Statement, configuration::Configuration, protocol::Mark,
    tls::Credentials,
};
use cloister_seal::Bytes32;

use crate::{
    Error,
    description::{Description, REMOVED, StoredGrant},
    files::{self, Access, Existing, write_whole},
    key_file,
    keyring::{Entries, Keyring},
    keys,
    known_changes::{self, KnownChanges},
    seen::SeenServices,
};

/// A client's file. `cloister.toml` also loads as one, with no grant.
///
/// A profile remembers the newest state of each service that it has seen, in `FILE.seen`, and
/// refuses a service that has gone back. Clones share that memory.
///
/// When a service's configuration has changed, a profile checks each change by the rules before it,
/// warns of it once through `tracing`, and keeps it in `FILE.SYSTEM.changes`. From then on it refuses
/// the configurations before.
///
/// A profile that was read from a file follows that file. When a renewed profile for the same name
/// takes its place, open connections move to the new grant within a second and lose nothing. A grant
/// with another key, role or scope is used from the next connection on. In the last third of a
/// grant's life, and for at most 30 days, connecting clients warn through `tracing` once a day.
#[derive(Clone)]
pub struct Profile {
    pub(crate) description: Arc<Description>,
    pub(crate) grant: Option<Arc<Grant>>,
    /// `None` with no grant, and for an owner's copy of a grant whose key is with the client.
    pub(crate) credentials: Option<Credentials>,
    pub(crate) seen: SeenServices,
    pub(crate) changes: KnownChanges,
    pub(crate) floor: Option<(String, Arc<Floor>)>,
    /// The keyring of a profile that has no file.
    keyring: Arc<Mutex<Entries>>,
    pub(crate) path: Option<PathBuf>,
    pub(crate) watch: Arc<Mutex<FileWatch>>,
    pub(crate) is_for_upgrade: bool,
}

/// Says why a system's settings protect too little.
type Floor = dyn Fn(&Settings) -> Result<(), String> + Send + Sync;

/// What the clones of a profile have learnt from its file since it was loaded.
#[derive(Default)]
pub(crate) struct FileWatch {
    pub version: Option<FileVersion>,
    pub renewed: Option<Box<Profile>>,
    /// In seconds since 1970.
    pub next_warning: u64,
}

/// A file's inode, length and time of change, one of which differs after any write.
pub(crate) type FileVersion = (u64, u64, i64, i64);

impl Profile {
    /// Reads a profile.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let description = Description::read(path, "a Cloister profile")?;
        let mut profile = Self::new(description.clone(), SeenServices::beside(path));
        profile.path = Some(path.into());
        if let Some(stored) = &description.grant {
            let certificate = keys::parse_certificate(&stored.certificate);
            let certificate =
                certificate.ok_or_else(|| Error::malformed(path, "its certificate is not PEM"))?;
            profile
                .add_grant(certificate, Some(&stored.load_key(path)?))
                .map_err(|error| Error::malformed(path, error))?;
        }
        Ok(profile)
    }

    pub(crate) fn new(description: Description, seen: SeenServices) -> Self {
        Self {
            description: Arc::new(description),
            grant: None,
            credentials: None,
            seen,
            changes: KnownChanges::default(),
            floor: None,
            keyring: Arc::default(),
            path: None,
            watch: Arc::default(),
            is_for_upgrade: false,
        }
    }

    /// Also reaches an enclave of the first release, whose key exchange a quantum computer could
    /// break. Use it only for a connection that carries no secret.
    #[must_use]
    pub fn for_upgrade(self) -> Self {
        Self { is_for_upgrade: true, ..self }
    }

    pub(crate) fn add_grant(
        &mut self,
        certificate: Vec<u8>,
        key: Option<&SigningKey>,
    ) -> Result<(), Error> {
        let (grant, holder) = self.description.read_grant(&certificate)?;
        if key.is_some_and(|key| key.public_key() != holder) {
            return Err(Error::WrongKey);
        }
        self.credentials = key
            .map(|key| Credentials::new(vec![certificate], key))
            .transpose()
            .map_err(Error::internal)?;
        self.grant = Some(grant.into());
        Ok(())
    }

    /// Writes the profile, with mode 0600. It replaces a file at `path`, unless that holds another
    /// private key.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.write(path.as_ref(), Existing::Replace)
    }

    /// Writes the profile in place of any file at `path`, even one that holds another private key.
    pub fn save_replacing_key(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.write(path.as_ref(), Existing::ReplaceKey)
    }

    pub(crate) fn write(&self, path: &Path, existing: Existing) -> Result<(), Error> {
        let comment = if self.has_key() {
            "A Cloister profile. It holds a private key: keep it secret."
        } else {
            "A Cloister profile."
        };
        write_whole(
            path,
            files::to_toml(comment, &*self.description)?.as_bytes(),
            Access::Private,
            existing,
        )
    }

    /// Who the client is, by the grant that the profile held when it was made or loaded.
    pub fn grant(&self) -> Option<&Grant> {
        self.grant.as_deref()
    }

    /// The same profile with another address for `system`: `HOST:PORT` or
    /// `https://HOST:PORT`. Trust never rests on an address. No other address is tried.
    pub fn with_address(mut self, system: &str, address: &str) -> Result<Self, Error> {
        let listed = self.description.system(system)?.addresses().position(|own| own == address);
        if let Some(index) = listed {
            self.description = Arc::new(self.description.node(system, index)?);
        }
        let is_cluster = self.description.router(system).is_some();
        let section = Arc::make_mut(&mut self.description).system_mut(system)?;
        // Any of a cluster's routers may be there.
        section.more_addresses.retain(|_| is_cluster);
        let all = [&mut section.address].into_iter().chain(&mut section.more_addresses);
        all.filter(|own| *own != REMOVED).for_each(|own| *own = address.into());
        section.host_and_port()?;
        Ok(self)
    }

    /// The profile for one of the many enclaves of a [stateless](crate::SystemKind::Stateless) system.
    /// Each has a service key of its own and no history, so neither is pinned or remembered.
    pub fn for_instance(&self, system: &str, address: &str) -> Result<Self, Error> {
        let mut profile = self.clone().with_address(system, address)?;
        Arc::make_mut(&mut profile.description).system_mut(system)?.service_key = None;
        Ok(Self { seen: SeenServices::default(), ..profile })
    }

    /// The deployment: its systems, their addresses and settings, and what to trust.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// The present configuration of `system`, as far as this profile has seen it change.
    pub fn configuration(&self, system: &str) -> Result<Configuration, Error> {
        let listed = &self.description.system(system)?.changes;
        let learnt = self.changes.get(system).filter(|learnt| learnt.len() > listed.len());
        self.description.configuration_after(system, learnt.as_deref().unwrap_or(listed))
    }

    /// Which enclaves this profile accepts as `system`, in its present configuration.
    pub fn policy(&self, system: &str) -> Result<Policy, Error> {
        let renewed = self.renewed();
        let newest = renewed.as_ref().unwrap_or(self);
        newest.description.policy(&newest.configuration(system)?)
    }

    /// Signs `message` with the key of the newest grant, for an enclave that it does not connect to.
    pub fn sign(&self, purpose: &str, message: &[u8]) -> Result<Statement, Error> {
        let renewed = self.renewed();
        let credentials = renewed.as_ref().unwrap_or(self).credentials.as_ref();
        let keyless = || crate::Refusal::forbidden("this needs a profile with a grant and its key");
        Ok(Statement::new(credentials.ok_or_else(keyless)?, purpose, message)?)
    }

    /// The number of the router at the first address, if `system` is a cluster.
    pub fn router(&self, system: &str) -> Option<u8> {
        let can_cluster = self.description.system(system).ok()?.can_cluster();
        self.configuration(system).ok()?.router().filter(|_| can_cluster)
    }

    /// The same profile, which connects to `system` only while `floor` accepts its attested settings.
    /// That is checked at each connection, and a change of settings ends all connections.
    pub fn with_floor(
        self,
        system: &str,
        floor: impl Fn(&Settings) -> Result<(), String> + Send + Sync + 'static,
    ) -> Self {
        Self { floor: Some((system.into(), Arc::new(floor))), ..self }
    }

    /// Where this client keeps what it has got from `system`, such as a member's keys.
    pub fn keyring(&self, system: &str) -> Result<Keyring<'_>, Error> {
        let lineage = self.description.configuration(system)?.lineage();
        let file = |path: &PathBuf| path.with_added_extension(system).with_added_extension("keys");
        Ok(Keyring { lineage, path: self.path.as_ref().map(file), in_memory: &self.keyring })
    }

    /// The file that it was loaded from, if any.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The newest key that this profile pins for `system`, or has seen it have.
    pub fn service_key(&self, system: &str) -> Result<Option<Bytes32>, Error> {
        self.known_key(&self.description.configuration(system)?)
    }

    /// The keys that this profile knows `system` to have had, oldest first. Each rotation adds one.
    pub fn service_keys(&self, system: &str) -> Result<Vec<Bytes32>, Error> {
        self.known_keys(&self.description.configuration(system)?)
    }

    /// Whether the grant's key is in the profile itself.
    pub fn has_key(&self) -> bool {
        self.description.grant.as_ref().is_some_and(|stored| stored.key.is_some())
    }

    /// Forgets the key and the history of `system`, so that a service that was replaced or went back
    /// is accepted again. A pinned key is removed from the profile's file.
    pub fn forget(&self, system: &str) -> Result<(), Error> {
        if self.description.system(system)?.service_key.is_some() {
            self.edit(system, "service_key", None::<&Bytes32>)?;
        }
        self.path.as_ref().map_or(Ok(()), |path| known_changes::remove(path, system))?;
        self.seen.forget(&self.description.configuration(system)?)
    }

    pub(crate) fn edit(
        &self,
        system: &str,
        key: &str,
        value: Option<&impl serde::Serialize>,
    ) -> Result<(), Error> {
        let access =
            if self.description.grant.is_some() { Access::Private } else { Access::Public };
        self.path
            .as_ref()
            .map_or(Ok(()), |path| files::set_in_system(path, system, key, value, access))
    }

    /// The service key that the profile pins, or that this client has seen.
    pub(crate) fn known_key(
        &self,
        configuration: &Configuration,
    ) -> Result<Option<Bytes32>, Error> {
        Ok(self.known_keys(configuration)?.pop())
    }

    pub(crate) fn known_keys(&self, configuration: &Configuration) -> Result<Vec<Bytes32>, Error> {
        self.seen.keys(configuration, self.description.system(&configuration.system)?.service_key)
    }

    /// The marks to check, or an error if the service is not the one known.
    pub(crate) fn marks_to_check(
        &self,
        configuration: &Configuration,
        keys: &[Bytes32],
    ) -> Result<Vec<Mark>, Error> {
        let pinned = self.description.system(&configuration.system)?.service_key;
        self.seen.marks(configuration, keys, pinned)
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profile")
            .field("name", &self.grant.as_ref().map(|grant| &grant.name))
            .finish_non_exhaustive()
    }
}

impl StoredGrant {
    pub(crate) fn load_key(&self, profile: &Path) -> Result<SigningKey, Error> {
        match (&self.key, &self.key_file) {
            (Some(key), _) => key_file::parse_key(key, profile),
            (None, Some(name)) => {
                let places = [files::folder_of(profile).join(name), name.clone()];
                let missing = || {
                    format!(
                        "its key {} is not beside it; that is the file that `cloister request` made",
                        name.display()
                    )
                };
                let path = places
                    .iter()
                    .find(|path| path.exists())
                    .ok_or_else(|| Error::malformed(profile, missing()))?;
                key_file::parse_key(&files::read_text(path)?, path)
            }
            (None, None) => {
                Err(Error::malformed(profile, "its grant has neither `key` nor `key_file`"))
            }
        }
    }
}
