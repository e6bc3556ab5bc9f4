//! What owners, share holders and operators do while a service runs. They use the real commands' code,
//! and repeat a step that fails, as the manual tells them to.

use std::{cell::RefCell, error::Error, path::Path, rc::Rc, time::Duration};

use cloister_boundary::Purpose;
use cloister_client::{
    Deployment, HolderKey, Owner, RotateOptions, Rotation,
    change::{ApplyOptions, ChangeOptions, Proposal},
    handshake::attest,
};
use cloister_runtime::platform::NativePlatform;
use serde_bytes::Bytes;
use tokio::{sync::watch, time::timeout};

use crate::{
    machine::Stop,
    run::{below, chance, note, pause, persist, pick, reach},
    server::Server,
};

/// Where an enclave waits for its root key.
const WAITING: &str = "waiting.test:7400";
/// How long a server may stay down before its operator looks for the cause.
const DOWNTIME: Duration = Duration::from_secs(120);

/// The people who look after one system.
pub struct Operators<'a> {
    /// The owner's.
    pub folder: &'a Path,
    pub holders: &'a RefCell<Vec<Rc<HolderKey>>>,
    pub servers: &'a [Rc<Server>],
    /// Each setting that may change, with its values.
    pub settings: &'a [(String, Vec<String>)],
}

