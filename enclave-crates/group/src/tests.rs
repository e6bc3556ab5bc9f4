//! Packed lists, the layout of partitions, and the limits that only a made-up state reaches quickly.

use alloc::{collections::BTreeSet, format, string::String, vec, vec::Vec};

use cloister_ibbe::MasterKey;
use cloister_runtime::{
    Refusal,
    capabilities::binding::Claim,
    codec::{decode, encode},
};
use cloister_seal::Bytes32;

use crate::{
    group::Group,
    job::{Job, Tools},
    limits,
    metadata::{Action, Author, group_name},
    names::{LIST_NAMES, Member, Names, Writer},
    protocol::{ADAPTIVE, Outcome, Verb},
    spellings::name_hash,
    state::State,
};

struct Bench {
    state: State,
    master: MasterKey,
}

fn author(name: &str) -> Author {
    Author { name: name.into(), key: Bytes32([1; 32]) }
}

fn list(names: &[&str]) -> Names {
    Names::of(names.iter().map(|name| Member { name: name.as_bytes(), generation: 0 }))
}

fn create(partition_size: u32) -> Verb {
    Verb::Create { partition_size, has_history: true }
}

impl Bench {
    fn new() -> Self {
        Self { state: State::default(), master: MasterKey::from_seed(&[1; 32]) }
    }

    fn change(
        &mut self,
        verb: Verb,
        names: impl IntoIterator<Item = String>,
    ) -> Result<Outcome, Refusal> {
        let mut writer = Writer::default();
        for name in BTreeSet::from_iter(names) {
            writer.push(Member { name: name.as_bytes(), generation: 0 });
        }
        self.run(Job::asked(&self.state, "g".into(), verb, author("ada"), writer.finish())?)
    }

    fn run(&mut self, mut job: Job) -> Result<Outcome, Refusal> {
        let tools = Tools { master: &self.master, signer: &|_, _| vec![0; 64], now_ms: 0 };
        loop {
            let step = job.step(&self.state, &tools)?;
            step.changes.into_iter().for_each(|change| self.state.apply(change));
            if let Some(outcome) = step.outcome {
                return Ok(outcome);
            }
        }
    }

    fn group(&mut self) -> &mut Group {
        self.state.groups.get_mut("g").unwrap()
    }

    #[track_caller]
    fn refuses(&mut self, verb: Verb, names: impl IntoIterator<Item = String>, words: &str) {
        let refusal = self.change(verb, names).unwrap_err();
        assert!(refusal.message().contains(words), "{refusal}");
    }
}

#[test]
fn a_list_gives_back_its_names_and_generations() {
    let longest = "z".repeat(128);
    let names = ["a", "aa", "aaa", "ab@x.org", "abab@x.org", "b@x.org", "zoë", &longest];
    let generations = [0, 1, 127, 128, 16_384, u64::MAX, 0, 0];
    let members = names.iter().zip(generations);
    let packed =
        Names::of(members.map(|(name, generation)| Member { name: name.as_bytes(), generation }));
    let mut read = Vec::new();
    packed.for_each(|member| {
        read.push((String::from_utf8(member.name.into()).unwrap(), member.generation))
    });
    assert_eq!(read, names.map(String::from).into_iter().zip(generations).collect::<Vec<_>>());
    assert_eq!(packed.search(b"ab@x.org"), (4, Some(128)));
    assert_eq!(packed.search(b"ac"), (5, None));
    assert!(packed.is_valid_after(&mut Vec::new()));

    // No damage makes the reader panic.
    let bytes = encode(&packed);
    for (at, byte) in
        (0..bytes.len()).flat_map(|at| [0, 1, 127, 128, 129, 255].map(|byte| (at, byte)))
    {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        if let Ok(names) = decode::<Names>(&damaged) {
            let mut count = 0;
            names.for_each(|_| count += 1);
            assert!(!names.is_valid_after(&mut Vec::new()) || count == names.len());
        }
    }
}

#[test]
fn a_clients_list_must_be_normalised_distinct_and_in_order() {
    for bad in [&["b", "a"][..], &["a", "a"], &["Alice"], &[" a"], &[""], &["a\u{200b}"], &["É"]] {
        assert!(!list(bad).is_valid_after(&mut Vec::new()), "{bad:?}");
    }
    assert!(list(&["a b", "é"]).is_valid_after(&mut b"a".to_vec()));
    assert!(!list(&["a"]).is_valid_after(&mut b"a".to_vec()));
    let many: Vec<_> = (0..=LIST_NAMES).map(|number| format!("{number:05}")).collect();
    let many: Vec<_> = many.iter().map(String::as_str).collect();
    assert!(list(&many[1..]).is_valid_after(&mut Vec::new()));
    assert!(!list(&many).is_valid_after(&mut Vec::new()));
}

