//! Warns of a cluster's routers from which nothing comes.

use std::time::{Duration, Instant};

use cloister_pubsub_enclave::place::{Clock, Serial};

/// A router sends an envelope at least every five seconds, so this much silence deserves a warning.
const SILENCE: Duration = Duration::from_secs(30);
/// So many reports must show the silence too, since a slow subscriber reads old ones.
const SILENT_REPORTS: u32 = 10;

/// For each router: its number, its newest serial number, when that came, and how many reports ago.
pub struct SilenceWatch(Vec<(u8, Serial, Instant, u32)>);

impl SilenceWatch {
    pub fn new(routers: impl Iterator<Item = u8>) -> Self {
        Self(routers.map(|router| (router, Serial::default(), Instant::now(), 0)).collect())
    }

    /// A host can withhold all that comes from a router, which looks the same as its being down.
    pub fn note(&mut self, seen: &Clock) {
        for &mut (router, ref mut last, ref mut since, ref mut reports) in &mut self.0 {
            if seen.of(router) > *last {
                (*last, *since, *reports) = (seen.of(router), Instant::now(), 0);
            } else if *reports < SILENT_REPORTS {
                *reports += 1;
            } else if *reports == SILENT_REPORTS && since.elapsed() >= SILENCE {
                *reports += 1;
                tracing::warn!(
                    "nothing has come from router {router} for {} seconds: it is down, or what is published through it is being held back",
                    SILENCE.as_secs()
                );
            }
        }
    }
}
