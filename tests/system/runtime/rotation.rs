//! A rotation shuts out whoever has the old root key, wherever the host crashes and whatever it
//! pairs with what.

use cloister_attest::PublicKey;
use cloister_boundary::Purpose;
use cloister_runtime::{
    Refusal, Service,
    approval::Approval,
    capabilities::keys::{MAX_ROTATIONS, Succession},
    codec::{decode, encode},
    protocol::{Control, Head, Rotate, Rotated},
    recovery::Kit,
    witness::{SignedStatement, Standing},
};
use cloister_seal::{Bytes32, combine};
use cloister_share_enclave::{Shield, protocol as share};
use serde_bytes::ByteBuf;

use super::{
    Disk, Store, alice, assert_unusable,
    recovery::{Holders, in_epoch},
    serve, site,
};
use crate::{
    testnet::{CREATED, Client, DAY, Host, Machine, Site, assert_refused},
    thief::Thief,
};

pub fn switch(service_key: Bytes32) -> Control {
    Control::Rotate(Rotate::Switch { service_key, now: CREATED, overlap_until: CREATED + DAY })
}

pub fn prepare<S: Service>(site: &Site, host: &mut Host<S>) -> (Client<S>, Bytes32) {
    let mut owner = site.connect_owner(host);
    let key = owner.control(host, Control::Rotate(Rotate::Prepare { change: None })).unwrap();
    (owner, key)
}

#[track_caller]
pub fn rotate<S: Service>(site: &Site, host: &mut Host<S>) -> Bytes32 {
    let (mut owner, key) = prepare(site, host);
    owner.control::<Rotated>(host, switch(key)).unwrap();
    key
}

/// Has `host` ask `donor` for the root of `service_key`, with the owner's approval.
fn fetch<S: Service>(
    site: &Site,
    host: &mut Host<S>,
    donor: &mut Host<S>,
    service_key: Bytes32,
) -> Result<(), Refusal> {
    let sign = |approval: Approval| approval.sign(&site.owner).unwrap();
    fetch_with(site, host, donor, service_key, sign)
}

/// The same from a peer with no grant, whose approval `authorise` encodes.
pub fn fetch_with<S: Service>(
    site: &Site,
    host: &mut Host<S>,
    donor: &mut Host<S>,
    service_key: Bytes32,
    authorise: impl Fn(Approval) -> Vec<u8>,
) -> Result<(), Refusal> {
    let (mut owner, configuration) = (host.connect(None), site.configuration.hash());
    let joiner = PublicKey::of_certificate(owner.certificate()).unwrap();
    let approval = authorise(Approval { configuration, service_key, joiner, at: CREATED }).into();
    owner.send_control(Control::Rotate(Rotate::Fetch { from: "donor".into(), approval }));
    host.run();
    let Some(dialled) = host.dialled.take() else { return owner.answer(host) };
    let (near, far) = (host.open(dialled), donor.accept());
    for _ in 0..4 {
        host.run();
        far.borrow_mut().to_enclave.extend(near.borrow_mut().take());
        donor.run();
        if S::CAPABILITIES.has_replicas() {
            host.disk.log = donor.disk.log.clone();
        }
        near.borrow_mut().to_enclave.extend(far.borrow_mut().take());
    }
    owner.answer(host)
}

impl Holders {
    /// The first two put their shares of this kit together.
    pub fn conspire(&self, site: &Site, kit: &[u8]) -> Thief {
        let kit = Kit::read(kit, &site.configuration).unwrap();
        let share = |at: usize| self.0[at].open(&kit.context().0, &kit.shares[at].wrapped).unwrap();
        Thief(combine(&[share(0), share(1)]).unwrap())
    }
}

/// Whether the thief finds `text` in any record.
pub fn reads(thief: &Thief, disk: &Disk, text: &str) -> bool {
    let mut opened = disk.log.iter().filter_map(|(position, record)| thief.read(*position, record));
    opened.any(|plain| plain.windows(text.len()).any(|window| window == text.as_bytes()))
}

