//! What a system tells the framework about itself.

use cloister_boundary::Enclave;
use cloister_client::{GrantRules, SystemKind, SystemOptions};
use cloister_runtime::{
    Service, configuration::Configuration, hosting, hosting::Runtime, platform::Platform,
};
use cloister_witness_enclave::{Witness, protocol::ROLE};

use crate::{
    backup::objects::{Hooks, StoreBackup},
    host_code::{self, HostCode},
    message_log::FolderHostCode,
};

/// A system's declaration: its code, its roles, and what kind of deployment it needs. The framework
/// knows a system only through this.
///
/// Its settings are those that [`Service::new`] accepts, which is asked before a deployment is made.
///
/// ```
/// # fn declare<Auction: cloister_runtime::Service>() -> cloister_host::System {
/// cloister_host::System::of::<Auction>().with_roles(&["bidder"])
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct System {
    options: SystemOptions,
    trusts_owner: bool,
    needs_store: bool,
    notices: fn(&Configuration) -> Vec<String>,
    grant_rules: GrantRules,
    protocol: Option<&'static str>,
    has_message_log: bool,
    pub(crate) native: Option<NativeCode>,
    pub(crate) host_code: Option<host_code::Open>,
    pub(crate) store_backup: Option<Hooks>,
}

type NativeCode = fn(Box<dyn Platform>) -> Box<dyn Enclave>;

impl System {
    /// A system that can run on either backend. Until more is declared it keeps state, and
    /// takes grants of any role.
    pub fn of<S: Service>() -> Self {
        let mut system = Self::named(S::SYSTEM);
        system.options.check = Some(|configuration| hosting::check::<S>(configuration).map(drop));
        system.options.check_change = Some(hosting::check_change::<S>);
        system.trusts_owner = S::TRUSTS_OWNER;
        system.grant_rules.lapsing_roles = S::CAPABILITIES.lapsing_roles();
        system.protocol = S::CAPABILITIES.protocol_name();
        system.native = Some(|platform| Box::new(Runtime::<S>::new(platform)));
        system.has_message_log = S::CAPABILITIES.has_message_log();
        if system.has_message_log {
            system = system.with_host_code::<FolderHostCode<S>>();
        }
        system
    }

    /// A system whose code this program lacks, so that it runs only as a signed enclave.
    pub fn named(name: &str) -> Self {
        Self {
            options: SystemOptions::new(name),
            trusts_owner: true,
            needs_store: false,
            notices: |_| Vec::new(),
            grant_rules: GrantRules::default(),
            protocol: None,
            has_message_log: false,
            native: None,
            host_code: None,
            store_backup: None,
        }
    }

    /// The one of `systems` that has this name, or else [`named`](Self::named).
    pub fn find(systems: &[Self], name: &str) -> Self {
        let declared = systems.iter().find(|system| system.name() == name);
        declared.cloned().unwrap_or_else(|| Self::named(name))
    }

    /// The witness, which guards other services against rollback.
    pub fn witness() -> Self {
        Self::of::<Witness>().with_roles(&[ROLE]).with_kind(SystemKind::Witness)
    }

    /// The roles that mean something to it. A revocation goes to the systems that have one of the
    /// name's roles.
    pub fn with_roles(mut self, roles: &[&str]) -> Self {
        self.options.roles = roles.iter().map(ToString::to_string).collect();
        self
    }

    /// Whether it keeps state, and whether it can form a cluster.
    pub fn with_kind(mut self, kind: SystemKind) -> Self {
        self.options.kind = kind;
        self
    }

    /// Many parties run it on machines of their own, so a deployment's list of machines is not for it.
    pub fn on_any_machine(mut self) -> Self {
        self.options.is_pinned = false;
        self
    }

    /// It uses the deployment's object store, so `init` names one.
    pub fn with_store(self) -> Self {
        Self { needs_store: true, ..self }
    }

    /// Some of what it needs is only in the object store, so its backups hold that too.
    pub fn with_store_backup<B: StoreBackup>(self) -> Self {
        Self { store_backup: Some(Hooks::of::<B>()), ..self }
    }

    /// What `serve` tells the operator about a configuration, one sentence each.
    pub fn with_notices(self, notices: fn(&Configuration) -> Vec<String>) -> Self {
        Self { notices, ..self }
    }

    /// What `grant` checks and adds for this system.
    pub fn with_grant_rules(self, mut grant_rules: GrantRules) -> Self {
        grant_rules.lapsing_roles = self.grant_rules.lapsing_roles;
        Self { grant_rules, ..self }
    }

    /// It has [host code](crate::host_code), which runs while the enclave serves.
    pub fn with_host_code<C: HostCode>(self) -> Self {
        Self { host_code: Some(host_code::open::<C>), ..self }
    }

    /// [`Service::SYSTEM`].
    pub fn name(&self) -> &str {
        &self.options.name
    }

    /// Its entry in [`InitOptions::systems`](cloister_client::InitOptions::systems).
    pub fn options(&self) -> SystemOptions {
        self.options.clone()
    }

    /// [`Service::TRUSTS_OWNER`]. If not, `init` tells the owner who must be independent.
    pub fn trusts_owner(&self) -> bool {
        self.trusts_owner
    }

    /// True after [`with_store`](Self::with_store).
    pub fn needs_store(&self) -> bool {
        self.needs_store
    }

    /// The name of the [protocol of its own](cloister_runtime::capabilities::protocol) that it speaks.
    pub fn protocol(&self) -> Option<&'static str> {
        self.protocol
    }

    /// Whether it keeps a [message log](cloister_runtime::capabilities::message_log).
    pub fn has_message_log(&self) -> bool {
        self.has_message_log
    }

    /// For [`Owner::with_rules`](cloister_client::Owner::with_rules).
    pub fn grant_rules(&self) -> GrantRules {
        self.grant_rules
    }

    /// What it has to say about `configuration`.
    pub fn notices(&self, configuration: &Configuration) -> Vec<String> {
        (self.notices)(configuration)
    }
}
