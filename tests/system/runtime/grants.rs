//! Who gets in, for how long, and where a sealed key opens.

use cloister_attest::{Grant, SigningKey, issue_grant};
use cloister_boundary::Purpose;
use cloister_runtime::{Tally, platform::NativePlatform, protocol::Control, tls::Credentials};

use super::{Client, Disk, Host, Reply, Request, alice, assert_unusable, serve, site};
use crate::testnet::{CREATED, DAY, Machine, Received, Site, assert_refused};

#[track_caller]
fn assert_kept_out(host: &mut Host, grant: Option<Credentials>, reason: &str) {
    assert_refused(host.connect(grant).call(host, &Request::Get("k".into())), reason);
}

fn for_a_minute(site: &Site) -> Option<Credentials> {
    Some(site.issue(&Grant::new("bob", vec!["member".into()], None, 1, CREATED + 60)))
}

#[test]
fn only_this_owners_grant_with_the_role_and_its_key_gets_in() {
    let (ours, theirs) = (site(), site());
    let (mut host, _) = serve(&ours, Disk::default());
    assert_kept_out(&mut host, None, "none was shown");
    assert_kept_out(&mut host, alice(&theirs), "not signed by this service's owner");
    assert_kept_out(&mut host, Some(ours.grant("bob", "guest")), "lacks the role `member`");

    let grant = Grant::new("alice", vec!["member".into()], None, 1, CREATED + DAY);
    let [holder, thief] = [(); 2].map(|()| SigningKey::generate().unwrap());
    let copied = issue_grant(&ours.owner, &holder.public_key(), &grant).unwrap();
    let mut client = Client::binary(host.accept(), Credentials::new(vec![copied], &thief).ok());
    client.send(&Request::put("k", "v"));
    host.run();
    client.read();
    host.run();
    assert!(client.is_closed() && host.disk.log.len() == 1);
}

#[test]
fn only_the_owner_gets_a_report_and_by_default_it_is_empty() {
    let site = site();
    let (mut host, mut alice) = serve(&site, Disk::default());
    assert_refused(alice.control::<Vec<Tally>>(&mut host, Control::Report), "only the owner");
    let mut owner = site.connect_owner(&mut host);
    assert_eq!(owner.control::<Vec<Tally>>(&mut host, Control::Report).unwrap(), []);
}

#[test]
fn a_grant_ends_on_time_even_on_an_open_connection() {
    let site = site();
    let (mut host, _) = serve(&site, Disk::default());
    let mut bob = host.connect(for_a_minute(&site));
    bob.send(&Request::Watch);
    host.advance(60_000);
    assert_eq!(bob.get(&mut host, "k"), None);
    host.advance(1000);
    assert_refused(bob.answer::<Reply>(&mut host), "has expired");
    assert!(bob.is_closed());
    assert_kept_out(&mut host, for_a_minute(&site), "has expired");
}

#[test]
fn an_open_connection_takes_a_renewal_that_changes_only_the_dates() {
    let (site, foreign) = (site(), site());
    let (mut host, _) = serve(&site, Disk::default());
    let [key, other_key] = [(); 2].map(|()| SigningKey::generate().unwrap());
    let issue = |by: &Site, key: &SigningKey, change: fn(&mut Grant)| {
        let mut grant = Grant::new("bob", vec!["member".into()], None, 2, CREATED + DAY);
        change(&mut grant);
        issue_grant(&by.owner, &key.public_key(), &grant).unwrap()
    };
    let first = issue(&site, &key, |grant| grant.expires = CREATED + 60);
    let mut bob = host.connect(Credentials::new(vec![first], &key).ok());
    let mut renew = |grant: Vec<u8>| bob.control::<()>(&mut host, Control::Renew(grant.into()));
    let differs = "another name, key, role or scope";
    assert_refused(renew(issue(&site, &other_key, |_| {})), differs);
    assert_refused(renew(issue(&site, &key, |grant| grant.name = "eve".into())), differs);
    assert_refused(renew(issue(&site, &key, |grant| grant.roles.push("admin".into()))), differs);
    assert_refused(renew(issue(&site, &key, |grant| grant.scope = Some("x".into()))), differs);
    assert_refused(renew(issue(&site, &key, |grant| grant.expires = CREATED - 1)), "has expired");
    assert_refused(renew(issue(&foreign, &key, |_| {})), "not signed by this service's owner");
    renew(issue(&site, &key, |_| {})).unwrap();
    host.advance(61_000);
    assert_eq!(bob.get(&mut host, "k"), None);
}

