//! Why a change was not proposed, approved or applied.

use cloister_runtime::Refusal;

use crate::error::Error;

/// An error whose message names the cause and, where there is one, the remedy.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum ChangeError {
    /// A file cannot be used, or the deployment lacks a system.
    #[error(transparent)]
    Client(#[from] Error),
    /// The deployment is already as proposed.
    #[error("that would change nothing")]
    Nothing,
    /// A system's rules do not allow the change, or not with these signatures.
    #[error("`{system}`: {refusal}")]
    #[non_exhaustive]
    Refused { system: String, refusal: Refusal },
    /// First share holders were given with no threshold, or the reverse.
    #[error("`{0}` has no share holders yet, so give both --holder and --threshold")]
    FirstHolders(String),
    /// An edit is for a system that the change leaves out or removes.
    #[error("the change edits `{0}`, but also leaves it out or removes it")]
    LeftOut(String),
    /// A system of this name is there already.
    #[error("the deployment has the system `{0}` already")]
    SystemExists(String),
    /// No system would be left to record the change.
    #[error("a deployment must keep at least one of its systems")]
    NoSystemLeft,
    /// Only the owner can propose this.
    #[error(
        "this needs the folder with owner.key; share holders alone can only name a new owner or list machines, and only where there are any"
    )]
    NeedsOwner,
    /// The proposal is not for the deployment in the folder.
    #[error("the change is for another deployment than the cloister.toml here")]
    OtherDeployment,
    /// The system's history has gone another way since the proposal.
    #[error("another change of `{0}` has come first; propose this one again")]
    Overtaken(String),
    /// Files that should be copies of one proposal are not.
    #[error("these files hold different changes")]
    Different,
    /// The key has no say in this change.
    #[error("this key is not one of the present share holders")]
    NotAHolder,
    /// The change is in force in the systems `applied`, but not in the systems or routers of `failures`.
    #[error("{}", not_applied(applied, failures))]
    #[non_exhaustive]
    NotApplied { applied: Vec<String>, failures: Vec<(String, Error)> },
}

impl ChangeError {
    pub(super) fn refused(system: &str) -> impl Fn(Refusal) -> Self {
        move |refusal| Self::Refused { system: system.into(), refusal }
    }
}

fn not_applied(applied: &[String], failures: &[(String, Error)]) -> String {
    let places: Vec<_> = failures.iter().map(|(place, _)| place.as_str()).collect();
    let mut words = format!("the change is not yet in force in {}", places.join(", "));
    if !applied.is_empty() {
        words += &format!(", but is in {}", applied.join(", "));
    }
    words.extend(failures.iter().map(|(place, error)| format!("\n{place}: {error}")));
    words += "\napply it again when that is mended";
    let is_away = |(_, error): &&(String, Error)| matches!(error, Error::Unreachable { .. });
    if let Some((place, _)) = failures.iter().find(is_away) {
        words += "; for a system that does not run, add --defer SYSTEM";
        if place.contains('(') {
            words += "; remove a router that is lost from its cluster";
        }
    }
    words
}
