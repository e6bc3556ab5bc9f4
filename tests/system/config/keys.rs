//! A root key comes from, and goes to, only those whom the present configuration allows.

use cloister_attest::{PublicKey, SigningKey};
use cloister_boundary::Purpose;
use cloister_runtime::{
    Answer, Capabilities, Outbox, Peer, Refusal, Service, Settings,
    approval::Approval,
    change::{Change, Edit},
    codec::{decode, encode},
    configuration::Epoch,
    protocol::{Control, Rotate, Rotated},
    recovery::Kit,
    witness::Question,
};
use cloister_seal::Bytes32;
use serde_bytes::Bytes;

use super::approved;
use super::rig::{self, Rig, holders, new_holder, set};
use crate::{
    runtime::rotation::{fetch_with, rotate},
    state::site::{self, list},
    support::Party,
    testnet::{CREATED, Disk, Host, Machine, Site, assert_refused},
};

/// A router that says whether it can open the generation that it is asked for.
struct Router;

impl Service for Router {
    const SYSTEM: &'static str = "total";
    const CAPABILITIES: Capabilities<Self> =
        Capabilities::NONE.cluster(|_, _, _, _| Ok(()), |_, _| Ok(()));
    type Request = u32;
    type Reply = bool;
    type Change = ();

    fn new(_: &Settings) -> Result<Self, Refusal> {
        Ok(Self)
    }

    fn handle(
        &mut self,
        _: &Peer,
        generation: u32,
        out: &mut Outbox<'_, Self>,
    ) -> Result<Answer<Self::Reply>, Refusal> {
        Ok(Answer::Now(out.keys().cluster_secret_of(generation, "x").is_some()))
    }

    fn apply(&mut self, (): ()) {}

    fn snapshot(&self) -> impl Iterator<Item = ()> {
        None.into_iter()
    }
}

/// The first router, running, and the site of the second.
fn cluster() -> (Rig, Host<Router>, Site) {
    let mut rig = Rig::new(true, false);
    rig.site.configuration.settings.set("router", Some("1"));
    rig.present = rig.site.configuration.clone();
    let mut second = rig.site.clone();
    second.configuration.settings.set("router", Some("2"));
    let first = rig.site.serve(Disk::default());
    (rig, first, second)
}

fn after(site: &Site, change: &Change) -> Site {
    let mut site = site.clone();
    site.configuration.push(change.clone());
    site
}

fn without_a_holder(rig: &Rig) -> Change {
    rig.approved(&[holders(2, &rig.holders[1..])])
}

fn send<S: Service>(host: &mut Host<S>, change: &Change) {
    host.connect(None).control::<()>(host, Control::Change(encode(change).into())).unwrap();
    host.run();
}

fn prepare<S: Service>(site: &Site, host: &mut Host<S>, change: Option<&Change>) -> Bytes32 {
    let step = Rotate::Prepare { change: change.map(|change| encode(change).into()) };
    site.connect_owner(host).control(host, Control::Rotate(step)).unwrap()
}

fn switch(service_key: Bytes32) -> Control {
    Control::Rotate(Rotate::Switch { service_key, now: CREATED, overlap_until: CREATED })
}

/// The disk of a new enclave that has asked `donor` for a key.
fn join<S: Service>(
    site: &Site,
    donor: &mut Host<S>,
    service_key: Bytes32,
    authorise: impl Fn(Approval) -> Vec<u8>,
) -> Result<Disk, Refusal> {
    let mut host: Host<S> =
        site.launch(Machine::default(), Disk::default(), Purpose::Join { from: "donor" });
    let mut client = host.connect(None);
    let joiner = PublicKey::of_certificate(client.certificate()).unwrap();
    let configuration = site.configuration.hash();
    let approval = authorise(Approval { configuration, service_key, joiner, at: CREATED });
    client.send_control(Control::Approve(approval.into()));
    host.run();
    let (near, far) = (host.open(host.dialled.unwrap()), donor.accept());
    for _ in 0..4 {
        host.run();
        far.borrow_mut().to_enclave.extend(near.borrow_mut().take());
        donor.run();
        near.borrow_mut().to_enclave.extend(far.borrow_mut().take());
    }
    client.answer::<u8>(&mut host).map(|_| host.disk)
}