#[test]
fn a_clock_that_is_set_back_stays_above_the_owners_time_even_after_a_restart() {
    let site = site();
    let (mut host, _) = serve(&site, Disk::default());
    host.set_clock(0);
    let long_gone = Grant::new("bob", vec!["member".into()], None, 1, CREATED - 1);
    assert_kept_out(&mut host, Some(site.issue(&long_gone)), "has expired");
    host.set_clock((CREATED + 61) * 1000);
    site.revoke(&mut host, "carol").unwrap();
    host.set_clock(CREATED * 1000);
    assert_kept_out(&mut host, for_a_minute(&site), "has expired");
    assert_kept_out(&mut site.serve(host.disk), for_a_minute(&site), "has expired");
}

#[test]
fn one_wrong_clock_does_not_end_grants_for_good() {
    let site = site();
    let (mut host, _) = serve(&site, Disk::default());
    let mistaken = Control::Revoke { name: "carol".into(), issued_us: 1, now: u64::MAX };
    site.connect_owner(&mut host).control::<()>(&mut host, mistaken).unwrap();
    host.set_clock((CREATED + 100 * DAY) * 1000);
    host.connect(alice(&site)).put(&mut host, "k", "v");
    host.set_clock(CREATED * 1000);
    host.connect(for_a_minute(&site)).put(&mut host, "k", "w");
}

#[test]
fn a_host_that_stops_its_clock_cannot_keep_a_grant_past_the_witnesss_time() {
    let site = site().with_witness();
    let (mut host, _) = serve(&site, Disk::default());
    let mut bob = host.connect(for_a_minute(&site));
    bob.put(&mut host, "k", "v");
    site.witness.as_ref().unwrap().advance(61_000);
    assert_refused(bob.call(&mut host, &Request::Get("k".into())), "has expired");
    assert_kept_out(&mut site.serve(host.disk), for_a_minute(&site), "has expired");
}

#[test]
fn an_idle_service_s_time_goes_on_while_its_host_s_clock_is_behind_the_witness_s() {
    let site = site().with_witness();
    let ((mut host, _), witness) = (serve(&site, Disk::default()), site.witness.clone().unwrap());
    let mut bob = host.connect(for_a_minute(&site));
    witness.advance(30_000);
    bob.put(&mut host, "k", "v");
    witness.advance(31_000);
    host.advance(3_000);
    bob.exchange(&mut host);
    assert!(bob.is_closed());
}

#[test]
fn a_revocation_drops_queued_output_lasts_and_spares_a_later_grant() {
    let site = site();
    let (mut host, mut unannounced) = serve(&site, Disk::default());
    let mut bob = host.connect(Some(site.grant("bob", "member")));
    host.window = 1000;
    let mut watcher = host.connect(alice(&site));
    watcher.send(&Request::Watch);
    host.run();
    for value in ["a", "b", "c"] {
        bob.put(&mut host, "k", &value.repeat(5000));
    }
    site.revoke(&mut host, " Alice").unwrap();
    // The message that had begun to leave must end, for the reason to be readable.
    let received = watcher.receive(&mut host);
    let [Received::Item(..), Received::Goodbye(reason)] = &received[..] else {
        panic!("{}", received.len())
    };
    assert!(reason.message().contains("was revoked") && watcher.is_closed());
    assert_refused(unannounced.call(&mut host, &Request::Ping), "was revoked");
    assert_eq!(bob.call(&mut host, &Request::CountOpen), Ok(Reply::Count(0)));

    (0..5).for_each(|_| bob.put(&mut host, "k", &"v".repeat(300_000)));
    assert!(host.disk.log[0].0 > 5, "the revocation is now in a snapshot only");
    let mut host = site.serve(host.disk);
    assert_kept_out(&mut host, alice(&site), "was revoked");
    let later = Grant::new("alice", vec!["member".into()], None, 2, CREATED + DAY);
    host.connect(Some(site.issue(&later))).put(&mut host, "k", "v");
}

