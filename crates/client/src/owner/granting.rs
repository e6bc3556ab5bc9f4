//! Checks grants, signs them, and records them in the log.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use cloister_attest::{Grant, GrantError, PublicKey, SigningKey, issue_grant};
use cloister_runtime::Settings;

use super::{
    grant_log::{GrantLog, History, LoggedGrant},
    grantor::{Owner, client_name},
    narrowing::DEFAULT_LIFETIME,
    rules::ProposedGrant,
};
use crate::{
    clock::now,
    description::{Description, StoredGrant},
    error::Error,
    grant_refusal::GrantRefusal,
    key_file, keys,
    profile::Profile,
    seen::SeenServices,
};

/// What a grant allows, and for how long.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GrantOptions {
    /// At least one.
    pub roles: Vec<String>,
    /// Narrows the roles, in a way that each system defines.
    pub scope: Option<String>,
    /// By default 30 days.
    pub lifetime: Duration,
    /// The weakest settings that the profile accepts, for a system whose
    /// [rules](Owner::with_rules) take such.
    pub accepts: Settings,
    /// The grant is meant to stand beside any wider one of the name, which stays valid. By default
    /// that is refused, because it looks like taking rights away and takes none.
    pub is_additional: bool,
}

impl GrantOptions {
    /// These roles, with no scope, for 30 days.
    pub fn new(roles: &[&str]) -> Self {
        Self {
            roles: roles.iter().map(ToString::to_string).collect(),
            scope: None,
            lifetime: DEFAULT_LIFETIME,
            accepts: Settings::default(),
            is_additional: false,
        }
    }
}

/// One grant that is to be issued.
pub(super) struct Order {
    pub name: String,
    pub key: ClientKey,
    pub options: GrantOptions,
    /// The grant of the profile that the new one takes the place of.
    pub replaced: Option<Grant>,
    /// It starts from that grant, and keeps its key.
    pub is_renewal: bool,
    /// For a renewal: each system's `accepts` in that profile.
    pub kept_accepts: Vec<(String, Settings)>,
}

pub(super) fn roles_of(orders: &[Order]) -> BTreeSet<&String> {
    orders.iter().flat_map(|order| &order.options.roles).collect()
}

/// The key that a grant is for.
#[derive(Clone)]
pub(super) enum ClientKey {
    InProfile(SigningKey),
    /// The client has the private half, in this file beside its profile.
    WithClient(PublicKey, PathBuf),
}

impl ClientKey {
    pub fn generate() -> Result<Self, GrantRefusal> {
        Ok(Self::InProfile(SigningKey::generate().map_err(|_| GrantError::Randomness)?))
    }

    pub fn public(&self) -> PublicKey {
        match self {
            Self::InProfile(key) => key.public_key(),
            Self::WithClient(key, _) => *key,
        }
    }
}

impl Owner {
    /// Makes a new key, and a grant to it for `name`. To keep a client's key, or to grant to one
    /// that the client made, use [`write_profiles`](Self::write_profiles).
    ///
    /// Earlier grants stay valid, so this refuses one that allows less than `name` holds: fewer
    /// roles, a narrower scope or an earlier end. [`revoke`](Self::revoke) the name first.
    pub fn grant(&self, name: &str, options: &GrantOptions) -> Result<Profile, Error> {
        Ok(self.grant_each(&[name], options)?.remove(0))
    }

    /// Does what [`grant`](Self::grant) does for all of `names`, or for none.
    pub fn grant_each(
        &self,
        names: &[impl AsRef<str>],
        options: &GrantOptions,
    ) -> Result<Vec<Profile>, Error> {
        let order = |name: &str| {
            let (name, key, options) =
                (client_name(name)?, ClientKey::generate()?, options.clone());
            Ok(Order {
                name,
                key,
                options,
                replaced: None,
                is_renewal: false,
                kept_accepts: Vec::new(),
            })
        };
        let orders: Result<Vec<_>, GrantRefusal> =
            names.iter().map(|name| order(name.as_ref())).collect();
        self.issue_all(GrantLog::open(self.deployment.dir())?, &orders?)
    }

    /// Issues all of `orders` or none. They are in the log before anyone can hold them.
    pub(super) fn issue_all(
        &self,
        mut log: GrantLog,
        orders: &[Order],
    ) -> Result<Vec<Profile>, Error> {
        if let Some((system, _)) = log.deferred(&roles_of(orders)).pop_first() {
            return Err(GrantRefusal::DeferredRevocations { system }.into());
        }
        let mut public = self.deployment.description.clone();
        public.collateral = None;
        for (name, system) in &mut public.systems {
            (system.state, system.nats) = (None, None);
            system.service_key = self.profile.service_key(name)?;
        }
        let profiles = orders.iter().map(|order| self.issue(&mut log, order, public.clone()));
        let profiles = profiles.collect::<Result<_, _>>()?;
        log.commit().map(|()| profiles)
    }

