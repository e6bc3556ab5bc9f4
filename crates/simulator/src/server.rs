//! A server that its operator starts again whenever it stops.

use std::{cell::RefCell, rc::Rc, time::Duration};

use cloister_boundary::Purpose;
use cloister_client::{Deployment, Profile};
use cloister_host::{System, host_code::Port};
use cloister_runtime::platform::NativePlatform;
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};

use crate::{
    disk::{Disk, Store},
    machine::{Condition, Machine, Stop},
    message_log::{MessageLog, Stream},
    process::{Launch, Task},
    run::{chance, note, pause, reach},
    storing::Storage,
};

pub struct Server {
    pub system: System,
    pub address: String,
    pub machine: Rc<Machine>,
    /// Its CPU and its build.
    pub platform: RefCell<NativePlatform>,
    pub deployment: RefCell<Deployment>,
    pub storage: Rc<Storage>,
    pub stream: Rc<Stream>,
    pub witness: Option<Profile>,
    /// What a server with no state runs beside its enclave.
    pub stateless: Option<Box<dyn Fn(Port) -> Task>>,
    pub is_ready: watch::Sender<bool>,
    pub restart: Notify,
    /// It has another CPU or another build.
    pub moved: Notify,
}

impl Server {
    pub async fn supervise(self: Rc<Self>) {
        let (name, mut failures, mut last) = (&self.machine.name, 0, String::new());
        loop {
            if self.stateless.is_some() {
                self.storage.store().disk.take();
            }
            let stop = tokio::select! {
                biased;
                () = self.restart.notified() => Stop::Killed,
                stop = self.serve(self.storage.clone(), &self.is_ready) => stop,
            };
            failures = if self.is_ready.send_replace(false) { 0 } else { failures + 1 };
            let cause = match stop {
                Stop::Refused(reason) => {
                    reach_refusal(&reason);
                    self.storage.in_use.replace(self.storage.copies.after(&self.storage.store()));
                    format!("refuses: {reason}")
                }
                Stop::HostFailed(reason) => format!("fails: {reason}"),
                Stop::Killed | Stop::Done => "is killed".into(),
            };
            if failures < 12 || cause != last && failures % 16 == 0 {
                note(format_args!("{name} {cause}"));
            }
            last = cause;
            pause(if chance(90) { 200 } else { 20_000 }).await;
            sleep(Duration::from_millis(failures.min(20) * 100)).await;
        }
    }

    /// Runs a second process at the same address, on a copy of the disk.
    pub async fn fork(self: Rc<Self>) {
        let disk = self.storage.store().disk.borrow().clone();
        let store = Rc::new(Store { disk: disk.into(), ..Store::default() });
        let (copies, keys) = (self.storage.copies.clone(), self.storage.keys.clone());
        let storage = Storage { copies, in_use: store.clone().into(), keys, is_database: false };
        let is_ready = watch::Sender::default();
        tokio::select! {
            () = self.machine.wait_out(Condition::Forked) => {}
            // A fork on the former machine could take on a key that the present one never gets.
            () = self.moved.notified() => {}
            stop = self.serve(storage.into(), &is_ready) => if let Stop::Refused(reason) = stop {
                reach_refusal(&reason);
                note(format_args!("the fork of {} refuses: {reason}", self.machine.name));
            },
        }
        // It may be the one that has gone on.
        self.storage.copies.add(store.disk.take());
    }

    /// Has the server use `disk` from now on.
    pub fn show(&self, disk: Disk) {
        self.storage.in_use.replace(self.storage.copies.add(disk));
    }

    async fn serve(&self, storage: Rc<Storage>, is_ready: &watch::Sender<bool>) -> Stop {
        let folder = storage.store();
        let mut keys = folder.disk.borrow().keys.clone();
        // A hostile host pairs a log with the keys that were beside it then, or with all that it has.
        let looks_new = self.witness.is_some() && keys.is_empty();
        let hides_keys = self.machine.strikes(Condition::Lying) || looks_new && chance(50);
        if !hides_keys {
            keys = self.storage.keys.borrow().clone().into_iter().chain(keys).collect();
        }
        let purpose = if storage.is_database { Purpose::Replicate } else { Purpose::Serve };
        let launch = Launch {
            sealed_keys: keys.into_values().collect(),
            host_code: &|port| self.host_code(folder.clone(), port),
            witness: self.witness.clone(),
            storage,
            ..self.launch(purpose, &self.address, self.platform.borrow().clone(), is_ready)
        };
        launch.run().await
    }

    /// A process beside the server's own, with no keys, witness or host code.
    pub fn launch<'a>(
        &'a self,
        purpose: Purpose<'a>,
        address: &'a str,
        platform: NativePlatform,
        is_ready: &'a watch::Sender<bool>,
    ) -> Launch<'a> {
        Launch {
            system: self.system.name(),
            enclave: self
                .system
                .load_native(Box::new(platform))
                .expect("the system is made by `System::of`"),
            purpose,
            address,
            machine: self.machine.clone(),
            deployment: &self.deployment,
            storage: self.storage.clone(),
            sealed_keys: Vec::new(),
            witness: None,
            host_code: &|_| Box::pin(async { Ok(()) }),
            is_ready,
        }
    }

    fn host_code(&self, folder: Rc<Store>, port: Port) -> Task {
        if let Some(code) = &self.stateless {
            return code(port);
        } else if self.system.has_message_log() {
            return Box::pin(
                MessageLog {
                    machine: self.machine.clone(),
                    folder,
                    stream: self.stream.clone(),
                    port,
                }
                .run(),
            );
        }
        let (system, deployment) = (self.system.clone(), self.deployment.borrow().clone());
        Box::pin(async move {
            system
                .run_host_code(deployment, port)
                .await
                .map_err(|error| Stop::HostFailed(error.to_string()))
        })
    }

    pub async fn wait_until_ready(&self) {
        let _ = self.is_ready.subscribe().wait_for(|is_ready| *is_ready).await.is_ok();
    }
}

/// Counts a refusal by its first words, without its numbers.
fn reach_refusal(reason: &str) {
    let words = reason.split([':', ';', ',']).next().unwrap_or_default().split(' ');
    let words =
        words.map(|word| if word.contains(|c: char| c.is_ascii_digit()) { "N" } else { word });
    reach(format!("an enclave stops: {}", Vec::from_iter(words).join(" ")));
}
