//! A deployment with its servers, its witness, its owner and its share holders.

use std::{
    cell::{Cell, RefCell},
    fmt, fs,
    path::PathBuf,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use cloister_client::{Deployment, GrantOptions, InitOptions, Owner, Profile, SystemKind};
use cloister_host::{System, host_code::Port};
use cloister_runtime::{
    Settings,
    configuration::{ROUTER, Recovery},
    platform::NativePlatform,
};
use cloister_witness_enclave::protocol::ROLE;
use futures_util::FutureExt;
use tokio::{task::spawn_local, time::sleep};

use crate::{
    bucket::Bucket,
    disk::{Copies, Disk},
    faults::Targets,
    machine::Machine,
    message_log::Stream,
    network,
    operations::{Operators, another_machine, new_holder},
    run::{self, below, chance, note, pick, reach},
    server::Server,
    storing::Storage,
};

/// One system in service. A run has one site.
pub struct Site {
    folder: PathBuf,
    systems: Vec<System>,
    /// Those of the first system.
    servers: Vec<Rc<Server>>,
    /// The witness, and servers with no state.
    others: Vec<Rc<Server>>,
    holders: RefCell<Vec<Rc<cloister_client::HolderKey>>>,
    changes: Vec<(String, Vec<String>)>,
    bucket: Arc<Bucket>,
    has_lost_messages: Cell<bool>,
    fault_time_ms: u64,
}

/// What a [`Site`] consists of.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SiteOptions {
    /// How many servers run the system: as a cluster if it can be one, and else as replicas. One by default.
    pub servers: usize,
    /// With a witness, as by default, hosts also roll back, fork and lie about the log.
    pub has_witness: bool,
    /// The system's attested settings.
    pub settings: Settings,
    /// The settings that the owner changes now and then, each with the values to choose from.
    pub changes: Vec<(String, Vec<String>)>,
    /// Further systems of the deployment, for [`Site::serve_stateless`].
    pub stateless: Vec<System>,
}

impl Default for SiteOptions {
    fn default() -> Self {
        Self {
            servers: 1,
            has_witness: true,
            settings: Settings::default(),
            changes: Vec::new(),
            stateless: Vec::new(),
        }
    }
}

impl Site {
    /// Makes the deployment, and returns once all its servers are ready.
    ///
    /// # Panics
    /// If `cloister init` would refuse it.
    pub async fn start(system: System, options: SiteOptions) -> Self {
        let bucket = Arc::<Bucket>::default();
        cloister_objects::replace_buckets(bucket.clone());
        cloister_client::network::replace(|address| Ok(Box::new(network::connect(address)?)));
        let (folder, name) = (new_folder("owner"), system.name().to_owned());
        let holders = Vec::from_iter((0..=below(2)).map(|_| new_holder(&folder)));
        let systems = Vec::from_iter([system.clone()].into_iter().chain(options.stateless));
        let mut init = init_options(&systems);
        let is_cluster = options.servers > 1 && init.systems[0].kind == SystemKind::Clusterable;
        init.systems[0].settings =
            options.settings.iter().chain(is_cluster.then_some((ROUTER, "1"))).collect();
        init.recovery = Some(Recovery {
            threshold: holders.len() as u8,
            holders: holders.iter().map(|holder| holder.public_key()).collect(),
        });
        let (mut others, mut witness) = (Vec::new(), None);
        if options.has_witness {
            let (server, profile) = start_witness().await;
            (init.witness, witness) =
                (profile.service_key("witness").expect("it is a witness's"), Some(profile));
            others.push(server);
        }
        let mut deployment = Deployment::init(&folder, &init).expect("the deployment can be made");
        let is_database = options.servers > 1 && !is_cluster;
        if options.servers > 1 {
            let addresses = Vec::from_iter(
                (1..=options.servers).map(|number| format!("{name}-{number}.test:7400")),
            );
            deployment
                .set_addresses(&name, &addresses)
                .expect("the system can have several servers");
        }
        if is_database {
            deployment
                .edit(&name, "state", &"postgres://cloister@database.test/cloister")
                .expect("it can be edited");
        }
        let (stream, database) = (Rc::<Stream>::default(), storage(true));
        let server = |index| {
            let node = deployment.node(&name, index).expect("it has that address");
            let mut server =
                new_server(&system, &format!("{name}-{}", index + 1), &node.observer());
            (server.stream, server.witness) = (stream.clone(), witness.clone());
            if is_database {
                let (copies, in_use) = (database.copies.clone(), database.in_use.clone());
                server.storage =
                    Storage { copies, in_use, keys: Rc::default(), is_database }.into();
            }
            Rc::new(server)
        };
        let servers = (0..options.servers).map(server).collect();
        let (holders, changes) = (holders.into(), options.changes);
        let site = Self {
            folder,
            systems,
            servers,
            others,
            holders,
            changes,
            bucket,
            has_lost_messages: false.into(),
            fault_time_ms: *pick(&[300, 2_000, 2_000, 8_000, 25_000]),
        };
        for (index, server) in site.servers.iter().enumerate() {
            if index > 0 {
                site.operators().join(server, &site.servers[..1], another_machine(server)).await;
            }
            spawn_local(server.clone().supervise());
            server.wait_until_ready().await;
        }
        site.owner().pin_service_key(&name).await.expect("the service answers");
        site
    }