#[test]
fn every_member_stays_in_the_partition_where_it_is_looked_for() {
    let (mut bench, mut members, mut seed) = (Bench::new(), BTreeSet::new(), 1_u64);
    let mut random = |below: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % below
    };
    bench.change(create(4), []).unwrap();
    for round in 0..400 {
        let names: BTreeSet<_> = (0..=random(5)).map(|_| format!("{}", random(60))).collect();
        let is_add = random(10) < [8, 2][round / 50 % 2];
        let before: Vec<_> = bench.group().partitions.iter().map(|old| old.hash).collect();
        let outcome =
            bench.change(if is_add { Verb::Add } else { Verb::Remove }, names.clone()).unwrap();
        members = if is_add { &members | &names } else { &members - &names };

        let Bench { state, master } = &bench;
        let (group, mut listed) = (&state.groups["g"], Vec::new());
        for (index, partition) in group.partitions.iter().enumerate() {
            let mut set = Vec::new();
            partition.members().for_each(|member| {
                assert_eq!(group.locate(member.name), index);
                listed.push(String::from_utf8(member.name.into()).unwrap());
                set.push(member.identity());
            });
            assert!((1..=4).contains(&set.len()));
            assert_eq!(master.receivers(set).to_bytes(), *partition.product);
        }
        assert!(listed.iter().eq(&members) && outcome.members as usize == members.len());
        let (least, present) = (members.len().div_ceil(4), group.partitions.len());
        assert_eq!(outcome.partitions as usize, present);
        assert!(is_add || outcome.changed == 0 || least == present || 3 * least > 2 * present);
        let new = group.partitions.iter().filter(|new| !before.contains(&new.hash)).count();
        assert!(if outcome.repartitioned { new == present } else { new <= 2 * names.len() });
        assert_eq!(state.group_bytes, group.cost());
    }
}

#[test]
fn a_large_group_has_room_to_grow_and_never_grows_by_a_removal() {
    let names = |range: core::ops::Range<usize>| range.map(|number| format!("{number:04}"));
    let mut bench = Bench::new();
    assert_eq!(bench.change(create(32), names(0..2046)).unwrap().partitions, 66);
    let later = names(0..2046).step_by(40).map(|name| name + "x");
    assert_eq!(bench.change(Verb::Add, later).unwrap().partitions, 66);
    assert_eq!(bench.change(Verb::Remove, names(0..2046).step_by(50)).unwrap().partitions, 66);
    assert_eq!(bench.change(Verb::Rekey, []).unwrap().partitions, 66);
    assert!(bench.group().partitions.iter().all(|partition| partition.members().len() <= 32));
}

#[test]
fn partitions_shrink_when_members_use_a_group_unless_their_size_is_fixed() {
    let names = |range: core::ops::Range<usize>| range.map(|number| format!("{number:04}"));
    let size = |bench: &mut Bench| bench.group().summary.partition_size;
    let ask = |bench: &mut Bench, name, known| {
        (0..100).for_each(|_| bench.group().count_request(name, known))
    };
    let mut bench = Bench::new();
    bench.change(create(ADAPTIVE), []).unwrap();
    let first = size(&mut bench);
    assert!(bench.change(Verb::Add, names(0..3000)).unwrap().repartitioned);
    let unread = size(&mut bench);
    assert!(unread > first);

    // Neither an outsider nor a member who has the newest head counts as a reader.
    let newest = bench.group().summary.log;
    ask(&mut bench, "mallory", None);
    ask(&mut bench, "0007", Some(newest));
    assert!(!bench.change(Verb::Remove, names(0..1)).unwrap().repartitioned);

    // A revocation must be quick, so it leaves the move to the next change, even across a snapshot.
    ask(&mut bench, "0007", None);
    bench.run(Job::new("g".into(), Action::Revoke, None, vec![list(&["0001"])])).unwrap();
    assert_eq!(size(&mut bench), unread);
    let mut copy = State::default();
    bench.state.snapshot().for_each(|change| copy.apply(change));
    bench.state = copy;
    let moved = bench.change(Verb::Add, names(0..1)).unwrap();
    let read = size(&mut bench);
    assert!(moved.repartitioned && moved.members == 2999 && read < unread);
    assert!(bench.group().partitions.iter().all(|own| own.members().len() <= read as usize));
    assert!(names(2..3000).all(|name| bench.group().generation_of(name.as_bytes()) == Some(0)));

    bench.change(Verb::Resize { partition_size: 300 }, []).unwrap();
    ask(&mut bench, "0007", None);
    assert_eq!(bench.change(Verb::Rekey, []).unwrap().partitions, 10);

    // With little memory to spare, an adapting group gets no more partitions than it has.
    bench.state.group_bytes += limits::ADAPTING_BYTES;
    bench.change(Verb::Resize { partition_size: ADAPTIVE }, []).unwrap();
    ask(&mut bench, "0007", None);
    assert!(bench.change(Verb::Remove, names(0..1)).unwrap().partitions <= 10);
    bench.state.group_bytes -= limits::ADAPTING_BYTES;
    assert!(bench.change(Verb::Add, names(0..1)).unwrap().partitions > 10);
}

