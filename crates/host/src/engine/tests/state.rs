//! The state folder and its backups, as an enclave and an operator see them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cloister_boundary::Write;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tempfile::tempdir;

use super::*;
use crate::backup::{Floor, Summary, backup, recovery_kit};

const SIZE: usize = 20_000;

/// What an enclave was given when it started.
#[derive(Clone, Debug, Default, PartialEq)]
struct Given {
    keys: Vec<Vec<u8>>,
    positions: Vec<u64>,
}

fn given(keys: &[&str], positions: impl IntoIterator<Item = u64>) -> Given {
    let keys = keys.iter().map(|key| key.as_bytes().into()).collect();
    Given { keys, positions: positions.into_iter().collect() }
}

/// Loads and checks every record, and writes nothing.
fn read(purpose: Purpose, state: StateSource) -> Result<Given, HostError> {
    let seen = Seen::<Given>::default();
    let record = seen.clone();
    let script = move |event: Event<'_>, out: &mut ActionWriter| {
        record.with(|given| match event {
            Event::Start(start) => {
                given.keys = start.sealed_keys.iter().map(|key| key.to_vec()).collect();
                given.keys.sort();
                out.push(&Action::Load { from: 0 });
            }
            Event::Loaded { position, record } => {
                assert!(**record == pattern(position, SIZE));
                given.positions.push(position);
            }
            Event::LoadEnded { more: true } => {
                out.push(&Action::Load { from: given.positions.last().unwrap() + 1 });
            }
            Event::LoadEnded { more: false } => out.push(&Action::Done("read")),
            _ => {}
        });
    };
    launch(Launch { purpose, state, ..scripted(Path::new(""), script) })?.wait()?;
    Ok(seen.get())
}

fn reopen(folder: &Path) -> Result<Given, HostError> {
    read(Purpose::Serve, StateSource::Folder(folder.into()))
}

/// Creates a state, and appends up to `last`, four at a time. Every `keep`th record drops all but
/// the last ten. Also gives the newest position that was acknowledged.
fn writer(folder: &Path, key: &'static str, last: u64, keep: u64) -> (Running, Seen<u64>) {
    let (stored, mut position) = (Seen::default(), 1);
    let record = stored.clone();
    let running = launch(scripted(folder, move |event, out| match event {
        Event::Start(_) => {
            let (sealed_key, record) = (Bytes::new(key.as_bytes()), pattern(1, SIZE));
            out.push(&Action::Store(Write::Create { sealed_key, record: Bytes::new(&record) }));
        }
        Event::Stored => {
            out.push(&Action::Ready);
            record.with(|stored: &mut u64| *stored += 1);
            while position < last.min(record.get() + 4) {
                position += 1;
                let keep_from = (position / keep * keep).saturating_sub(9);
                let record = pattern(position, SIZE);
                let record = Bytes::new(&record);
                out.push(&Action::Store(Write::Append { position, record, keep_from }));
            }
        }
        _ => {}
    }));
    (running.unwrap(), stored)
}

fn write(folder: &Path, key: &'static str, last: u64) -> Running {
    let (running, stored) = writer(folder, key, last, u64::MAX);
    eventually(|| stored.get() == last);
    running
}

fn join(folder: &Path, key: &'static str, kit: &'static str) {
    let script = move |event: Event<'_>, out: &mut ActionWriter| {
        if let Event::Start(_) = event {
            let sealed_key = Bytes::new(key.as_bytes());
            out.push(&Action::Store(Write::SealedKey { name: "0a", sealed_key }));
            out.push(&Action::Store(Write::RecoveryKit(Bytes::new(kit.as_bytes()))));
            out.push(&Action::Done("joined"));
        }
    };
    let purpose = Purpose::Join { from: String::new() };
    launch(Launch { purpose, ..scripted(folder, script) }).unwrap().wait().unwrap();
}

fn saved(folder: &Path) -> Vec<u8> {
    let mut bytes = Vec::new();
    assert_eq!(backup(folder, &mut bytes).unwrap().bytes, bytes.len() as u64);
    bytes
}