#[test]
fn old_shares_open_nothing_after_a_rotation_and_new_ones_restore_everything() {
    let mut site = site().with_witness();
    let holders = Holders::of(&mut site);
    let (mut host, mut client) = serve(&site, Disk::default());
    client.put(&mut host, "old", "written before");
    let (thief, before) = (holders.conspire(&site, &host.disk.kit), host.disk.clone());
    assert!(
        reads(&thief, &before, "written before") && thief.service_key() == client.service_key()
    );

    let key = rotate(&site, &mut host);
    client.put(&mut host, "new", "written afterwards");
    assert!(host.disk.log.iter().all(|(position, record)| thief.read(*position, record).is_none()));
    assert!(reads(&holders.conspire(&site, &host.disk.kit), &host.disk, "written afterwards"));
    let mut newcomer = host.connect(None);
    let keys: Succession = newcomer.control(&mut host, Control::Succession).unwrap();
    assert_eq!(keys.keys().collect::<Vec<_>>(), [thief.service_key(), key]);
    assert!(keys.is_genuine() && newcomer.service_key() == key);

    let other = || Machine::default().with(|machine| machine.cpu = "other".into());
    let with_old_kit =
        holders.recover(&site, other(), &Disk { kit: before.kit, ..host.disk.clone() });
    site.launch::<Store>(other(), with_old_kit, Purpose::Serve)
        .assert_failed("has missed a rotation");
    let mut host =
        site.launch(other(), holders.recover(&site, other(), &host.disk), Purpose::Serve);
    let mut client = host.connect(alice(&site));
    assert_eq!(client.get(&mut host, "old").unwrap(), "written before");
    assert_eq!(client.get(&mut host, "new").unwrap(), "written afterwards");
}

#[test]
fn a_crash_at_any_point_leaves_a_state_that_this_machine_and_the_holders_can_open() {
    let mut outcomes = Vec::new();
    for steps in 0.. {
        let mut site = site().with_witness();
        let holders = Holders::of(&mut site);
        let (mut host, mut client) = serve(&site, Disk::default());
        client.put(&mut host, "k", "v");
        let (mut owner, key) = prepare(&site, &mut host);
        owner.send_control(switch(key));
        // Each step stores at most one write, and asks the witness at most once.
        let is_over = (0..steps).any(|_| !host.step());
        let recovered = holders.recover(&site, Machine::default(), &host.disk);
        let verified: Host<Store> = site.launch(Machine::default(), recovered, Purpose::Verify);
        assert!(verified.end.unwrap().unwrap().contains("has seen nothing newer"), "{steps}");

        let (mut host, mut client) = serve(&site, host.disk);
        assert_eq!(client.get(&mut host, "k").unwrap(), "v");
        outcomes.push(client.service_key() == key);
        assert_eq!(rotate(&site, &mut host), serve(&site, host.disk).1.service_key());
        if is_over {
            break;
        }
    }
    assert!(outcomes.is_sorted() && !outcomes[1] && outcomes[outcomes.len() - 2], "{outcomes:?}");
}

#[test]
fn only_the_owner_rotates_and_only_to_the_key_that_this_run_has_just_made() {
    let site = site();
    let (mut host, mut client) = serve(&site, Disk::default());
    let ((_, dropped), (mut owner, key)) = (prepare(&site, &mut host), prepare(&site, &mut host));
    for mut other in [host.connect(None), host.connect(alice(&site))] {
        for step in [Control::Rotate(Rotate::Prepare { change: None }), switch(key)] {
            assert_refused(other.control::<()>(&mut host, step), "only the owner");
        }
    }
    assert_refused(owner.control::<()>(&mut host, switch(dropped)), "has not prepared");
    let old_log = host.disk.log.clone();
    assert_eq!(owner.control::<Rotated>(&mut host, switch(key)).unwrap().generation, 1);
    client.put(&mut host, "k", "v");

    // An old log may be forged. The new sealed key must not give it the new service key.
    let [(mut paired, reader), (mut other, _)] =
        [(); 2].map(|()| serve(&site, Disk { log: old_log.clone(), ..host.disk.clone() }));
    assert_eq!(reader.service_key(), client.service_key());
    let refused = site.connect_owner(&mut paired).control::<()>(&mut paired, switch(key));
    assert_refused(refused, "has not prepared");
    assert_refused(fetch(&site, &mut other, &mut paired, key), "another service key");
    fetch(&site, &mut paired, &mut host, key).unwrap();
    let refused = site.connect_owner(&mut paired).control::<()>(&mut paired, switch(key));
    assert_refused(refused, "has not prepared");
}

