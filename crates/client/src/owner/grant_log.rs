//! `grants.log`, the owner's record of grants and revocations.
//!
//! It says what each name holds and which services a revocation must reach. It also keeps grants
//! and revocations in order when the owner's clock is set back.
//!
//! After its header, each line has cells between tabs: a verb, a name, a time in microseconds since
//! 1970, and then:
//!
//! | Verb | Further cells |
//! |---|---|
//! | `grant` | the roles; then `expires=`, the public `key=`, and perhaps `scope=`, `by=issuer`, the `signer=` if that is not the first owner, and the time of the grant that it `replaces=`. The first release wrote only roles, and a later line of the same time completes such a line. |
//! | `revoke` | the systems that are about to be told |
//! | `revoked` | the systems that hold the revocation of that time |
//! | `deferred` | a system that lacks the revocation of that time, and the role that must not be granted until it has it |
//! | `reported` | a system that has recorded when the grant of that time ends |

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs::{File, OpenOptions},
    io::{ErrorKind, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use cloister_attest::{Grant, PublicKey, names::present_name};

use crate::error::Error;

const FILE: &str = "grants.log";
const HEADER: &str = "cloister grants 1";
/// How a scope is kept within its cell. The percent sign is escaped first, and restored last.
const ESCAPES: [(&str, &str); 4] = [("%", "%25"), ("\t", "%09"), ("\n", "%0a"), ("\r", "%0d")];

/// The log. Additions reach the file at [`commit`](Self::commit).
pub(super) struct GrantLog {
    path: PathBuf,
    /// Locked. A log that is only read has none.
    file: Option<File>,
    names: BTreeMap<String, History>,
    unwritten: String,
}

/// All that the log says of one name.
#[derive(Default)]
pub(super) struct History {
    latest_us: u64,
    /// From the earliest to the latest.
    pub grants: Vec<LoggedGrant>,
    /// For each system, the time of the latest revocation that was meant for it.
    requested_us: BTreeMap<String, u64>,
    /// For each system, the time of the latest revocation that it is known to hold.
    confirmed_us: BTreeMap<String, u64>,
    /// For each system, the time of the latest revocation that was deferred, and the role that waits for it.
    deferred_us: BTreeMap<String, (u64, String)>,
    /// Each system that has recorded a grant's end, with that grant's time.
    reported_us: Vec<(String, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct LoggedGrant {
    pub issued_us: u64,
    pub roles: Vec<String>,
    /// `None` in a line of the first release, whose scope and key are unknown too.
    pub expires: Option<u64>,
    pub scope: Option<String>,
    pub key: Option<PublicKey>,
    pub is_by_issuer: bool,
    /// The owner who issued it, unless that was the deployment's first.
    pub signer: Option<PublicKey>,
    pub replaces_us: Option<u64>,
}

impl GrantLog {
    /// Opens the log for additions, and locks it until it is dropped.
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE);
        let mut text = String::new();
        let file = OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(&path);
        let file = file.and_then(|mut file| {
            file.lock()?;
            file.read_to_string(&mut text)?;
            file.set_len(whole_lines(&text).len() as u64).map(|()| file)
        });
        let file = file.map_err(Error::file(&path))?;
        Self::parse(path, Some(file), &text)
    }

    /// Reads the log without changing or making its file.
    pub fn read(dir: &Path) -> Result<Self, Error> {
        let path = dir.join(FILE);
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            read => read.map_err(Error::file(&path))?,
        };
        Self::parse(path, None, &text)
    }

    fn parse(path: PathBuf, file: Option<File>, text: &str) -> Result<Self, Error> {
        let mut log = Self { path, file, names: BTreeMap::new(), unwritten: String::new() };
        let mut lines = whole_lines(text).lines().zip(1..);
        match lines.next() {
            Some((HEADER, _)) => {}
            None => log.unwritten = format!("{HEADER}\n"),
            Some(_) => {
                let reason = format!("it does not begin with `{HEADER}`");
                return Err(Error::malformed(&log.path, reason));
            }
        }
        for (line, number) in lines {
            log.apply(line).ok_or_else(|| {
                Error::malformed(&log.path, format!("line {number} is not a grant or a revocation"))
            })?;
        }
        Ok(log)
    }

    pub fn history(&self, name: &str) -> Option<&History> {
        self.names.get(name)
    }

    /// In the order of the names.
    pub fn histories(&self) -> impl Iterator<Item = (&str, &History)> {
        self.names.iter().map(|(name, history)| (name.as_str(), history))
    }

    /// Each name that was ever revoked in `system`, with the time of its latest revocation.
    pub fn revocations(&self, system: &str) -> Vec<(String, u64)> {
        let revoked = |(name, history): (&String, &History)| {
            Some((name.clone(), *history.requested_us.get(system)?))
        };
        self.names.iter().filter_map(revoked).collect()
    }

    /// By system, the deferred revocations that must arrive before any of `roles` is granted.
    pub fn deferred(&self, roles: &BTreeSet<&String>) -> BTreeMap<String, Vec<(String, u64)>> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (name, history) in &self.names {
            for (system, (time_us, role)) in &history.deferred_us {
                if roles.contains(role) && history.confirmed_us.get(system) < Some(time_us) {
                    all.entry(system.clone()).or_default().push((name.clone(), *time_us));
                }
            }
        }
        all
    }

    /// The time for a new grant or revocation of `name`: `now`, or else just after its last one.
    pub fn next_time_us(&self, name: &str, now: Duration) -> u64 {
        let after = self.history(name).map_or(0, |history| history.latest_us + 1);
        after.max(now.as_micros() as u64)
    }

    pub fn add_grant(&mut self, name: &str, grant: LoggedGrant) {
        let mut cells = grant.roles;
        cells.extend(grant.expires.map(|end| format!("expires={end}")));
        cells.extend(grant.key.map(|key| format!("key={key}")));
        cells.extend(grant.scope.map(|scope| {
            let escaped = ESCAPES.iter().fold(scope, |text, (raw, code)| text.replace(raw, code));
            format!("scope={escaped}")
        }));
        cells.extend(grant.is_by_issuer.then(|| "by=issuer".into()));
        cells.extend(grant.signer.map(|key| format!("signer={key}")));
        cells.extend(grant.replaces_us.map(|time_us| format!("replaces={time_us}")));
        self.add("grant", name, grant.issued_us, &cells);
    }

    pub fn add_revocation(&mut self, name: &str, time_us: u64, systems: &[String]) {
        self.add("revoke", name, time_us, systems);
    }

    pub fn confirm_revocation(&mut self, name: &str, time_us: u64, systems: &[String]) {
        self.add("revoked", name, time_us, systems);
    }

    /// Defers the latest revocation of `name` that was meant for `system`.
    pub fn defer_revocation(&mut self, name: &str, system: &str, role: &str) {
        if let Some(&time_us) = self.history(name).and_then(|own| own.requested_us.get(system)) {
            self.add("deferred", name, time_us, &[system.into(), role.into()]);
        }
    }

    pub fn confirm_report(&mut self, name: &str, issued_us: u64, system: &str) {
        if self.history(name).is_some_and(|history| !history.is_reported_to(system, issued_us)) {
            self.add("reported", name, issued_us, &[system.into()]);
        }
    }

    pub fn commit(self) -> Result<(), Error> {
        let mut file =
            self.file.ok_or(Error::Internal("grants.log is open only for reading".into()))?;
        file.write_all(self.unwritten.as_bytes())
            .and_then(|()| file.sync_all())
            .map_err(Error::file(&self.path))
    }

    fn add(&mut self, verb: &str, name: &str, time_us: u64, cells: &[String]) {
        let line = format!("{verb}\t{name}\t{time_us}\t{}", cells.join("\t"));
        self.apply(&line);
        self.unwritten.extend([&line, "\n"]);
    }

    /// Adds a line to its name's history. `None` means that it is malformed.
    fn apply(&mut self, line: &str) -> Option<()> {
        let mut cells = line.split('\t');
        let (verb, name, time_us) = (cells.next()?, cells.next()?, cells.next()?.parse().ok()?);
        let history = self.names.entry(present_name(name).into()).or_default();
        history.latest_us = history.latest_us.max(time_us);
        let times = match verb {
            "revoke" => &mut history.requested_us,
            "revoked" => &mut history.confirmed_us,
            "deferred" => {
                let (system, role) = (cells.next()?, cells.next()?);
                history.deferred_us.insert(system.into(), (time_us, role.into()));
                return Some(());
            }
            "reported" => {
                history.reported_us.extend(cells.map(|system| (system.into(), time_us)));
                return Some(());
            }
            "grant" => {
                let grant = LoggedGrant::parse(time_us, cells)?;
                match history.grants.binary_search_by_key(&time_us, |held| held.issued_us) {
                    Ok(index) => history.grants[index] = grant,
                    Err(index) => history.grants.insert(index, grant),
                }
                return Some(());
            }
            _ => return None,
        };
        for system in cells {
            let latest = times.entry(system.into()).or_default();
            *latest = time_us.max(*latest);
        }
        Some(())
    }
}

