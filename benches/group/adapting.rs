//! What a history costs the service and the members together: with partitions that adapt, and with
//! the best fixed size.
//!
//! The service really makes every change. The readers are followed through the heads that it
//! publishes, and each decryption is priced by a measurement, since making them all would take days.

use std::{
    collections::{BTreeMap, HashMap, btree_map::Entry},
    hint::black_box,
    time::Instant,
};

use cloister_client::Connection;
use cloister_group::{ADAPTIVE, Error, RefusalKind, trace::Trace};
use cloister_group_enclave::{
    KeyService,
    limits::PARTITION_SIZE,
    metadata::{Head, Partition, Place, Signed},
    protocol::Request,
};
use cloister_ibbe::{Identity, MasterKey, PublicKey};
use cloister_runtime::{codec::decode, protocol::SERVICE_CLAIM};
use cloister_seal::Bytes32;

use crate::{
    report::{self, Table, Targets, count, figure, time},
    rig::{GROUP, Rig, people},
    traces,
};

/// The store is reached at 1 Gbit/s.
const SECONDS_A_BYTE: f64 = 8e-9;
/// The member through whom the writers ask the service for the newest version.
const WRITER: &str = "writer";

/// One member writes a file after every so many changes, and so many others read it from the store.
struct Use {
    name: &'static str,
    changes: usize,
    readers: usize,
}

const USES: [Use; 2] =
    [Use { name: "light", changes: 10, readers: 1 }, Use { name: "busy", changes: 1, readers: 9 }];

pub async fn run(is_full: bool, targets: &mut Targets) {
    report::baseline("the best fixed size");
    let (prices, people) = (Prices::measure(), people(2 * traces::MEMBERS));
    let headings = [
        "trace",
        "use",
        "usual size",
        "service",
        "members",
        "best fixed size",
        "its cost",
        "ratio",
    ];
    let (mut table, mut worst) = (Table::new(&headings), 0.0_f64);
    for (name, first, mut trace) in traces::all(&people) {
        if !is_full && !["Rails", "50% revocations"].contains(&&*name) {
            continue;
        }
        trace.0.truncate(if is_full { usize::MAX } else { 1000 });
        let history = History { name: &name, first: &people[..first], trace: &trace };
        let mut fixed = BTreeMap::new();
        for (which, usage) in USES.iter().enumerate() {
            let own = history.replay(ADAPTIVE, Some(usage), &prices).await.unwrap();
            // The cost has one minimum, so the search ends where both neighbours are worse.
            let mut best = own.usual_size;
            let least = loop {
                let mut costs = Vec::new();
                for size in [best, (best / 2).max(1), (2 * best).min(PARTITION_SIZE as u32)] {
                    if let Entry::Vacant(unknown) = fixed.entry(size) {
                        unknown.insert(history.replay(size, None, &prices).await);
                    }
                    costs.extend(fixed[&size].as_ref().map(|cost| (cost.total(which), size)));
                }
                match costs.into_iter().min_by(|a, b| a.0.total_cmp(&b.0)).unwrap() {
                    (cost, size) if size == best => break cost,
                    (_, size) => best = size,
                }
            };
            let ratio = own.total(which) / least;
            worst = worst.max(ratio);
            report::progress(&format!("{name}, {}: {ratio:.2} of size {best}", usage.name));
            table.row([
                name.clone(),
                usage.name.into(),
                count(own.usual_size as usize),
                time(own.service),
                time(own.members[which]),
                count(best as usize),
                time(least),
                figure(ratio),
            ]);
        }
    }
    table.print(if is_full { "Whole traces" } else { "The first 1,000 operations" });
    targets.at_most("adapting ÷ the best fixed size, at worst", 1.25, worst);
}

struct History<'a> {
    name: &'a str,
    first: &'a [String],
    trace: &'a Trace,
}

/// Seconds of work and transfer, from the group's creation on.
struct Cost {
    service: f64,
    /// For each of [`USES`].
    members: [f64; 2],
    /// The size that the most versions had.
    usual_size: u32,
}

impl Cost {
    fn total(&self, usage: usize) -> f64 {
        self.service + self.members[usage]
    }
}

