//! The router's attested settings.

use alloc::format;

use cloister_runtime::{
    Refusal, Settings,
    configuration::{MAX_ROUTERS, ROUTER},
};

/// One name's share of subscriptions, memory and tests, in percent.
pub const SHARE: &str = "percent-per-name";
/// How long the log keeps a message.
pub const RETENTION: &str = "retention";
/// How much the log keeps.
pub const RETENTION_SIZE: &str = "retention-size";
/// The engine that matches messages against filters.
pub const MATCHER: &str = "matcher";

const DAY: u64 = 86_400;
const SECONDS: [(&str, u64); 6] =
    [("s", 1), ("m", 60), ("h", 3600), ("d", DAY), ("w", 7 * DAY), ("y", 365 * DAY)];
const BYTES: [(&str, u64); 10] = [
    ("", 1),
    ("b", 1),
    ("kb", 1_000),
    ("mb", 1_000_000),
    ("gb", 1_000_000_000),
    ("tb", 1_000_000_000_000),
    ("kib", 1 << 10),
    ("mib", 1 << 20),
    ("gib", 1 << 30),
    ("tib", 1 << 40),
];

/// The settings, with their defaults filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RouterSettings {
    /// See [`SHARE`].
    pub share: usize,
    /// See [`RETENTION`].
    pub retention_seconds: u64,
    /// See [`RETENTION_SIZE`].
    pub retention_bytes: u64,
    /// Its number, if it is part of a cluster.
    pub router: Option<u8>,
    /// See [`MATCHER`].
    pub matcher: Matcher,
}

/// The values of [`MATCHER`]. All give the same matches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Matcher {
    /// `index`: [`cloister_matcher::Index`].
    #[default]
    Index,
    /// `dag`: [`cloister_matcher::ContainmentDag`].
    Dag,
}

impl Default for RouterSettings {
    fn default() -> Self {
        Self {
            share: 25,
            retention_seconds: 7 * DAY,
            retention_bytes: 10 << 30,
            router: None,
            matcher: Matcher::default(),
        }
    }
}

impl RouterSettings {
    /// Refuses an unknown setting or a bad value.
    pub fn parse(settings: &Settings) -> Result<Self, Refusal> {
        settings.refuse_unknown("pubsub", &[SHARE, RETENTION, RETENTION_SIZE, MATCHER, ROUTER])?;
        let read = |name, parse: fn(&str) -> Option<u64>, wanted: &str| {
            let refusal = || Refusal::invalid(format!("`{name}` must be {wanted}"));
            settings.get(name).map(|value| parse(value).ok_or_else(refusal)).transpose()
        };
        let percent = |text: &str| text.parse().ok().filter(|share| (1..=100).contains(share));
        let router =
            |text: &str| (1..=MAX_ROUTERS as u64).find(|number| format!("{number}") == text);
        let time = "a whole number above 0 and s, m, h, d, w or y, such as 7d";
        let size = "a whole number above 0 and a unit, such as 500MB or 10GiB";
        let matcher = match settings.get(MATCHER) {
            None | Some("index") => Matcher::Index,
            Some("dag") => Matcher::Dag,
            Some(_) => {
                return Err(Refusal::invalid(format!("`{MATCHER}` must be `index` or `dag`")));
            }
        };
        let default = Self::default();
        Ok(Self {
            share: read(SHARE, percent, "a whole number from 1 to 100")?
                .map_or(default.share, |share| share as usize),
            retention_seconds: read(RETENTION, |text| amount(text, &SECONDS), time)?
                .unwrap_or(default.retention_seconds),
            retention_bytes: read(RETENTION_SIZE, |text| amount(text, &BYTES), size)?
                .unwrap_or(default.retention_bytes),
            router: read(ROUTER, router, &format!("from 1 to {MAX_ROUTERS}"))?
                .map(|number| number as u8),
            matcher,
        })
    }

    pub(crate) fn retention_ms(&self) -> u64 {
        self.retention_seconds.saturating_mul(1000)
    }
}

fn amount(text: &str, units: &[(&str, u64)]) -> Option<u64> {
    let text = text.trim();
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    // A capital M could mean months.
    let is_meant = |name: &str| name.eq_ignore_ascii_case(unit.trim()) && unit.trim() != "M";
    let (_, factor) = units.iter().find(|(name, _)| is_meant(name))?;
    digits.parse::<u64>().ok().filter(|number| *number > 0)?.checked_mul(*factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_retention_is_seven_days_and_10_gib_unless_it_is_set() {
        let parse = |time, size| {
            let settings = Settings::from_iter([(RETENTION, time), (RETENTION_SIZE, size)]);
            RouterSettings::parse(&settings)
                .map(|read| (read.retention_seconds, read.retention_bytes))
        };
        let default = RouterSettings::parse(&Settings::default()).unwrap();
        assert_eq!((default.retention_seconds, default.retention_bytes), (604_800, 10_737_418_240));
        assert_eq!(parse("90m", "3 MiB"), Ok((5400, 3_145_728)));
        assert_eq!(parse("2W", "500mb"), Ok((1_209_600, 500_000_000)));
        for (time, size) in
            [("7", "1GB"), ("0d", "1GB"), ("1M", "1GB"), ("1d", "1.5GB"), ("1d", "-1")]
        {
            assert!(parse(time, size).unwrap_err().message().contains("such as"), "{time} {size}");
        }
    }
}
