//! What a change touches, what a member fetches, and what a store cannot get away with.

use std::{fs, time::Duration};

use cloister_group::{Auditor, Error, HeadFrom, Member};
use cloister_group_enclave::metadata::{Head, Place};

use super::{Team, decrypt, encrypt};
use crate::testnet::assert_refused;

const TWELVE: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];

/// How many of the newer head's partitions, and of its wraps, are new.
fn renewed(old: &Head, new: &Head) -> (usize, usize) {
    let partitions = new.slots().filter(|new| old.slots().all(|old| old.0 != new.0)).count();
    (partitions, new.slots().filter(|new| old.slots().all(|old| old.1 != new.1)).count())
}

#[tokio::test]
async fn each_change_renews_what_it_must_and_no_more() {
    let mut team = Team::start();
    team.create("g", &TWELVE, 4, true).await;
    let mut head = team.head("g");
    let mut expect = |team: &Team, version, key, partitions, new| {
        let old = std::mem::replace(&mut head, team.head("g"));
        let found = (head.summary.version, head.summary.key.number, head.slots().len());
        assert_eq!((found, renewed(&old, &head)), ((version, key, partitions), new));
    };
    team.admin.remove("g", ["a"]).await.unwrap();
    expect(&team, 2, 2, 3, (1, 3));
    team.admin.add("g", ["a"]).await.unwrap();
    expect(&team, 3, 2, 3, (1, 1));
    team.admin.rekey("g").await.unwrap();
    expect(&team, 4, 3, 3, (3, 3));
    assert!(!team.admin.remove("g", ["a", "b", "l"]).await.unwrap().repartitioned);
    expect(&team, 5, 4, 3, (2, 3));
    assert!(team.admin.remove("g", ["k"]).await.unwrap().repartitioned);
    expect(&team, 6, 5, 2, (2, 2));
    let outcome = team.admin.remove("g", ["k", "zed"]).await.unwrap();
    assert_eq!((outcome.changed, outcome.skipped_names), (0, vec!["k".into(), "zed".to_owned()]));
    expect(&team, 6, 5, 2, (0, 0));
}

#[tokio::test]
async fn a_member_needs_a_head_and_one_partition_and_then_only_the_head() {
    let mut team = Team::start();
    team.create("g", &TWELVE, 4, true).await;
    let a = team.grant("a");
    let first = encrypt(&a, "g", "first").await.unwrap();
    team.admin.remove("g", ["b"]).await.unwrap();
    let second = encrypt(&team.grant("k"), "g", "second").await.unwrap();
    let head = team.head("g");
    let own = team.path("g", Place::Partition(head.slot_of("a").unwrap().0));
    let folder = own.parent().unwrap().to_owned();
    for other in fs::read_dir(&folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| *path != own)
    {
        fs::remove_file(other).unwrap();
    }
    fs::remove_file(team.path("g", team.public_key("g"))).unwrap();
    fs::remove_dir_all(folder.with_file_name("log")).unwrap();
    assert_eq!(decrypt(&a, &second).await.unwrap(), "second");

    team.admin.remove("g", ["l"]).await.unwrap();
    let third = encrypt(&team.grant("j"), "g", "third").await;
    assert_refused(third, "has lost `groups/g/public-keys/");
    fs::remove_dir_all(folder).unwrap();
    let third = encrypt(&a, "g", "third").await.unwrap();
    assert_eq!(decrypt(&a, &third).await.unwrap(), "third");
    assert_eq!(decrypt(&a, &first).await.unwrap(), "first");
}

#[tokio::test]
async fn the_chain_reaches_back_through_its_pages_and_outlives_the_store() {
    let mut team = Team::start();
    team.create("g", &["a"], 2, true).await;
    let (a, mut files) = (team.grant("a"), Vec::new());
    for key in 1..=257 {
        if [1, 127, 128, 129, 255, 256, 257].contains(&key) {
            files.push((key, encrypt(&a, "g", &key.to_string()).await.unwrap()));
        }
        team.admin.rekey("g").await.unwrap();
    }
    team.admin.add("g", ["b"]).await.unwrap();
    let (b, page) = (team.grant("b"), team.path("g", Place::Page(128)));
    for _ in 0..2 {
        for (key, file) in &files {
            assert_eq!(decrypt(&b, file).await.unwrap(), key.to_string());
        }
        fs::copy(team.path("g", Place::Page(256)), &page).unwrap();
        assert_refused(decrypt(&b, &files[0].1).await, "signed it for another place");
        fs::remove_dir_all(team.sandbox.dir().join("store")).unwrap();
        team.restart();
        assert_eq!(team.members("g").await, ["a", "b"]);
    }
}