impl History {
    pub fn grant(&self, issued_us: u64) -> Option<&LoggedGrant> {
        self.grants.iter().find(|held| held.issued_us == issued_us)
    }

    /// For each grant, whether a later one has taken its place. Where a grant's key is unknown, that
    /// is so once later grants have all of its roles.
    pub fn replaced(&self) -> Vec<bool> {
        let (mut keys, mut roles, mut times) = (HashSet::new(), BTreeSet::new(), BTreeSet::new());
        let mut replaced = Vec::new();
        for held in self.grants.iter().rev() {
            let has_later = match &held.key {
                Some(key) => !keys.insert(key.as_bytes()),
                None => held.roles.iter().all(|role| roles.contains(role)),
            };
            replaced.push(has_later || times.contains(&held.issued_us));
            roles.extend(&held.roles);
            times.extend(held.replaces_us);
        }
        replaced.reverse();
        replaced
    }

    /// Whether the owner has revoked a grant of this time, in any system and with any success.
    pub fn is_revoked(&self, issued_us: u64) -> bool {
        self.requested_us.values().any(|until| issued_us <= *until)
    }

    /// Whether `system` is known to have recorded when the grant of this time ends.
    pub fn is_reported_to(&self, system: &str, issued_us: u64) -> bool {
        self.reported_us.iter().any(|(own, time_us)| own == system && *time_us == issued_us)
    }