fn join_present(site: &Site, donor: &mut Host<Router>) -> Disk {
    let key = donor.connect(None).service_key();
    join(site, donor, key, |approval| approval.sign(&site.owner).unwrap()).unwrap()
}

fn opens(host: &mut Host<Router>, generation: u32) -> Result<bool, Refusal> {
    host.connect(None).call(host, &generation)
}

#[test]
fn an_owner_who_is_kept_out_cannot_choose_where_a_new_enclave_gets_its_key() {
    let rig = Rig::new(false, false);
    let wider = Edit::Platforms { statuses: ["OutOfDate".into()].into(), advisories: None };
    for (edit, reason) in [(holders(1, [&new_holder()]), "name holders"), (wider, "more platforms")]
    {
        let site = after(&rig.site, &rig.approved(&[edit]));
        for purpose in [Purpose::Join { from: "donor" }, Purpose::Recover { kit: Bytes::new(&[]) }]
        {
            let host: rig::Host = site.launch(Machine::default(), Disk::default(), purpose);
            host.assert_failed(reason);
        }
    }
}

#[test]
fn a_router_begins_its_log_only_under_the_history_of_its_key() {
    let (rig, mut first, second) = cluster();
    let (early, change) = (join_present(&second, &mut first), without_a_holder(&rig));
    let key = prepare(&rig.site, &mut first, Some(&change));
    send(&mut first, &change);
    let changed = after(&second, &change);
    let late = join_present(&changed, &mut first);

    second.open::<Router>(late.clone()).assert_failed("no root key yet");
    let wiped = Disk { sealed_keys: first.disk.sealed_keys.clone(), ..Disk::default() };
    rig.site.open::<Router>(wiped).assert_failed("no root key yet");
    let mut router = changed.serve::<Router>(late);
    assert_eq!((router.connect(None).service_key(), opens(&mut router, 1)), (key, Ok(true)));
    assert_refused(opens(&mut changed.serve(early), 0), "needs a new root key");
}

#[test]
fn the_key_of_a_change_serves_a_router_only_once_it_has_that_change() {
    let (rig, mut first, site) = cluster();
    let mut second = site.serve::<Router>(join_present(&site, &mut first));
    let change = without_a_holder(&rig);
    let key = prepare(&rig.site, &mut first, Some(&change));
    let by_owner = |approval: Approval| approval.sign(&site.owner).unwrap();
    let by_change = |approval: Approval| approval.for_change(&change);
    let fetched = fetch_with(&site, &mut second, &mut first, key, by_owner);
    assert_refused(fetched, "made for another configuration");
    assert_refused(
        join(&site, &mut first, key, by_change).map(drop),
        "lacks the key that is in use",
    );
    fetch_with(&site, &mut second, &mut first, key, by_change).unwrap();

    for host in [&mut first, &mut second] {
        let old_log = host.disk.log.clone();
        assert_eq!(opens(host, 1), Ok(false));
        let switched = site.connect_owner(host).control::<Rotated>(host, switch(key));
        assert_refused(switched, "has not prepared");
        send(host, &change);
        assert_eq!((host.connect(None).service_key(), opens(host, 1)), (key, Ok(true)));
        host.disk.log = old_log;
    }
    assert_eq!(opens(&mut site.serve(second.disk), 1), Ok(false));
}

#[test]
fn a_stranger_who_shows_a_change_cannot_have_a_router_make_a_second_key_for_it() {
    let (rig, mut first, site) = cluster();
    let mut second = site.serve::<Router>(join_present(&site, &mut first));
    let change = without_a_holder(&rig);
    let key = prepare(&rig.site, &mut first, Some(&change));
    assert_eq!(prepare(&rig.site, &mut first, Some(&change)), key);
    fetch_with(&site, &mut second, &mut first, key, |approval| approval.for_change(&change))
        .unwrap();
    send(&mut first, &change);
    let again = Control::Rotate(Rotate::Prepare { change: Some(encode(&change).into()) });
    let made = second.connect(None).control::<Bytes32>(&mut second, again);
    assert_refused(made, "has another router's key");
    send(&mut second, &change);
    assert_eq!(second.connect(None).service_key(), key);
}

