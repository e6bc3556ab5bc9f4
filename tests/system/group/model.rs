//! Random histories against a model of who may read what.
//!
//! Each file is tried by every grant through the client, and then by a holder who has kept every
//! version of the metadata, and tries each key that it gets on everything.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use cloister_client::Connection;
use cloister_group::{Error, Profile};
use cloister_group_enclave::{
    KeyService,
    metadata::{Head, Partition, Place, open_earlier, unwrap},
    protocol::{Reply, Request},
};
use cloister_ibbe::{Header, PublicKey, UserKey};
use cloister_runtime::codec::decode;
use cloister_seal::{Key, Opener};

use super::{Team, decrypt, encrypt};

const NAMES: [&str; 9] = ["al", "alba", "bo", "cy", "di", "ed", "flo", "gus", "hal"];
const STEPS: usize = 60;

/// One grant, and the steps after which it was in the group.
struct Holder {
    name: &'static str,
    profile: Profile,
    key: UserKey,
    inside: BTreeSet<usize>,
}

struct File {
    step: usize,
    bytes: Vec<u8>,
}

/// What the model says. It counts time in steps, and knows nothing of keys or partitions.
#[derive(Default)]
struct Model {
    members: BTreeSet<&'static str>,
    /// The newest grant of each name.
    holder: BTreeMap<&'static str, usize>,
    /// The steps at which someone left or the group was rekeyed, and at which someone came.
    departures: BTreeSet<usize>,
    arrivals: BTreeSet<usize>,
}

impl Model {
    /// Whether having been inside after step `inside` gives the file of step `written`.
    fn gives(&self, history: bool, inside: usize, written: usize) -> bool {
        let none = |steps: &BTreeSet<usize>, from: usize, to: usize| {
            !steps.iter().any(|step| (from + 1..=to).contains(step))
        };
        match inside >= written {
            true => history || none(&self.arrivals, written, inside),
            false => {
                none(&self.departures, inside, written)
                    && (history || none(&self.arrivals, inside, written))
            }
        }
    }
}

#[tokio::test]
async fn exactly_the_right_people_open_each_file() {
    let seeds = std::env::var("CLOISTER_SEEDS").map_or(4, |count| count.parse().unwrap());
    for seed in 0..seeds {
        println!("seed {seed}");
        run(seed).await;
    }
}

async fn run(seed: u64) {
    let (mut random, history) = (fastrand::Rng::with_seed(seed), seed.is_multiple_of(2));
    let (mut team, mut model) = (Team::start(), Model::default());
    let (mut holders, mut files, mut heads) = (Vec::new(), Vec::new(), Vec::new());
    for name in NAMES {
        model.holder.insert(name, holders.len());
        holders.push(enrol(&team, name).await);
    }
    team.create("g", &[], random.u32(2..=3), history).await;
    for step in 0..STEPS {
        let count = random.usize(1..=3);
        let names: BTreeSet<_> = random.choose_multiple(NAMES, count).into_iter().collect();
        let (name, before) = (NAMES[random.usize(..NAMES.len())], model.members.clone());
        let mut renewed = false;
        match random.u8(..20) {
            0..8 => {
                team.admin.add("g", &names).await.unwrap();
                model.members.extend(names);
            }
            8..14 => {
                team.admin.remove("g", &names).await.unwrap();
                model.members = &model.members - &names;
            }
            14 => {
                team.admin.rekey("g").await.unwrap();
                model.departures.insert(step);
            }
            15 => team.restart(),
            kind => {
                if kind < 18 {
                    team.sandbox.owner().revoke(name).await.unwrap();
                    model.members.remove(name);
                }
                model.holder.insert(name, holders.len());
                holders.push(enrol(&team, name).await);
                renewed = model.members.contains(name);
            }
        }
        model.departures.extend((renewed || !before.is_subset(&model.members)).then_some(step));
        model.arrivals.extend((renewed || !model.members.is_subset(&before)).then_some(step));
        assert!(team.members("g").await.iter().eq(&model.members), "step {step}");
        heads.push(team.head("g"));
        model.members.iter().for_each(|name| _ = holders[model.holder[name]].inside.insert(step));
        if let Some(writer) = random.choice(&model.members) {
            let bytes =
                encrypt(&holders[model.holder[writer]].profile, "g", &step.to_string()).await;
            files.push(File { step, bytes: bytes.unwrap() });
        }
        if step % 20 == 19 {
            check_clients(&model, history, &holders, &files, step).await;
        }
    }

    let mut kept_out = 0;
    for Holder { name, key, inside, .. } in &holders {
        let keys = group_keys(&heads, broadcast_keys(&team, &heads, key));
        for File { step: written, bytes } in &files {
            let may = inside.iter().any(|step| model.gives(history, *step, *written));
            assert_eq!(opens(&keys, bytes), may, "{name}, file {written}");
            kept_out += usize::from(!may && !inside.is_empty());
        }
    }
    assert!(files.len() > STEPS / 2 && kept_out > files.len(), "the history tests too little");
}