    /// Adds a server of one of [`SiteOptions::stateless`], which has `profile` and runs `host_code`
    /// beside each of its enclaves.
    pub fn serve_stateless<F: Future<Output = ()> + 'static>(
        &mut self,
        system: &str,
        profile: &Profile,
        host_code: impl Fn(Port) -> F + 'static,
    ) {
        let name = format!(
            "{system}-{}",
            self.others.iter().filter(|other| other.system.name() == system).count() + 1
        );
        let profile = profile
            .for_instance(system, &format!("{name}.test:7400"))
            .expect("the site has the system");
        let mut server = new_server(&System::find(&self.systems, system), &name, &profile);
        server.stateless = Some(Box::new(move |port| Box::pin(host_code(port).map(Ok))));
        let server = Rc::new(server);
        spawn_local(server.clone().supervise());
        self.others.push(server);
    }

    /// The owner, with all that is in its folder now.
    pub fn owner(&self) -> Owner {
        let owner = Owner::load(&self.folder).expect("the owner's folder is whole");
        self.systems
            .iter()
            .fold(owner, |owner, system| owner.with_rules(system.name(), system.grant_rules()))
    }

    /// A profile for a new grant of these roles.
    pub fn grant(&self, name: &str, roles: &[&str]) -> Profile {
        self.owner().grant(name, &GrantOptions::new(roles)).expect("the owner can grant that")
    }

    /// Runs `work` while faults strike, and while the service is rotated, changed, upgraded, moved and
    /// recovered. The faults stop within two minutes, and then all of that must come to an end.
    pub async fn under_faults<T>(&self, work: impl Future<Output = T>) -> T {
        let length = Duration::from_millis(self.fault_time_ms);
        let servers = [&self.servers[..], &self.servers, &self.others].concat();
        let targets = Targets {
            servers: &servers,
            bucket: &self.bucket,
            has_lost_messages: &self.has_lost_messages,
        };
        run::with(|run| run.has_faults = true);
        let faults = async {
            targets.strike_for(length).await;
            run::with(|run| run.has_faults = false);
        };
        let operations = async {
            while chance(50) {
                sleep(length.mul_f64(below(100) as f64 / 150.0)).await;
                self.operators().do_any().await;
            }
        };
        let (outcome, (), ()) = tokio::join!(work, faults, operations);
        for server in &self.servers {
            server.wait_until_ready().await;
        }
        outcome
    }

    /// For how long [`under_faults`](Self::under_faults) makes faults, so that clients can spread their calls over it.
    pub fn fault_time_ms(&self) -> u64 {
        self.fault_time_ms
    }

    /// Kills every server of the system, so that what it says next comes from its store.
    pub fn restart(&self) {
        note("all servers restart");
        self.servers.iter().for_each(|server| server.restart.notify_waiters());
    }

    /// Whether a fault has lost, altered or withheld part of the message log, which excuses a gap.
    pub fn has_lost_messages(&self) -> bool {
        self.has_lost_messages.get()
    }

    fn operators(&self) -> Operators<'_> {
        Operators {
            folder: &self.folder,
            holders: &self.holders,
            servers: &self.servers,
            settings: &self.changes,
        }
    }
}

impl fmt::Debug for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Site").field("systems", &self.systems).finish_non_exhaustive()
    }
}

/// Returns its server, and a profile for the hosts that it witnesses.
async fn start_witness() -> (Rc<Server>, Profile) {
    reach("the site has a witness");
    let (folder, system) = (new_folder("witness-owner"), System::witness());
    Deployment::init(&folder, &init_options(std::slice::from_ref(&system)))
        .expect("a witness can be made");
    let owner = Owner::load(&folder).expect("it has just been made");
    let server = Rc::new(new_server(&system, "witness", &owner.profile()));
    spawn_local(server.clone().supervise());
    server.wait_until_ready().await;
    owner.pin_service_key("witness").await.expect("the witness answers");
    (server, owner.grant("host", &GrantOptions::new(&[ROLE])).expect("the owner can grant that"))
}

fn init_options(systems: &[System]) -> InitOptions {
    let mut init = InitOptions::simulated(&[]);
    init.host = format!("{}.test", systems[0].name());
    init.systems = systems.iter().map(System::options).collect();
    init.store = Some("s3://bucket?endpoint=http://store.test".into());
    init
}

/// A server at the address in `profile`, with a folder of its own.
fn new_server(system: &System, name: &str, profile: &Profile) -> Server {
    Server {
        system: system.clone(),
        address: profile
            .description()
            .system(system.name())
            .expect("it has the system")
            .address
            .clone(),
        machine: Machine::new(name.into()).into(),
        platform: NativePlatform::new(system.name()).into(),
        deployment: Deployment::of(profile, &new_folder(name)).into(),
        storage: storage(false).into(),
        stream: Rc::default(),
        witness: None,
        stateless: None,
        is_ready: Default::default(),
        restart: Default::default(),
        moved: Default::default(),
    }
}

fn storage(is_database: bool) -> Storage {
    let copies = Rc::<Copies>::default();
    Storage { in_use: copies.add(Disk::default()).into(), copies, keys: Rc::default(), is_database }
}

fn new_folder(name: &str) -> PathBuf {
    let folder = run::with(|run| run.folder.join(name));
    fs::create_dir(&folder).expect("a run has one site");
    folder
}
