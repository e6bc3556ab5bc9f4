//! A service that can copy its state goes on serving while a snapshot is written, and every change
//! still counts exactly once.

use cloister_boundary::Purpose;
use cloister_runtime::{
    Answer, Capabilities, Outbox, Peer, Refusal, Service, Settings,
    cow::{CowBox, CowMap},
    protocol::Rotated,
};

use super::{
    alice,
    rotation::{prepare, switch},
};
use crate::testnet::{self, Disk, Machine, Site, assert_refused};

type Host = testnet::Host<Counters>;
type Client = testnet::Client<Counters>;

const KEYS: u32 = 50;
const NOTE_BYTES: usize = 100_000;

/// A count and a note for each key. A change adds to the count, so one that is applied twice shows.
#[derive(Default)]
struct Counters {
    by_key: CowMap<u32, (u64, CowBox<String>)>,
    is_copied: bool,
}

impl Service for Counters {
    const SYSTEM: &'static str = "counters";
    const CAPABILITIES: Capabilities<Self> = Capabilities::NONE.replicas(Self::apply);
    /// Counts a key and gives it a note of this length, or only asks.
    type Request = Option<(u32, usize)>;
    /// The sum of all counts.
    type Reply = u64;
    type Change = (u32, u64, String);

    fn new(settings: &Settings) -> Result<Self, Refusal> {
        Ok(Self { is_copied: settings.is_empty(), ..Self::default() })
    }

    fn handle(
        &mut self,
        _: &Peer,
        request: Self::Request,
        out: &mut Outbox<'_, Self>,
    ) -> Result<Answer<u64>, Refusal> {
        if let Some((key, length)) = request {
            out.commit(self, (key, 1, "n".repeat(length)))?;
        }
        Ok(Answer::Now(self.by_key.values().map(|(count, _)| count).sum()))
    }

    fn apply(&mut self, (key, more, note): Self::Change) {
        let entry = self.by_key.get_or_insert_with(key, Default::default);
        *entry = (entry.0 + more, CowBox::new(note));
    }

    fn snapshot(&self) -> impl Iterator<Item = Self::Change> {
        self.by_key.iter().map(|(key, (count, note))| (*key, *count, String::clone(note)))
    }

    fn copy_for_snapshot(&self, fresh: Self) -> Option<Self> {
        self.is_copied.then(|| Self { by_key: self.by_key.clone(), ..fresh })
    }
}

fn launch(site: &Site, disk: Disk, purpose: Purpose) -> (Host, Client) {
    let mut host = site.launch(Machine::default(), disk, purpose);
    let client = host.connect(alice(site));
    (host, client)
}

fn sum_after_a_restart(site: &Site, disk: &Disk) -> u64 {
    let (mut host, mut client) = launch(site, disk.clone(), Purpose::Serve);
    client.call(&mut host, &None).unwrap()
}

fn is_writing_a_piece(host: &Host) -> bool {
    host.writes.front().is_some_and(|write| write.len() > 2 * NOTE_BYTES)
}

/// Changes every key, and goes on until a snapshot begins. Its first piece is then on its way to the
/// store, which takes no write unless the test says so. Gives the sum, and that piece's position.
fn begin_snapshot((host, client): &mut (Host, Client)) -> (u64, u64) {
    let mut sum = 0;
    for key in 0.. {
        host.hold_writes = key >= KEYS;
        client.send(&Some((key % KEYS, NOTE_BYTES)));
        host.run();
        host.store();
        sum = client.answer(host).unwrap();
        if is_writing_a_piece(host) {
            break;
        }
    }
    (sum, host.disk.head().position + 1)
}

#[test]
fn a_request_waits_for_one_piece_of_a_snapshot_and_a_crash_at_any_record_loses_nothing() {
    let site = Site::new::<Counters>();
    let mut service = launch(&site, Disk::default(), Purpose::Serve);
    let (mut sum, start) = begin_snapshot(&mut service);
    let ((mut host, mut client), sum_at_start) = (service, sum);
    while host.disk.log[0].0 < start {
        // Some keys have been read out by now, and some have not.
        client.send(&Some((sum as u32 * 7 % KEYS, NOTE_BYTES / 2)));
        for stored in [sum, sum + 1] {
            assert!(client.receive(&mut host).is_empty() && host.store());
            assert_eq!(sum_after_a_restart(&site, &host.disk), stored);
        }
        sum += 1;
        assert_eq!(client.answer(&mut host), Ok(sum));
    }
    assert!(sum - sum_at_start >= 10 && host.disk.log[0].0 == start);
    assert!(host.peak_heap < 9_500_000, "{} bytes for a state of 5 MB", host.peak_heap);

    // Without its last piece the snapshot lacks changes, whose own records a start passes over.
    for end in 1..host.disk.log.len() - 1 {
        let cut = Disk { log: host.disk.log[..end].to_vec(), ..host.disk.clone() };
        assert_refused(site.open::<Counters>(cut).end.unwrap(), "a whole snapshot");
    }
}

