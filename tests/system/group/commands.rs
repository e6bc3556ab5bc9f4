//! The commands, with owner, server and clients in folders of their own.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, path::Path, process::Stdio};

use serde_json::Value;

use crate::{
    minio::Minio,
    support::{Party, Process, backend_flags, ports, shared, succeeded},
};

/// A running service, and the administrator `ada`.
pub struct Office {
    pub owner: Party,
    pub server: Party,
    pub ada: Party,
}

impl Office {
    pub fn new(flags: &str) -> Self {
        let (owner, server) = (Party::owner(&format!("--system group {flags}")), Party::new());
        owner.give("cloister.toml", &server);
        Self { ada: client(&owner, "ada", "admin"), owner, server }
    }
}

pub fn client(owner: &Party, name: &str, roles: &str) -> Party {
    let party = Party::new();
    owner.run(&format!("grant {name} --role {roles} --out '{}'", party.path("me").display()));
    party
}

pub fn group(line: &str) -> String {
    format!("group {line} --profile me")
}

#[test]
fn the_commands_work_on_a_folder() {
    exercise(Office::new(""), Vec::new());
}

#[test]
#[ignore = "needs MinIO, which .ci/run installs"]
fn the_commands_work_on_s3_with_read_only_members() {
    let minio = Minio::start();
    let mut office = Office::new(&format!("--store '{}'", minio.url("team")));
    office.server.env = Minio::env(&Minio::reader());
    office.server.refused(&format!("serve group{}", backend_flags()), "refuses access");
    office.server.env = Minio::env(&Minio::writer());
    exercise(office, Minio::env(&Minio::reader()));
}

