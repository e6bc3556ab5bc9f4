//! Issues and renews profiles in their files, without losing a key or readmitting a revoked name.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    time::Duration,
};

use cloister_attest::{Grant, normalise_name};
use cloister_runtime::Settings;
use tracing::warn;

use super::{
    grant_log::GrantLog,
    granting::{ClientKey, GrantOptions, Order, roles_of},
    grantor::{Owner, client_name},
    narrowing::lifetime,
};
use crate::{
    clock::now,
    description::Description,
    error::Error,
    files::Existing,
    grant_refusal::GrantRefusal,
    key_file,
    keys::{self, KeyRequest},
    profile::Profile,
};

/// A client, and the file that is to hold its profile.
#[derive(Debug)]
#[non_exhaustive]
pub struct ProfileFile {
    /// The client's name.
    pub name: String,
    /// It may hold the client's earlier profile.
    pub path: PathBuf,
    /// The key that the client made itself, if the grant is to be for that.
    pub request: Option<KeyRequest>,
}

impl ProfileFile {
    /// With no request.
    pub fn new(name: impl Into<String>, path: impl Into<PathBuf>) -> Self {
        Self { name: name.into(), path: path.into(), request: None }
    }
}

/// The choices of [`Owner::write_profiles`]. What is left out is kept in a renewal, and otherwise
/// is as in [`GrantOptions::new`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ProfileOptions {
    /// Start from the grant that is in each file, which must not have been revoked.
    pub renew: bool,
    /// Give up the key of the profile that is in each file.
    pub new_key: bool,
    /// See [`GrantOptions::roles`].
    pub roles: Vec<String>,
    /// See [`GrantOptions::scope`].
    pub scope: Option<String>,
    /// See [`GrantOptions::lifetime`].
    pub lifetime: Option<Duration>,
    /// See [`GrantOptions::accepts`]. A renewal keeps the settings that this does not name.
    pub accepts: Settings,
}

/// A profile that is about to be replaced.
struct Earlier {
    description: Description,
    /// Its grant and key, if this owner signed the grant. The rest of a profile can be edited.
    signed: Option<(Grant, ClientKey)>,
}

impl Owner {
    /// Grants to each of `files` and writes its profile, as `cloister grant` does. If one is
    /// refused, none is issued.
    ///
    /// A profile of the same name that is there already keeps its key, so the client stays the same
    /// member or meter. Like [`grant`](Self::grant), this refuses to grant less than a name holds.
    /// It ends by [reporting](Self::report_grants) the grants.
    ///
    /// ```no_run
    /// use cloister_client::{Owner, ProfileFile, ProfileOptions};
    ///
    /// # async fn renew() -> Result<(), cloister_client::Error> {
    /// let mut options = ProfileOptions::default();
    /// options.renew = true;
    /// let carol = ProfileFile::new("carol", "carol.profile");
    /// Owner::load(".")?.write_profiles(&[carol], &options).await?;
    /// # Ok(()) }
    /// ```
    pub async fn write_profiles(
        &self,
        files: &[ProfileFile],
        options: &ProfileOptions,
    ) -> Result<Vec<Profile>, Error> {
        let orders = files.iter().map(|file| self.order(file, options));
        let orders = orders.collect::<Result<Vec<_>, _>>()?;
        self.pin_for(&orders).await?;
        self.deliver_deferred(&roles_of(&orders)).await?;
        if options.renew {
            let grants: Vec<_> = orders.iter().flat_map(|order| &order.replaced).collect();
            let names = self.revoked_by_either(&grants).await?;
            if !names.is_empty() {
                return Err(GrantRefusal::Revoked { names }.into());
            }
        }

        // The log stays locked from here on, so no revocation can come between check and grant.
        let log = GrantLog::open(self.deployment.dir())?;
        let revoked = names_where(&orders, |order| {
            let earlier = log.history(&order.name).zip(order.replaced.as_ref());
            earlier.is_some_and(|(history, grant)| history.is_revoked(grant.issued_us))
        });
        if options.renew && !revoked.is_empty() {
            return Err(GrantRefusal::Revoked { names: revoked }.into());
        }
        if options.renew
            && let Some(order) = orders.iter().find(|order| !is_logged(&log, order))
        {
            return Err(GrantRefusal::NotLogged { name: order.name.clone() }.into());
        }
        let with_other_key = names_where(&orders, |order| holds_other_key(&log, order));
        let profiles = self.issue_all(log, &orders)?;

        let existing = if options.new_key { Existing::ReplaceKey } else { Existing::Replace };
        for (file, profile) in files.iter().zip(&profiles) {
            profile.write(&file.path, existing)?;
        }
        if let Some(names) = summary(&revoked) {
            let key = if options.new_key { "" } else { "; if its key leaked, pass --new-key" };
            warn!("this readmits {names}, whose earlier grant was revoked{key}");
        }
        if let Some(names) = summary(&with_other_key) {
            warn!(
                "an earlier grant to {names} is for another key, and stays valid until it ends or the name is revoked"
            );
        }
        let names: BTreeSet<_> = orders.iter().map(|order| order.name.as_str()).collect();
        self.report_grants_for(|name| names.contains(name)).await.map(|()| profiles)
    }

