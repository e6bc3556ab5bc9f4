//! Serves one system of a deployment.

use std::net::SocketAddr;

use cloister_client::Deployment;
use cloister_runtime::Service;

use crate::{
    HostError, ServerOptions, System,
    engine::{self, Addresses, Port, Purpose, Running},
    host_code::HostCodeThread,
    location,
    options::Listeners,
    plan::plan,
};

/// A running service, on threads of its own. Dropping it stops it cleanly.
///
/// ```no_run
/// # use cloister_host::{HostError, Server, ServerOptions};
/// # fn serve<S: cloister_runtime::Service>() -> Result<(), HostError> {
/// let deployment = cloister_client::Deployment::load(".")?;
/// let server = Server::start::<S>(&deployment, &ServerOptions::default())?;
/// println!("ready {}", server.address());
/// server.wait()
/// # }
/// ```
#[derive(Debug)]
pub struct Server {
    /// It ends before the enclave does, unless the server is waited for.
    _host_code: Option<HostCodeThread>,
    running: Running,
    asked: Listeners,
}

/// Stops a [`Server`] from any thread.
#[derive(Clone, Debug)]
pub struct StopHandle(engine::StopHandle);

impl Server {
    /// Opens or creates the state in `state/SYSTEM` of the deployment's folder, or in the database
    /// that its `state` names, and returns once clients can connect.
    /// It blocks while the log is read.
    pub fn start<S: Service>(
        deployment: &Deployment,
        options: &ServerOptions,
    ) -> Result<Self, HostError> {
        Self::start_system(&System::of::<S>(), deployment, options)
    }

    /// The same for a declared system, with any [host code](crate::host_code) that it has.
    pub fn start_system(
        system: &System,
        deployment: &Deployment,
        options: &ServerOptions,
    ) -> Result<Self, HostError> {
        Self::start_for(Purpose::Serve, system, deployment, options)
    }

    pub(crate) fn start_for(
        purpose: Purpose,
        system: &System,
        deployment: &Deployment,
        options: &ServerOptions,
    ) -> Result<Self, HostError> {
        let asked = options.listeners(deployment, system.name())?;
        let serves = purpose == Purpose::Serve;
        // Only the operator knows whether an enclave that this program lacks has a protocol.
        let has_protocol = match (system.protocol(), options.protocol) {
            (None, Some(_)) if system.native.is_some() => {
                return Err(HostError::NoProtocol(system.name().into()));
            }
            (declared, given) => declared.is_some() || given.is_some(),
        };
        let state = location::source(deployment, system.name())?;
        let mut launch = plan(purpose, system, deployment, options, state)?;
        if serves && deployment.description().system(system.name())?.keeps_state() {
            launch.served = location::served(deployment, system.name())?;
        }
        launch.listen = Addresses {
            main: Some(asked.main),
            https: serves.then_some(asked.https),
            protocol: (serves && has_protocol).then_some(asked.protocol),
            metrics: serves.then_some(asked.metrics),
        };
        let open = system.host_code.filter(|_| serves);
        let mut host_code = open.map(|open| HostCodeThread::open(open, deployment)).transpose()?;
        let running = engine::launch(launch)?;
        if let Some(host_code) = &mut host_code {
            host_code.begin(running.port.clone(), running.stop_handle());
        }
        Ok(Self { _host_code: host_code, running, asked })
    }

    /// The host's end of the service's messages, for a program that runs its own host code. A system
    /// that declares [`HostCode`](crate::host_code::HostCode) leaves this to that.
    pub fn port(&self) -> Port {
        self.running.port.clone()
    }

    /// Where clients connect, with the binary protocol or HTTPS.
    pub fn address(&self) -> SocketAddr {
        self.running.addresses().main.unwrap_or(self.asked.main)
    }

    /// The second port, which serves the same as the first.
    pub fn https_address(&self) -> SocketAddr {
        self.running.addresses().https.unwrap_or(self.asked.https)
    }

    /// Where it speaks the service's own protocol, if that has one.
    pub fn protocol_address(&self) -> Option<SocketAddr> {
        self.running.addresses().protocol
    }

    /// Where it answers `/metrics` and `/healthz`.
    pub fn metrics_address(&self) -> SocketAddr {
        self.running.addresses().metrics.unwrap_or(self.asked.metrics)
    }

    /// Lets another thread end [`wait`](Self::wait).
    pub fn stop_handle(&self) -> StopHandle {
        StopHandle(self.running.stop_handle())
    }

    /// Blocks until the server is stopped, or fails.
    pub fn wait(self) -> Result<(), HostError> {
        self.outcome().map(drop)
    }

    /// Like [`wait`](Self::wait), with what the enclave said if it achieved its purpose.
    pub(crate) fn outcome(self) -> Result<Option<String>, HostError> {
        self.running.wait()
    }
}

impl StopHandle {
    /// Asks the server to finish its writes and stop. It returns at once.
    pub fn stop(&self) {
        self.0.stop();
    }
}