fn restore(folder: &Path, from: &[u8], replace: bool) -> Result<Summary, HostError> {
    crate::backup::restore(folder, from, replace, Floor::default())
}

fn verify(backup: &[u8]) -> Result<Given, HostError> {
    read(
        Purpose::Verify,
        StateSource::Backup(Box::new(std::io::Cursor::new(backup.to_vec())), Vec::new()),
    )
}

fn log_length(folder: &Path) -> u64 {
    folder.join("log.redb").metadata().unwrap().len()
}

#[test]
fn state_reopens_whole_and_reading_it_changes_no_byte() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("state/service");
    let running = write(&folder, "root", 150);
    join(&folder, "second", "kit");
    for name in ["log.redb", "keys/first.sealed", "keys/0a.sealed", "recovery.kit", "backup.sock"] {
        assert_eq!(folder.join(name).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    }
    drop(running);
    let before = fs::read(folder.join("log.redb")).unwrap();
    assert_eq!(reopen(&folder).unwrap(), given(&["root", "second"], 1..=150));
    assert_eq!(verify(&saved(&folder)).unwrap(), given(&["root", "second"], 1..=150));
    assert!(fs::read(folder.join("log.redb")).unwrap() == before);
    assert_eq!(recovery_kit(&folder).unwrap(), b"kit");
}

#[test]
fn the_file_shrinks_when_records_are_dropped() {
    let folder = tempdir().unwrap();
    let (running, stored) = writer(folder.path(), "root", 500, 500);
    eventually(|| stored.get() == 500);
    eventually(|| log_length(folder.path()) < 50 * SIZE as u64);
    drop(running);
    assert_eq!(reopen(folder.path()).unwrap(), given(&["root"], 491..=500));
}

#[test]
fn dropped_records_are_out_of_sight_at_once_and_a_later_run_deletes_what_is_left_of_them() {
    use crate::store::{Append, log::Log};

    let folder = tempdir().unwrap();
    let path = folder.path().join("log.redb");
    let append =
        |position, keep_from| Append { position, record: pattern(position, SIZE), keep_from };
    let mut log = Log::create(&path).unwrap();
    log.append(&Vec::from_iter((1..=1000).map(|position| append(position, 0)))).unwrap();
    log.append(&[append(1001, 1000)]).unwrap();
    log.close().unwrap();
    assert!(log_length(folder.path()) > 500 * SIZE as u64);

    let mut log = Log::open(&path).unwrap();
    let positions = |log: &Log, from| {
        let page = log.records().unwrap().page(from).unwrap();
        Vec::from_iter(page.records.iter().map(|(position, _)| *position))
    };
    assert_eq!([positions(&log, 0), positions(&log, 900)], [[1000, 1001]; 2]);
    log.append(&[append(1002, 0)]).unwrap();
    assert!(std::iter::repeat_with(|| log.tidy().unwrap()).take_while(|more| *more).count() > 1);
    assert_eq!(positions(&log, 0), [1000, 1001, 1002]);
    assert!(log_length(folder.path()) < 50 * SIZE as u64);
}

#[test]
fn a_crash_with_a_torn_last_commit_keeps_all_before_it() {
    let (folder, crashed) = (tempdir().unwrap(), tempdir().unwrap());
    // The second record's commit never ended, so only the first is acknowledged.
    drop(write(crashed.path(), "root", 1));
    let _running = write(folder.path(), "root", 2);
    // The file of a running server is what a crash would leave.
    let mut image = fs::read(folder.path().join("log.redb")).unwrap();
    fs::write(crashed.path().join("log.redb"), &image).unwrap();
    assert_eq!(reopen(crashed.path()).unwrap().positions, [1, 2]);
    let last = pattern(2, 64);
    let at = image.windows(64).position(|window| window == last).unwrap();
    image[at + 4096..][..4096].fill(0);
    fs::write(crashed.path().join("log.redb"), &image).unwrap();
    assert_eq!(reopen(crashed.path()).unwrap().positions, [1]);
}