#[test]
fn a_router_opens_with_the_key_of_a_rotation_before_it_switches() {
    let (rig, mut first, _) = cluster();
    prepare(&rig.site, &mut first, None);
    assert_eq!(opens(&mut first, 1), Ok(true));
}

#[test]
fn a_change_does_not_take_a_key_that_the_owner_made_before_it() {
    let mut rig = Rig::new(true, false);
    let mut host = rig.serve();
    let before = [host.connect(None).service_key(), prepare(&rig.site, &mut host, None)];
    rig.apply(&mut host, &without_a_holder(&rig)).unwrap();
    assert!(!before.contains(&host.connect(None).service_key()));
}

#[test]
fn a_host_cannot_keep_a_new_key_from_the_witness() {
    let rig = Rig::new(true, true);
    let (mut host, witness) = (rig.serve(), rig.site.witness.clone().unwrap());
    let key = prepare(&rig.site, &mut host, None);
    let mut owner = rig.site.connect_owner(&mut host);
    host.hold_witness = true;
    owner.send_control(switch(key));
    host.run();
    let Question { service, nonce, .. } = decode(host.question.as_ref().unwrap()).unwrap();
    assert_refused(witness.try_ask(&encode(&(service, nonce, None::<()>))), "was altered");
    host.release();
    assert!(!owner.answer::<Rotated>(&mut host).unwrap().has_old_witness);
    assert_ne!(rotate(&rig.site, &mut host), key);
}

#[test]
fn share_holders_restore_no_epoch_that_would_let_the_host_drop_a_change() {
    let mut rig = Rig::new(true, true);
    let mut host = rig.serve();
    let backup = host.disk.clone();
    rig.change(&mut host, &[set("limit", "5")]).unwrap();
    let read = |after| {
        let mut configuration = rig.present.clone();
        configuration.epoch = Some(Epoch { number: 1, start: backup.head(), witness: None, after });
        Kit::read(&backup.kit, &configuration)
    };
    assert_refused(read(None), "does not begin after all changes");
    read(Some(rig.present.last_change())).unwrap();
}

#[test]
fn a_change_cannot_hide_who_the_owner_becomes_or_bring_back_an_earlier_one() {
    let mut rig = Rig::new(true, false);
    let mut host = rig.serve();
    let [heir, old] = [SigningKey::generate().unwrap().public_key(), rig.present.owner]
        .map(|key| Edit::Owner { key, keep_grants: false });
    assert_refused(rig.change(&mut host, &[heir.clone(), old.clone()]), "only once each");
    rig.change(&mut host, &[heir]).unwrap();
    let back = Change { owner: None, ..rig.approved(&[old]) };
    assert_refused(rig.apply(&mut host, &back), "cannot come back");
}

#[test]
fn the_list_and_the_service_agree_on_a_grant_from_between_a_proposal_and_its_change() {
    let (site, heir) = (site::Site::new(None), Party::new());
    let _server = site.serve();
    heir.run("request heir");
    std::fs::rename(heir.path("heir.key"), heir.path("owner.key")).unwrap();
    heir.give("heir.request", &site.owner);
    site.grant("early", "subscriber");
    approved(&site.owner, "--owner heir.request --keep-grants", &site.holders[..2]);
    site.grant("late", "subscriber");
    site.owner.run("config apply change.toml");
    for file in ["cloister.toml", "grants.log"] {
        site.owner.give(file, &heir);
    }
    heir.run("grant new --role subscriber --out new.profile");

    site.clients.run(&list("early"));
    site.clients.refused(&list("late"), "is void");
    let listed = heir.run("grants list");
    let void: Vec<_> = listed.lines().filter(|line| line.contains("void")).collect();
    assert!(matches!(void[..], [line] if line.contains("late")), "{listed}");
}
