//! How fast changes become durable, how start-up grows with the state, and what a snapshot delays.
//!
//! The service is the pub/sub router on the `native` backend, reached through sockets and TLS. Its
//! state lies under Cargo's target folder, since the system's temporary folder may be in memory.

#[path = "../report.rs"]
mod report;
mod sealing;
mod snapshots;

use std::{
    fs::{self, File},
    io::Write,
    net::Ipv4Addr,
    time::Instant,
};

use cloister_client::{
    Connection, Deployment, GrantOptions, InitOptions, Owner, Profile, WITNESS_PROFILE,
    handshake::attest,
};
use cloister_host::{Server, ServerOptions};
use cloister_pubsub_enclave::{
    Router,
    protocol::{Opening, Reply, Request, Selection},
};
use cloister_runtime::Service;
use cloister_witness_enclave::Witness;
use report::{Table, Targets, figure, spell, time};
use tempfile::TempDir;
use tokio::task::JoinSet;

const CLIENTS: usize = 64;
/// Every case runs once in each round, so that a slow spell of the disk meets them all. Ratios are
/// between the fastest rounds: a busy machine slows the bare sync most, which would flatter the rest.
const ROUNDS: usize = 7;
/// About what the log stores for one change.
const RECORD: [u8; 300] = [0x5a; 300];
const INBOX: &str = "bench";

fn main() {
    report::run_with_criterion(
        &["sealing"],
        &["changes", "start-up", "snapshots"],
        |section, targets| {
            report::generated(match section {
                "sealing" => "bytes",
                "snapshots" => "states",
                _ => "subscriptions",
            });
            match section {
                "sealing" => sealing::run(),
                "changes" => report::block_on(changes(targets)),
                "start-up" => report::block_on(start_up(targets)),
                _ => report::block_on(snapshots::run(targets)),
            }
        },
    );
}

async fn changes(targets: &mut Targets) {
    report::baseline(
        "one sync for each change: of a bare file, of redb, and of the service itself",
    );
    let witness = Site::new::<Witness>(&InitOptions::simulated(&["witness"]), None);
    let profile = witness.profile("witness", "host", "witnessed");
    let mut options = InitOptions::simulated(&["pubsub"]);
    let plain = Site::new::<Router>(&options, None);
    options.witness = Some(attest(&profile, "witness").await.unwrap().service_key().unwrap());
    let witnessed = Site::new::<Router>(&options, Some(&profile));

    let mut cases = Vec::new();
    for (name, site, count, in_flight) in [
        ("1 client", &plain, 1, 1),
        ("64 clients", &plain, CLIENTS, 1),
        ("64 clients, 8 changes in flight each", &plain, CLIENTS, 8),
        ("1 client, witness", &witnessed, 1, 1),
        ("64 clients, witness", &witnessed, CLIENTS, 1),
    ] {
        let mut clients = Vec::new();
        for number in 0..count {
            clients.push(site.client(format!("client-{}-{number}", cases.len())).await);
        }
        cases.push((name, clients, in_flight, Vec::new()));
    }
    let (mut bare, mut store) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        bare.push(bare_rate(&plain));
        store.push(store_rate(&plain));
        for (_, clients, in_flight, rates) in &mut cases {
            rates.push(rate(clients, *in_flight).await);
        }
    }

    let mut table = Table::new(&["case", "median", "slowest", "fastest", "fastest ÷ bare"]);
    let baseline = spread(&bare)[2];
    let measured = cases.iter().map(|(name, _, _, rates)| (*name, rates));
    let baselines = [("bare append and fdatasync", &bare), ("bare redb, a commit each", &store)];
    for (name, rates) in baselines.into_iter().chain(measured) {
        let rates = spread(rates);
        let cells = rates.into_iter().chain([rates[2] / baseline]).map(figure);
        table.row([name.into()].into_iter().chain(cells));
    }
    table.print(&format!("Durable changes a second, in {ROUNDS} spells of {:?}", spell()));
    let fastest = |case: usize| spread(&cases[case].3)[2];
    targets.at_least("64 clients ÷ bare append and fdatasync", 6.0, fastest(1) / baseline);
    targets.at_least("64 clients ÷ bare redb", 10.0, fastest(1) / spread(&store)[2]);
    targets.at_least("64 clients ÷ 1 client", 10.0, fastest(1) / fastest(0));
    targets.at_least("64 clients ÷ 1 client, witness", 10.0, fastest(4) / fastest(3));
}

/// The median, the least and the greatest.
fn spread(rates: &[f64]) -> [f64; 3] {
    let mut sorted = rates.to_vec();
    sorted.sort_by(f64::total_cmp);
    [sorted[sorted.len() / 2], sorted[0], sorted[sorted.len() - 1]]
}

/// One sync for each change, with no network, cryptography or store.
fn bare_rate(site: &Site) -> f64 {
    let mut file = File::create(site.dir.path().join("bare")).unwrap();
    steps_a_second(|_| {
        file.write_all(&RECORD).unwrap();
        file.sync_data().unwrap();
    })
}

