//! What creating, adding and removing cost, through sockets, TLS, the sealed log and a folder.

use cloister_group::ADAPTIVE;

use crate::{
    baselines::Hybrid,
    report::{self, Plot, Table, Targets, count, time},
    rig::{Cost, GROUP, Rig, Sizes, bytes, people},
};

/// How many single additions, and then removals, are averaged for the targets.
const CHANGES: usize = 200;
const HEADINGS: [&str; 8] = [
    "create",
    "add",
    "remove",
    "rekey",
    "head",
    "key metadata",
    "member lists",
    "key metadata, after",
];

struct Costs {
    create: Cost,
    add: Cost,
    remove: Cost,
    rekey: Cost,
    created: Sizes,
    changed: Sizes,
}

impl Costs {
    async fn measure(
        people: &[String],
        members: usize,
        partition_size: u32,
        changes: usize,
    ) -> Self {
        report::progress(&format!("{members} members, partition size {partition_size}"));
        let (first, later) = people.split_at(members);
        let mut rig = Rig::start(partition_size).await;
        let create = rig.time(1, async |rig| rig.create(first).await).await;
        let created = rig.sizes();
        let add = rig.time(changes, async |rig| {
            for name in &later[..changes] {
                assert_eq!(rig.admin.add(GROUP, [name]).await.unwrap().changed, 1);
            }
        });
        let add = add.await;
        let remove = rig.time(changes, async |rig| {
            for name in &first[..changes] {
                assert_eq!(rig.admin.remove(GROUP, [name]).await.unwrap().changed, 1);
            }
        });
        let (remove, changed) = (remove.await, rig.sizes());
        let rekey = rig.time(1, async |rig| drop(rig.admin.rekey(GROUP).await.unwrap())).await;
        Self { create, add, remove, rekey, created, changed }
    }

    fn cells(&self) -> impl Iterator<Item = String> {
        let costs = [self.create, self.add, self.remove, self.rekey];
        let costs = costs.map(|cost| format!("{} / {}", time(cost.enclave), time(cost.whole)));
        let after = format!("{} in {}", bytes(self.changed.keys), self.changed.partitions);
        let sizes = [self.created.head, self.created.keys, self.created.lists].map(bytes);
        costs.into_iter().chain(sizes).chain([after])
    }
}

pub async fn by_members(targets: &mut Targets) {
    const MILLION: usize = 1_000_000;
    let (people, hybrid) = (people(MILLION + CHANGES), Hybrid::measure());
    let mut table = Table::new(&[&["members"], &HEADINGS[..]].concat());
    let mut baseline = Table::new(&["members", "create or remove", "add", "key metadata"]);
    let (mut plot, mut all) = (Plot::new("Changing a group", "members", "seconds"), Vec::new());
    report::baseline("hybrid encryption, with one X25519 wrap for each member");
    for members in [1000, 10_000, 100_000, MILLION] {
        let costs = Costs::measure(&people, members, ADAPTIVE, CHANGES).await;
        table.row([count(members)].into_iter().chain(costs.cells()));
        let [everyone, one] = [members, 1].map(|wraps| time(hybrid.seconds * wraps as f64));
        baseline.row([count(members), everyone, one, bytes(hybrid.bytes * members)]);
        plot.point("hybrid: create or remove", members as f64, hybrid.seconds * members as f64);
        for (name, cost) in [("create", costs.create), ("remove", costs.remove), ("add", costs.add)]
        {
            plot.point(&format!("{name}, end to end"), members as f64, cost.whole);
        }
        all.push(costs);
    }
    table.print(&format!(
        "With the default partitions: in the enclave / end to end; \"after\" is after {CHANGES} additions and removals"
    ));
    baseline.print("Hybrid encryption, its arithmetic alone");
    plot.record();

    let ([small, .., large], hybrid) = (&all[..], hybrid.seconds * MILLION as f64) else { return };
    let [enclave, whole]: [fn(Cost) -> f64; 2] = [|cost| cost.enclave, |cost| cost.whole];
    for (place, of) in [("in the enclave", enclave), ("end to end", whole)] {
        targets.at_least(
            &format!("create at 1,000,000: times faster than hybrid, {place}"),
            40.0,
            hybrid / of(large.create),
        );
        targets.paper("about 16");
        targets.at_least(
            &format!("remove at 1,000,000: times faster than hybrid, {place}"),
            3000.0,
            hybrid / of(large.remove),
        );
        targets.paper("about 16");
        targets.at_most(
            &format!("add at 1,000,000 ÷ at 1,000, {place}"),
            2.0,
            of(large.add) / of(small.add),
        );
    }
    for (when, sizes) in [("new", &large.created), ("after the changes", &large.changed)] {
        targets.at_most(
            &format!("KB of key metadata at 1,000,000, {when}"),
            256.0,
            sizes.keys as f64 / 1000.0,
        );
        targets.paper("422 KiB");
    }
}

pub async fn by_partition_size(is_full: bool) {
    let (members, changes) = if is_full { (1_000_000, CHANGES) } else { (100_000, 50) };
    let people = people(members + changes);
    let mut table = Table::new(&[&["partition size"], &HEADINGS[..]].concat());
    for size in [250, 500, 1000, 2000, 4000] {
        table.row(
            [count(size as usize)]
                .into_iter()
                .chain(Costs::measure(&people, members, size, changes).await.cells()),
        );
    }
    table.print(&format!("{} members: in the enclave / end to end; \"after\" is after {changes} additions and removals", count(members)));
}