#[test]
fn the_old_key_can_neither_extend_the_log_nor_move_the_witness() {
    let mut site = site().with_witness();
    let holders = Holders::of(&mut site);
    let (mut host, _) = serve(&site, Disk::default());
    let (thief, before) = (holders.conspire(&site, &host.disk.kit), host.disk.clone());
    // Asks the witness to begin an epoch under the thief's key, and gives what it then holds.
    let seize = |site: &Site| {
        let (service, from) = (site.configuration.lineage(), None::<Standing>);
        let to = Standing { service_key: thief.service_key(), epoch: 9, head: Head::default() };
        let signature = thief.sign("cloister witness advance 1", &encode(&(service, from, to)));
        let question = (service, Bytes32::default(), Some((from, to, ByteBuf::from(signature))));
        let answer = site.witness.as_ref().unwrap().ask(&encode(&question));
        decode::<SignedStatement>(&answer).unwrap().statement.standing.unwrap()
    };
    assert_eq!(seize(&site.clone().with_witness()).epoch, 9);

    let key = rotate(&site, &mut host);
    assert_eq!(seize(&site), Standing { service_key: key, epoch: 0, head: host.disk.head() });
    assert_unusable(&site, &before, "has missed a rotation");
    assert_unusable(&site, &Disk { log: before.log, ..host.disk.clone() }, "this state is stale");

    let (mut extended, Head { position, hash }) = (host.disk.clone(), host.disk.head());
    let record = encode(&(hash, 7_u64, 0_u64, 0_u64, 0_u8, ByteBuf::new()));
    let sealed = thief.log_key().seal(&(position + 1).to_le_bytes(), &record).unwrap();
    extended.log.push((position + 1, sealed));
    assert_unusable(&site, &extended, "was altered");
    let present = holders.conspire(&site, &host.disk.kit).log_key();
    extended.log.last_mut().unwrap().1 =
        present.seal(&(position + 1).to_le_bytes(), &record).unwrap();
    serve(&site, extended);
}

#[test]
fn going_back_to_a_backup_from_before_a_rotation_keeps_the_new_key() {
    let mut site = site().with_witness();
    let holders = Holders::of(&mut site);
    let (mut host, mut client) = serve(&site, Disk::default());
    client.put(&mut host, "k", "agreed");
    let (thief, backup) = (holders.conspire(&site, &host.disk.kit), host.disk.clone());
    let key = rotate(&site, &mut host);
    client.put(&mut host, "k", "later");

    let next = in_epoch(&site, 1, backup.head());
    assert_unusable(
        &next,
        &holders.recover(&next, Machine::default(), &backup),
        "has missed a rotation",
    );
    let start = holders.recover(&next, Machine::default(), &Disk { kit: host.disk.kit, ..backup });
    let (mut host, mut client) = serve(&next, start);
    assert_eq!(
        (client.get(&mut host, "k").unwrap().as_str(), client.service_key()),
        ("agreed", key)
    );
    client.put(&mut host, "k", "written afterwards");
    assert!(!reads(&thief, &host.disk, "written afterwards"));
    serve(&next, host.disk);
}

#[test]
fn a_replica_follows_to_a_fetched_key_and_one_without_it_stops() {
    for site in [Site::new::<Shield>(), Site::new::<Shield>().with_witness()] {
        let launch = |disk| site.launch::<Shield>(Machine::default(), disk, Purpose::Replicate);
        let mut first = launch(Disk::default());
        let [mut second, mut left_out] = [(); 2].map(|()| launch(first.disk.clone()));
        let (mut owner, key) = prepare(&site, &mut first);
        fetch(&site, &mut second, &mut first, key).unwrap();
        owner.control::<Rotated>(&mut first, switch(key)).unwrap();

        for replica in [&mut second, &mut left_out] {
            replica.disk.log = first.disk.log.clone();
            replica.advance(2_000);
        }
        left_out.assert_failed("has missed a rotation");
        let mut admin = second.connect(Some(site.grant("ada", "admin")));
        admin.send(&share::Request::Create {
            group: "g".into(),
            linear: false,
            pad: 1,
            keeps_keys: false,
        });
        assert_eq!((admin.receive(&mut second).len(), admin.service_key()), (1, key));
        assert_eq!(launch(second.disk).connect(None).service_key(), key);
    }
}

#[test]
fn a_key_is_not_fetched_from_a_twin_of_the_service() {
    let site = site();
    let [(mut host, _), (mut twin, _)] = [(); 2].map(|()| serve(&site, Disk::default()));
    let (_, key) = prepare(&site, &mut twin);
    assert_refused(fetch(&site, &mut host, &mut twin, key), "does not follow the one");
    assert_eq!(host.disk.sealed_keys.len(), 1);
}

#[test]
fn the_201st_rotation_is_refused_and_the_state_still_opens_and_moves() {
    let mut site = site();
    let holders = Holders::of(&mut site);
    let (mut host, mut client) = serve(&site, Disk::default());
    client.put(&mut host, "k", "v");
    let (mut first, _) = serve(&site, host.disk.clone());
    let key = (0..MAX_ROTATIONS).fold(Bytes32::default(), |_, _| rotate(&site, &mut host));
    let refused = site
        .connect_owner(&mut host)
        .control::<()>(&mut host, Control::Rotate(Rotate::Prepare { change: None }));
    assert_refused(refused, "at most 200 times");
    fetch(&site, &mut first, &mut host, key).unwrap();
    for disk in [holders.recover(&site, Machine::default(), &host.disk), host.disk] {
        let (mut host, mut client) = serve(&site, disk);
        assert_eq!(
            (client.get(&mut host, "k").unwrap().as_str(), client.service_key()),
            ("v", key)
        );
    }
}
