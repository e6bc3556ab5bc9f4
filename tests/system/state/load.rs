//! Clients that change their subscriptions without pause, and remember what was acknowledged.

use std::{collections::BTreeMap, mem, sync::Arc};

use cloister_client::{Connection, Error, Profile};
use cloister_pubsub_enclave::{
    Router,
    protocol::{Opening, Reply, Request, Selection},
};
use fastrand::Rng;
use tokio::{sync::Semaphore, task::JoinSet};

use super::site::Site;

const WRITERS: usize = 4;
const INBOX: &str = "load";
/// Filters are long, so that a few dozen changes fill the log enough for a compaction.
const LONGEST_FILTER: usize = 16_000;
const MOST_IN_A_CHANGE: usize = 4;
/// No record of changes is larger, so one that is belongs to a snapshot.
pub const LARGEST_ROUND: usize = WRITERS * MOST_IN_A_CHANGE * (LONGEST_FILTER + 200);

type Filters = BTreeMap<u32, String>;

pub struct Load {
    writers: Vec<Writer>,
    running: JoinSet<Writer>,
    acknowledgements: Arc<Semaphore>,
}

struct Writer {
    name: String,
    profile: Profile,
    connection: Option<Connection<Router>>,
    rng: Rng,
    /// It adds subscriptions while it has fewer than this, and otherwise removes some.
    target: usize,
    last_id: u32,
    acknowledged: Filters,
    /// What the inbox holds if the change that got no answer was carried out.
    in_doubt: Option<Filters>,
}

impl Load {
    /// Makes the inboxes. Together they grow to about `bytes`.
    pub async fn new(site: &Site, seed: u64, bytes: usize) -> Self {
        let (mut writers, mut rng) = (Vec::new(), Rng::with_seed(seed));
        for name in (0..WRITERS).map(|number| format!("writer-{number}")) {
            site.grant(&name, "subscriber");
            let profile = Profile::load(site.clients.path(&format!("{name}.profile"))).unwrap();
            let connection = Connection::open(&profile).await.unwrap();
            let opening = Opening::First;
            connection
                .call(&Request::Listen { inbox: INBOX.into(), opening, client: 0 })
                .await
                .unwrap();
            writers.push(Writer {
                name,
                profile,
                connection: Some(connection),
                rng: rng.fork(),
                target: bytes / WRITERS / (LONGEST_FILTER / 2),
                last_id: 0,
                acknowledged: Filters::new(),
                in_doubt: None,
            });
        }
        Self { writers, running: JoinSet::new(), acknowledgements: Arc::new(Semaphore::new(0)) }
    }

    /// Has each writer make this many changes, or go on until it loses the server.
    pub fn start(&mut self, changes: usize) {
        self.acknowledgements = Arc::new(Semaphore::new(0));
        for mut writer in mem::take(&mut self.writers) {
            let acknowledgements = self.acknowledgements.clone();
            self.running.spawn(async move {
                for _ in 0..changes {
                    match writer.change().await {
                        Ok(()) => acknowledgements.add_permits(1),
                        Err(Error::Disconnected(_)) => break,
                        Err(error) => panic!("{}: {error}", writer.name),
                    }
                }
                writer
            });
        }
    }

    /// Waits until this many more changes are acknowledged.
    pub async fn acknowledged(&mut self, changes: u32) {
        self.acknowledgements.forget_permits(usize::MAX);
        tokio::select! {
            permits = self.acknowledgements.acquire_many(changes) => permits.unwrap().forget(),
            _ = self.running.join_next() => panic!("a writer has lost the server"),
        }
    }

    /// Waits until the writers have stopped.
    pub async fn finish(&mut self) {
        self.writers.extend(mem::take(&mut self.running).join_all().await);
    }

    /// Connects again. The server must hold all that was acknowledged, and each change in doubt
    /// whole or not at all. Returns how many of those it holds.
    pub async fn check(&mut self) -> usize {
        let mut kept = 0;
        for writer in &mut self.writers {
            writer.connection = Some(Connection::open(&writer.profile).await.unwrap());
            let stored = writer.stored().await;
            if writer.in_doubt.take_if(|doubt| *doubt == stored).is_some() {
                (writer.acknowledged, kept) = (stored, kept + 1);
            } else {
                let ids = |filters: &Filters| filters.keys().copied().collect::<Vec<_>>();
                assert_eq!(ids(&stored), ids(&writer.acknowledged), "of {}", writer.name);
                assert!(stored == writer.acknowledged, "a filter of {} differs", writer.name);
            }
            writer.in_doubt = None;
        }
        kept
    }

    /// The text of all acknowledged filters.
    pub fn live_bytes(&self) -> usize {
        self.writers.iter().flat_map(|writer| writer.acknowledged.values()).map(String::len).sum()
    }

    pub fn names(&self) -> Vec<String> {
        self.writers.iter().map(|writer| writer.name.clone()).collect()
    }
}

impl Writer {
    fn selection(&self) -> Selection {
        Selection { holder: Some(self.name.clone()), inbox: Some(INBOX.into()) }
    }

    async fn call(&self, request: Request) -> Result<Reply, Error> {
        self.connection.as_ref().unwrap().call(&request).await
    }

    async fn change(&mut self) -> Result<(), Error> {
        let (mut next, count) = (self.acknowledged.clone(), self.rng.usize(1..=MOST_IN_A_CHANGE));
        let request = if next.len() < self.target {
            let filters: Vec<_> = (0..count).map(|_| self.filter()).collect();
            next.extend(filters.clone());
            Request::Subscribe { inbox: INBOX.into(), filters }
        } else {
            let ids = self.rng.choose_multiple(next.keys().copied(), count);
            next.retain(|id, _| !ids.contains(id));
            Request::Remove { selection: self.selection(), ids: Some(ids) }
        };
        self.in_doubt = Some(next);
        self.call(request).await?;
        self.acknowledged = self.in_doubt.take().unwrap();
        Ok(())
    }

    fn filter(&mut self) -> (u32, String) {
        self.last_id += 1;
        let padding = " ".repeat(self.rng.usize(..LONGEST_FILTER));
        (self.last_id, format!("number ={padding}{}", self.rng.u32(..)))
    }

    async fn stored(&self) -> Filters {
        let (mut stored, mut after) = (Filters::new(), None);
        loop {
            let page = self.call(Request::List { selection: self.selection(), after }).await;
            let Reply::Page { inboxes, next } = page.unwrap() else { panic!("it is no page") };
            stored.extend(inboxes.into_iter().flat_map(|inbox| inbox.subscriptions));
            let Some(next) = next else { return stored };
            after = Some(next);
        }
    }
}