#[test]
fn requests_wait_for_the_whole_snapshot_of_a_service_that_makes_no_copy() {
    let mut site = Site::new::<Counters>();
    site.configuration.settings.set("copy", Some("no"));
    let mut service = launch(&site, Disk::default(), Purpose::Serve);
    let ((sum, start), (mut host, mut client)) = (begin_snapshot(&mut service), service);
    client.send(&Some((0, 0)));
    while host.disk.log[0].0 < start {
        assert!(client.receive(&mut host).is_empty() && host.store());
    }
    assert_eq!(client.answer(&mut host), Ok(sum + 1));
    assert_eq!(sum_after_a_restart(&site, &host.disk), sum + 1);
}

#[test]
fn snapshots_end_and_keep_the_log_in_proportion_while_every_record_is_full() {
    let site = Site::new::<Counters>().with_witness();
    let (mut host, _) = launch(&site, Disk::default(), Purpose::Serve);
    let mut clients: Vec<_> = (0..10).map(|_| host.connect(alice(&site))).collect();
    for (number, client) in (0..).zip(&mut clients) {
        (0..40).for_each(|turn| _ = client.send(&Some(((number + 10 * turn) % KEYS, NOTE_BYTES))));
    }
    let mut longest = 0;
    while host.step() {
        longest = longest.max(host.disk.log_bytes());
    }
    assert!(longest < 26_000_000, "{longest} bytes of log for a state of 5 MB");
    assert_eq!(sum_after_a_restart(&site, &host.disk), 400);
}

#[test]
fn a_rotation_during_a_snapshot_leaves_no_record_under_the_old_key() {
    let site = Site::new::<Counters>().with_witness();
    let mut service = launch(&site, Disk::default(), Purpose::Serve);
    let (mut owner, key) = prepare(&site, &mut service.0);
    let ((sum, _), (mut host, _)) = (begin_snapshot(&mut service), service);
    host.store();
    host.run();
    let last_under_old_key = host.disk.head().position + 1;
    owner.send_control(switch(key));
    host.run();
    host.release();
    owner.answer::<Rotated>(&mut host).unwrap();
    assert!(host.disk.log[0].0 > last_under_old_key);
    assert_eq!(sum_after_a_restart(&site, &host.disk), sum);
}

#[test]
fn a_replica_lets_another_write_between_its_pieces() {
    let site = Site::new::<Counters>();
    let mut first = launch(&site, Disk::default(), Purpose::Replicate);
    let ((sum, start), (mut writing, _)) = (begin_snapshot(&mut first), first);
    let (mut other, mut client) = launch(&site, writing.disk.clone(), Purpose::Replicate);
    for count in 1..=5 {
        assert!(is_writing_a_piece(&writing) && writing.store());
        other.disk = writing.disk.clone();
        assert_eq!(client.call(&mut other, &Some((count * 9, 10))), Ok(sum + u64::from(count)));
        assert_eq!(other.disk.log.len(), writing.disk.log.len() + 1, "it began a snapshot too");
        writing.disk = other.disk.clone();
        writing.run();
    }
    writing.release();
    assert_eq!(writing.disk.log[0].0, start);
    assert_eq!(sum_after_a_restart(&site, &writing.disk), sum + 5);
}

#[test]
fn a_replica_takes_over_from_a_stalled_snapshot_whose_writer_then_adds_nothing_to_the_new_one() {
    let site = Site::new::<Counters>();
    let mut first = launch(&site, Disk::default(), Purpose::Replicate);
    begin_snapshot(&mut first);
    let mut stalled = first.0;
    let mut second = launch(&site, stalled.disk.clone(), Purpose::Replicate);
    stalled.store();
    second.0.disk = stalled.disk.clone();
    let ((sum, start), (mut other, _)) = (begin_snapshot(&mut second), second);
    other.store();
    stalled.disk = other.disk.clone();
    stalled.run();
    assert!(stalled.ready && stalled.writes.is_empty());
    other.release();
    assert_eq!(other.disk.log[0].0, start);
    assert_eq!(sum_after_a_restart(&site, &other.disk), sum);
}

#[test]
fn a_rotation_drops_the_old_records_though_another_replica_begins_a_snapshot_and_dies() {
    let site = Site::new::<Counters>();
    let mut service = launch(&site, Disk::default(), Purpose::Replicate);
    let (mut owner, key) = prepare(&site, &mut service.0);
    let ((sum, _), (mut host, _)) = (begin_snapshot(&mut service), service);
    let old_keys = host.disk.sealed_keys.len();
    owner.send_control(switch(key));
    while host.disk.sealed_keys.len() == old_keys {
        host.run();
        assert!(host.store());
    }
    let last_under_old_key = host.disk.head().position;
    while !is_writing_a_piece(&host) {
        host.store();
        host.run();
    }
    host.store();

    let (mut other, mut client) = launch(&site, host.disk.clone(), Purpose::Replicate);
    other.hold_writes = true;
    client.send(&Some((0, 10)));
    other.run();
    other.store();
    other.run();
    assert!(is_writing_a_piece(&other) && other.store());
    host.disk = other.disk.clone();
    host.release();
    owner.answer::<Rotated>(&mut host).unwrap();
    assert!(host.disk.log[0].0 > last_under_old_key);
    assert_eq!(sum_after_a_restart(&site, &host.disk), sum + 1);
}
