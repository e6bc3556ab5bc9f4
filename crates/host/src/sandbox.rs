//! Owner and server in one temporary folder, for tests, examples and demos.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    path::Path,
    time::Duration,
};

use cloister_client::{Backoff, Deployment, GrantOptions, InitOptions, Owner, Profile};
use cloister_runtime::Service;
use tempfile::TempDir;
use tokio::net::TcpSocket;

use crate::{Backend, HostError, Server, ServerOptions, System, sgx::signed_identity};

/// A throw-away deployment with its server on free loopback ports. Requests take the real path:
/// sockets, TLS, boundary and store. Dropping it removes everything.
///
/// ```no_run
/// # use cloister_host::{Sandbox, ServerOptions};
/// # async fn test<S: cloister_runtime::Service>() -> Result<(), Box<dyn std::error::Error>> {
/// let sandbox = Sandbox::start::<S>(ServerOptions::default())?;
/// let alice = sandbox.grant("alice", &["member"], None)?;
/// let connection = cloister_client::Connection::<S>::open(&alice).await?;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Sandbox {
    /// `None` only after a restart has failed.
    server: Option<Server>,
    system: System,
    options: ServerOptions,
    deployment: Deployment,
    owner: Owner,
    dir: TempDir,
    _ports: Vec<TcpSocket>,
}

impl Sandbox {
    /// With [`Backend::Sgx`], the enclave is by default the one in `enclaves/` of the current folder.
    pub fn start<S: Service>(mut options: ServerOptions) -> Result<Self, HostError> {
        let init = Self::init_for(S::SYSTEM, &mut options)?;
        Self::start_with::<S>(&init, options, |_| Ok(()))
    }

    /// The options that [`start`](Self::start) would use for `system`. Change them, for instance to
    /// add settings, and pass them to [`start_with`](Self::start_with).
    pub fn init_for(system: &str, options: &mut ServerOptions) -> Result<InitOptions, HostError> {
        let mut init = InitOptions::simulated(&[system]);
        if options.backend == Backend::Sgx {
            let manifest = options.manifest(Path::new(""));
            let (identity, simulated) = signed_identity(&manifest, system)?;
            (init.simulated, init.allow_debug, init.systems[0].enclave) =
                (simulated, identity.debug, Some(identity));
            // Whoever runs a sandbox owns the machine too, and its state is thrown away. So it needs
            // no guards, and any platform that Intel still knows will do.
            (init.no_witness, init.no_recovery) = (true, true);
            let mut platforms = cloister_attest::Policy::default();
            platforms.allow_every_platform();
            (init.statuses, init.advisories) = (platforms.statuses, platforms.advisories);
            init.min_evaluation = Some(0);
            options.enclaves = Some(manifest);
        }
        Ok(init)
    }

    /// Starts any deployment. `prepare` may add files to its folder before the server starts.
    pub fn start_with<S: Service>(
        init: &InitOptions,
        options: ServerOptions,
        prepare: impl FnOnce(&Path) -> Result<(), HostError>,
    ) -> Result<Self, HostError> {
        Self::start_system(System::of::<S>(), init, options, prepare)
    }

    /// The same for a declared system, with any host code. The store is by default `store` in the folder.
    pub fn start_system(
        system: System,
        init: &InitOptions,
        mut options: ServerOptions,
        prepare: impl FnOnce(&Path) -> Result<(), HostError>,
    ) -> Result<Self, HostError> {
        let dir = tempfile::Builder::new()
            .prefix("cloister-")
            .tempdir()
            .map_err(HostError::system("make a temporary folder"))?;
        let mut init = init.clone();
        init.store.get_or_insert_with(|| dir.path().join("store").display().to_string());
        let mut deployment = Deployment::init(&dir, &init)?;
        prepare(dir.path())?;
        options.listen.get_or_insert((Ipv4Addr::LOCALHOST, 0).into());
        let (asked, mut ports) = (options.listeners(&deployment, system.name())?, Vec::new());
        let mut keep = |address| {
            reserve(address, &mut ports).map(Some).map_err(HostError::system("reserve a port"))
        };
        (options.listen, options.https, options.metrics) =
            (keep(asked.main)?, keep(asked.https)?, keep(asked.metrics)?);
        if system.protocol().is_some() || options.protocol.is_some() {
            options.protocol = keep(asked.protocol)?;
        }
        let server = Server::start_system(&system, &deployment, &options)?;
        deployment.set_address(system.name(), &server.address().to_string())?;
        let owner = Owner::load(&dir)?.with_rules(system.name(), system.grant_rules());
        Ok(Self { server: Some(server), system, options, deployment, owner, dir, _ports: ports })
    }

    /// A profile for a new grant, to a new key. Earlier grants of the name stay valid.
    pub fn grant(
        &self,
        name: &str,
        roles: &[&str],
        scope: Option<&str>,
    ) -> Result<Profile, HostError> {
        let mut options = GrantOptions::new(roles);
        (options.scope, options.is_additional) = (scope.map(String::from), true);
        Ok(self.owner.grant(name, &options)?)
    }

    /// The deployment's owner.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// The server.
    ///
    /// # Panics
    /// If the last [`restart`](Self::restart) failed.
    pub fn server(&self) -> &Server {
        self.server.as_ref().expect("the last restart failed")
    }

    /// The deployment's folder.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// Stops the server, and starts another on the same ports from what is on disk.
    pub fn restart(&mut self) -> Result<(), HostError> {
        self.restart_after(|_| ())
    }

    /// Like [`restart`](Self::restart), and calls `change` with the folder while no server runs. A
    /// test can thus play a host that tampers with the state.
    pub fn restart_after(&mut self, change: impl FnOnce(&Path)) -> Result<(), HostError> {
        self.server = None;
        change(self.dir.path());
        // A child that another thread is starting holds copies of the old listeners until its exec.
        let is_taken = |error: &HostError| matches!(error, HostError::Listen { cause, .. } if cause.kind() == io::ErrorKind::AddrInUse);
        let backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(200));
        let start = || Server::start_system(&self.system, &self.deployment, &self.options);
        self.server =
            Some(backoff.with_patience(Duration::from_secs(5)).retry_blocking(start, is_taken)?);
        Ok(())
    }
}

/// Picks a free port if `address` has none. A socket that is bound and does not listen lets the server
/// use the port, and keeps the system from giving it away while the server restarts.
fn reserve(address: SocketAddr, ports: &mut Vec<TcpSocket>) -> io::Result<SocketAddr> {
    if address.port() != 0 {
        return Ok(address);
    }
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    let bound = socket.local_addr();
    ports.push(socket);
    bound
}
