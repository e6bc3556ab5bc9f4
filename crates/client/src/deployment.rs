//! A deployment folder: `cloister.toml`, and beside it the owner's key or a server's state.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use cloister_attest::{Identity, KNOWN_EVALUATION, Policy, Ppid, Signer, TcbStatus};
use cloister_runtime::{
    Refusal, Settings,
    change::Change,
    configuration::{Configuration, Epoch, Recovery},
    platform::NativePlatform,
};
use cloister_seal::{Bytes32, Recipient};

use crate::{
    Error,
    clock::now,
    deployment_error::DeploymentError,
    description::{Collateral, Description, Platform, REMOVED, SystemKind, SystemSection},
    files::{self, Access, Existing, write_whole},
    key_file::PrivateKey,
    known_changes,
    passphrase::Passphrase,
};

/// The public file that describes a deployment.
pub const CONFIGURATION_FILE: &str = "cloister.toml";
/// The host's profile for the witness, beside that file.
pub const WITNESS_PROFILE: &str = "witness.profile";
/// The owner's private key, beside that file.
pub const OWNER_KEY: &str = "owner.key";

const COMMENT: &str = "A Cloister deployment. This file is public, and is all that a server needs.
Addresses, roles, `store`, `state`, `trust` and [collateral] may be edited. All else is attested, and
stays as `init` wrote it: `cloister config` changes it, and lists that under each system's `changes`.";

/// The folder that holds `cloister.toml`.
#[derive(Clone)]
pub struct Deployment {
    dir: PathBuf,
    pub(crate) description: Description,
}

/// The choices of `cloister init`. For a real deployment, begin with [`simulated`](Self::simulated()),
/// turn that field off, and give a witness and share holders.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InitOptions {
    /// The name or IP address at which clients reach the services; by default `127.0.0.1`.
    pub host: String,
    /// The first system's port; by default 7400. Each system takes ten.
    pub port: u16,
    /// In the order that gives them their ports.
    pub systems: Vec<SystemOptions>,
    /// Accepts simulated enclaves, which protect nothing.
    pub simulated: bool,
    /// Accepts debug enclaves, whose memory the host can read.
    pub allow_debug: bool,
    /// The TCB statuses of the platforms to accept; by default those of [`Policy::default`].
    pub statuses: Vec<TcbStatus>,
    /// The only open advisories to accept; by default those of [`Policy::default`].
    pub advisories: Vec<String>,
    /// The lowest accepted number of Intel's TCB evaluation; by default [`KNOWN_EVALUATION`], unless
    /// the deployment is simulated.
    pub min_evaluation: Option<u32>,
    /// The only machines on which the [pinned](SystemOptions::is_pinned) systems may run.
    pub machines: Vec<Ppid>,
    /// Makes a real deployment with share holders that lists no machines, so that one machine whose
    /// attestation key was extracted, anywhere, can pass for its services.
    pub any_machine: bool,
    /// The share holders, who can restore a service's root key.
    pub recovery: Option<Recovery>,
    /// The service key of the witness, which guards against rollback.
    pub witness: Option<Bytes32>,
    /// Makes a real deployment with no witness, whose host can then undo revocations.
    pub no_witness: bool,
    /// Makes a real deployment with no share holders, whose state then dies with its CPU.
    pub no_recovery: bool,
    /// Where servers get collateral; by default from Intel's PCS.
    pub collateral: Option<Collateral>,
    /// The URL of the object store, for systems that use one.
    pub store: Option<String>,
    /// Encrypts `owner.key`.
    pub passphrase: Option<Passphrase>,
}

/// One system of a new deployment. Its declaration, `cloister_host::System`, fills this in.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SystemOptions {
    /// Its name.
    pub name: String,
    /// Whether it keeps state.
    pub kind: SystemKind,
    /// Whether it runs only on the deployment's listed machines. One that many strangers run does not.
    pub is_pinned: bool,
    /// The roles that it knows. With none, any may mean something to it.
    pub roles: Vec<String>,
    /// Its attested settings.
    pub settings: Settings,
    /// Refuses a configuration that the system could not start with.
    pub check: Option<Check>,
    /// Refuses a change that the system would refuse.
    pub check_change: Option<CheckChange>,
    /// The signed enclave to trust, and its later versions.
    pub enclave: Option<Identity>,
}

type Check = fn(&Configuration) -> Result<(), Refusal>;
type CheckChange = fn(&Configuration, &Change) -> Result<(), Refusal>;

impl SystemOptions {
    /// A system that keeps state, and of which only the name is known.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            kind: SystemKind::Stateful,
            is_pinned: true,
            roles: Vec::new(),
            settings: Settings::default(),
            check: None,
            check_change: None,
            enclave: None,
        }
    }

    pub(crate) fn takes_machines(&self) -> bool {
        self.is_pinned && self.kind != SystemKind::Stateless
    }
}

