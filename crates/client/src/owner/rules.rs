//! A system's own say in the grants that its owner issues.

use cloister_attest::Grant;
use cloister_runtime::Settings;

use crate::grant_refusal::GrantRefusal;

/// What a system adds to the checks of every grant. The default adds nothing.
///
/// These rules spare the owner mistakes. They do not bind a hostile owner, so the service and its
/// clients must check for themselves whatever their safety rests on.
///
/// ```
/// use cloister_client::{GrantRefusal, GrantRules};
///
/// let mut rules = GrantRules::default();
/// rules.check = |grant| match grant.scope {
///     None if grant.has_role("bidder") => {
///         Err(GrantRefusal::MissingScope("a bidder needs --scope LOT".into()))
///     }
///     _ => Ok(None),
/// };
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct GrantRules {
    /// Sees each grant of a deployment that has the system, whatever its roles. It refuses the
    /// grant, or may return what the profile is to state as the weakest settings that it accepts.
    pub check: fn(&ProposedGrant<'_>) -> Result<Option<Settings>, GrantRefusal>,
    /// Whether the first scope is sure to allow all that the second does. Equal scopes always do.
    pub scope_covers: fn(&str, &str) -> bool,
    /// The roles whose profiles must pin the service's key. Only a simulation may do without.
    pub pinned_roles: &'static [&'static str],
    /// Pairs of a role and a system without which that role is of no use, and so is refused.
    pub required_systems: &'static [(&'static str, &'static str)],
    /// A role without which the system has nothing to protect. Until that role is first granted,
    /// [`revoke`](crate::Owner::revoke) succeeds even if the system is not running. That first grant
    /// then has to deliver the revocations.
    pub essential_role: Option<&'static str>,
    /// The settings that profiles demand by default. `cloister init` therefore writes them, unless
    /// `--set` names them. Unlike a default in the service, they leave older deployments as they are.
    pub demanded_settings: &'static [(&'static str, &'static str)],
    /// The roles whose grants the owner [reports](crate::Owner::report_grants) to the system. A
    /// system's declaration takes them from its service.
    pub lapsing_roles: &'static [&'static str],
}

impl Default for GrantRules {
    fn default() -> Self {
        Self {
            check: |_| Ok(None),
            scope_covers: |_, _| false,
            pinned_roles: &[],
            required_systems: &[],
            essential_role: None,
            demanded_settings: &[],
            lapsing_roles: &[],
        }
    }
}

/// A grant that is about to be issued, as one system's [`GrantRules`] see it.
#[derive(Debug)]
#[non_exhaustive]
pub struct ProposedGrant<'a> {
    /// Its roles, in all systems.
    pub roles: &'a [String],
    /// Its scope.
    pub scope: Option<&'a str>,
    /// The system's attested settings.
    pub settings: &'a Settings,
    /// The weakest settings that the holder is to accept, as far as the owner has stated them.
    pub accepts: &'a Settings,
    /// Whether the system's independent issuer signs it, and not the owner.
    pub is_by_issuer: bool,
    /// Whether the deployment is simulated.
    pub is_simulated: bool,
    /// Whether it is for a key that the client made, which whoever grants does not have.
    pub is_requested: bool,
    /// The grant that it renews, if any.
    pub renews: Option<&'a Grant>,
}

impl ProposedGrant<'_> {
    /// Whether `role` is one of its roles.
    pub fn has_role(&self, role: &str) -> bool {
        self.roles.iter().any(|own| own == role)
    }
}
