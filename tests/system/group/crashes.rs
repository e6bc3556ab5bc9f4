//! The enclave behind its byte boundary, with a host that stops, stalls and lies.

use cloister_boundary::Event;
use cloister_group_enclave::{
    KeyService, limits,
    metadata::{Head, Signed, Summary},
    names::{Member, Names, Writer},
    protocol::{FromHost, Reply, Request, ToHost, Verb},
};
use cloister_runtime::{
    codec::{decode, encode},
    protocol::Control,
};
use cloister_seal::Bytes32;
use serde_bytes::Bytes;

use crate::testnet::{Client, Disk, Host, Received, Site};

pub type Enclave = Host<KeyService>;

/// Names that pack badly, so that a few fill the log.
pub fn long_names(count: usize) -> Vec<Names> {
    let (mut writer, filling) = (Writer::default(), "x".repeat(112));
    for number in 0..count {
        let name = format!("{number:08}{filling}{number:08}");
        writer.push(Member { name: name.as_bytes(), generation: 0 });
    }
    writer.finish()
}

pub fn list(names: &[&str]) -> Vec<Names> {
    vec![Names::of(names.iter().map(|name| Member { name: name.as_bytes(), generation: 0 }))]
}

pub fn ask(client: &mut Client<KeyService>, group: &str, verb: Verb, mut lists: Vec<Names>) {
    let (names, parts) = (lists.remove(0), lists.len() as u32);
    client.send(&Request::Change { group: group.into(), verb, names, parts, ticket: u128::MAX });
    lists
        .into_iter()
        .for_each(|names| _ = client.send(&Request::Part { ticket: u128::MAX, names }));
}

pub fn create(partition_size: u32) -> Verb {
    Verb::Create { partition_size, has_history: true }
}

/// Has the owner's revocation taken in the next call, and runs no further.
fn revoke(owner: &mut Client<KeyService>, name: &str, host: &mut Enclave) {
    owner.send_control(Control::Revoke {
        name: name.into(),
        issued_us: 1,
        now: host.now_ms() / 1000,
    });
    assert!(host.step());
}

/// Plays a store that takes everything, until nothing is left to do. Returns the heads.
pub fn publish(host: &mut Enclave) -> Vec<Summary> {
    let mut heads = Vec::new();
    while host.step() || !host.told.is_empty() {
        while let Some(message) = host.told.pop_front() {
            host.tell(&Event::Taken { cost: u32::MAX });
            if let ToHost::Head(bytes) = decode(&message).unwrap() {
                let summary = Head::unverified(&bytes).unwrap().summary;
                let done = encode(&FromHost::Published { group: summary.group.clone() });
                host.tell(&Event::Message(Bytes::new(&done)));
                heads.push(summary);
            }
        }
    }
    heads
}

fn refusals(client: &mut Client<KeyService>, host: &mut Enclave) -> Vec<String> {
    let refusal = |received| match received {
        Received::Refused(_, refusal) => Some(refusal.to_string()),
        _ => None,
    };
    client.receive(host).into_iter().filter_map(refusal).collect()
}

#[test]
fn a_crash_at_any_write_leaves_a_large_change_whole_or_undone_and_nothing_published_early() {
    let site = Site::new::<KeyService>();
    let mut host: Enclave = site.serve(Disk::default());
    let mut ada = host.connect(Some(site.grant("ada", "admin")));
    host.hold_writes = true;
    ask(&mut ada, "g", create(250), long_names(32_000));
    ada.exchange(&mut host);
    let mut disks = Vec::new();
    while host.told.is_empty() {
        disks.push(host.disk.clone());
        assert!(host.store(), "the change is stuck");
        host.run();
    }
    assert!(disks.last().unwrap().log[0].0 > 1, "no snapshot fell within the change");
    assert_eq!(publish(&mut site.serve(host.disk.clone()))[0].members, 32_000);

    assert!(disks.len() > 8);
    for disk in disks {
        let mut host: Enclave = site.serve(disk);
        assert!(publish(&mut host).is_empty());
        let mut ada = host.connect(Some(site.grant("ada", "admin")));
        ask(&mut ada, "g", create(1), list(&["a", "b"]));
        ada.exchange(&mut host);
        assert_eq!(publish(&mut host)[0].members, 2);
        assert!(
            matches!(&ada.receive(&mut host)[..], [Received::Reply(_, Reply::Changed(done))] if done.partitions == 2)
        );
    }
}

#[test]
fn a_revocation_that_a_crash_interrupts_ends_before_any_head_is_called_the_newest() {
    let site = Site::new::<KeyService>();
    let mut host: Enclave = site.serve(Disk::default());
    let mut ada = host.connect(Some(site.grant("ada", "admin")));
    for number in 0..80 {
        ask(&mut ada, &format!("g{number:02}"), create(2), list(&["a", "b"]));
        ada.exchange(&mut host);
        publish(&mut host);
    }
    let mut a = host.connect(Some(site.grant("a", "member")));
    revoke(&mut site.connect_owner(&mut host), "b", &mut host);
    assert!(host.store());
    let early = host.disk.clone();
    a.send(&Request::Head { group: "g79".into(), nonce: Bytes32::default(), known: None });
    let swept = |host: &mut Enclave| publish(host).iter().filter(|head| head.members == 1).count();
    assert_eq!(swept(&mut host), 80);
    assert!(host.disk != early, "the sweep fitted one record");
    assert_eq!(swept(&mut site.serve(early)), 80);
    let [Received::Reply(_, Reply::Head { head: Some(head), .. })] = &a.receive(&mut host)[..]
    else {
        panic!()
    };
    assert_eq!(Head::verify(head, &a.service_key()).unwrap().summary.members, 1);
}

