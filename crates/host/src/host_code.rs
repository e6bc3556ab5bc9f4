//! A system's own code on the host, which runs beside its enclave for as long as that serves.
//!
//! An enclave has no files or sockets. Work such as writing to an object store is therefore done
//! here, on the orders of the service's [host messages](cloister_runtime::capabilities::host).
//! This code is not trusted, so the service sends it only what is public, signed or sealed.
//!
//! ```
//! use std::path::PathBuf;
//!
//! use cloister_client::Deployment;
//! use cloister_host::{System, host_code::{HostCode, Port, PortEvent}};
//!
//! /// Keeps the service's newest signed report in a file.
//! struct Reports(PathBuf);
//!
//! impl HostCode for Reports {
//!     type Error = std::io::Error;
//!
//!     async fn open(deployment: &Deployment) -> std::io::Result<Self> {
//!         let folder = deployment.dir().join("reports");
//!         std::fs::create_dir_all(&folder).map(|()| Self(folder))
//!     }
//!
//!     async fn run(self, port: Port) -> std::io::Result<()> {
//!         let save = async {
//!             while let Some(event) = port.receive().await {
//!                 if let PortEvent::Message(report) = event {
//!                     std::fs::write(self.0.join("newest"), report)?;
//!                 }
//!             }
//!             Ok(())
//!         };
//!         let check = async || self.0.read_dir().map(drop).map_err(|error| error.to_string());
//!         tokio::select! {
//!             outcome = save => outcome,
//!             () = port.answer_health_checks(check) => Ok(()),
//!         }
//!     }
//! }
//!
//! # fn declare<Auction: cloister_runtime::Service>() -> System {
//! System::of::<Auction>().with_host_code::<Reports>()
//! # }
//! ```

use std::{pin::Pin, sync::mpsc};

use cloister_client::Deployment;
use tokio::sync::oneshot;

use crate::HostError;
use crate::engine::StopHandle;
pub use crate::engine::{Port, PortEvent};
use crate::io_thread::IoThread;

/// An error of any type, for host code that fails in several ways. A caller can downcast it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Code that a [`System`](crate::System) runs on the host. It has a thread and a tokio runtime to
/// itself, and is dropped at any `await` when the server stops.
pub trait HostCode: Sized + 'static {
    /// It reaches the operator as [`HostError::HostCode`].
    type Error: Into<BoxError>;

    /// Runs before the enclave is loaded, so that a failure keeps the server from starting.
    fn open(deployment: &Deployment) -> impl Future<Output = Result<Self, Self::Error>>;

    /// Runs once the enclave is ready. An error or a panic stops the server.
    fn run(self, port: Port) -> impl Future<Output = Result<(), Self::Error>>;
}

type Work<T> = Pin<Box<dyn Future<Output = Result<T, BoxError>>>>;

/// Host code of any type, after [`HostCode::open`].
pub(crate) type Opened = Box<dyn FnOnce(Port) -> Work<()>>;
pub(crate) type Open = fn(Deployment) -> Work<Opened>;

pub(crate) fn open<C: HostCode>(deployment: Deployment) -> Work<Opened> {
    Box::pin(async move {
        let code = C::open(&deployment).await.map_err(Into::into)?;
        let run = |port| Box::pin(async { code.run(port).await.map_err(Into::into) }) as Work<()>;
        Ok(Box::new(run) as Opened)
    })
}

/// The thread of a system's host code. Dropping this ends it.
#[derive(Debug)]
pub(crate) struct HostCodeThread {
    begin: Option<oneshot::Sender<(Port, StopHandle)>>,
    _thread: IoThread,
}

impl HostCodeThread {
    pub fn open(open: Open, deployment: &Deployment) -> Result<Self, HostError> {
        let deployment = deployment.clone();
        let (opened, opening) = mpsc::channel();
        let (begin, begun) = oneshot::channel::<(Port, StopHandle)>();
        let thread = IoThread::start("host-code", async move || {
            let run = match open(deployment).await {
                Ok(run) => run,
                Err(error) => return drop(opened.send(Err(error))),
            };
            let _ = opened.send(Ok(()));
            let Ok((port, server)) = begun.await else { return };
            let _guard = FailOnPanic(server.clone());
            // Once the enclave has stopped, its own reason is the one that counts.
            if let Err(error) = run(port.clone()).await
                && !port.is_closed()
            {
                server.fail(HostError::HostCode(error));
            }
        })?;
        let this = Self { begin: Some(begin), _thread: thread };
        opening.recv().or(Err(HostError::Panicked("host code")))?.map_err(HostError::HostCode)?;
        Ok(this)
    }

    pub fn begin(&mut self, port: Port, server: StopHandle) {
        if let Some(begin) = self.begin.take() {
            let _ = begin.send((port, server));
        }
    }
}

/// A server whose host code has died must not go on as if its work were being done.
struct FailOnPanic(StopHandle);

impl Drop for FailOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.fail(HostError::Panicked("host code"));
        }
    }
}