#[test]
fn after_a_crash_no_flipped_bit_loses_an_acknowledged_record_in_silence() {
    let (folder, crashed) = (tempdir().unwrap(), tempdir().unwrap());
    let _running = write(folder.path(), "root", 3);
    let image = fs::read(folder.path().join("log.redb")).unwrap();
    fs::copy(folder.path().join("acknowledged"), crashed.path().join("acknowledged")).unwrap();
    // The header names the commits, and every page in use is tried once.
    let pages = (4096..image.len()).step_by(4096).filter(|at| image[*at..][..16] != [0; 16]);
    let mut refusals = 0;
    for at in (9..320).step_by(7).chain(pages.map(|page| page + 9)) {
        let mut damaged = image.clone();
        damaged[at] ^= 1;
        fs::write(crashed.path().join("log.redb"), &damaged).unwrap();
        match reopen(crashed.path()) {
            Ok(given) => assert_eq!(given.positions, [1, 2, 3], "byte {at}"),
            Err(HostError::DamagedLog { .. }) => {
                assert!(fs::read(crashed.path().join("log.redb")).unwrap() == damaged, "byte {at}");
                refusals += 1;
            }
            Err(other) => panic!("byte {at}: {other}"),
        }
    }
    assert!(refusals > 10);
}

#[test]
fn a_damaged_or_foreign_log_is_refused_and_left_as_it_is() {
    let folder = tempdir().unwrap();
    let log = folder.path().join("log.redb");
    drop(write(folder.path(), "root", 20));
    let whole = fs::read(&log).unwrap();
    let (mut flipped, last) = (whole.clone(), pattern(20, 64));
    flipped[whole.windows(64).position(|window| window == last).unwrap()] ^= 1;
    fs::remove_file(&log).unwrap();
    drop(redb::Database::create(&log).unwrap());
    let foreign = fs::read(&log).unwrap();
    let cut = |length: usize| whole[..length].to_vec();
    for bad in [flipped, foreign, cut(0), cut(100), cut(whole.len() / 2), pattern(9, 100_000)] {
        fs::write(&log, &bad).unwrap();
        let refusal = reopen(folder.path());
        assert!(matches!(refusal, Err(HostError::DamagedLog { .. })), "{refusal:?}");
        assert!(fs::read(&log).unwrap() == bad, "{refusal:?}");
    }
}

#[test]
fn a_full_disk_stops_the_server_and_loses_nothing_acknowledged() {
    if !in_own_process() {
        return;
    }
    let (folder, usual) = (tempdir().unwrap(), getrlimit(Resource::Fsize));
    setrlimit(Resource::Fsize, Rlimit { current: Some(3 << 20), ..usual }).unwrap();
    let (running, stored) = writer(folder.path(), "root", u64::MAX, u64::MAX);
    let message = running.wait().unwrap_err().to_string();
    assert!(message.contains("log.redb") && message.contains("make room"), "{message}");
    setrlimit(Resource::Fsize, usual).unwrap();
    assert!(stored.get() > 10);
    assert!(
        reopen(folder.path()).unwrap().positions.starts_with(&Vec::from_iter(1..=stored.get()))
    );
}

#[test]
fn an_interrupted_creation_is_undone_or_finished() {
    let parent = tempdir().unwrap();
    for (stage, expected) in
        [(".staging", given(&["other"], [])), (".staged", given(&["other", "root"], [1]))]
    {
        let folder = parent.path().join(&stage[1..]);
        drop(write(&folder.join(stage), "root", 1));
        join(&folder, "other", "kit");
        assert_eq!(reopen(&folder).unwrap(), expected);
        assert!(!folder.join(stage).exists());
    }
}

