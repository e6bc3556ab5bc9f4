//! Shows a job to those who must judge it, and asks for their approval.

use std::io::{self, Write};

use anyhow::bail;
use cloister_attest::Policy;
use cloister_cleanroom::{Job, Param, Party, Program, Room, Verdict};
use cloister_cli::output::{counted, line, table};
use serde_json::{Value, json};

use super::party_json;

/// The script comes first, so that a long one cannot push the terms off the screen.
pub fn show(job: &Job, room: &Room) -> io::Result<()> {
    let Program { name, source, params, instructions, memory, min_group } = &job.proposal.program;
    (1..)
        .zip(source.lines())
        .try_for_each(|(number, text)| line(format_args!("{number:>4} | {text}")))?;
    let who =
        |party: &Party| format!("{party}{}", if party == room.party() { ", you" } else { "" });
    let mut rows = vec![
        ("job", format!("{:.32}", job.proposal.id())),
        ("script", format!("{name}, above")),
        ("proposed by", who(&job.proposal.analyst)),
    ];
    rows.extend(
        params.iter().map(|(name, value)| ("parameter", format!("{name} = {}", in_lua(value)))),
    );
    rows.extend(job.proposal.inputs.iter().map(|input| {
        let (provider, version) = (&input.provider.name, input.version);
        ("input", format!("{} = {provider}/{}, version {version:.16}", input.name, input.dataset))
    }));
    rows.extend(job.proposal.recipients.iter().map(|party| ("result to", who(party))));
    rows.extend([
        (
            "min-group",
            match min_group {
                1 => "1: nothing is withheld".into(),
                least => format!("{least}: keys of the last step with fewer values are withheld"),
            },
        ),
        ("runs", format!("{}, of which {} used", job.proposal.runs, job.runs_used)),
        ("budgets", format!("{instructions} instructions for a call, and {} MiB", memory >> 20)),
    ]);
    rows.extend(job.verdicts.iter().map(|(party, verdict)| (in_words(*verdict), who(party))));
    rows.push(("status", job.status.to_string()));
    line("")?;
    table(&Vec::from_iter(rows.into_iter().map(|(what, value)| [what.into(), value])))
}

pub fn as_json(job: &Job) -> Value {
    let Program { name, source, params, instructions, memory, min_group } = &job.proposal.program;
    let params = params.iter().map(|(name, value)| {
        let value = match value {
            Param::Bool(truth) => json!(truth),
            Param::Integer(n) => json!(n),
            Param::Float(x) => json!(x),
            Param::Text(text) => json!(text),
        };
        (name.clone(), value)
    });
    let inputs = job.proposal.inputs.iter().map(|input| {
        let provider = party_json(&input.provider);
        json!({ "name": input.name, "provider": provider, "dataset": input.dataset, "version": input.version })
    });
    let verdicts = job.verdicts.iter().map(
        |(party, verdict)| json!({ "provider": party_json(party), "verdict": in_words(*verdict) }),
    );
    json!({
        "job": job.proposal.id(), "analyst": party_json(&job.proposal.analyst), "script": name,
        "source": source, "params": serde_json::Map::from_iter(params), "inputs": Vec::from_iter(inputs),
        "recipients": Vec::from_iter(job.proposal.recipients.iter().map(party_json)),
        "min_group": min_group, "instructions": instructions, "memory": memory, "runs": job.proposal.runs,
        "runs_used": job.runs_used, "verdicts": Vec::from_iter(verdicts), "status": job.status.to_string(),
    })
}

/// Which workers an approval under this policy lets have the provider's key.
pub fn workers(policy: &Policy) -> String {
    let machines = match policy.machines.len() {
        _ if policy.allow_simulated => return "any, since this simulation protects nothing".into(),
        0 => "on any genuine machine (to narrow that, list `machines` under [systems.worker.trust] in your profile)".into(),
        count => format!("on the {} in your profile", counted(count as u64, "machine")),
    };
    let debug = if policy.allow_debug { ", even debug builds, which protect nothing" } else { "" };
    format!("enclaves of the clean room's own signer that your profile trusts{debug}, {machines}")
}

/// A worker must satisfy both the clean room and the policy, which takes a listed measurement at any version.
pub fn least_version(policy: &Policy, job: &Job) -> u16 {
    let signer = policy.signer.filter(|_| policy.measurements.is_empty());
    signer.map_or(0, |signer| signer.min_version).max(job.worker_version)
}

/// Fails unless the answer on stdin is yes.
pub async fn ask() -> anyhow::Result<()> {
    write!(
        io::stderr(),
        "Let this script read your data, and these parties have its result? [y/N] "
    )?;
    let answer = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose()).await??;
    match answer.map(|answer| answer.trim().to_lowercase()).as_deref() {
        Some("y" | "yes") => Ok(()),
        Some(_) => bail!("the job was not approved"),
        None => {
            writeln!(io::stderr())?;
            bail!("there was no answer, so the job was not approved; --yes approves without asking")
        }
    }
}

fn in_lua(value: &Param) -> String {
    match value {
        Param::Bool(truth) => truth.to_string(),
        Param::Integer(n) => n.to_string(),
        Param::Float(x) => format!("{x:?}"),
        Param::Text(text) => format!("{text:?}"),
    }
}

fn in_words(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Pending => "pending",
        Verdict::Approved => "approved",
        Verdict::Rejected => "rejected",
    }
}