#[test]
fn a_revocation_is_confirmed_only_once_it_is_durable_and_an_older_one_does_not_undo_it() {
    let site = site();
    let (mut host, _) = serve(&site, Disk::default());
    host.hold_writes = true;
    let owners = [5, 0].map(|issued_us| {
        let mut owner = site.connect_owner(&mut host);
        owner.send_control(Control::Revoke { name: "alice".into(), issued_us, now: CREATED });
        assert_eq!(owner.receive(&mut host), []);
        owner
    });
    host.release();
    for mut owner in owners {
        assert_eq!(owner.answer(&mut host), Ok(()));
    }
    assert_kept_out(&mut host, alice(&site), "was revoked");
}

#[test]
fn only_the_owners_own_key_can_revoke() {
    let site = site();
    let (mut host, mut client) = serve(&site, Disk::default());
    for grant in [None, alice(&site), Some(site.grant("owner", "owner"))] {
        let revoke = Control::Revoke { name: "alice".into(), issued_us: 9, now: CREATED };
        assert_refused(host.connect(grant).control::<()>(&mut host, revoke), "only the owner");
    }
    assert_refused(super::site().revoke(&mut host, "alice"), "not signed by this service's owner");
    assert_eq!((client.get(&mut host, "k"), host.disk.log.len()), (None, 1));
}

#[test]
fn a_sealed_key_opens_only_for_its_configuration_build_signer_mode_and_cpu() {
    let site = site();
    let disk = serve(&site, Disk::default()).0.disk;
    let mut other = site.clone();
    other.configuration.settings = [("k", "v")].into_iter().collect();
    assert_unusable(&other, &disk, "sealed to another configuration");
    assert_unusable(&site.clone().with_witness(), &disk, "sealed to another configuration");

    // The label is in the clear, so a host can rewrite it to suit.
    let (mut relabelled, hash) = (disk.clone(), other.configuration.hash().0);
    relabelled.sealed_keys.values_mut().for_each(|key| key[1..33].copy_from_slice(&hash));
    assert_unusable(&other, &relabelled, "or is damaged");

    let refused = |change: fn(&mut NativePlatform), reason| {
        let host: Host = site.launch(Machine::default().with(change), disk.clone(), Purpose::Serve);
        host.assert_failed(reason);
        assert!(host.disk == disk);
    };
    refused(|machine| machine.identity.mrenclave.0[0] ^= 1, "another build");
    refused(|machine| machine.identity.mrsigner.0[0] ^= 1, "another build");
    refused(|machine| machine.identity.product += 1, "another build");
    refused(|machine| machine.identity.version += 1, "another build");
    refused(|machine| machine.identity.debug = true, "another build");
    refused(|machine| machine.cpu = "other".into(), "another CPU");
}

#[test]
fn a_key_sealed_before_a_cpu_update_is_sealed_again_once() {
    let site = site().with_witness();
    let (mut host, mut client) = serve(&site, Disk::default());
    client.put(&mut host, "k", "v");
    let updated = Machine { patch_level: 2, ..Machine::default() };
    let restart = |disk| site.launch(updated.clone(), disk, Purpose::Serve);
    let host: Host = restart(restart(host.disk).disk);
    let mut disk = host.disk;
    assert!(disk.sealed_keys.remove("").is_some() && disk.sealed_keys.len() == 1);
    assert_unusable(&site, &disk, "another CPU");
    let mut host = restart(disk);
    assert_eq!(host.connect(alice(&site)).get(&mut host, "k").unwrap(), "v");
}
