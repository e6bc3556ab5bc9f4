//! Nothing acknowledged is lost to `kill -9`, a torn write or a full disk.

use std::{
    fs,
    time::{Duration, Instant},
};

use fastrand::Rng;
use tokio::task::spawn_blocking;

use super::{
    load::{LARGEST_ROUND, Load},
    site::{Backup, Disk, LOG, Site, Witness, ends, get},
};
use crate::support::{Party, Process, wait_until};

/// Enough for a snapshot of several records.
const LIVE_BYTES: usize = 1_300_000;

/// Lets the load go on for up to `longest`. Tokio's own timer counts only whole milliseconds.
async fn pause(rng: &mut Rng, longest: Duration) {
    let pause = longest.mul_f64(rng.f64());
    spawn_blocking(move || std::thread::sleep(pause)).await.unwrap();
}

/// Waits until the host's figures show a commit that is too large for anything but a snapshot.
async fn snapshot_begins(server: &Process) {
    let address = server.address_after(2);
    let figures = move || {
        let page = get(&address, "/metrics");
        ["bytes", "commits"].map(|name| {
            let name = format!("cloister_host_store_{name}_total ");
            page.lines().find_map(|line| line.strip_prefix(&name)?.parse::<usize>().ok()).unwrap()
        })
    };
    let watch = move || {
        let mut last = figures();
        wait_until("the moment for the kill comes", || {
            let ([bytes, commits], now) = (last, figures());
            last = now;
            now[0] - bytes > LARGEST_ROUND * (now[1] - commits).max(1)
        });
    };
    spawn_blocking(watch).await.unwrap();
}

/// Kills the server while it starts, which takes about `start_up`.
async fn kill_while_starting(site: &Site, rng: &mut Rng, start_up: Duration) {
    let _killed = Process::spawn(site.server.command("serve pubsub"));
    pause(rng, start_up).await;
}

/// A seed chooses each moment: after so many acknowledgements, or once a snapshot begins, and then
/// so many microseconds more.
#[tokio::test]
#[ignore = "slow"]
async fn a_server_killed_at_200_points_under_load_loses_nothing_acknowledged() {
    let (kills, seed) = (200, 1);
    let (site, mut rng) = (Site::native(None), Rng::with_seed(seed));
    let mut server = site.serve();
    let mut load = Load::new(&site, seed, LIVE_BYTES).await;
    let (mut first, mut compactions, mut in_snapshots, mut unanswered) = (1, 0, 0, 0);
    let (mut start_up, copy) = (Duration::ZERO, Party::new());
    site.server.give("cloister.toml", &copy);
    for _ in 0..kills {
        load.start(usize::MAX);
        load.acknowledged(rng.u32(1..40)).await;
        if rng.u8(..8) == 0 {
            snapshot_begins(&server).await;
        }
        pause(&mut rng, Duration::from_millis(5)).await;
        drop(server);
        load.finish().await;
        // Looking would repair the file, and that is left to the server.
        Disk::of(&site.server).put(&copy);
        let log = Backup::of(&copy);
        compactions += usize::from(log.first > first);
        in_snapshots += usize::from(log.records.last().unwrap().len() > LARGEST_ROUND);
        first = log.first;
        if rng.u8(..4) == 0 {
            kill_while_starting(&site, &mut rng, start_up).await;
        }

        let began = Instant::now();
        server = site.serve();
        start_up = began.elapsed();
        unanswered += load.check().await;
    }
    let covered = format!(
        "{kills} kills: {compactions} after a compaction, {in_snapshots} inside one, and {unanswered} \
         changes stored but not answered"
    );
    println!("{covered}");
    assert!(compactions >= kills / 10 && in_snapshots > 0 && unanswered > 0, "{covered}");
}

#[tokio::test]
async fn a_server_killed_while_it_creates_its_state_starts_again() {
    let (witness, mut rng) = (Witness::start(), Rng::with_seed(3));
    let mut start_up = Duration::ZERO;
    for round in 0..30 {
        let site = Site::native(Some(&witness).filter(|_| round % 2 == 1));
        kill_while_starting(&site, &mut rng, start_up).await;
        let (began, is_new) = (Instant::now(), !site.server.path(LOG).exists());
        let server = site.serve();
        if is_new {
            start_up = began.elapsed();
        }
        site.enrol("alice");
        drop(server);
        let _server = site.serve();
        assert_eq!(site.enrolled(), ["alice"]);
        assert!(site.server.path("state/pubsub/recovery.kit").exists());
    }
}