impl InitOptions {
    /// A deployment of these systems for the `native` backend, which protects nothing.
    pub fn simulated(systems: &[&str]) -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 7400,
            systems: systems.iter().map(|name| SystemOptions::new(name)).collect(),
            simulated: true,
            allow_debug: false,
            statuses: Policy::default().statuses,
            advisories: Policy::default().advisories,
            min_evaluation: None,
            machines: Vec::new(),
            any_machine: false,
            recovery: None,
            witness: None,
            no_witness: false,
            no_recovery: false,
            collateral: None,
            store: None,
            passphrase: None,
        }
    }

    /// Refuses a real deployment that lacks a witness, share holders or known machines, unless they are waived.
    pub fn check_guards(&self) -> Result<(), Error> {
        let needs_guards = |system: &SystemOptions| {
            matches!(system.kind, SystemKind::Stateful | SystemKind::Clusterable)
        };
        let lacks_witness = self.witness.is_none() && !self.no_witness;
        let lacks_holders = self.recovery.is_none() && !self.no_recovery;
        let lacks_machines = self.recovery.is_some()
            && self.machines.is_empty()
            && !self.any_machine
            && self.systems.iter().any(SystemOptions::takes_machines);
        let is_guarded = !lacks_witness && !lacks_holders && !lacks_machines;
        match self.simulated || is_guarded || !self.systems.iter().any(needs_guards) {
            true => Ok(()),
            false => Err(Error::Unguarded { lacks_witness, lacks_holders, lacks_machines }),
        }
    }

    pub(crate) fn section(
        &self,
        index: usize,
        system: &SystemOptions,
    ) -> Result<SystemSection, Error> {
        let port = u16::try_from(usize::from(self.port) + 10 * index)
            .ok()
            .filter(|port| (1..=u16::MAX - 3).contains(port));
        let port = port.ok_or(DeploymentError::Port(self.port))?;
        let host = self.host.trim_matches(['[', ']']);
        let address = match host.parse::<std::net::IpAddr>() {
            Ok(ip) => std::net::SocketAddr::new(ip, port).to_string(),
            Err(_) if rustls::pki_types::DnsName::try_from(host).is_ok() => {
                format!("{host}:{port}")
            }
            Err(_) => {
                return Err(DeploymentError::Host(host.into()).into());
            }
        };
        let mut trust = Policy::default();
        trust.statuses = self.statuses.clone();
        trust.advisories = self.advisories.clone();
        trust.allow_simulated = self.simulated;
        trust.allow_debug = self.allow_debug;
        trust.signer = system.enclave.as_ref().map(signer);
        if self.simulated {
            let native = NativePlatform::new(&system.name).identity;
            trust.measurements.push(native.mrenclave);
            trust.signer.get_or_insert(signer(&native));
        }
        Ok(SystemSection {
            kind: Some(system.kind),
            address,
            more_addresses: Vec::new(),
            roles: system.roles.clone(),
            settings: system.settings.clone(),
            machines: self.machines.iter().copied().filter(|_| system.takes_machines()).collect(),
            accepts: Settings::default(),
            service_key: None,
            state: None,
            epoch: None,
            epochs: Default::default(),
            nats: None,
            trust,
            origin: None,
            changes: Vec::new(),
        })
    }
}

pub(crate) fn check_new_holder(key: &Recipient) -> Result<(), Error> {
    match key.is_post_quantum() {
        true => Ok(()),
        false => Err(DeploymentError::ShortHolderKey(key.to_string()).into()),
    }
}

fn signer(enclave: &Identity) -> Signer {
    Signer::new(enclave.mrsigner, enclave.product, enclave.version)
}

impl Deployment {
    /// Writes `cloister.toml` and `owner.key` in `dir`. It never replaces either.
    pub fn init(dir: impl AsRef<Path>, options: &InitOptions) -> Result<Self, Error> {
        let dir = dir.as_ref();
        let [path, key_path] = [CONFIGURATION_FILE, OWNER_KEY].map(|name| dir.join(name));
        if let Some(taken) = [&path, &key_path].into_iter().find(|path| path.exists()) {
            return Err(files::already_there(taken));
        }
        let sections = options
            .systems
            .iter()
            .enumerate()
            .map(|(index, system)| Ok((system.name.clone(), options.section(index, system)?)));
        let key = cloister_attest::SigningKey::generate().map_err(Error::internal)?;
        let description = Description {
            version: files::VERSION,
            owner: key.public_key(),
            created: now().as_secs(),
            simulated: options.simulated,
            store: options.store.clone(),
            witness: options.witness,
            recovery: options.recovery.clone(),
            platform: Platform {
                statuses: options.statuses.clone(),
                advisories: Some(options.advisories.clone()),
                min_evaluation: options
                    .min_evaluation
                    .or((!options.simulated).then_some(KNOWN_EVALUATION)),
            },
            collateral: options.collateral.clone(),
            systems: sections.collect::<Result<_, Error>>()?,
            grant: None,
            allows_every_platform: false,
        };
        description.check()?;
        options.check_guards()?;
        options
            .recovery
            .iter()
            .flat_map(|recovery| &recovery.holders)
            .try_for_each(check_new_holder)?;
        for SystemOptions { name, check, .. } in &options.systems {
            let configuration = description.configuration(name)?;
            let outcome = check.map_or(Ok(()), |check| check(&configuration));
            outcome.map_err(|refusal| Error::CannotStart { system: name.clone(), refusal })?;
        }
        PrivateKey::Signing(key).write(&key_path, options.passphrase.as_ref(), Existing::Keep)?;
        write_whole(
            &path,
            files::to_toml(COMMENT, &description)?.as_bytes(),
            Access::Public,
            Existing::Keep,
        )?;
        Ok(Self { dir: dir.into(), description })
    }