#[test]
fn each_limit_holds_at_its_edge_and_none_stops_a_removal() {
    let names = |range: core::ops::Range<usize>| range.map(|number| format!("{number:0128}"));
    assert!(group_name(&"g".repeat(64)).is_ok());
    for bad in [&"g".repeat(65), "", "..", "a/b", "-a", "é"] {
        assert!(group_name(bad).is_err(), "{bad}");
    }
    let mut bench = Bench::new();
    assert!(Job::asked(&bench.state, "g".into(), create(4096), author("ada"), vec![]).is_ok());
    bench.refuses(create(4097), [], "at most 4096 members in a partition");
    assert_eq!(limits::partitions(128), 4716);
    bench.refuses(create(1), names(0..4717), "at most 4716 partitions");

    bench
        .state
        .groups
        .extend((0..limits::GROUPS).map(|number| (format!("{number}"), Group::default())));
    bench.refuses(create(2), [], "at most 10000 groups");
    bench.state.groups.remove("0");
    bench.change(create(2), names(0..3)).unwrap();

    bench.group().summary.members = limits::MEMBERS as u32 - 1;
    bench.state.group_bytes = bench.group().cost();
    bench.change(Verb::Add, names(3..4)).unwrap();
    bench.refuses(Verb::Add, names(4..5), "at most 4000000 members");

    bench.group().summary.members = 4;
    bench.state.group_bytes = limits::GROUP_BYTES;
    bench.refuses(Verb::Add, names(4..5), "bytes of memory");
    bench.refuses(Verb::Rekey, [], "bytes of memory");
    assert_eq!(bench.change(Verb::Remove, names(0..1)).unwrap().members, 3);
}

#[test]
fn enrolled_and_rebound_names_are_limited() {
    let Bench { mut state, master } = Bench::new();
    let hash = |number: usize| {
        Bytes32(core::array::from_fn(|at| *number.to_be_bytes().get(at).unwrap_or(&0)))
    };
    state.holders = (1..limits::ENROLLED).map(|number| (hash(number), hash(0))).collect();
    let (binding, _) = state.enrol(&author("last"), &master).unwrap();
    state.apply(binding.unwrap());
    assert!(state.holders.contains_key(&name_hash("last")));
    assert!(state.enrol(&author("last"), &master).is_ok());
    assert!(
        state.enrol(&author("more"), &master).is_err_and(|no| no.message().contains("2000000"))
    );

    state.generations =
        (1..limits::RAISED).map(|number| (number.to_be_bytes().into(), 1)).collect();
    state.rebind(&author("last")).unwrap().into_iter().for_each(|change| state.apply(change));
    let drawn = [(); 2].map(|()| encode(&state.rebind(&author("last")).unwrap()));
    assert_ne!(drawn[0], drawn[1], "a restored service would repeat a generation");
    state.generations.insert(b"last".into(), (limits::GENERATIONS as u64) << 48);
    assert!(state.rebind(&author("last")).is_err_and(|no| no.message().contains("60000")));
    assert!(state.rebind(&author("more")).is_err_and(|no| no.message().contains("200000")));
}

#[test]
fn a_displaced_key_stays_shut_out_through_a_snapshot_until_the_name_is_revoked() {
    let Bench { mut state, master } = Bench::new();
    let (old, new) = (author("bob"), Author { key: Bytes32([2; 32]), ..author("bob") });
    state.apply(state.enrol(&old, &master).unwrap().0.unwrap());
    assert_eq!([&old, &new].map(|key| state.claim(key)), [Claim::Holder, Claim::Rival]);
    state.rebind(&new).unwrap().into_iter().for_each(|change| state.apply(change));

    let mut copy = State::default();
    state.snapshot().for_each(|change| copy.apply(change));
    for mut state in [state, copy] {
        assert_eq!([&old, &new].map(|key| state.claim(key)), [Claim::Displaced, Claim::Holder]);
        state.revoke("bob").into_iter().for_each(|change| state.apply(change));
        assert_eq!([&old, &new].map(|key| state.claim(key)), [Claim::Vacant; 2]);
    }
}