    fn issue(
        &self,
        log: &mut GrantLog,
        order: &Order,
        mut description: Description,
    ) -> Result<Profile, Error> {
        let Order { name, key, options, replaced, .. } = order;
        for (system, accepts) in self.check(order)? {
            description.system_mut(&system)?.accepts = accepts;
        }
        for system in self.systems_to_pin(&options.roles) {
            if description.system(system)?.service_key.is_none() && !description.simulated {
                return Err(GrantRefusal::UnknownServiceKey { system: system.into() }.into());
            }
        }

        let now = now();
        let issued_us = log.next_time_us(name, now);
        let expires = Duration::from_micros(issued_us).saturating_add(options.lifetime).as_secs();
        let grant =
            Grant::new(name, options.roles.clone(), options.scope.clone(), issued_us, expires);
        let certificate =
            issue_grant(&self.key, &key.public(), &grant).map_err(GrantRefusal::from)?;
        if !options.is_additional {
            let none = History::default();
            let history = log.history(name).unwrap_or(&none);
            self.check_not_narrower(history, &grant, replaced.as_ref(), now)?;
        }
        log.add_grant(name, self.logged(&grant, key.public(), replaced.as_ref()));

        let (secret, key_file) = match key {
            ClientKey::InProfile(secret) => (Some(secret), None),
            ClientKey::WithClient(_, file) => (None, Some(file.clone())),
        };
        description.grant = Some(StoredGrant {
            certificate: keys::certificate_pem(&certificate),
            key: secret.map(key_file::key_pem),
            key_file,
        });
        let mut profile = Profile::new(description, SeenServices::default());
        profile.add_grant(certificate, secret)?;
        Ok(profile)
    }

    pub(super) fn logged(
        &self,
        grant: &Grant,
        key: PublicKey,
        replaced: Option<&Grant>,
    ) -> LoggedGrant {
        let (is_by_issuer, replaces_us) = (self.is_issuer(), replaced.map(|old| old.issued_us));
        let own = self.key.public_key();
        let signer = (!is_by_issuer && own != self.deployment.description.owner).then_some(own);
        LoggedGrant { key: Some(key), is_by_issuer, signer, replaces_us, ..grant.into() }
    }

    /// Checks the roles and each system's rules. Returns the profile's `accepts`, by system.
    pub(super) fn check(&self, order: &Order) -> Result<Vec<(String, Settings)>, GrantRefusal> {
        let options = &order.options;
        self.check_roles(&options.roles)?;
        let (mut all, mut is_used) = (Vec::new(), false);
        for (name, system) in &self.deployment.description.systems {
            let kept = order.kept_accepts.iter().filter(|(system, _)| system == name);
            let kept: Settings = kept.flat_map(|(_, accepts)| accepts.iter()).collect();
            let present = self.profile.configuration(name).map(|present| present.settings);
            let proposed = ProposedGrant {
                roles: &options.roles,
                scope: options.scope.as_deref(),
                settings: present.as_ref().unwrap_or(&system.settings),
                accepts: &kept.iter().chain(options.accepts.iter()).collect(),
                is_by_issuer: self.is_issuer(),
                is_simulated: self.deployment.description.simulated,
                is_requested: matches!(order.key, ClientKey::WithClient(..)),
                renews: order.replaced.as_ref().filter(|_| order.is_renewal),
            };
            let stated = (self.rules.get(name).copied().unwrap_or_default().check)(&proposed)?;
            is_used |= stated.is_some();
            all.push((name.clone(), stated.unwrap_or(kept)));
        }
        if is_used || options.accepts.is_empty() {
            Ok(all)
        } else {
            Err(GrantRefusal::UnusedAccepts)
        }
    }

    fn check_roles(&self, roles: &[String]) -> Result<(), GrantRefusal> {
        let systems = &self.deployment.description.systems;
        let known = || systems.values().flat_map(|system| &system.roles);
        let takes_any = systems.values().any(|system| system.roles.is_empty());
        if roles.is_empty() {
            return Err(GrantRefusal::NoRole);
        }
        for role in roles {
            let mut required = self.rules.values().flat_map(|rules| rules.required_systems);
            let is_listed = known().any(|known| known == role);
            if !is_listed && !takes_any {
                let mut known: Vec<_> = known().cloned().collect();
                known.sort();
                known.dedup();
                return Err(GrantRefusal::UnknownRole { role: role.clone(), known });
            }
            // A role that no system lists belongs to one that takes any, whatever others mean by it.
            if let Some((_, system)) = required
                .find(|(own, system)| is_listed && own == role && !systems.contains_key(*system))
            {
                let (role, system) = (role.clone(), system.to_string());
                return Err(GrantRefusal::MissingSystem { role, system });
            }
        }
        Ok(())
    }

    /// The systems whose key a profile with these roles must pin.
    pub(super) fn systems_to_pin<'a>(
        &'a self,
        roles: &'a [String],
    ) -> impl Iterator<Item = &'a str> {
        self.rules.iter().filter_map(|(system, rules)| {
            let pins = roles.iter().any(|role| rules.pinned_roles.contains(&role.as_str()));
            (pins && self.deployment.description.systems.contains_key(system)).then_some(&**system)
        })
    }
}