impl History<'_> {
    /// The service sees the writers of `shown`. `None` if the size needs too many partitions.
    async fn replay(&self, size: u32, shown: Option<&Use>, prices: &Prices) -> Option<Cost> {
        report::progress(&format!("{}: size {size}", self.name));
        let mut rig = Rig::start(size).await;
        let profile = rig.sandbox.grant(WRITER, &["member"], None).unwrap();
        let writer = Connection::<KeyService>::open(&profile).await.unwrap();
        let signer = Bytes32(writer.evidence().claim(SERVICE_CLAIM).unwrap().try_into().unwrap());
        let mut names = Vec::from_iter(self.first.iter().map(String::as_str).chain([WRITER]));
        let (mut readers, mut partitions) = (USES.each_ref().map(Readers::new), HashMap::new());
        let (mut service, mut sizes) = (0.0, BTreeMap::<u32, usize>::new());

        for (number, operation) in
            [None].into_iter().chain(self.trace.0.iter().map(Some)).enumerate()
        {
            let mut outcome = None;
            let change = rig.time(1, async |rig| {
                outcome = Some(match operation {
                    None => rig.admin.create(GROUP, &names, &rig.options).await,
                    Some(own) if own.is_add => rig.admin.add(GROUP, [&own.name]).await,
                    Some(own) => rig.admin.remove(GROUP, [&own.name]).await,
                });
            });
            service += change.await.enclave;
            match outcome.unwrap() {
                Err(Error::Refused(no)) if no.kind() == RefusalKind::Limit => return None,
                outcome => assert!(outcome.unwrap().changed > 0),
            }
            match operation {
                Some(own) if own.is_add => names.push(&own.name),
                Some(own) => {
                    _ = names.swap_remove(names.iter().position(|name| *name == own.name)?)
                }
                None => {}
            }

            let bytes = rig.object(Place::Head);
            let began = Instant::now();
            let head = Head::verify(&bytes, &signer).unwrap();
            black_box(head.slot_of(names[names.len() / 2]));
            let reading = began.elapsed().as_secs_f64() + transfer(bytes.len());
            service += transfer(bytes.len());
            for (hash, _) in head.slots() {
                partitions.entry(hash).or_insert_with(|| {
                    let object = rig.object(Place::Partition(hash));
                    service += transfer(object.len());
                    let members = decode::<Partition>(&object).unwrap().members.len();
                    prices.decryption(members) + transfer(object.len())
                });
            }
            *sizes.entry(head.summary.partition_size).or_default() += 1;
            for readers in readers.iter_mut().filter(|own| number % own.usage.changes == 0) {
                readers.read(&head, &names, reading, &partitions, prices);
            }
            if shown.is_some_and(|usage| number % usage.changes == 0) {
                let (group, nonce) = (GROUP.into(), Bytes32::default());
                writer.call(&Request::Head { group, nonce, known: None }).await.unwrap();
            }
        }
        let usual_size = sizes.into_iter().max_by_key(|(_, versions)| *versions)?.0;
        Some(Cost { service, members: readers.map(|own| own.seconds), usual_size })
    }
}

/// The members under one use, who are the same at every size.
struct Readers<'a> {
    usage: &'a Use,
    random: fastrand::Rng,
    /// The partition whose key each one has kept, and the size that their public key serves.
    kept: HashMap<&'a str, (Bytes32, usize)>,
    seconds: f64,
}

impl<'a> Readers<'a> {
    fn new(usage: &'a Use) -> Self {
        Self { usage, random: fastrand::Rng::with_seed(1), kept: HashMap::new(), seconds: 0.0 }
    }

    /// A writer and the file's readers each get the group's key, as `Member` does.
    fn read(
        &mut self,
        head: &Head,
        names: &[&'a str],
        reading_head: f64,
        decrypting: &HashMap<Bytes32, f64>,
        prices: &Prices,
    ) {
        let size = head.summary.partition_size as usize;
        for _ in 0..=self.usage.readers {
            let name = names[self.random.usize(..names.len())];
            let (own, _) = head.slot_of(name).unwrap();
            let (partition, capacity) = self.kept.entry(name).or_default();
            self.seconds += reading_head;
            if *partition != own {
                (*partition, self.seconds) = (own, self.seconds + decrypting[&own]);
            }
            if *capacity < size {
                (*capacity, self.seconds) = (size, self.seconds + prices.public_key(size));
            }
        }
    }
}

/// The seconds to decrypt a partition, and to validate its public key, for each power of two.
struct Prices(Vec<[f64; 2]>);

impl Prices {
    fn measure() -> Self {
        let master = MasterKey::generate().unwrap();
        let price = |size: usize| {
            let set = Vec::from_iter((0..size).map(|number| Identity::new(&number.to_le_bytes())));
            let (header, key) = master.encrypt(&master.receivers(set.iter().copied())).unwrap();
            let (public, user) = (master.public_key(size), master.user_key(&set[0]));
            let decrypt = || {
                assert_eq!(public.decrypt(&user, &set, &header).unwrap().expose(), key.expose());
            };
            let bytes = public.to_bytes();
            [
                report::seconds(&format!("{size}/decrypt"), decrypt),
                report::seconds(&format!("{size}/validate"), || {
                    PublicKey::from_bytes(&bytes).unwrap()
                }),
            ]
        };
        Self((0..=10).map(|power| price(1 << power)).collect())
    }

    /// On the line through the two nearest measurements.
    fn decryption(&self, members: usize) -> f64 {
        let power = (members.ilog2() as usize).min(self.0.len() - 2);
        let [below, above] = [power, power + 1].map(|power| self.0[power][0]);
        below + (above - below) * (members as f64 / (1 << power) as f64 - 1.0)
    }

    fn public_key(&self, size: usize) -> f64 {
        let power = (size.ilog2() as usize).min(self.0.len() - 1);
        self.0[power][1] * (size >> power) as f64 + transfer(PublicKey::encoded_len(size))
    }
}

fn transfer(bytes: usize) -> f64 {
    SECONDS_A_BYTE * bytes as f64
}
