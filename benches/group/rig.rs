//! A service with its store, a clock on the enclave, and made-up people.

use std::{collections::BTreeSet, fs, time::Instant};

use cloister_group::{ADAPTIVE, Admin, GroupOptions, Profile};
use cloister_group_enclave::{
    limits::PARTITION_SIZE,
    metadata::{Head, Partition, Place, Signed},
};
use cloister_host::{Sandbox, ServerOptions};
use cloister_runtime::codec::decode;

use crate::gauge::Gauge;

pub const GROUP: &str = "staff";

pub struct Rig {
    pub sandbox: Sandbox,
    pub profile: Profile,
    pub admin: Admin,
    pub options: GroupOptions,
    gauge: Gauge,
}

/// Seconds.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    /// In ecalls: TLS, arithmetic, signatures and sealing.
    pub enclave: f64,
    /// From the administrator's call until the version is durable and in the store.
    pub whole: f64,
}

/// Bytes in the store for the present version.
pub struct Sizes {
    pub partitions: usize,
    pub head: usize,
    /// The head, and all of each partition but its names.
    pub keys: usize,
    pub lists: usize,
}

impl Rig {
    /// The public key is made once for all groups, so that is done here.
    pub async fn start(partition_size: u32) -> Self {
        let gauge = Gauge::default();
        let sandbox = cloister_group::sandbox(gauge.on(ServerOptions::default())).unwrap();
        let profile = sandbox.grant("admin", &["admin"], None).unwrap();
        let (mut admin, mut options) = (Admin::new(&profile), GroupOptions::default());
        let is_fixed = partition_size != ADAPTIVE;
        options.partition_size = if is_fixed { partition_size } else { PARTITION_SIZE as u32 };
        admin.create("first", [""; 0], &options).await.unwrap();
        options.partition_size = partition_size;
        Self { sandbox, profile, admin, options, gauge }
    }

    /// What `work` costs, for each of its `count` operations.
    pub async fn time(&mut self, count: usize, work: impl AsyncFnOnce(&mut Self)) -> Cost {
        let (began, before) = (Instant::now(), self.gauge.read().busy);
        work(self).await;
        let [whole, enclave] = [began.elapsed(), self.gauge.read().busy - before]
            .map(|time| time.as_secs_f64() / count as f64);
        Cost { enclave, whole }
    }

    pub async fn create(&mut self, names: &[String]) {
        let outcome = self.admin.create(GROUP, names, &self.options).await.unwrap();
        assert_eq!(outcome.members, names.len() as u64);
    }

    pub fn object(&self, place: Place) -> Vec<u8> {
        fs::read(self.sandbox.dir().join("store").join(place.path(GROUP))).unwrap()
    }

    pub fn sizes(&self) -> Sizes {
        let bytes = self.object(Place::Head);
        let head = Head::unverified(&bytes).unwrap();
        let mut sizes = Sizes {
            partitions: head.slots().len(),
            head: bytes.len(),
            keys: bytes.len(),
            lists: 0,
        };
        for (hash, _) in head.slots() {
            let object = self.object(Place::Partition(hash));
            let list = decode::<Partition>(&object).unwrap().members.packed_len();
            sizes.keys += object.len() - list;
            sizes.lists += list;
        }
        sizes
    }
}

/// Distinct addresses of about 26 bytes, in no order, the same in every run.
pub fn people(count: usize) -> Vec<String> {
    let (mut random, mut seen) = (fastrand::Rng::with_seed(2018), BTreeSet::new());
    let mut word = move || String::from_iter((0..random.usize(4..=9)).map(|_| random.lowercase()));
    let names = std::iter::repeat_with(|| format!("{}.{}@example.org", word(), word()));
    names.filter(|name| seen.insert(name.clone())).take(count).collect()
}

pub fn bytes(count: usize) -> String {
    match count as f64 {
        count if count >= 1e6 => format!("{} MB", crate::report::figure(count / 1e6)),
        count => format!("{} KB", crate::report::figure(count / 1e3)),
    }
}
