//! One run of a host's process: calls the enclave with what has happened, and does what it asks.

use std::{cell::RefCell, collections::BTreeMap, pin::Pin, rc::Rc, time::Duration};

use cloister_boundary::{
    Action, ActionReader, ConnectionId, Enclave, Event, EventWriter, MAX_INPUT, OUTPUT_SIZE,
    Purpose, Start,
};
use cloister_client::{Deployment, Profile};
use cloister_host::{host_code::Port, testing::EnclaveEnd};
use cloister_runtime::codec::{decode, encode};
use futures_util::FutureExt;
use serde_bytes::{ByteBuf, Bytes};
use tokio::{
    io::DuplexStream,
    sync::{mpsc, watch},
    task::{JoinSet, yield_now},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    events::Events,
    machine::{Machine, Stop},
    network::{self, Connection},
    run::{chance, expose, note, reach},
    storing::{Job, Storage},
    witnessing,
};

/// An enclave that is called this often with no pause will never come to rest.
const MAX_CALLS_AT_ONCE: u32 = 100_000;

pub type Task = Pin<Box<dyn Future<Output = Result<(), Stop>>>>;

/// All that a process is started with.
pub struct Launch<'a> {
    pub system: &'a str,
    pub enclave: Box<dyn Enclave>,
    pub purpose: Purpose<'a>,
    pub address: &'a str,
    pub machine: Rc<Machine>,
    /// It keeps the changes that the enclave reports.
    pub deployment: &'a RefCell<Deployment>,
    pub storage: Rc<Storage>,
    pub sealed_keys: Vec<Vec<u8>>,
    pub witness: Option<Profile>,
    pub host_code: &'a dyn Fn(Port) -> Task,
    pub is_ready: &'a watch::Sender<bool>,
}

/// Dropping it is a kill.
struct Process<'a> {
    launch: Launch<'a>,
    events: Events,
    port: EnclaveEnd,
    tasks: JoinSet<Result<(), Stop>>,
    jobs: mpsc::UnboundedSender<Job>,
    questions: mpsc::UnboundedSender<ByteBuf>,
    connections: BTreeMap<ConnectionId, Connection>,
    is_accepting: bool,
    wake_at: Option<Instant>,
}

impl Launch<'_> {
    /// Runs the process until it stops.
    pub async fn run(self) -> Stop {
        let ((events, mut queue), (port, host_end)) = (Events::new(), EnclaveEnd::new());
        let ((jobs, waiting), (questions, asked)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let (mut listener, mut tasks, machine) =
            (network::listen(self.address), JoinSet::new(), self.machine.clone());
        tasks.spawn_local(self.storage.clone().work(machine.clone(), waiting, events.clone()));
        tasks.spawn_local((self.host_code)(host_end));
        if let Some(profile) = self.witness.clone() {
            let (machine, storage) = (machine.clone(), self.storage.clone());
            tasks.spawn_local(witnessing::relay(profile, machine, storage, asked, events.clone()));
        }
        let (mut batch, mut actions, mut output) =
            (self.first_batch(), ActionReader::default(), vec![0; OUTPUT_SIZE]);
        let connections = BTreeMap::new();
        let mut process = Process {
            launch: self,
            events,
            port,
            tasks,
            jobs,
            questions,
            connections,
            is_accepting: false,
            wake_at: None,
        };
        let (mut accepted, mut calls, mut last_call) = (0, 0, Instant::now());
        loop {
            calls = if std::mem::replace(&mut last_call, Instant::now()) == Instant::now() {
                calls + 1
            } else {
                0
            };
            assert!(calls < MAX_CALLS_AT_ONCE, "{} never comes to rest", machine.name);
            expose(&machine.name, batch.as_bytes());
            let outcome = process.launch.enclave.call(batch.as_bytes(), &mut output);
            expose(&machine.name, &output[..outcome.written]);
            actions.feed(&output[..outcome.written]);
            while let Some(action) = actions.next_action().expect("the enclave writes actions") {
                if let Err(stop) = machine.step().and_then(|()| process.act(action)) {
                    return process.end(stop).await;
                }
            }
            let first = loop {
                let Process { port, tasks, is_accepting, wake_at, .. } = &mut process;
                tokio::select! {
                    () = yield_now(), if outcome.again => break None,
                    () = sleep_until(wake_at.unwrap_or(last_call)), if wake_at.is_some() => break wake_at.take().and(None),
                    () = port.wait() => break None,
                    queued = queue.recv() => break queued,
                    Some(stream) = listener.recv(), if *is_accepting => {
                        accepted += 1;
                        process.open(ConnectionId(accepted), stream);
                    }
                    Some(ended) = tasks.join_next() => if let Ok(Err(stop)) = ended {
                        return stop;
                    },
                }
            };
            batch.begin(machine.now_ms());
            process.port.fill(&mut batch);
            first.into_iter().for_each(|queued| queued(&mut batch));
            while batch.as_bytes().len() < MAX_INPUT / 8
                && let Ok(queued) = queue.try_recv()
            {
                queued(&mut batch);
                if chance(10) {
                    break;
                }
            }
        }
    }

    fn first_batch(&self) -> EventWriter {
        let configuration = self.deployment.borrow().description().configuration(self.system);
        let mut batch = EventWriter::default();
        batch.begin(self.machine.now_ms());
        batch.push(&Event::Start(Start {
            purpose: self.purpose.clone(),
            configuration: Bytes::new(
                &configuration.expect("the deployment has the system").encode(),
            ),
            names: vec!["localhost"],
            sealed_keys: self.sealed_keys.iter().map(|key| Bytes::new(key)).collect(),
            has_log: !self.storage.store().disk.borrow().log.is_empty(),
        }));
        batch
    }
}

