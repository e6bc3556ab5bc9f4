//! What the framework needs to know of this system.

use cloister_cleanroom_enclave::{
    CleanRoom,
    protocol::{ANALYST, PROVIDER},
};
use cloister_client::{GrantRefusal, GrantRules, ProposedGrant};
use cloister_host::System;
use cloister_runtime::{Service, Settings, configuration::Configuration};

/// The declaration of the system `cleanroom`. Its jobs run on the deployment's `pubsub` and `worker`.
pub fn system() -> System {
    let mut rules = GrantRules::default();
    rules.check = check_grant;
    rules.required_systems = &[(PROVIDER, CleanRoom::SYSTEM), (PROVIDER, "worker")];
    rules.essential_role = Some(PROVIDER);
    System::of::<CleanRoom>()
        .with_roles(&[PROVIDER, ANALYST])
        .with_store()
        .with_notices(notices)
        .with_grant_rules(rules)
}

/// An owner who made a provider's key could approve in its name.
fn check_grant(grant: &ProposedGrant<'_>) -> Result<Option<Settings>, GrantRefusal> {
    match grant.has_role(PROVIDER) && !grant.is_requested && !grant.is_simulated {
        true => Err(GrantRefusal::NeedsRequest { role: PROVIDER.into() }),
        false => Ok(None),
    }
}

fn notices(configuration: &Configuration) -> Vec<String> {
    let words = "with no witness, which only a simulation may lack, the host can roll this back, and so bring back an approval";
    Vec::from_iter(configuration.present_witness().is_none().then(|| words.into()))
}
