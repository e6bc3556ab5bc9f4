//! Why the owner's side refuses to issue or revoke a grant.

use std::path::PathBuf;

use cloister_attest::GrantError;

/// Why no grant was issued, or no revocation begun. Nothing has been changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum GrantRefusal {
    /// The name, a role or the scope cannot be put in a certificate.
    #[error(transparent)]
    Certificate(#[from] GrantError),
    #[error("the name `owner` is kept for the owner's own key")]
    ReservedName,
    #[error("a grant needs at least one role")]
    NoRole,
    #[error("no system here has the role `{role}`; the roles are {}", known.join(", "))]
    UnknownRole { role: String, known: Vec<String> },
    #[error(
        "the role `{role}` needs the system `{system}`, which this deployment lacks; make one with \
         `cloister init --system {system}` and the other systems"
    )]
    MissingSystem { role: String, system: String },
    /// A role needs a scope. The text says what kind.
    #[error("{0}")]
    MissingScope(String),
    /// A system cannot read the scope. The text says why.
    #[error("{0}")]
    InvalidScope(String),
    /// The service protects less than the profile would accept. The text names the settings.
    #[error("{0}; to accept that, pass --accept NAME=VALUE")]
    WeakSettings(String),
    #[error("--accept has no meaning for these roles")]
    UnusedAccepts,
    #[error("only the independent issuer can grant the role `{role}` here, with --issuer-key")]
    NeedsIssuer { role: String },
    #[error(
        "a grant of the role `{role}` needs --request, because whoever has its key can act as its holder; the \
         holder makes the request with `cloister request NAME`"
    )]
    NeedsRequest { role: String },
    #[error("an issuer can grant only the role `{role}`")]
    NeedsOwner { role: String },
    #[error(
        "this profile pins the key of the running service, which the owner has not seen; start `{system}`, and grant again"
    )]
    UnknownServiceKey { system: String },
    #[error(
        "`{system}` must first learn of the revocations that were made while it was not in use; \
         start it with `cloister serve {system}`, and run `cloister grant` again"
    )]
    DeferredRevocations { system: String },
    /// A request, or a profile that is to be renewed, bears another name.
    #[error("{what} is from `{}`, not from `{expected}`", found.escape_debug())]
    WrongName { what: String, found: String, expected: String },
    #[error("{} exists and is not a profile; choose another --out", path.display())]
    NotAProfile { path: PathBuf },
    #[error(
        "{} holds a private key that the new profile would lack; choose another --out, or pass --new-key to give that key up",
        path.display()
    )]
    WouldLoseKey { path: PathBuf },
    #[error("{} holds no grant of yours to renew; grant without --renew", path.display())]
    NothingToRenew { path: PathBuf },
    /// The grants of these names were revoked.
    #[error(
        "nothing was renewed, because of a revoked grant: {}{}; renew only other names, or readmit one by granting without --renew",
        names[..names.len().min(10)].join(", "),
        if names.len() > 10 { format!(" and {} more", names.len() - 10) } else { String::new() }
    )]
    Revoked { names: Vec<String> },
    #[error(
        "grants.log does not list the grant of `{name}`, so it may have been revoked; put back the newest grants.log, or grant without --renew"
    )]
    NotLogged { name: String },
    /// The certificate has the name and time of a logged grant, but other terms.
    #[error(
        "grants.log records other roles, or another key or scope, for this grant of `{name}`, so the certificate may be forged"
    )]
    NotAsLogged { name: String },
    /// The name holds a grant that allows more, which would stay valid.
    #[error(
        "`{name}` holds a grant {excess}, which a narrower grant would leave valid; grant at least as \
         much, or first revoke it: run `cloister revoke {name}` until that succeeds, then grant without --renew"
    )]
    Narrower { name: String, excess: String },
    #[error(
        "no grant to `{name}` is recorded in grants.log; check the name, or name each system with --system"
    )]
    UnknownName { name: String },
    #[error(
        "grants.log lists no grant of yours to `{name}`; `cloister grants list` shows the names"
    )]
    NoGrant { name: String },
    #[error("no system in cloister.toml lists a role of `{name}`; name each system with --system")]
    NoSystem { name: String },
}
