//! What a member pays for a group's key, beside one multi-scalar multiplication.

use std::{hint::black_box, time::Instant};

use blst::{MultiPoint, blst_p2_affine, min_pk::Signature};
use cloister_client::Connection;
use cloister_group::{HeadFrom, Member};
use cloister_group_enclave::{
    KeyService,
    metadata::{Head, Partition, Place, Signed, hash, unwrap},
    protocol::{Reply, Request},
};
use cloister_ibbe::{PublicKey, UserKey};
use cloister_runtime::{codec::decode, protocol::SERVICE_CLAIM};
use cloister_seal::{Bytes32, random};

use crate::{
    report::{self, Table, Targets, count, figure, time},
    rig::{GROUP, Rig, people},
};

pub async fn run(is_full: bool, targets: &mut Targets) {
    report::baseline("one G2 multi-scalar multiplication (MSM) of the partition's size, by blst");
    let people = people(1_000_000);
    let mut table = Table::new(&[
        "members",
        "partition size",
        "G2 MSM",
        "first",
        "÷ MSM",
        "later",
        "first ÷ later",
        "very first, from a folder",
        "later, from a folder",
    ]);
    for size in [250, 500, 1000, 2000, 4000] {
        let members = &people[..if is_full || size == 1000 { people.len() } else { 20_000 }];
        let [msm, first, later, cold, warm] = measure(members, size).await;
        let cells =
            [time(msm), time(first), figure(first / msm), time(later), figure(first / later)];
        let sizes = [members.len(), size as usize].map(count);
        table.row(sizes.into_iter().chain(cells).chain([time(cold), time(warm)]));
        if size == 1000 {
            targets.at_most("first decryption at 1,000,000 ÷ one MSM", 1.3, first / msm);
            targets.at_least("a later one: times faster than the first", 100.0, first / later);
            targets.at_least("the same, read from a folder by `Member`", 100.0, first / warm);
        }
    }
    table.print(
        "From a signed head to the group key. \"Very first\" also enrols and validates the public key",
    );
}

async fn measure(members: &[String], size: u32) -> [f64; 5] {
    let mut rig = Rig::start(size).await;
    rig.create(members).await;
    let (name, other) = (members.iter().min().unwrap(), members.iter().max().unwrap());
    let profile = rig.sandbox.grant(name, &["member"], None).unwrap();
    let (mut member, began) = (Member::new(&profile).unwrap(), Instant::now());
    member.key(GROUP, HeadFrom::Store).await.unwrap();
    let cold = began.elapsed().as_secs_f64();

    let connection = Connection::<KeyService>::open(&profile).await.unwrap();
    let service = Bytes32(connection.evidence().claim(SERVICE_CLAIM).unwrap().try_into().unwrap());
    let Ok(Reply::Key { key, .. }) = connection.call(&Request::Enrol { rebind: false }).await
    else {
        panic!("no key");
    };
    let (user, before) = (UserKey::from_bytes(&key).unwrap(), rig.object(Place::Head));
    let encoded =
        rig.object(Place::PublicKey(Head::unverified(&before).unwrap().summary.public_key));
    let public = PublicKey::from_bytes(&encoded).unwrap();
    let own = Head::unverified(&before).unwrap().slot_of(name).unwrap().0;
    let partition = rig.object(Place::Partition(own));
    rig.admin.remove(GROUP, [other]).await.unwrap();
    let (after, began) = (rig.object(Place::Head), Instant::now());
    member.key(GROUP, HeadFrom::Store).await.unwrap();
    let warm = began.elapsed().as_secs_f64();

    let open = |head: &[u8], broadcast: &dyn Fn(Bytes32) -> [u8; 32]| {
        let head = Head::verify(head, &service).unwrap();
        let (partition, wrap) = head.slot_of(name).unwrap();
        black_box(unwrap(&broadcast(partition), &head.summary.salt, wrap).unwrap());
    };
    let compute = |expected| {
        assert_eq!(hash(&partition), expected);
        *decode::<Partition>(&partition).unwrap().broadcast_key(&public, &user).unwrap().expose()
    };
    let cached = compute(own);
    let held = decode::<Partition>(&partition).unwrap().members.len();
    let powers = encoded.rchunks_exact(96).take(held);
    let points: Vec<blst_p2_affine> =
        powers.map(|power| Signature::uncompress(power).unwrap().into()).collect();
    let scalars: Vec<u8> = (0..held).flat_map(|_| random::<32>().unwrap()).collect();
    let msm = report::seconds(&format!("{size}/msm"), || points.mult(&scalars, 255));
    let first = report::seconds(&format!("{size}/first"), || open(&before, &compute));
    let later = report::seconds(&format!("{size}/later"), || {
        open(&after, &|partition| (partition == own).then_some(cached).unwrap())
    });
    [msm, first, later, cold, warm]
}
