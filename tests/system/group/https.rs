//! The HTTPS routes, as curl meets them.

use std::fs;

use serde_json::{Value, json};

use super::commands::{Office, client, group};
use crate::support::{Party, Process, succeeded};

/// `line` is a method and a target. It gives the status and the answer.
fn call(party: &Party, service: &Process, line: &str, body: Value) -> (u16, Value) {
    let ((method, target), address) = (line.split_once(' ').unwrap(), service.address_after(1));
    if !party.path("ca.pem").exists() {
        let address = service.address_after(0);
        party.run(&format!("attest fetch {address} --profile me --save-ca ca.pem"));
    }
    party.write("body", if body.is_null() { String::new() } else { body.to_string() });
    let flags = "-sS --noproxy '*' --cacert ca.pem --cert me --data-binary @body -w %{http_code}";
    let mut curl = party.program("curl", &format!("{flags} -X {method} https://{address}{target}"));
    let output = succeeded(curl.output().unwrap());
    let (answer, status) = output.split_at(output.len() - 3);
    (status.parse().unwrap(), serde_json::from_str(answer).unwrap())
}

#[track_caller]
fn assert_refused((found, answer): (u16, Value), status: u16, reason: &str) {
    assert!(found == status && answer["error"].as_str().unwrap().contains(reason), "{answer}");
}

#[test]
#[ignore = "needs curl"]
fn a_group_is_managed_over_https_as_by_the_commands() {
    let store = Party::new();
    let Office { owner, server, ada } =
        Office::new(&format!("--store '{}'", store.path("s").display()));
    let ([ann, bo], service) =
        (["ann", "bo"].map(|name| client(&owner, name, "member")), server.serve("group"));
    let admin = |line: &str, body| call(&ada, &service, line, body);
    let new = json!({ "group": "Staff", "names": ["Bo ", "ann", "cy"], "partition_size": 2 });
    assert_eq!(admin("POST /groups", new).1, json!({ "version": 1, "members": 3, "changed": 3 }));
    for (dry_run, version) in [(true, 1), (false, 2)] {
        let list = json!({ "names": ["di", "ANN", "cy", "di"], "dry_run": dry_run });
        let expected = json!({
            "version": version, "members": 3, "changed": 2, "added": ["di"], "removed": ["bo"],
        });
        assert_eq!(admin("POST /groups/staff/sync", list), (200, expected));
    }
    ann.write("plain", "text");
    ann.run(&group(&format!("encrypt staff plain -o '{}'", bo.path("file").display())));
    bo.refused(&group("decrypt file -o -"), "not a member");

    let names = |names: &[&str]| json!({ "names": names });
    assert_eq!(admin("POST /groups/staff/sync", names(&["ann", "cy", "di"])).1["version"], 2);
    for (line, body, status, reason) in [
        ("POST /groups/staff/sync", names(&[]), 409, "give `force`"),
        ("POST /groups/staff/sync", names(&["ann"]), 409, "remove 2 of 3"),
        ("POST /groups/staff/sync?dry_run=true", names(&["ann"]), 400, "takes no `dry_run=`"),
        ("POST /groups/staff/remove", names(&["cy", "dy"]), 404, "`dy` is not a member"),
        ("POST /groups/staff/rekey", json!({ "partition_size": 0 }), 400, "at least 1, or"),
        ("POST /groups/staff/add", names(&[" "]), 400, "name"),
        ("POST /groups/staff/add", json!({ "name": "ed" }), 400, "unknown field `name`"),
        ("POST /groups/stuff/add", names(&["ed"]), 404, "no group `stuff`"),
        ("POST /groups", json!({ "group": "staff" }), 409, "exists already"),
        ("GET /keys", Value::Null, 404, "the routes are"),
    ] {
        assert_refused(admin(line, body), status, reason);
    }
    let sam = client(&owner, "sam", "admin --scope other");
    for line in ["POST /groups/staff/rekey", "GET /groups/staff/members", "DELETE /groups/staff"] {
        assert_refused(call(&ann, &service, line, Value::Null), 403, "lacks the role `admin`");
        assert_refused(call(&sam, &service, line, Value::Null), 403, "does not list `staff`");
    }
    assert_eq!(admin("POST /groups/staff/add", names(&["bo", "ann"])).1["changed"], 1);
    assert_eq!(admin("POST /groups/staff/remove", names(&["cy"])).1["members"], 3);
    assert_eq!(admin("POST /groups/staff/rekey", Value::Null).1["version"], 5);
    assert_eq!(ada.run(&group("members staff")), "ann\nbo\ndi\n");
    let listed = json!({ "group": "staff", "version": 5, "members": 3, "lapsed": 0, "history": true, "partition_size": 2, "adapts": false });
    assert_eq!(call(&ann, &service, "GET /groups", Value::Null).1["groups"], json!([listed]));

    fs::rename(store.path("s"), store.path("away")).unwrap();
    let forced = json!({ "names": [], "force": true });
    assert_refused(admin("POST /groups/staff/sync", forced), 503, "is not in the store");
    fs::rename(store.path("away"), store.path("s")).unwrap();
    assert_eq!(admin("DELETE /groups/staff", Value::Null).1, json!({ "deleted": true }));
    assert_eq!(admin("GET /groups", Value::Null).1, json!({ "groups": [], "next": null }));
}

#[test]
#[ignore = "needs curl"]
fn an_https_request_changes_16_384_names_and_members_come_in_pages() {
    let Office { server, ada, .. } = Office::new("");
    let service = server.serve("group");
    let admin = |line: &str, body| call(&ada, &service, line, body);
    let people = |numbers: std::ops::Range<usize>| numbers.map(|number| format!("p{number:05}"));
    let names = |numbers| json!({ "names": Vec::from_iter(people(numbers)) });
    admin("POST /groups", json!({ "group": "g", "partition_size": 300 }));
    for line in ["POST /groups/g/add", "POST /groups/g/sync"] {
        assert_refused(admin(line, names(0..16_385)), 413, "at most 16384 names");
    }
    assert_eq!(admin("POST /groups/g/sync", names(0..16_384)).1["changed"], 16_384);
    assert_refused(admin("POST /groups/g/sync", names(8192..24_577)), 413, "at most 16384 names");

    let (mut all, mut next) = (Vec::new(), json!("p13999"));
    while let Some(after) = next.as_str() {
        let (_, mut page) = admin(&format!("GET /groups/g/members?after={after}"), Value::Null);
        all.extend(page["members"].as_array().unwrap().iter().map(|member| member["name"].clone()));
        next = page["next"].take();
    }
    assert_eq!(all, Vec::from_iter(people(14_000..16_384)));
}
