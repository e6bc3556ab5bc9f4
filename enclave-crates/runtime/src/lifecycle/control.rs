//! The requests that a serving enclave answers itself: hello, grants, revocation, a change, and a
//! joiner's.

use alloc::{format, string::String};

use cloister_attest::normalise_name;

use super::{
    lapsing,
    transfer::{Transfers, check_joiner},
};
use crate::{
    identity::{
        approval::after_exposing,
        change::{Change, Edit},
        context::Context,
    },
    network::{
        admission,
        connections::Network,
        peer::{Call, Peer},
    },
    service::{changes::check_change, definition::Service, outbox::Outbox},
    state::{
        journal::Journal,
        machine::{Entry, Revocations, State},
    },
    wire::{
        codec,
        protocol::{Control, MAX_MARKS, Rotate, Welcome},
        refusal::Refusal,
    },
};

pub(super) fn handle<S: Service>(
    context: &Context,
    state: &mut State<S>,
    transfers: &mut Transfers,
    from: &Peer,
    request: Control,
    out: &mut Outbox<'_, S>,
) {
    match request {
        Control::Hello { seen } => {
            let missing = out.journal.missing(&seen[..seen.len().min(MAX_MARKS)]);
            out.network.finish(from.call, Ok(Welcome { head: Some(out.journal.head()), missing }));
        }
        Control::Renew(certificate) => {
            let outcome = renew(context, state, from, &certificate, out);
            out.network.finish(from.call, outcome);
        }
        Control::Revoke { name, issued_us, now } => {
            let outcome = normalise_name(&name)
                .map_err(|error| Refusal::invalid(format!("{error}")))
                .and_then(|name| from.may_revoke(&name).map(|()| name))
                .and_then(|name| check_date(context, issued_us, out.now_ms()).map(|()| name))
                .and_then(|name| revoke(state, name, issued_us, now, out));
            out.network.finish(from.call, outcome);
        }
        Control::Granted(ends) => {
            let outcome = lapsing::record(state, from, ends, out);
            out.network.finish(from.call, outcome);
        }
        Control::IsRevoked { name, issued_us } => {
            let is_revoked = state.revocations.reach(&name, issued_us);
            out.network.finish(from.call, from.may_revoke(&name).map(|()| is_revoked));
        }
        Control::Report => {
            let report = from.owner().map(|()| state.service.report(out));
            out.network.finish(from.call, report);
        }
        Control::SyncRevocations => {
            match from.owner().and_then(|()| sync(&mut state.service, from.call)) {
                Ok(()) => out.network.defer(from.call),
                Err(refusal) => out.refuse(from.call, refusal),
            }
        }
        Control::Transfer(approval) => match check_joiner(context, from, &approval, out) {
            Ok(joiner)
                if state.is_exposed && joiner.approval.service_key == out.keys().service_key() =>
            {
                out.refuse(from.call, exposed::<S>())
            }
            Ok(joiner) => transfers.begin(from.call, joiner, out),
            Err(refusal) => out.refuse(from.call, refusal),
        },
        Control::Succession => {
            let keys = out.journal.root().succession().clone();
            out.network.finish(from.call, Ok(keys));
        }
        Control::Rotate(step) => match may_rotate(context, from, &step) {
            Ok(()) => {
                out.network.defer(from.call);
                transfers.steps.push((from.call, step));
            }
            Err(refusal) => out.refuse(from.call, refusal),
        },
        Control::Changes => out.network.finish(from.call, Ok(state.configuration.changes())),
        Control::Change(encoded) => {
            let made = state.configuration.changes().len();
            let outcome = read_change(&encoded).and_then(|next| {
                change(state, next, out.journal, out.network)?;
                // Whoever applies the change asks again to learn whether the router serves under it.
                let is_repeat = state.configuration.changes().len() == made;
                match is_repeat && state.is_exposed && context.router.is_some() {
                    true => Err(Refusal::conflict(exposed::<S>().message())),
                    false => Ok(()),
                }
            });
            out.network.finish(from.call, outcome);
        }
        Control::Approve(_) | Control::AskForKit { .. } | Control::Unlock { .. } => {
            out.refuse(
                from.call,
                Refusal::conflict(
                    "this enclave has its root key already; name the address of the one that waits",
                ),
            );
        }
    }
}

/// Whether the request is one that writes, from someone who may make it.
pub(super) fn writes<S: Service>(
    context: &Context,
    from: &Peer,
    request: &Control,
    out: &Outbox<'_, S>,
) -> bool {
    match request {
        Control::Revoke { name, .. } => {
            normalise_name(name).is_ok_and(|name| from.may_revoke(&name).is_ok())
        }
        Control::Granted(_) => from.owner().is_ok(),
        Control::Transfer(approval) => check_joiner(context, from, approval, out).is_ok(),
        Control::Change(encoded) => read_change(encoded)
            .is_ok_and(|change| context.configuration.check_consent(&change).is_ok()),
        Control::Rotate(Rotate::Switch { service_key, .. }) => {
            from.owner().is_ok() && *service_key != out.journal.root().service_key()
        }
        _ => false,
    }
}