#[test]
fn the_hosts_lies_and_a_revoked_administrators_change_have_no_effect() {
    let site = Site::new::<KeyService>();
    let mut host: Enclave = site.serve(Disk::default());
    let mut ada = host.connect(Some(site.grant("ada", "admin")));
    ask(&mut ada, "g", create(1), list(&["a"]));
    ada.exchange(&mut host);
    let before = publish(&mut host).remove(0);

    let failed = |group: &str| FromHost::Failed {
        group: group.into(),
        reason: "no".into(),
        needs_all: true,
    };
    let published = |group: &str| FromHost::Published { group: group.into() };
    let lies = [failed("g"), failed("x"), published("g"), published("x")].map(|lie| encode(&lie));
    for lie in lies.into_iter().chain([vec![], vec![1], vec![9; 999]]) {
        host.tell(&Event::Message(Bytes::new(&lie)));
    }
    let (mut owner, disk) = (site.connect_owner(&mut host), host.disk.clone());
    ask(&mut ada, "g", Verb::Add, long_names(500));
    while host.disk == disk {
        assert!(host.step());
    }
    revoke(&mut owner, "ada", &mut host);
    assert!(publish(&mut host).is_empty());
    assert_eq!(publish(&mut site.serve(host.disk.clone()))[0].log, before.log);
}

#[test]
fn waiting_requests_and_their_names_are_limited() {
    let site = Site::new::<KeyService>();
    let mut host: Enclave = site.serve(Disk::default());
    let unfinished = |ticket, names| Request::Change {
        group: "g".into(),
        verb: Verb::Add,
        names,
        parts: u32::MAX,
        ticket,
    };
    let mut clients = Vec::new();
    for admin in 0..=limits::WAITING / limits::UPLOADS_PER_NAME {
        let mut client = host.connect(Some(site.grant(&format!("admin{admin}"), "admin")));
        for ticket in 0..=limits::UPLOADS_PER_NAME {
            client.send(&unfinished((100 * admin + ticket) as u128, Names::default()));
        }
        let refused = refusals(&mut client, &mut host);
        match admin {
            ..511 => {
                assert_eq!(refused, ["there can be at most 16 unfinished changes of one name"])
            }
            _ => assert!(
                refused.len() == [1, 17][admin - 511] && refused[0].contains("8192 requests")
            ),
        }
        clients.push(client);
    }

    let (mut sent, mut ada) = (0, clients.swap_remove(0));
    for names in long_names(560_000) {
        sent += names.packed_len();
        ada.send(&Request::Part { ticket: 0, names });
        if let Some(refusal) = refusals(&mut ada, &mut host).pop() {
            assert!(
                refusal.contains("one name's") && sent > limits::WAITING_BYTES_PER_NAME - (1 << 20)
            );
            // Nothing of all that keeps out a small change.
            ask(&mut ada, "g", create(1), list(&["a"]));
            ada.exchange(&mut host);
            return assert_eq!(publish(&mut host)[0].members, 1);
        }
    }
    panic!("{sent} bytes were taken");
}

#[test]
fn the_waiting_changes_of_all_names_hold_192_mib() {
    let site = Site::new::<KeyService>();
    let mut host: Enclave = site.serve(Disk::default());
    let (lists, mut sent, mut clients) = (long_names(450_000), 0, Vec::new());
    for ticket in 0..4 {
        clients.push(host.connect(Some(site.grant(&format!("admin{ticket}"), "admin"))));
        let (admin, names) = (clients.last_mut().unwrap(), Names::default());
        let (group, verb) = ("g".into(), Verb::Add);
        admin.send(&Request::Change { group, verb, names, parts: u32::MAX, ticket });
        for names in lists.iter().cloned() {
            sent += names.packed_len();
            admin.send(&Request::Part { ticket, names });
            if let Some(refusal) = refusals(admin, &mut host).pop() {
                assert!(refusal.contains("all waiting changes"), "{refusal}");
                return assert!(sent.abs_diff(192 << 20) < 256 << 10, "{sent}");
            }
        }
    }
    panic!("{sent} bytes were taken");
}

#[test]
fn changes_are_refused_while_over_64_mib_wait_for_the_store() {
    let site = Site::new::<KeyService>();
    let mut host: Enclave = site.serve(Disk::default());
    let (mut ada, lists) = (host.connect(Some(site.grant("ada", "admin"))), long_names(16_000));
    let size = lists.iter().map(Names::packed_len).sum::<usize>();
    let mut change = |number: usize, host: &mut Enclave| {
        ask(&mut ada, &format!("g{number}"), create(250), lists.clone());
        refusals(&mut ada, host).pop()
    };
    let (taken, refusal) = (0..40).find_map(|n| Some((n, change(n, &mut host)?))).unwrap();
    assert!(refusal.contains("wait for the store"), "{refusal}");
    assert!((taken * size).abs_diff(64 << 20) <= size, "{taken} changes of {size} bytes");
    assert_eq!(publish(&mut host).len(), taken);
    assert_eq!(change(taken, &mut host), None);
}
