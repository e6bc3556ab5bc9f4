//! Replicas that all serve answer as one service does.

use std::{collections::BTreeSet, fs, io::Cursor, path::Path, process::Command};

use cloister_group::{self as group, HeadFrom, trace::Trace};
use cloister_share::{self as share, PutOptions, Reader, Rights, Writer};
use futures_util::future::join_all;

use super::Fleet;
use crate::{
    state::site::get,
    support::{options, shared, wait_until},
    testnet::assert_refused,
};

/// Those of `needles` that some file under `folder` holds.
fn found(folder: &Path, needles: &[&str]) -> BTreeSet<String> {
    let mut grep = Command::new("grep");
    grep.env("LC_ALL", "C").args(["-rahoF", &needles.join("\n")]).arg(folder);
    String::from_utf8(grep.output().unwrap().stdout).unwrap().lines().map(String::from).collect()
}

/// The search must then find them all, once they are stored as a record is but in the clear.
fn assert_no_plaintext(fleet: &Fleet, secrets: &[&str]) {
    let postgres = &fleet.postgres;
    assert!(postgres.sql("cloister", "SELECT count(*) > 3 FROM cloister_records") == "t");
    postgres.sql("cloister", "CHECKPOINT");
    assert_eq!(found(&postgres.data(), secrets), [].into());
    let plain = format!("'{}'::bytea || repeat('.', 9000)::bytea", secrets.join(" "));
    postgres
        .sql("cloister", &format!("INSERT INTO cloister_records VALUES ('control', 1, {plain})"));
    postgres.sql("cloister", "CHECKPOINT");
    assert_eq!(found(&postgres.data().join("base"), secrets).len(), secrets.len());
}