#[test]
fn backups_of_a_busy_server_in_a_deep_folder_are_consistent() {
    let parent = tempdir().unwrap();
    let folder = parent.path().join("deep/".repeat(40));
    let (_running, stored) = writer(&folder, "root", u64::MAX, 40);
    for round in 1..4 {
        eventually(|| stored.get() > 30 * round);
        let acknowledged = stored.get();
        let from_file = verify(&saved(&folder)).unwrap();
        let direct = read(Purpose::Verify, StateSource::Folder(folder.clone())).unwrap();
        for found in [from_file, direct] {
            let last = *found.positions.last().unwrap();
            assert!(last >= acknowledged);
            assert_eq!(found, given(&["root"], (last / 40 * 40).max(10) - 9..=last));
        }
    }
}

#[test]
fn a_stalled_backup_stalls_neither_commits_nor_a_stop() {
    let folder = tempdir().unwrap();
    let (running, stored) = writer(folder.path(), "root", u64::MAX, 150);
    eventually(|| stored.get() > 100);
    let mut stalled = crate::store::socket::connect(folder.path()).unwrap();
    stalled.read_exact(&mut [0; 16]).unwrap();
    let then = stored.get();
    eventually(|| stored.get() > then + 200);
    running.stop_handle().stop();
    assert_eq!(running.wait().unwrap(), None);
    assert!(reopen(folder.path()).unwrap().positions.last() >= Some(&stored.get()));
}

#[test]
fn a_restore_replaces_only_when_told_to_and_deletes_nothing() {
    let [source, target] = [(); 2].map(|()| tempdir().unwrap());
    drop(write(source.path(), "new", 30));
    join(source.path(), "new too", "new kit");
    let bytes = saved(source.path());
    let running = write(target.path(), "old", 5);
    join(target.path(), "old too", "old kit");
    let attempt = |replace| restore(target.path(), &bytes[..], replace);
    assert!(matches!(attempt(true), Err(HostError::FolderInUse(_))));
    drop(running);
    assert!(matches!(attempt(false), Err(HostError::StateExists(_))));
    let summary = attempt(true).unwrap();
    assert_eq!((summary.records, summary.last_position), (30, 30));
    assert_eq!(
        reopen(target.path()).unwrap(),
        given(&["new", "new too", "old", "old too"], 1..=30)
    );
    assert_eq!(recovery_kit(target.path()).unwrap(), b"new kit");
    let aside = summary.moved_aside.unwrap();
    assert_eq!(reopen(&aside).unwrap(), given(&["old", "old too"], 1..=5));
    assert_eq!(recovery_kit(&aside).unwrap(), b"old kit");
    assert_eq!(attempt(true).unwrap().moved_aside, Some(target.path().join("replaced-2")));
}

#[test]
fn a_backup_has_the_documented_bytes_and_any_damage_is_refused() {
    // The checksum is that of Python's zlib.crc32.
    let whole = b"cloister backup\n\x01\x01\x02\0\0\0ab\x01\0\0\0k\x02\x01\0\0\0r\
        \x03\x07\0\0\0\0\0\0\0\x02\0\0\0hi\0\xb5\x21\x99\xaf";
    let folder = tempdir().unwrap();
    let mut damaged = vec![[&whole[..], b"x"].concat()];
    for at in 0..whole.len() {
        damaged.push(whole[..at].into());
        damaged.push([&whole[..at], &[whole[at] ^ 0x4e], &whole[at + 1..]].concat());
    }
    for bytes in damaged {
        let refusal = restore(folder.path(), &bytes[..], true);
        assert!(matches!(refusal, Err(HostError::DamagedBackup(_))), "{refusal:?}");
        assert!(fs::read_dir(folder.path()).unwrap().all(|e| e.unwrap().file_name() == "lock"));
    }
    assert!(matches!(backup(folder.path(), Vec::new()), Err(HostError::NoState(_))));
    let verified = read(Purpose::Verify, StateSource::Folder(folder.path().into()));
    assert!(matches!(verified, Err(HostError::NoState(_))));
    assert_eq!(restore(folder.path(), &whole[..], false).unwrap().last_position, 7);
    assert_eq!(saved(folder.path()), whole);
}