#[tokio::test]
async fn altered_and_mixed_metadata_is_noticed() {
    let mut team = Team::start();
    team.create("g", &TWELVE, 4, true).await;
    team.create("other", &TWELVE, 4, true).await;
    let old = Place::Partition(team.head("g").slot_of("a").unwrap().0);
    team.admin.remove("g", ["b"]).await.unwrap();
    let file = encrypt(&team.grant("k"), "g", "text").await.unwrap();
    let (a, own) = (team.grant("a"), Place::Partition(team.head("g").slot_of("a").unwrap().0));
    let read = |group, place| fs::read(team.path(group, place)).unwrap();

    let mut forgeries = vec![(Place::Head, read("other", Place::Head)), (own, read("g", old))];
    forgeries.push((Place::Head, read("g", Place::Entry(2))));
    for place in [Place::Head, own, team.public_key("g")] {
        let bytes = read("g", place);
        forgeries.push((place, bytes[..bytes.len() - 1].into()));
        for at in (0..bytes.len()).step_by(29) {
            forgeries.push((place, bytes.clone()));
            forgeries.last_mut().unwrap().1[at] ^= 1;
        }
    }
    for (place, forgery) in forgeries {
        let (path, genuine) = (team.path("g", place), read("g", place));
        fs::write(&path, forgery).unwrap();
        let outcome = decrypt(&a, &file).await;
        assert!(matches!(outcome, Err(Error::Forged { .. })), "{place:?}: {outcome:?}");
        fs::write(&path, genuine).unwrap();
    }
    assert_eq!(decrypt(&a, &file).await.unwrap(), "text");

    let entry = team.path("g", Place::Entry(1));
    for forgery in [read("other", Place::Entry(1)), read("g", Place::Entry(2)), vec![1; 200]] {
        fs::write(&entry, forgery).unwrap();
        assert_refused(
            team.auditor.log("g", 0, HeadFrom::Service).await,
            "`groups/g/log/1` was altered",
        );
    }
    fs::remove_file(entry).unwrap();
    assert_refused(team.auditor.log("g", 0, HeadFrom::Service).await, "has lost `groups/g/log/1`");
}

#[tokio::test]
async fn a_store_cannot_hold_a_writer_on_a_key_that_a_removed_member_knows() {
    let mut team = Team::start();
    team.create("g", &TWELVE, 4, true).await;
    let [k, l, b] = ["k", "l", "b"].map(|name| team.grant(name));
    let (path, before) = (team.path("g", Place::Head), encrypt(&k, "g", "before").await.unwrap());
    let old = fs::read(&path).unwrap();
    team.admin.remove("g", ["b"]).await.unwrap();
    fs::write(&path, old).unwrap();

    let after = encrypt(&k, "g", "after").await.unwrap();
    assert_refused(decrypt(&b, &after).await, "the store is behind");
    assert_refused(decrypt(&k, &before).await, "seen a version 2");
    assert_refused(Member::new(&k).unwrap().key("g", HeadFrom::Store).await, "went back");
    let payload =
        Member::new(&k).unwrap().key("g", HeadFrom::Service).await.unwrap().seal(b"on").unwrap();
    assert_eq!(Member::new(&team.grant("j")).unwrap().open("g", &payload).await.unwrap(), b"on");
    // This is what the flag gives up.
    let held = Member::new(&l).unwrap().key("g", HeadFrom::Store).await.unwrap();
    let opened = Member::new(&b).unwrap().open("g", &held.seal(b"leak").unwrap()).await;
    assert_eq!(opened.unwrap(), b"leak");

    Auditor::new(&k).unwrap().forget().unwrap();
    assert_eq!(decrypt(&k, &before).await.unwrap(), "before");
}

#[tokio::test]
async fn a_large_change_is_one_version_whose_log_names_everyone() {
    let mut team = Team::start();
    let names: Vec<_> =
        (0..50_000).map(|number| format!("{:08x}@x.org", number * 40_503)).collect();
    let (first, later) = names.split_at(30_000);
    team.create("g", &Vec::from_iter(first.iter().rev().map(String::as_str)), 1000, true).await;
    team.admin.add("g", later).await.unwrap();
    let gone: Vec<_> = names.iter().step_by(2).collect();
    let outcome = team.admin.remove("g", &gone).await.unwrap();
    assert_eq!((outcome.version, outcome.members, outcome.partitions), (3, 25_000, 25));
    team.restart();

    assert!(team.members("g").await.iter().eq(names.iter().skip(1).step_by(2)));
    let log = team.auditor.log("g", 0, HeadFrom::Store).await.unwrap();
    assert!(log[0].names == first && log[1].names == later && log[2].names.iter().eq(gone));
    let file = encrypt(&team.grant(&names[1]), "g", "text").await.unwrap();
    assert_eq!(decrypt(&team.grant(&names[49_999]), &file).await.unwrap(), "text");
    assert_refused(decrypt(&team.grant(&names[0]), &file).await, "not a member");
}

#[tokio::test]
async fn a_watcher_gets_each_change_once() {
    let mut team = Team::start();
    team.create("g", &["a"], 4, true).await;
    let mut watcher = Auditor::new(&team.grant("a")).unwrap();
    // Spawning it shows that the clients' futures are `Send`.
    let watching = tokio::spawn(async move {
        let mut names = Vec::new();
        while names.len() < 3 {
            let entries =
                watcher.watch("g", 1 + names.len() as u64, Duration::from_millis(1)).await;
            names.extend(entries.unwrap().into_iter().flat_map(|entry| entry.names));
        }
        (names, watcher.members("g", HeadFrom::Store).await.unwrap().len())
    });
    for name in ["b", "c", "d"] {
        team.admin.add("g", [name]).await.unwrap();
    }
    assert_eq!(watching.await.unwrap(), (["b", "c", "d"].map(String::from).into(), 4));
    let d = team.grant("d");
    let reading = tokio::spawn(async move { decrypt(&d, &encrypt(&d, "g", "text").await?).await });
    assert_eq!(reading.await.unwrap().unwrap(), "text");
}