fn exercise(Office { owner, server, ada }: Office, reading: Vec<(&'static str, String)>) {
    let [alice, bob] = ["alice@x.org", "bob"].map(|name| {
        let mut member = client(&owner, name, "member");
        member.env.clone_from(&reading);
        member
    });
    let running = server.serve("group");
    ada.write("names.csv", "\u{feff}Email\r\nAlice@X.org \r\n\r\nbob\r\ncarol\r\n");
    let made = ada.run(&group("create g --members names.csv --partition-size 2"));
    assert_eq!(made, "created g: version 1, 3 members in 2 partitions\n");
    assert_eq!(bob.run(&group("enrol")), "enrolled bob, generation 0\n");
    assert_eq!(bob.run(&group("members g")), "alice@x.org\nbob\ncarol\n");
    let mut watching = Process::spawn(alice.command(&group("watch g --after 1 --count 2 --json")));

    let plain: Vec<u8> = (0..700_000_u32).map(|number| (number % 251) as u8).collect();
    alice.write("plain", &plain);
    alice.run(&group("encrypt g plain -o first"));
    alice.give("first", &bob);
    running.stop();
    bob.run(&group("decrypt first -o plain"));
    assert!(fs::read(bob.path("plain")).unwrap() == plain);
    for private in ["plain", "me.group.keys"] {
        assert_eq!(fs::metadata(bob.path(private)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    alice.refused(&group("encrypt g plain -o second"), "--trust-store");
    alice.run(&group("encrypt g plain -o second --trust-store"));

    let _running = server.serve("group");
    ada.refused(&group("remove g Bob bobb"), "not in the group: bobb");
    alice.run(&group("encrypt g plain -o second"));
    alice.give("second", &bob);
    bob.refused(&group("decrypt second -o second.txt"), "`bob` is not a member of `g`");
    ada.run(&group("rekey g"));
    let seen = [(); 2].map(|()| serde_json::from_str::<Value>(&watching.line()).unwrap());
    assert!(
        seen[0]["names"][0] == "bob" && seen[1]["action"] == "rekey" && watching.wait().success()
    );
    ada.run(&group("add g bob"));
    bob.run(&group("decrypt second -o second.txt"));
    owner.run("revoke bob");
    assert!(alice.run(&group("log g")).ends_with("\t(owner)\trevoke\tbob\n"));
    ada.exits(2, &group("add g"), "at least one NAME");
    ada.exits(2, &group("add g a,b"), "several names");
}

#[test]
fn a_member_who_missed_a_rotation_and_cannot_ask_does_not_blame_the_store() {
    let Office { owner, server, ada } = Office::new("");
    let alice = client(&owner, "alice", "member");
    let running = server.serve("group");
    ada.write("names.csv", "alice\ncarol\n");
    ada.run(&group("create g --members names.csv --no-history"));
    alice.write("plain", "text");
    alice.run(&group("encrypt g plain -o first"));
    ada.run(&group("add g bob"));
    alice.run(&group("encrypt g plain -o second"));
    owner.run("state rotate group");
    // This returns only when the store has a head that the new key has signed.
    ada.run(&group("rekey g"));
    running.stop();

    alice.run(&group("decrypt first -o first.txt"));
    assert_eq!(alice.read("first.txt"), "text");
    alice.refused(&group("decrypt second -o second.txt"), "keys may have been rotated");
    let _running = server.serve("group");
    alice.run(&group("decrypt second -o second.txt"));
    assert_eq!(alice.read("second.txt"), "text");
}

#[test]
fn a_cut_or_altered_file_leaves_no_output() {
    let office = Office::new("");
    let (alice, _server) = (client(&office.owner, "alice", "member"), office.server.serve("group"));
    office.ada.run(&group("create g alice --partition-size 2"));
    for length in [0, 65_536, 200_000] {
        alice.write("plain", vec![7; length]);
        alice.run(&group("encrypt g plain -o file"));
        alice.run(&group("decrypt file -o out"));
        assert_eq!(fs::read(alice.path("out")).unwrap(), vec![7; length]);
    }
    let file = fs::read(alice.path("file")).unwrap();
    let cuts = [0, 4, 22, 55, 55 + 65_552, file.len() - 1].map(|length| file[..length].to_vec());
    let flips = [0, 3, 4, 5, 6, 14, 22, 30, 100_000, file.len() - 1].map(|at| {
        let mut altered = file.clone();
        altered[at] ^= 2;
        altered
    });
    alice.write("bad", "");
    alice.write("out", "as it was");
    let files = || fs::read_dir(alice.path("")).unwrap().count();
    let before = files();
    for bad in cuts.into_iter().chain(flips).chain([[&file[..], b"x"].concat()]) {
        alice.write("bad", bad);
        alice.refused(&group("decrypt bad -o out"), "error: ");
        assert_eq!((alice.read("out").as_str(), files()), ("as it was", before));
    }
}

#[test]
fn a_removal_takes_effect_in_a_running_feed_whose_payloads_the_router_cannot_read() {
    let Office { owner, server, ada } = Office::new("--system pubsub");
    let _servers = [server.serve("group"), server.serve("pubsub")];
    ada.run(&group("create g feed alice bob --partition-size 3"));
    let feed = client(&owner, "feed", "member,publisher");
    let readers = ["alice", "bob", "eve"].map(|name| client(&owner, name, "member,subscriber"));
    let sub = |reader: &Party, flags: &str| {
        reader.run("pubsub sub --profile me --name inbox --count 0 true");
        Process::spawn(
            reader.command(&format!("pubsub sub --profile me --name inbox --count 2 {flags}")),
        )
    };
    let [mut alice, mut bob] = [0, 1].map(|index| sub(&readers[index], "--group g"));
    let mut eve = sub(&readers[2], "");

    let mut publish = feed.command("pubsub pub --profile me --group g -");
    let mut publisher = publish.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let rows = [r#"{"n":1,"$payload":"first secret"}"#, r#"{"n":2,"$payload":"second secret"}"#];
    writeln!(publisher.stdin.as_ref().unwrap(), "{}", rows[0]).unwrap();
    assert_eq!([alice.line(), bob.line()], [rows[0]; 2]);
    ada.run(&group("remove g bob"));
    writeln!(publisher.stdin.take().unwrap(), "{}", rows[1]).unwrap();
    assert_eq!(succeeded(publisher.wait_with_output().unwrap()), "published 2 messages\n");

    assert!(alice.line() == rows[1] && alice.wait().success());
    assert!(
        bob.line().is_empty() && !bob.wait().success() && bob.stderr().contains("not a member")
    );
    // "CGP", the version and the name's length, in Base64.
    assert!(eve.line().starts_with(r#"{"n":1,"$payload_base64":"Q0dQAQ"#));

    assert!(eve.wait().success());
    let mut eve = sub(&readers[2], "");
    feed.write("plain.csv", "n,text\n3,third secret\n");
    feed.refused("pubsub pub --profile me --group g plain.csv", "line 2: the row has no payload");
    feed.write("mixed.jsonl", "{\"n\":4,\"$payload\":\"x\"}\n{\"n\":5,\"text\":\"secret\"}\n");
    feed.refused("pubsub pub --profile me --group g mixed.jsonl", "line 2: the row has no payload");
    feed.write("last.csv", "n,text\n6,x\n");
    feed.run("pubsub pub --profile me --group g --payload text last.csv");
    assert!(eve.line().starts_with(r#"{"n":4,"#) && eve.line().starts_with(r#"{"n":6,"#));

    feed.write("many.csv", format!("n,text\n{}", "1,x\n".repeat(30_000)));
    let published = feed.run("pubsub pub --profile me --group g --payload text many.csv");
    assert_eq!(published, "published 30000 messages\n");
}

#[test]
fn replay_runs_a_trace_and_the_demo_runs() {
    let user = Party::new();
    user.write("trace.csv", "op;User\nadd;Ann\nadd;007\nADD;ann\nadd;cy\nremove;007\nremove;zed\n");
    let replay = format!("group replay trace.csv --partition-size 2 --json{}", backend_flags());
    let done: Value = serde_json::from_str(&user.run(&replay)).unwrap();
    let counts =
        ["added", "removed", "skipped", "peak", "members"].map(|key| done[key].as_u64().unwrap());
    assert_eq!(counts, [3, 1, 2, 3, 2]);
    user.write("trace.csv", "op,user\nadd,ann\nban,bo\n");
    user.refused(&replay, "trace.csv, line 3: the operation is \"ban\"");
    assert!(user.run(&format!("demo group{}", backend_flags())).contains("- not a member"));
}

#[test]
#[ignore = "needs ../shared/data"]
fn replay_runs_the_history_of_rails() {
    let trace = shared("membership/rails.csv.gz");
    let line = format!("group replay '{}' --partition-size 100 --json", trace.display());
    let done: Value = serde_json::from_str(&Party::new().run(&line)).unwrap();
    let counts =
        ["added", "removed", "skipped", "peak", "members"].map(|key| done[key].as_u64().unwrap());
    assert_eq!(counts, [6837, 6837, 0, 449, 0]);
}

#[test]
fn all_that_format_1_stored_still_opens() {
    let (user, port) = (Party::new(), ports());
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/group-1");
    crate::state::format_1::copy(&fixture, &user.path(""), port);
    let as_alice = |line: &str| user.run(&format!("group {line} --profile alice.profile"));
    let read_all = || {
        assert_eq!(as_alice("decrypt open.enc -o -"), "under the first key\n");
        assert_eq!(as_alice("decrypt closed.enc -o -"), "in the first era\n");
    };
    read_all();
    let log = as_alice("log closed --trust-store");
    let actions: Vec<_> = log.lines().map(|line| line.split('\t').nth(3).unwrap()).collect();
    assert_eq!(actions, ["create", "create", "add", "rebind", "revoke", "rekey", "remove"]);

    let _server = user.start("serve group");
    assert_eq!(as_alice("enrol"), "enrolled alice, generation 0\n");
    user.run("group remove open carol --profile ada.profile");
    assert_eq!(as_alice("members open"), "alice\n");
    assert!(!user.run("group ls --json --profile ada.profile").contains("\"adapts\":true"));
    for (name, size) in [("open", "auto"), ("closed", "7")] {
        user.run(&format!("group rekey {name} --partition-size {size} --profile ada.profile"));
    }
    fs::remove_file(user.path("alice.profile.group.keys")).unwrap();
    read_all();

    let profile = std::fs::read_to_string(user.path("alice.profile")).unwrap();
    user.write("alice.profile", profile.replace("\"store\"", &format!("{:?}", user.path("store"))));
    let mut alice = cloister_group::Member::new(
        &cloister_group::Profile::load(user.path("alice.profile")).unwrap(),
    )
    .unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let payload = fs::read(user.path("payload")).unwrap();
    assert_eq!(runtime.block_on(alice.open("open", &payload)).unwrap(), b"a payload");
}
