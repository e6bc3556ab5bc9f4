//! How long a request waits while a service writes a snapshot of a large state.
//!
//! The owner rotates the root key, which has a snapshot written and ends when that is done.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use cloister_client::{Connection, RotateOptions};
use cloister_group_enclave::{KeyService, protocol as group};
use cloister_host::{Sandbox, ServerOptions};
use cloister_pubsub_enclave::{Router, protocol as pubsub};
use cloister_search::{Searcher, Via};
use cloister_share::Rights;

use crate::{
    INBOX, filter,
    report::{self, Table, Targets, count, time},
};

/// After the rotation has ended, the host deletes the older records and `group` still makes keys. So
/// requests go on for so long.
const AFTERWARDS: Duration = Duration::from_secs(3);

pub async fn run(targets: &mut Targets) {
    report::baseline("the same requests for as long, with no snapshot");
    // Where it is set already, it is set to this.
    let _ = tempfile::env::override_temp_dir(env!("CARGO_TARGET_TMPDIR").as_ref());
    let rows = [
        ("pubsub", "500,000 subscriptions", router().await),
        ("share", "500,000 memberships of 125,000 names", share().await),
        ("group", "2 groups of 1,000,000", groups().await),
        ("search", "1,000,000 queries", search().await),
    ];
    let headings = [
        "service",
        "state",
        "the rotation",
        "requests meanwhile",
        "longest wait",
        "with no snapshot",
    ];
    let mut table = Table::new(&headings);
    for (system, state, Waits { rotation, answered, during, without }) in rows {
        let cells = [time(rotation), count(answered), time(during), time(without)];
        table.row([format!("`{system}`"), state.into()].into_iter().chain(cells));
        targets.at_most(&format!("the longest wait in `{system}`, in ms"), 100.0, during * 1e3);
    }
    table.print("One request after another, each a durable change except in `group`");
}

/// Times are in seconds.
struct Waits {
    rotation: f64,
    answered: usize,
    during: f64,
    without: f64,
}

/// `ask` makes one request, and is given its number.
async fn waits(sandbox: &Sandbox, system: &str, mut ask: impl AsyncFnMut(u32)) -> Waits {
    report::progress(system);
    let (end, mut numbers) = (Cell::new(None::<Instant>), 0..);
    // The first request pays for this process's allocator to tidy up after loading the state.
    ask(numbers.next().unwrap()).await;
    let mut ask_until_the_end = async || {
        let mut waits = Vec::new();
        while end.get().is_none_or(|end| Instant::now() < end) {
            let began = Instant::now();
            ask(numbers.next().unwrap()).await;
            waits.push((began, began.elapsed().as_secs_f64()));
        }
        waits
    };
    let began = Instant::now();
    let rotate = async {
        sandbox.owner().rotate(system, &RotateOptions::default()).await.unwrap();
        end.set(Some(Instant::now() + AFTERWARDS));
        began.elapsed()
    };
    let (during, rotation) = tokio::join!(ask_until_the_end(), rotate);
    end.set(Some(Instant::now() + rotation + AFTERWARDS));
    let without = ask_until_the_end().await;
    let answered = during.iter().filter(|(at, _)| *at < began + rotation).count();
    let [during, without] =
        [during, without].map(|waits| waits.iter().map(|(_, wait)| *wait).fold(0.0, f64::max));
    Waits { rotation: rotation.as_secs_f64(), answered, during, without }
}

async fn router() -> Waits {
    use pubsub::{Opening, Request};
    const EACH: u32 = 50_000;
    let sandbox = Sandbox::start::<Router>(ServerOptions::default()).unwrap();
    let listen = async |name: String| {
        let profile = sandbox.grant(&name, &["subscriber"], None).unwrap();
        let connection = Connection::<Router>::open(&profile).await.unwrap();
        let opening = Opening::First;
        connection
            .call(&Request::Listen { inbox: INBOX.into(), opening, client: 0 })
            .await
            .unwrap();
        connection
    };
    let subscribe = |ids: std::ops::Range<u32>| Request::Subscribe {
        inbox: INBOX.into(),
        filters: ids.map(|id| (id, filter(id))).collect(),
    };
    for number in 0..10 {
        let connection = listen(format!("client-{number}")).await;
        for first in (number * EACH..(number + 1) * EACH).step_by(1000) {
            connection.call(&subscribe(first..first + 1000)).await.unwrap();
        }
    }
    let connection = listen("another".into()).await;
    let ask = async |id| drop(connection.call(&subscribe(id..id + 1)).await.unwrap());
    waits(&sandbox, "pubsub", ask).await
}

async fn share() -> Waits {
    let sandbox = cloister_share::sandbox(ServerOptions::default()).unwrap();
    let admin = cloister_share::Admin::connect(&sandbox.owner().profile()).await.unwrap();
    let names: Vec<_> = (0..125_000).map(name).collect();
    for group in ["a", "b", "c", "d"] {
        admin.create(group, &Default::default()).await.unwrap();
        admin.add(group, &names, Rights::Read).await.unwrap();
    }
    let remove = async |number| {
        let leaver = [name(number * 7919 % 125_000)];
        assert_eq!(admin.remove("a", &leaver, Rights::Read).await.unwrap(), 1);
    };
    waits(&sandbox, "share", remove).await
}

/// After a rotation, changes queue behind the making of new keys for every group. So this reads.
async fn groups() -> Waits {
    let sandbox = cloister_group::sandbox(ServerOptions::default()).unwrap();
    let profile = sandbox.grant("admin", &["admin"], None).unwrap();
    let mut admin = cloister_group::Admin::new(&profile);
    for group in ["a", "b"] {
        admin.create(group, (0..1_000_000).map(name), &Default::default()).await.unwrap();
    }
    let connection = Connection::<KeyService>::open(&profile).await.unwrap();
    let list = group::Request::Groups { after: String::new() };
    waits(&sandbox, "group", async |_| drop(connection.call(&list).await.unwrap())).await
}

async fn search() -> Waits {
    let mut options = ServerOptions::default();
    let mut init = Sandbox::init_for("search", &mut options).unwrap();
    // Nothing is searched for, so there need be no engine.
    for (name, value) in [("engine", "searxng"), ("url", "https://localhost"), ("roots", "mozilla")]
    {
        init.systems[0].settings.set(name, Some(value));
    }
    let system = cloister_search::proxy_system();
    let sandbox = Sandbox::start_system(system, &init, options, |_| Ok(())).unwrap();
    let owner = Searcher::connect(&sandbox.owner().profile(), Via::Proxy).await.unwrap();
    let query = |number: u32| {
        let letters = (0..5).map(|place| char::from(b'a' + (number / 26u32.pow(place) % 26) as u8));
        format!("opening hours of {}", String::from_iter(letters))
    };
    assert_eq!(owner.seed(&Vec::from_iter((0..1_000_000).map(query))).await.unwrap(), 1_000_000);
    let seed = async |number| assert_eq!(owner.seed(&[query(number)]).await.unwrap(), 1);
    waits(&sandbox, "search", seed).await
}

fn name(number: u32) -> String {
    format!("reader-{number}@example.com")
}