    /// Reads `cloister.toml` in `dir`.
    pub fn load(dir: impl AsRef<Path>) -> Result<Self, Error> {
        let path = dir.as_ref().join(CONFIGURATION_FILE);
        if !path.exists() {
            return Err(Error::malformed(
                &path,
                "there is no such file; run `cloister init`, or name the deployment's folder with --dir",
            ));
        }
        let mut description = Description::read(&path, "a Cloister deployment")?;
        description.grant = None;
        Ok(Self { dir: dir.as_ref().into(), description })
    }

    /// The deployment that `profile` describes, as if `dir` were its folder.
    pub fn of(profile: &crate::Profile, dir: &Path) -> Self {
        let description = Description { grant: None, ..profile.description().clone() };
        Self { dir: dir.into(), description }
    }

    /// The folder.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// What `cloister.toml` says.
    pub fn description(&self) -> &Description {
        &self.description
    }

    /// Where a server keeps the sealed state of `system`.
    pub fn state_dir(&self, system: &str) -> PathBuf {
        self.dir.join("state").join(self.node_name(system))
    }

    /// The routers of a cluster may share a folder, so their files bear their numbers.
    fn node_name(&self, system: &str) -> String {
        self.description
            .first_router(system)
            .map_or(system.into(), |router| format!("{system}.{router}"))
    }

    /// The deployment as the server at one of the addresses of `system` sees it, counted from 0.
    pub fn node(&self, system: &str, index: usize) -> Result<Self, Error> {
        Ok(Self { dir: self.dir.clone(), description: self.description.node(system, index)? })
    }

    /// The host's profile for a witness that `system` alone took on, at a new epoch.
    pub fn own_witness_profile(&self, system: &str) -> PathBuf {
        self.dir.join(format!("{}.{WITNESS_PROFILE}", self.node_name(system)))
    }

    /// The host's profile for the witness with this service key, which a change brought in.
    pub fn witness_profile(&self, witness: Bytes32) -> PathBuf {
        self.dir.join(format!("witness-{witness:.16}.profile"))
    }

    /// Keeps the changes that the enclave of `system` has made, beside `cloister.toml`.
    pub fn remember_changes(&mut self, system: &str, changes: Vec<Change>) -> Result<(), Error> {
        if self.description.extend(system, changes.clone())? {
            known_changes::write(&self.dir.join(CONFIGURATION_FILE), system, &changes);
        }
        Ok(())
    }

    /// Changes where clients reach `system`.
    pub fn set_address(&mut self, system: &str, address: &str) -> Result<(), Error> {
        self.edit(system, "address", &address)
    }

    /// Changes all the addresses of `system`.
    pub fn set_addresses(&mut self, system: &str, addresses: &[String]) -> Result<(), Error> {
        let (first, more) = addresses.split_first().ok_or(DeploymentError::NoAddress)?;
        let mut changed = self.description.clone();
        let section = changed.system_mut(system)?;
        (section.address, section.more_addresses) = (first.clone(), more.into());
        changed.check()?;
        // The file must list a router after each of the two edits.
        if first == REMOVED {
            self.edit(system, "more_addresses", &more)?;
            return self.set_address(system, first);
        }
        self.set_address(system, first)?;
        self.edit(system, "more_addresses", &more)
    }

    /// Has profiles issued from now on trust this enclave and its later versions.
    pub fn trust(&mut self, system: &str, enclave: &Identity) -> Result<(), Error> {
        let mut trust = self.description.system(system)?.trust.clone();
        trust.signer = Some(signer(enclave));
        self.edit(system, "trust", &trust)
    }

    /// Begins an epoch, for which the root key must come from the share holders.
    pub fn set_epoch(&mut self, system: &str, epoch: &Epoch) -> Result<(), Error> {
        let router = self.description.first_router(system);
        let (key, value) =
            self.description.system_mut(system)?.begin_epoch(router, epoch.clone())?;
        let path = self.dir.join(CONFIGURATION_FILE);
        files::set_in_system(&path, system, key, Some(&value), Access::Public)
    }

    /// Sets `systems.SYSTEM.KEY` in the file, and reads it again. After a change to what is
    /// attested, existing state and profiles no longer work.
    pub fn edit(
        &mut self,
        system: &str,
        key: &str,
        value: &impl serde::Serialize,
    ) -> Result<(), Error> {
        files::set_in_system(
            &self.dir.join(CONFIGURATION_FILE),
            system,
            key,
            Some(value),
            Access::Public,
        )?;
        *self = Self::load(&self.dir)?;
        Ok(())
    }
}

impl fmt::Debug for Deployment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Deployment").field("dir", &self.dir).finish_non_exhaustive()
    }
}