fn may_rotate(context: &Context, from: &Peer, step: &Rotate) -> Result<(), Refusal> {
    match step {
        Rotate::Prepare { change: Some(change) } => {
            after_exposing(&context.configuration, &read_change(change)?).map(drop)
        }
        // Its approval is checked as a joiner's is.
        Rotate::Fetch { .. } => Ok(()),
        _ => from.owner(),
    }
}

/// Why a router that took a change with no new root key at hand does not serve.
pub(super) fn exposed<S: Service>() -> Refusal {
    Refusal::unavailable(format!(
        "this router needs a new root key after a change; have the owner run `cloister state rotate {}`",
        S::SYSTEM
    ))
}

fn read_change(encoded: &[u8]) -> Result<Change, Refusal> {
    codec::decode(encoded)
        .map_err(|error| Refusal::invalid(format!("the change cannot be read: {error}")))
}

/// Logs a change of the configuration, unless it was made before. Requests then wait until
/// `advance_change` has carried it through.
pub(super) fn change<S: Service>(
    state: &mut State<S>,
    change: Change,
    journal: &mut Journal,
    network: &Network,
) -> Result<(), Refusal> {
    let (present, digest) = (&state.configuration, change.digest());
    let made = present.changes().iter().find(|made| made.previous == change.previous);
    if made.is_some_and(|made| made.digest() == digest) {
        return Ok(());
    }
    if change.previous == present.last_change() {
        present.check_consent(&change)?;
    }
    check_change::<S>(present, &change)?;
    let is_own = |key: &_| journal.root().generation_of(*key).is_some();
    if change.edits.iter().any(|edit| matches!(edit, Edit::Witness(key) if is_own(key))) {
        return Err(Refusal::invalid("a service cannot be its own witness"));
    }
    let now_us = network.now_ms().max(journal.signed_ms()).saturating_mul(1000);
    state.apply(journal.add(Entry::Changed { changes: [change].into(), now_us })?);
    Ok(())
}

fn sync<S: Service>(service: &mut S, call: Call) -> Result<(), Refusal> {
    match S::CAPABILITIES.cluster {
        Some(cluster) => (cluster.sync)(service, call),
        None => Err(Refusal::invalid("this service is not part of a cluster")),
    }
}

/// The service may have acted on the name, key, roles and scope of the connection's grant, so a
/// grant that changes any of them needs a new connection.
fn renew<S: Service>(
    context: &Context,
    state: &State<S>,
    from: &Peer,
    certificate: &[u8],
    out: &mut Outbox<'_, S>,
) -> Result<(), Refusal> {
    let issuers = admission::Issuers::of(&context.configuration, S::CAPABILITIES.issued_role())?;
    let renewed = issuers.admit(certificate, out.now_ms())?.filter(|new| {
        from.member.as_deref().is_some_and(|old| {
            (old.key, old.is_owner, old.is_issuer) == (new.key, new.is_owner, new.is_issuer)
                && (&old.grant.name, &old.grant.roles, &old.grant.scope)
                    == (&new.grant.name, &new.grant.roles, &new.grant.scope)
        })
    });
    let renewed = renewed
        .ok_or_else(|| Refusal::conflict("the new grant has another name, key, role or scope"))?;
    if state.revocations.covers(&renewed.grant) {
        return Err(admission::revocation(&renewed.grant));
    }
    out.network.replace_member(from.call, renewed);
    Ok(())
}

/// A cluster's revocations are beyond a new owner's reach, so whoever has stolen the owner's key must
/// not be able to date one far ahead.
fn check_date(context: &Context, issued_us: u64, now_ms: u64) -> Result<(), Refusal> {
    match context.router.is_some() && (issued_us / 1000).saturating_sub(now_ms) > 86_400_000 {
        true => Err(Refusal::invalid(
            "the revocation is dated over a day ahead of this router's clock; correct the clock that is wrong",
        )),
        false => Ok(()),
    }
}

fn revoke<S: Service>(
    state: &mut State<S>,
    name: String,
    issued_us: u64,
    now: u64,
    out: &mut Outbox<'_, S>,
) -> Result<(), Refusal> {
    // Repeating a revocation must not delete what the name has made under a later grant.
    if state.revocations.reach(&name, issued_us) {
        return Ok(());
    }
    if !state.revocations.has_room_for(&name) {
        return Err(Refusal::limit(format!(
            "a service keeps at most {} revoked names",
            Revocations::LIMIT
        )));
    }
    if let Some(cluster) = S::CAPABILITIES.cluster {
        (cluster.announce)(&mut state.service, &name, issued_us, out)?;
    }
    let was_lapsed = state.expiries.get(&name).is_some_and(|expiry| expiry.is_lapsed);
    state.apply(out.journal.add(Entry::Revoked { name: name.clone(), issued_us })?);
    out.journal.raise_floor(now.saturating_mul(1000), out.network.now_ms());
    out.network
        .cut_off_if(|grant| state.revocations.covers(grant).then(|| admission::revocation(grant)));
    state.service.revoked(&name, out);
    lapsing::tell(&mut state.service, was_lapsed.then_some(name).as_slice(), false, out);
    Ok(())
}