#[tokio::test]
async fn a_full_disk_stops_the_server_and_loses_nothing_acknowledged() {
    let site = Site::native(None);
    let serve_within = |bytes: u64| {
        let script = format!("ulimit -f {}; exec \"$0\" serve pubsub", bytes / 512);
        let line = format!("-c '{script}' '{}'", env!("CARGO_BIN_EXE_cloister"));
        Process::spawn(site.server.program("sh", &line))
    };
    ends(&mut serve_within(1024), "make room on the disk");
    let mut server = site.serve();
    let mut load = Load::new(&site, 4, usize::MAX).await;
    for room in [100_000, 1_000_000, 3_000_000] {
        server.stop();
        let mut full = serve_within(fs::metadata(site.server.path(LOG)).unwrap().len() + room);
        assert!(full.line().starts_with("ready"), "{}", full.stderr());
        load.check().await;
        load.start(usize::MAX);
        load.finish().await;
        ends(&mut full, "make room on the disk");
        server = site.serve();
        load.check().await;
    }
    assert!(load.live_bytes() > 1_000_000);
}

/// A power cut lets any of a commit's sectors reach the disk. The commit is then not acknowledged.
#[test]
fn a_torn_commit_is_kept_whole_or_dropped_whole() {
    const RECEIPT: &str = "state/pubsub/acknowledged";
    let (site, mut rng) = (Site::native(None), Rng::with_seed(5));
    let server = site.serve();
    for name in ["alice", "bob", "carol"] {
        site.enrol(name);
    }
    let mut before = Disk::of(&site.server);
    let seen = site.owner.run("pubsub subscriptions list");
    let memory = site.owner.read("owner.seen");
    site.owner.run("revoke bob");
    drop(server);
    let mut after = Disk::of(&site.server);
    // The receipt is written only once the commit has been synced.
    *after.file(RECEIPT) = before.file(RECEIPT).clone();
    let (old, new) = (before.file(LOG), after.file(LOG).clone());
    old.resize(new.len(), 0);
    let sectors = (0..new.len()).step_by(512).map(|start| start..start + 512);
    let written: Vec<_> =
        sectors.filter(|sector| old[sector.clone()] != new[sector.clone()]).collect();

    let mut dropped = 0;
    for lost in (0..written.len()).chain(0..4) {
        let mut torn = after.clone();
        let others = written.iter().filter(|_| dropped % 2 == 1 && rng.bool());
        for sector in others.chain([&written[lost]]) {
            torn.file(LOG)[sector.clone()].copy_from_slice(&old[sector.clone()]);
        }
        torn.put(&site.server);
        site.owner.write("owner.seen", &memory);
        let _server = site.serve();
        if site.owner.run("pubsub subscriptions list") == seen {
            dropped += 1;
            site.delivers_to("bob");
            for seen in ["feed.profile.seen", "bob.profile.seen"] {
                fs::remove_file(site.clients.path(seen)).unwrap();
            }
        } else {
            assert_eq!(site.enrolled(), ["alice", "carol"]);
        }
    }
    assert!(dropped > 0);
}

#[tokio::test]
async fn the_log_follows_the_live_state_through_churn_and_a_mass_removal() {
    let site = Site::native(None);
    let server = site.serve();
    let mut load = Load::new(&site, 6, 4_000_000).await;
    // What the disk holds, and what a start has to read.
    let sizes = || {
        let records = Backup::of(&site.server).records;
        let file = fs::metadata(site.server.path(LOG)).unwrap().len() as usize;
        (file, records.iter().map(Vec::len).sum::<usize>())
    };
    load.start(60);
    load.finish().await;
    // These rounds write some ten times the live state.
    for _ in 0..20 {
        load.start(50);
        load.finish().await;
        let (live, (file, log)) = (load.live_bytes(), sizes());
        assert!(log < 4 * live && file < 8 * live, "{live} live, {log} in the log, {file} on disk");
    }
    load.check().await;

    site.enrol("alice");
    for name in load.names() {
        site.owner.run(&format!("revoke {name}"));
    }
    assert_eq!(site.enrolled(), ["alice"]);
    server.stop();
    let (file, log) = sizes();
    assert!(log <= 1 << 20 && file <= 2 << 20, "{log} in the log, {file} on disk");
}