    fn order(&self, file: &ProfileFile, chosen: &ProfileOptions) -> Result<Order, Error> {
        let (name, path) = (client_name(&file.name)?, || file.path.clone());
        let earlier = self.read_earlier(&file.path)?;
        let signed = earlier.as_ref().and_then(|earlier| earlier.signed.as_ref());
        let own = signed.filter(|(grant, _)| grant.name == name);
        let wrong_name = |what: String, found: &str| GrantRefusal::WrongName {
            what,
            found: found.into(),
            expected: name.clone(),
        };

        let (mut options, mut kept_accepts) = (GrantOptions::new(&[]), Vec::new());
        if chosen.renew {
            let (grant, _) = signed.ok_or_else(|| GrantRefusal::NothingToRenew { path: path() })?;
            if own.is_none() {
                return Err(wrong_name(file.path.display().to_string(), &grant.name).into());
            }
            (options.roles, options.scope) = (grant.roles.clone(), grant.scope.clone());
            options.lifetime = lifetime(grant.issued_us, grant.expires).max(Duration::from_secs(1));
            let systems = earlier.iter().flat_map(|earlier| &earlier.description.systems);
            kept_accepts
                .extend(systems.map(|(name, system)| (name.clone(), system.accepts.clone())));
        }
        if !chosen.roles.is_empty() {
            options.roles = chosen.roles.clone();
        }
        options.scope = chosen.scope.clone().or(options.scope);
        options.lifetime = chosen.lifetime.unwrap_or(options.lifetime);
        options.accepts = chosen.accepts.clone();

        let kept = own.map(|(_, key)| key).filter(|key| {
            !chosen.new_key && file.request.as_ref().is_none_or(|asked| asked.key == key.public())
        });
        let key = match (&file.request, kept) {
            (Some(request), _) if normalise_name(&request.name).ok().as_ref() != Some(&name) => {
                return Err(wrong_name("the request".into(), &request.name).into());
            }
            (_, Some(key)) => key.clone(),
            (_, None) if !chosen.new_key && earlier.as_ref().is_some_and(Earlier::has_secret) => {
                return Err(GrantRefusal::WouldLoseKey { path: path() }.into());
            }
            (Some(request), None) => {
                // The key's file has the Unicode spelling of the request.
                let file = KeyRequest::file_name(&request.name.trim().to_lowercase(), "key");
                ClientKey::WithClient(request.key, file.into())
            }
            (None, None) => ClientKey::generate()?,
        };
        let replaced = own.map(|(grant, _)| grant.clone());
        let is_renewal = chosen.renew && kept.is_some();
        Ok(Order { name, key, options, replaced, is_renewal, kept_accepts })
    }

    fn read_earlier(&self, path: &Path) -> Result<Option<Earlier>, Error> {
        let not_a_profile = || GrantRefusal::NotAProfile { path: path.into() };
        match path.metadata() {
            Ok(found) if !found.is_file() => return Err(not_a_profile().into()),
            Ok(found) if found.len() > 0 => {}
            _ => return Ok(None),
        }
        let description = match Description::read(path, "a Cloister profile") {
            Err(Error::Malformed { .. }) => return Err(not_a_profile().into()),
            read => read?,
        };
        let stored = description.grant.as_ref().ok_or_else(not_a_profile)?;
        let certificate = keys::parse_certificate(&stored.certificate).unwrap_or_default();
        let signed = match (self.read_own(&certificate), &stored.key) {
            (Ok((grant, public)), Some(pem)) => {
                let secret = key_file::parse_key(pem, path)?;
                // If the keys differ, whoever edited the file chose the one that would be renewed.
                (secret.public_key() == public).then_some((grant, ClientKey::InProfile(secret)))
            }
            (Ok((grant, public)), None) => {
                stored.key_file.clone().map(|file| (grant, ClientKey::WithClient(public, file)))
            }
            (Err(_), _) => None,
        };
        Ok(Some(Earlier { description, signed }))
    }

    /// Learns the keys of the services that these profiles must pin.
    async fn pin_for(&self, orders: &[Order]) -> Result<(), Error> {
        let mut systems = BTreeSet::new();
        for order in orders {
            // A mistake in the options should be reported even when the service is down.
            self.check(order)?;
            systems.extend(self.systems_to_pin(&order.options.roles));
        }
        for system in systems {
            match self.pin_service_key(system).await {
                Err(Error::Unreachable { .. }) if self.deployment.description.simulated => warn!(
                    "`{system}` is not running, so the profile pins no service key; only a simulation allows that"
                ),
                Err(error) if self.deployment.description.simulated => return Err(error),
                // Issuing then fails, and says why the key is needed.
                Err(error) => warn!("{error}"),
                Ok(_) => {}
            }
        }
        Ok(())
    }
}

impl Earlier {
    fn has_secret(&self) -> bool {
        self.description.grant.as_ref().is_some_and(|stored| stored.key.is_some())
    }
}

/// A log that lacks a grant is lost or old, and so would lack that grant's revocation too.
fn is_logged(log: &GrantLog, order: &Order) -> bool {
    log.history(&order.name)
        .zip(order.replaced.as_ref())
        .is_some_and(|(history, grant)| history.grant(grant.issued_us).is_some())
}

fn holds_other_key(log: &GrantLog, order: &Order) -> bool {
    let own = order.key.public();
    log.history(&order.name).is_some_and(|history| {
        history.grants.iter().any(|held| {
            held.key.is_some_and(|other| other != own)
                && held.expires >= Some(now().as_secs())
                && !history.is_revoked(held.issued_us)
        })
    })
}

fn names_where(orders: &[Order], test: impl Fn(&Order) -> bool) -> Vec<String> {
    orders.iter().filter(|order| test(order)).map(|order| order.name.clone()).collect()
}

fn summary(names: &[String]) -> Option<String> {
    names.split_first().map(|(first, rest)| match rest.len() {
        0 => format!("`{first}`"),
        more => format!("`{first}` and {more} more"),
    })
}