    /// Whether `system` is known to refuse a grant of this time, or will before it has anything to protect.
    pub fn is_void_in(&self, system: &str, issued_us: u64) -> bool {
        let deferred = self.deferred_us.get(system).map(|(until, _)| until);
        self.confirmed_us.get(system).max(deferred).is_some_and(|until| issued_us <= *until)
    }
}

impl LoggedGrant {
    fn parse<'a>(issued_us: u64, cells: impl Iterator<Item = &'a str>) -> Option<Self> {
        let mut grant = Self { issued_us, ..Self::default() };
        for cell in cells {
            match cell.split_once('=') {
                None => grant.roles.push(cell.into()),
                Some(("expires", seconds)) => grant.expires = Some(seconds.parse().ok()?),
                Some(("key", key)) => grant.key = Some(key.parse().ok()?),
                Some(("by", "issuer")) => grant.is_by_issuer = true,
                Some(("signer", key)) => grant.signer = Some(key.parse().ok()?),
                Some(("replaces", time_us)) => grant.replaces_us = Some(time_us.parse().ok()?),
                Some(("scope", escaped)) => {
                    let restore =
                        |text: String, (raw, code): &(&str, &str)| text.replace(code, raw);
                    grant.scope = Some(ESCAPES.iter().rev().fold(escaped.into(), restore));
                }
                Some(_) => return None,
            }
        }
        Some(grant)
    }
}

impl From<&Grant> for LoggedGrant {
    fn from(grant: &Grant) -> Self {
        Self {
            issued_us: grant.issued_us,
            roles: grant.roles.clone(),
            expires: Some(grant.expires),
            scope: grant.scope.clone(),
            ..Self::default()
        }
    }
}

/// A line that a crash cut short describes something that was never acted on.
fn whole_lines(text: &str) -> &str {
    &text[..text.rfind('\n').map_or(0, |end| end + 1)]
}