impl Process<'_> {
    fn act(&mut self, action: Action<'_>) -> Result<(), Stop> {
        self.port.act(&action);
        let Launch { system, machine, deployment, is_ready, .. } = &self.launch;
        match action {
            Action::Send { connection, bytes } => {
                self.connections.get(&connection).map(|open| open.outgoing.send(bytes.to_vec()));
            }
            Action::Pause { connection } | Action::Resume { connection } => {
                let is_paused = matches!(action, Action::Pause { .. });
                self.connections.get(&connection).map(|open| open.is_paused.send(is_paused));
            }
            Action::Close { connection } => drop(self.connections.remove(&connection)),
            Action::Connect { connection, address } => match network::connect(address) {
                Ok(stream) => self.open(connection, stream),
                Err(_) => self.events.send(Event::Closed { connection }),
            },
            Action::Store(write) => _ = self.jobs.send(Job::Write(encode(&write))),
            Action::Load { from } => _ = self.jobs.send(Job::Load(from)),
            Action::Follow { from, turn } => _ = self.jobs.send(Job::Follow { from, turn }),
            Action::EndTurn => _ = self.jobs.send(Job::EndTurn),
            Action::Reloading => {
                note(format_args!("{} reads the log again", machine.name));
                reach("a replica reads the log again");
                _ = self.jobs.send(Job::EndTurn);
            }
            Action::Witness { request, .. } => _ = self.questions.send(request.to_vec().into()),
            Action::WakeAt(at_ms) => {
                self.wake_at = Some(
                    Instant::now() + Duration::from_millis(at_ms.saturating_sub(machine.now_ms())),
                );
            }
            Action::NeedQuote => self.events.send(Event::Attest { target: None }),
            Action::Configured(changes) => {
                let changes = decode(changes).expect("the enclave reports its changes");
                let kept = deployment.borrow_mut().remember_changes(system, changes);
                kept.map_err(|error| Stop::HostFailed(error.to_string()))?;
            }
            Action::Ready => {
                if matches!(self.launch.purpose, Purpose::Serve | Purpose::Replicate) {
                    note(format_args!("{} is ready", machine.name));
                }
                is_ready.send_replace(true);
                self.is_accepting = true;
            }
            Action::Done(_) => return Err(Stop::Done),
            Action::Failed(reason) => return Err(Stop::Refused(reason.into())),
            Action::Message(_) | Action::Taken { .. } | Action::Quote { .. } => {}
            Action::Counter { .. } | Action::Notice(_) | Action::HasProtocol => {}
        }
        Ok(())
    }

    fn open(&mut self, id: ConnectionId, stream: DuplexStream) {
        let (connection, carry) =
            Connection::open(self.launch.machine.clone(), stream, id, self.events.clone());
        self.connections.insert(id, connection);
        self.tasks.spawn_local(carry.map(Ok));
    }

    /// Unless it is killed, a host sends what is queued before it stops.
    async fn end(mut self, stop: Stop) -> Stop {
        if !matches!(stop, Stop::Killed) {
            self.connections.clear();
            sleep(Duration::from_millis(20)).await;
        }
        stop
    }
}
