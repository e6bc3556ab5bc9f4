//! Runs one enclave: its sockets, its store, its quotes and its witness.

mod attesting;
mod connection;
mod driver;
mod health;
mod launch;
mod listeners;
mod mailbox;
mod metrics;
mod network;
mod port;
mod status;
mod storing;
#[cfg(test)]
mod tests;
mod witnessing;

use std::sync::mpsc;
use std::thread::JoinHandle;

pub use attesting::Quoter;
pub use launch::Direction;
pub(crate) use launch::{
    Addresses, Configured, Launch, Loaded, Loader, Native, Purpose, StateSource,
};
pub use port::{EnclaveEnd, Port, PortEvent};
pub(crate) use witnessing::{Relay, RelayError, Relayed};

use self::driver::Driver;
use self::mailbox::{Mailbox, Report};
use self::port::PortQueue;
use crate::HostError;
use crate::io_thread::IoThread;

/// Starts an enclave, and returns once it is ready or done.
pub(crate) fn launch(launch: Launch) -> Result<Running, HostError> {
    let poll = mio::Poll::new().map_err(HostError::system("watch sockets"))?;
    let tasks = IoThread::start("io", async || {})?;
    let (mailbox, reports) = Mailbox::new(&poll, tasks.handle.clone())?;
    let stop = StopHandle(mailbox.clone());
    let answers = mailbox.clone();
    let (port_queue, port) =
        PortQueue::new(move |generation, answer| answers.answer(generation, answer));
    let (ready, readiness) = mpsc::channel();
    // A native enclave runs on this stack.
    let thread = std::thread::Builder::new().name("cloister-engine".into()).stack_size(8 << 20);
    let thread = thread.spawn(move || {
        let _until_the_end = tasks;
        Driver::run(launch, poll, mailbox, port_queue, reports, ready)
    });
    let thread = Some(thread.map_err(HostError::system("start a thread"))?);
    let mut running = Running { addresses: Addresses::default(), stop, port, thread, done: None };
    match readiness.recv() {
        Ok(addresses) => running.addresses = addresses,
        Err(_) => running.done = running.join()?,
    }
    Ok(running)
}

/// A running enclave. Dropping this stops it.
#[derive(Debug)]
pub(crate) struct Running {
    addresses: Addresses,
    stop: StopHandle,
    pub port: Port,
    thread: Option<JoinHandle<Result<Option<String>, HostError>>>,
    done: Option<String>,
}

impl Running {
    /// The addresses as bound. There are none if the enclave was done before it was ready.
    pub fn addresses(&self) -> Addresses {
        self.addresses
    }

    pub fn stop_handle(&self) -> StopHandle {
        self.stop.clone()
    }

    /// Waits until the run has ended and freed its ports and folder. Gives the enclave's text if
    /// it was done, and nothing if it was stopped.
    pub fn wait(mut self) -> Result<Option<String>, HostError> {
        self.join()
    }

    fn join(&mut self) -> Result<Option<String>, HostError> {
        match self.thread.take() {
            Some(thread) => thread.join().unwrap_or(Err(HostError::Panicked("enclave"))),
            None => Ok(self.done.take()),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stop.stop();
        if let Err(error) = self.join() {
            tracing::error!("{error}");
        }
    }
}

/// Stops a run from any thread.
#[derive(Clone, Debug)]
pub(crate) struct StopHandle(Mailbox);

impl StopHandle {
    /// Asks the run to end, and returns at once.
    pub fn stop(&self) {
        self.0.post(Report::Stop);
    }

    /// Ends the run with this error.
    pub fn fail(&self, error: HostError) {
        self.0.post(Report::Fatal(error));
    }
}