/// A new grant takes the name.
async fn enrol(team: &Team, name: &'static str) -> Holder {
    let profile = team.grant(name);
    cloister_group::Member::new(&profile).unwrap().rebind().await.unwrap();
    let connection = Connection::<KeyService>::open(&profile).await.unwrap();
    let Ok(Reply::Key { key, .. }) = connection.call(&Request::Enrol { rebind: false }).await
    else {
        panic!("{name} got no key");
    };
    Holder { name, profile, key: UserKey::from_bytes(&key).unwrap(), inside: BTreeSet::new() }
}

/// The client opens a file for those inside now, or without history for those inside until the
/// next arrival after it.
async fn check_clients(
    model: &Model,
    history: bool,
    holders: &[Holder],
    files: &[File],
    now: usize,
) {
    for holder in holders {
        for File { step: written, bytes } in files.iter().rev().step_by(2).take(12) {
            let next = model.arrivals.range(written + 1..).next().filter(|_| !history);
            let may = holder.inside.contains(&next.map_or(now, |arrival| arrival - 1));
            match decrypt(&holder.profile, bytes).await {
                Ok(text) if may => assert_eq!(text, written.to_string()),
                Err(Error::NotAMember { .. } | Error::Refused(_)) if !may => {}
                other => panic!("{}, file {written} at {now}: {other:?}", holder.name),
            }
        }
    }
}

/// What a key gets from every partition that there ever was, posing as a member in some of the others.
fn broadcast_keys(team: &Team, heads: &[Head], key: &UserKey) -> BTreeSet<[u8; 32]> {
    let read = |place| fs::read(team.path("g", place)).unwrap();
    let public = PublicKey::from_bytes(&read(team.public_key("g"))).unwrap();
    let hashes: BTreeSet<_> =
        heads.iter().flat_map(|head| head.slots().map(|slot| slot.0)).collect();
    let open = |hash: cloister_seal::Bytes32| {
        let (partition, mut set) =
            (decode::<Partition>(&read(Place::Partition(hash))).unwrap(), Vec::new());
        partition.members.for_each(|member| set.push(member.identity()));
        if !set.contains(&key.identity()) {
            if hash.0[0] >= 32 {
                return None;
            }
            set[0] = key.identity();
        }
        let header = Header::from_bytes(&partition.header[..]).unwrap();
        Some(*public.decrypt(key, &set, &header).unwrap().expose())
    };
    hashes.into_iter().filter_map(open).collect()
}

/// Tries each broadcast key on each wrap, and each group key that it gets on each link. One key
/// opens each of them, so a coalition gets the union of what its members get.
fn group_keys(heads: &[Head], broadcast: BTreeSet<[u8; 32]>) -> BTreeSet<[u8; 32]> {
    let (mut keys, mut all) = (Vec::new(), BTreeSet::new());
    for (salt, wrap) in
        heads.iter().flat_map(|head| head.slots().map(|slot| (head.summary.salt, slot.1)))
    {
        keys.extend(broadcast.iter().filter_map(|broadcast| unwrap(broadcast, &salt, wrap)));
    }
    while let Some(key) = keys.pop() {
        if all.insert(*key.expose()) {
            keys.extend(heads.iter().flat_map(|head| open_earlier(&key, &head.earlier)).flatten());
        }
    }
    all
}

fn opens(keys: &BTreeSet<[u8; 32]>, file: &[u8]) -> bool {
    let (label, chunks) = file.split_at(5 + "g".len() + 16);
    keys.iter().any(|key| {
        let (mut opener, mut text) =
            (Opener::new(&Key::from_bytes(key).unwrap(), label), Vec::new());
        opener.push(chunks, &mut text).and_then(|()| opener.finish(&mut text)).is_ok()
    })
}