/// One sync for each change in the service's own store, with no network or cryptography.
fn store_rate(site: &Site) -> f64 {
    let file = tempfile::NamedTempFile::new_in(&site.dir).unwrap();
    let database = redb::Database::create(&file).unwrap();
    steps_a_second(|position| {
        let transaction = database.begin_write().unwrap();
        let records = redb::TableDefinition::<u32, &[u8]>::new("records");
        transaction.open_table(records).unwrap().insert(position, &RECORD[..]).unwrap();
        transaction.commit().unwrap();
    })
}

fn steps_a_second(mut step: impl FnMut(u32)) -> f64 {
    let (spell, began, mut count) = (spell(), Instant::now(), 0);
    while began.elapsed() < spell {
        step(count);
        count += 1;
    }
    f64::from(count) / began.elapsed().as_secs_f64()
}

/// Each client adds a subscription, waits until that is durable, removes it, and waits again.
async fn rate(clients: &[Client], in_flight: u32) -> f64 {
    let (spell, began, mut tasks) = (spell(), Instant::now(), JoinSet::new());
    for (client, id) in clients.iter().flat_map(|client| (0..in_flight).map(move |id| (client, id)))
    {
        let Client { connection, name } = client.clone();
        tasks.spawn(async move {
            let selection = Selection { holder: Some(name), inbox: Some(INBOX.into()) };
            let remove = Request::Remove { selection, ids: Some(vec![id]) };
            let mut count = 0;
            while began.elapsed() < spell {
                let filters = vec![(id, filter(count))];
                let subscribe = Request::Subscribe { inbox: INBOX.into(), filters };
                connection.call(&subscribe).await.unwrap();
                let removed = connection.call(&remove).await.unwrap();
                assert!(matches!(removed, Reply::Count { subscriptions: 1, .. }));
                count += 2;
            }
            count
        });
    }
    f64::from(tasks.join_all().await.into_iter().sum::<u32>()) / began.elapsed().as_secs_f64()
}

fn filter(number: u32) -> String {
    let mixed = number.wrapping_mul(2_654_435_761);
    format!("symbol = 'S{}' and close < {}", mixed % 5000, mixed >> 12)
}

async fn start_up(targets: &mut Targets) {
    const EACH: u32 = 50_000;
    report::baseline("a tenth of the state");
    let mut sites = Vec::new();
    for clients in [1, 10] {
        let mut site = Site::new::<Router>(&InitOptions::simulated(&["pubsub"]), None);
        for number in 0..clients {
            let client = site.client(format!("client-{number}")).await;
            for first in (number * EACH..(number + 1) * EACH).step_by(1000) {
                let filters = (first..first + 1000).map(|id| (id, filter(id))).collect();
                let subscribe = Request::Subscribe { inbox: INBOX.into(), filters };
                client.connection.call(&subscribe).await.unwrap();
            }
        }
        site.server = None;
        sites.push((clients * EACH, site, Vec::new()));
    }
    for _ in 0..ROUNDS {
        for (_, site, times) in &mut sites {
            let began = Instant::now();
            let _server = serve::<Router>(&site.dir);
            times.push(began.elapsed().as_secs_f64());
        }
    }
    let mut table = Table::new(&["subscriptions", "start-up", "fastest", "slowest", "log, MiB"]);
    for (count, site, times) in &sites {
        let bytes = fs::metadata(site.dir.path().join("state/pubsub/log.redb")).unwrap().len();
        let cells = spread(times).map(time).into_iter().chain([figure(bytes as f64 / 1048576.0)]);
        table.row([report::count(*count as usize)].into_iter().chain(cells));
    }
    table.print(&format!("From start to ready: the median of {ROUNDS}, with the log in the cache"));
    let ratio = spread(&sites[1].2)[1] / spread(&sites[0].2)[1];
    targets.at_most("the fastest start-up at 500,000 ÷ at 50,000", 12.0, ratio);
}

/// A deployment and its server.
struct Site {
    server: Option<Server>,
    dir: TempDir,
}

/// A connection of its own, and an inbox.
#[derive(Clone)]
struct Client {
    connection: Connection<Router>,
    name: String,
}

impl Site {
    fn new<S: Service>(options: &InitOptions, witness: Option<&Profile>) -> Self {
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Deployment::init(&dir, options).unwrap();
        if let Some(profile) = witness {
            profile.save(dir.path().join(WITNESS_PROFILE)).unwrap();
        }
        Self { server: Some(serve::<S>(&dir)), dir }
    }

    fn profile(&self, system: &str, name: &str, role: &str) -> Profile {
        let address = self.server.as_ref().unwrap().address().to_string();
        let profile = Owner::load(&self.dir).unwrap().grant(name, &GrantOptions::new(&[role]));
        profile.unwrap().with_address(system, &address).unwrap()
    }

    async fn client(&self, name: String) -> Client {
        let profile = self.profile("pubsub", &name, "subscriber");
        let connection = Connection::open(&profile).await.unwrap();
        let opening = Opening::First;
        connection
            .call(&Request::Listen { inbox: INBOX.into(), opening, client: 0 })
            .await
            .unwrap();
        Client { connection, name }
    }
}

fn serve<S: Service>(dir: &TempDir) -> Server {
    let mut options = ServerOptions::default();
    options.listen = Some((Ipv4Addr::LOCALHOST, 0).into());
    Server::start::<S>(&Deployment::load(dir).unwrap(), &options).unwrap()
}