fn metric(fleet: &mut Fleet, at: usize, name: &str) -> u64 {
    let text = get(&fleet.replica(at).address_after(2), "/metrics");
    let value = text.lines().find_map(|line| line.strip_prefix(&format!("cloister_{name} ")));
    value.unwrap().parse().unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL and ../shared/data"]
async fn three_group_replicas_answer_the_history_of_rails_as_the_embedded_service_does() {
    let trace = Trace::read(&shared("membership/rails.csv.gz"), &Default::default()).unwrap();
    let (fleet, embedded) =
        (Fleet::start("group", 3, true, &[]), group::sandbox(options()).unwrap());
    let (ada, alone) = (
        fleet.grant("ada-lovelace", "admin"),
        embedded.grant("ada-lovelace", &["admin"], None).unwrap(),
    );
    let mut admins = [0, 1, 2].map(|at| group::Admin::new(&fleet.at(at, &ada)));
    let mut single = group::Admin::new(&alone);
    let mut options = group::GroupOptions::default();
    options.partition_size = 8;
    for admin in [&mut admins[2], &mut single] {
        admin.create("rails-core", ["first-member"], &options).await.unwrap();
    }
    for (step, operation) in trace.0.iter().take(400).enumerate() {
        let mut outcomes = Vec::new();
        for admin in [&mut admins[step % 3], &mut single] {
            let outcome = match operation.is_add {
                true => admin.add("rails-core", [&operation.name]).await,
                false => admin.remove("rails-core", [&operation.name]).await,
            };
            let outcome = outcome.unwrap();
            outcomes.push((outcome.version, outcome.members, outcome.changed));
        }
        assert_eq!(outcomes[0], outcomes[1], "step {step}");
    }
    let mut stories = Vec::new();
    for profile in [alone, fleet.at(0, &ada), fleet.at(1, &ada), fleet.at(2, &ada)] {
        let mut auditor = group::Auditor::new(&profile).unwrap();
        let log = auditor.log("rails-core", 0, HeadFrom::Service).await.unwrap();
        let log: Vec<_> =
            log.into_iter().map(|entry| (entry.action, entry.by, entry.names)).collect();
        stories.push((log, auditor.members("rails-core", HeadFrom::Service).await.unwrap()));
    }
    assert!(stories[0].0.len() == 401 && stories.iter().all(|story| *story == stories[0]));

    let member = fleet.grant("first-member", "member");
    let mut writer = group::Member::new(&fleet.at(0, &member)).unwrap();
    let (key, mut file) = (writer.key("rails-core", HeadFrom::Service).await.unwrap(), Vec::new());
    key.encrypt(&b"minutes"[..], &mut file).unwrap();
    let other = fleet.grant(stories[0].1.last().unwrap(), "member");
    let (mut reader, mut text) = (group::Member::new(&fleet.at(1, &other)).unwrap(), Vec::new());
    reader.decrypt(&file[..], &mut text).await.unwrap();
    assert_eq!(text, b"minutes");
    assert_no_plaintext(&fleet, &["rails-core", "first-member", "ada-lovelace", "u00001"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and ../shared/data"]
async fn share_replicas_keep_a_novel_for_the_people_of_rails_as_the_embedded_service_does() {
    let trace = Trace::read(&shared("membership/rails.csv.gz"), &Default::default()).unwrap();
    let people = BTreeSet::from_iter(trace.0.iter().map(|operation| &*operation.name));
    let people = Vec::from_iter(people);
    let novel = fs::File::open(shared("text/pride-and-prejudice.txt.gz")).unwrap();
    let novel = std::io::read_to_string(flate2::read::GzDecoder::new(novel)).unwrap();
    let (mut fleet, embedded) =
        (Fleet::start("share", 2, true, &[]), share::sandbox(options()).unwrap());
    let mut results = Vec::new();
    for is_embedded in [true, false] {
        let both = |name, role| match is_embedded {
            true => vec![embedded.grant(name, &[role], None).unwrap(); 2],
            false => {
                let profile = fleet.grant(name, role);
                vec![fleet.at(0, &profile), fleet.at(1, &profile)]
            }
        };
        let (admin, writer) = (both("ada", "admin"), both("jane-austen", "member"));
        let admins =
            join_all(admin.iter().map(async |at| share::Admin::connect(at).await.unwrap())).await;
        admins[0].create("book-club", &Default::default()).await.unwrap();
        admins[1].add("book-club", &["jane-austen"], Rights::Write).await.unwrap();
        // Enough for the log to be compacted several times.
        for round in 0..12 {
            admins[round % 2].add("book-club", &people, Rights::Read).await.unwrap();
            admins[1 - round % 2]
                .remove("book-club", &people[round + 1..], Rights::Read)
                .await
                .unwrap();
        }
        let mut versions = Vec::new();
        for (at, text) in [(0, "a draft"), (1, &*novel)] {
            let (writer, text) =
                (Writer::connect(&writer[at]).await.unwrap(), Cursor::new(text.to_owned()));
            versions.push(
                writer.put("book-club", "first-impressions", text, &replacing()).await.unwrap(),
            );
        }
        assert_eq!((versions[1].object, versions[1].version), (versions[0].object, 2));
        let reader = Reader::open(&both(people[0], "member")[0]).await.unwrap();
        let read = reader.get(versions[1].object).await.unwrap().bytes().await.unwrap();
        assert!(read == novel.as_bytes());
        let removed = Reader::open(&both(people[12], "member")[1]).await.unwrap();
        assert_refused(removed.get(versions[1].object).await.map(drop), "not a reader");
        for admin in &admins {
            results.push(admin.members("book-club").await.unwrap());
        }
    }
    assert!(results[0].len() == 13 && results.iter().all(|members| *members == results[0]));
    let compacted = "SELECT kept > 1 AND kept = (SELECT min(position) FROM cloister_records) FROM cloister_logs";
    wait_until("the old records are deleted", || fleet.postgres.sql("cloister", compacted) == "t");
    fleet.restart(1);
    let admin = share::Admin::connect(&fleet.at(1, &fleet.grant("ada", "admin"))).await.unwrap();
    assert_eq!(admin.members("book-club").await.unwrap(), results[0]);
    let secrets =
        ["book-club", "jane-austen", "first-impressions", "u00001", "universally acknowledged"];
    assert!(novel.contains(secrets[4]));
    assert_no_plaintext(&fleet, &secrets);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn administrators_at_two_group_replicas_lose_no_change() {
    let mut fleet = Fleet::start("group", 2, true, &["default_transaction_isolation=serializable"]);
    let (ada, mut options) = (fleet.grant("ada", "admin"), group::GroupOptions::default());
    options.partition_size = 4;
    group::Admin::new(&ada).create("g", ["alice"], &options).await.unwrap();
    let work = async |number: usize| {
        let (mut admin, mut versions) =
            (group::Admin::new(&fleet.at(number % 2, &ada)), Vec::new());
        for step in 0..20 {
            let name = [format!("{number}-{step:02}")];
            versions.push(admin.add("g", &name).await.unwrap().version);
            if step % 4 == 0 {
                versions.push(admin.remove("g", &name).await.unwrap().version);
            }
        }
        versions
    };
    let mut versions = join_all((0..4).map(work)).await.concat();
    versions.sort();
    assert_eq!(versions, Vec::from_iter(2..=101));
    let kept =
        |number| (0..20).filter(|step| step % 4 > 0).map(move |step| format!("{number}-{step:02}"));
    let expected = Vec::from_iter((0..4).flat_map(kept).chain(["alice".into()]));
    for at in 0..2 {
        let mut auditor = group::Auditor::new(&fleet.at(at, &ada)).unwrap();
        assert_eq!(auditor.members("g", HeadFrom::Store).await.unwrap(), expected);
        assert_eq!(auditor.log("g", 0, HeadFrom::Service).await.unwrap().len(), 101);
        assert!(metric(&mut fleet, at, "host_store_writes_total") >= 25);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn administrators_and_writers_at_two_share_replicas_lose_no_change() {
    let fleet = Fleet::start("share", 2, false, &[]);
    let (ada, wendy) = (fleet.grant("ada", "admin"), fleet.grant("wendy", "member"));
    let admin = share::Admin::connect(&ada).await.unwrap();
    admin.create("g", &Default::default()).await.unwrap();
    admin.add("g", &["wendy"], Rights::ReadAndWrite).await.unwrap();
    let work = async |number: usize| {
        let admin = share::Admin::connect(&fleet.at(number % 2, &ada)).await.unwrap();
        let (writer, mut writes) =
            (Writer::connect(&fleet.at(number % 2, &wendy)).await.unwrap(), Vec::new());
        for step in 0..10 {
            let name = format!("{number}-{step}");
            assert_eq!(admin.add("g", &[&name], Rights::Read).await.unwrap(), 1);
            let written =
                writer.put("g", "f", Cursor::new(name.clone()), &replacing()).await.unwrap();
            writes.push((written.version, written.object, name));
        }
        writes
    };
    let mut writes = join_all((0..4).map(work)).await.concat();
    writes.sort();
    assert!(writes.iter().map(|write| write.0).eq(1..=40));
    assert_eq!(admin.members("g").await.unwrap().len(), 41);
    let (_, object, last) = writes.pop().unwrap();
    let stored = Reader::open(&wendy).await.unwrap().get(object).await.unwrap();
    assert_eq!(stored.bytes().await.unwrap(), last.as_bytes());
}

fn replacing() -> PutOptions {
    let mut options = PutOptions::default();
    options.replace = true;
    options
}
