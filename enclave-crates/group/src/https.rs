//! The HTTPS routes by which an administrator manages groups. None of them gives a key.

use alloc::{
    format,
    string::{String, ToString},
    vec::Vec,
};

use cloister_runtime::{HttpRequest, Refusal, names::present_name};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    names::LEAVING,
    protocol::{ADAPTIVE, Edit, Outcome, Reply, Request, Verb},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewGroup {
    group: String,
    #[serde(default)]
    names: Vec<String>,
    history: Option<bool>,
    partition_size: Option<Size>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rekeying {
    partition_size: Option<Size>,
}

/// A number of members, or `"auto"`.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Size(u32);

impl TryFrom<Value> for Size {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value.as_u64().and_then(|size| size.try_into().ok()) {
            Some(size @ 1..) => Ok(Self(size)),
            _ if value == "auto" => Ok(Self(ADAPTIVE)),
            _ => Err("a partition size is a number of at least 1, or \"auto\""),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct People {
    names: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WholeList {
    names: Vec<String>,
    #[serde(default)]
    force: bool,
    #[serde(default)]
    dry_run: bool,
}

pub(crate) fn route(request: &HttpRequest) -> Result<Request, Refusal> {
    let (method, mut after) = (request.method(), String::new());
    for (name, value) in request.query() {
        if (method, &*name) != ("GET", "after") {
            return Err(Refusal::invalid(format!("this route takes no `{name}=`")));
        }
        after = value;
    }
    let edit = |group: &str, edit, names| Request::Edit { group: group.into(), edit, names };
    Ok(match (method, &Vec::from_iter(request.path().split('/').skip(1))[..]) {
        ("GET", ["groups"]) => Request::Groups { after },
        ("POST", ["groups"]) => {
            let NewGroup { group, names, history, partition_size } = body(request)?;
            let partition_size = partition_size.map_or(ADAPTIVE, |size| size.0);
            let verb = Verb::Create { partition_size, has_history: history.unwrap_or(true) };
            edit(&group, Edit::Verb(verb), names)
        }
        ("DELETE", &["groups", group]) => Request::Delete { group: group.into() },
        ("GET", &["groups", group, "members"]) => Request::Page { group: group.into(), after },
        ("POST", ["groups", group, word @ ("add" | "remove")]) => {
            let verb = if *word == "add" { Verb::Add } else { Verb::Remove };
            edit(group, Edit::Verb(verb), body::<People>(request)?.names)
        }
        ("POST", ["groups", group, "sync"]) => {
            let WholeList { names, force, dry_run } = body(request)?;
            edit(group, Edit::Sync { force, dry_run }, names)
        }
        ("POST", ["groups", group, "rekey"]) => {
            let has_body = !request.text()?.is_empty();
            let size = if has_body { body::<Rekeying>(request)?.partition_size } else { None };
            let verb = size.map_or(Verb::Rekey, |size| Verb::Resize { partition_size: size.0 });
            edit(group, Edit::Verb(verb), Vec::new())
        }
        _ => {
            return Err(Refusal::not_found(
                "the routes are GET and POST /groups, DELETE /groups/G, GET /groups/G/members, and \
                 POST /groups/G/add, remove, sync and rekey",
            ));
        }
    })
}

fn body<T: DeserializeOwned>(request: &HttpRequest) -> Result<T, Refusal> {
    serde_json::from_str(request.text()?)
        .map_err(|error| Refusal::invalid(format!("the body is not the JSON expected: {error}")))
}

pub(crate) fn render(reply: &Reply) -> String {
    let value = match reply {
        Reply::Edited { outcome: Outcome { version, members, changed, .. }, difference } => {
            let mut value = json!({ "version": version, "members": members, "changed": changed });
            if let Some(difference) = difference {
                let (mut added, mut removed) = (Vec::new(), Vec::new());
                difference.for_each(|member| {
                    let list = if member.generation == LEAVING { &mut removed } else { &mut added };
                    list.push(String::from_utf8_lossy(member.name).into_owned());
                });
                (value["added"], value["removed"]) = (added.into(), removed.into());
            }
            value
        }
        Reply::Groups { groups, last } => {
            let groups = groups.iter().map(|own| {
                json!({
                    "group": own.group, "version": own.version, "members": own.members,
                    "lapsed": own.lapsed, "history": own.has_history,
                    "partition_size": own.partition_size, "adapts": own.adapts,
                })
            });
            json!({ "groups": groups.collect::<Value>(), "next": last })
        }
        Reply::Page { version, members, last } => {
            let members = members
                .iter()
                .map(|(name, lapsed)| json!({ "name": present_name(name), "lapsed": lapsed }));
            json!({ "version": version, "members": members.collect::<Value>(), "next": last })
        }
        Reply::Deleted => json!({ "deleted": true }),
        Reply::Changed(_)
        | Reply::Taken
        | Reply::Head { .. }
        | Reply::Key { .. }
        | Reply::Members { .. } => json!({}),
    };
    value.to_string()
}