impl Operators<'_> {
    /// Carries one operation through.
    pub async fn do_any(&self) {
        let name = *pick(&[
            "a rotation",
            "a change of settings",
            "a change of share holders",
            "an upgrade",
            "a move to another machine",
            "a recovery on another machine",
        ]);
        if name == "a change of settings" && self.settings.is_empty() {
            return;
        }
        note(format_args!("OPERATION: {name}"));
        match name {
            "a rotation" => self.rotate().await,
            "a change of settings" => self.change_setting().await,
            "a change of share holders" => self.replace_holder().await,
            "an upgrade" => self.upgrade().await,
            "a move to another machine" => self.move_server(pick(self.servers)).await,
            _ => self.recover(pick(self.servers).as_ref()).await,
        }
        note(format_args!("done: {name}"));
        reach(format!("operation: {name}"));
    }

    fn system(&self) -> &str {
        self.servers[0].system.name()
    }

    fn owner(&self) -> Owner {
        Owner::load(self.folder).expect("the owner's folder is whole")
    }

    fn deployment(&self) -> Deployment {
        Deployment::load(self.folder).expect("the owner's folder is whole")
    }

    async fn rotate(&self) {
        let skip_unreachable = self.servers[0].storage.is_database && chance(50);
        if persist(async || self.try_rotation(skip_unreachable).await).await.skipped.is_empty() {
            return;
        }
        reach("a replica is left out of a rotation");
        pause(100_000).await;
        self.join_replicas_again().await;
    }

    async fn try_rotation(
        &self,
        skip_unreachable: bool,
    ) -> Result<Rotation, cloister_client::Error> {
        let mut options = RotateOptions::default();
        options.skip_unreachable = skip_unreachable;
        self.owner().rotate(self.system(), &options).await
    }

    async fn change(&self, edit: impl FnOnce(&mut ChangeOptions)) {
        let mut options = ChangeOptions::default();
        options.systems = vec![self.system().into()];
        edit(&mut options);
        let mut proposal = match Proposal::new(&self.deployment(), Some(&self.owner()), &options) {
            Err(cloister_client::change::ChangeError::Nothing) => return,
            proposal => proposal.expect("the change can be proposed"),
        };
        self.holders
            .borrow()
            .iter()
            .for_each(|holder| proposal.approve(holder).expect("a holder can approve"));
        persist(async || {
            let applied = proposal.apply(&mut self.deployment(), &ApplyOptions::default()).await;
            // The error says so if a router has missed the change's new root key.
            if applied.as_ref().is_err_and(|error| error.to_string().contains("state rotate")) {
                reach("a router gets a change's key by a rotation");
                self.try_rotation(false).await?;
            }
            Ok::<_, Box<dyn Error>>(applied?)
        })
        .await;
    }

    async fn change_setting(&self) {
        let (name, values) = pick(self.settings);
        self.change(|options| {
            options.settings =
                vec![(self.system().into(), name.clone(), Some(pick(values).clone()))]
        })
        .await;
    }

    /// This shuts the former holder out, and so takes a new root key.
    async fn replace_holder(&self) {
        let mut holders = self.holders.borrow().clone();
        holders[0] = new_holder(self.folder);
        self.change(|options| {
            options.holders = Some(holders.iter().map(|holder| holder.public_key()).collect())
        })
        .await;
        self.holders.replace(holders);
        self.join_replicas_again().await;
    }

    /// A replica that was away has missed a new root key.
    async fn join_replicas_again(&self) {
        for server in self.servers.iter().filter(|server| server.storage.is_database) {
            let address = self
                .owner()
                .profile()
                .with_address(self.system(), &server.address)
                .expect("it has the system");
            let answers = persist(async || {
                attest(&address, self.system()).await?.check_history(&address).await
            });
            if timeout(DOWNTIME, answers).await.is_err() {
                reach("a replica joins again for a key that it has missed");
                let platform = server.platform.borrow().clone();
                self.join(server, self.servers, platform).await;
            }
        }
    }

    async fn upgrade(&self) {
        let upgraded = |server: &Server| {
            let mut platform = server.platform.borrow().clone();
            platform.pretend_version(platform.identity.version + 1);
            platform
        };
        let build = upgraded(&self.servers[0]).identity.mrenclave;
        self.change(|options| options.builds = vec![(self.system().into(), build)]).await;
        for server in self.servers {
            self.join(server, std::slice::from_ref(server), upgraded(server)).await;
        }
    }

    async fn move_server(&self, server: &Rc<Server>) {
        self.join(server, std::slice::from_ref(server), another_machine(server)).await;
    }

    /// Has `platform` fetch the root key from one of `donors`, and then starts the server on it.
    pub async fn join(&self, server: &Server, donors: &[Rc<Server>], platform: NativePlatform) {
        let approve = async || Ok(self.owner().approve(self.system(), WAITING).await.map(drop)?);
        persist(async || {
            self.transfer(
                server,
                Purpose::Join { from: &pick(donors).address },
                &platform,
                approve(),
            )
            .await
        })
        .await;
    }

    /// The server's machine is lost. The share holders give its state to another.
    async fn recover(&self, server: &Server) {
        let (platform, holders) = (another_machine(server), self.holders.borrow().clone());
        let unlock = async || {
            let profile = self.deployment().observer().with_address(self.system(), WAITING)?;
            for holder in &holders {
                holder.unlock(&profile, attest(&profile, self.system()).await?).await?;
            }
            Ok(())
        };
        persist(async || {
            let kit = server.storage.copies.any().disk.borrow().kit.clone();
            self.transfer(server, Purpose::Recover { kit: Bytes::new(&kit) }, &platform, unlock())
                .await
        })
        .await;
    }

    /// Starts an enclave that waits for the root key, while `bring` brings that.
    async fn transfer(
        &self,
        server: &Server,
        purpose: Purpose<'_>,
        platform: &NativePlatform,
        bring: impl Future<Output = Result<(), Box<dyn Error>>>,
    ) -> Result<(), Box<dyn Error>> {
        let (changes, is_ready) = (
            self.deployment().description().history(self.system())?.changes().to_vec(),
            watch::Sender::default(),
        );
        server.deployment.borrow_mut().remember_changes(self.system(), changes)?;
        let process = server.launch(purpose, WAITING, platform.clone(), &is_ready).run();
        tokio::select! {
            biased;
            stop = process => match stop {
                Stop::Done => {}
                Stop::Killed => return Err("the waiting enclave is killed".into()),
                Stop::Refused(reason) | Stop::HostFailed(reason) => return Err(reason.into()),
            },
            brought = bring => brought?,
        }
        server.platform.replace(platform.clone());
        server.moved.notify_waiters();
        server.restart.notify_waiters();
        Ok(())
    }
}

pub fn new_holder(folder: &Path) -> Rc<HolderKey> {
    HolderKey::create(&folder.join(format!("holder-{}.key", below(u64::MAX))))
        .expect("a key can be made")
        .into()
}

pub fn another_machine(server: &Server) -> NativePlatform {
    NativePlatform { cpu: below(u64::MAX).to_string(), ..server.platform.borrow().clone() }
}
