//! The commands, with owner, server and user in separate folders, and those of docs/search.md.

use super::*;
use crate::{
    support::{Party, backend_flags, example, succeeded},
    transcript::{Terminal, listings},
};

const PAGE: &str = include_str!("../../../docs/search.md");

#[test]
fn the_transcripts_of_the_manual_hold() {
    let (engine, mut terminal) = (library(), Terminal::new());
    let (machine, port) = (&mut terminal.party, terminal.port);
    machine.write("ca.pem", &engine.roots);
    machine.write("queries.txt", QUERIES);
    machine.env.push(("CLOISTER_SEARCH_DATA", machine.path("data").display().to_string()));
    for (written, offset) in [(":7390", 4), (":7500", 5), (":7600", 10)] {
        terminal.replace(written, format!(":{}", port + offset));
    }
    terminal.replace("searx.example", engine.address);
    terminal.replace("search broker", format!("search broker --listen {}", port + 4));
    // Relays take a moment to meet.
    (terminal.is_abridged, terminal.repeats) = (true, Some("search status"));
    terminal.follow(&listings(PAGE));
    assert!(
        PAGE.contains(include_str!("../../../examples/search.rs").split_once("\n\n").unwrap().1)
    );
}

#[tokio::test]
#[ignore = "needs the examples to be built"]
async fn the_example_finds_a_page_among_decoys() {
    let engine = library();
    let proxy = proxy(&engine, &[]).await;
    let mut search = Party::new().program(example("search"), "cloister.toml 'migraine triggers'");
    let printed = succeeded(search.current_dir(proxy.sandbox.dir()).output().unwrap());
    assert!(printed.contains("Migraine triggers"), "{printed}");
    assert_eq!(queries(&engine).len(), 8);
}

#[test]
fn a_deployment_with_no_engine_says_which_setting_it_lacks() {
    let owner = Party::owner("");
    for system in ["search", "relay"] {
        owner.refused(
            &format!("serve {system}{}", backend_flags()),
            &format!("--set {system}.engine="),
        );
    }
}

#[test]
fn an_owner_seeds_and_a_user_searches_with_only_the_public_file() {
    let engine = library();
    let settings = settings(&engine, &[("timeout", "60")])
        .into_iter()
        .map(|(name, value)| format!(" --set 'search.{name}={value}'"));
    let (owner, server, user) = (
        Party::owner(&format!("--system search{}", settings.collect::<String>())),
        Party::new(),
        Party::new(),
    );
    owner.give("cloister.toml", &server);
    owner.give("cloister.toml", &user);
    let process = server.serve("search");

    let few = user.command("search query diabetes --decoys 3 --data data").output().unwrap();
    assert!(String::from_utf8_lossy(&few.stderr).contains("remembers too few queries"));
    assert!(
        succeeded(few).starts_with("1. Early symptoms of diabetes\n   https://pages.example/0\n")
    );
    owner.write(
        "log.csv",
        "Exported log\n\nID;Query\n1.200;\"cats; dogs\"\n2;me@example.org\n3;1984\n4;Red wine?\n",
    );
    assert!(owner.run("search seed log.csv --json").starts_with(r#"{"added":3,"skipped":1,"#));
    owner.write("other.csv", "id,words\n1,a\n2,b\n");
    owner.refused("search seed other.csv", "--column");
    owner.give("log.csv", &user);
    user.refused("search seed log.csv", "owner.key");
    owner.write("key", "secret\r\n");
    owner.run("search key key");
    assert!(user.run("search status").contains("API key: set"));

    engine.take_log();
    let json: serde_json::Value = user
        .run("search query --json --data data --adaptive --sensitive Health --max-decoys 3 diabetes tests")
        .parse()
        .unwrap();
    assert!(
        json["topic"] == "health" && json["decoys"] == 3 && json["simulated"] == true,
        "{json}"
    );
    assert_eq!(json["results"][0]["title"], "Diabetes tests explained");
    assert!(
        engine
            .take_log()
            .iter()
            .all(|asked| asked.head.contains("\r\nAuthorization: Bearer secret\r\n"))
    );
    owner.run("search key --remove");
    assert!(user.run("search status").contains("API key: none"));
    user.refused("search query x --data data --sensitive helth", "there are health, politics");
    user.exits(2, "search query x --decoys 16", "16");
    assert_eq!(user.run("search forget --data data --json"), "{\"erased\":1}\n");

    user.run("search extension extension --listen 7391");
    let manifest: serde_json::Value = user.read("extension/manifest.json").parse().unwrap();
    let provider = &manifest["chrome_settings_overrides"]["search_provider"];
    assert!(
        provider["search_url"] == "http://127.0.0.1:7391/search?q={searchTerms}"
            && provider["is_default"] == true
    );
    assert!(!process.stderr().contains("diabetes"));
    process.stop();
}

#[tokio::test]
async fn a_query_prints_the_page_asked_for_with_answers_suggestions_and_changes() {
    let engine = Engine::start(broker::paged).unwrap();
    let proxy = proxy(&engine, &[]).await;
    let user = broker::user_of(&proxy);
    let output = user.command("search query --data data --page 2 gitar :wq").output().unwrap();
    let notices = String::from_utf8_lossy(&output.stderr).into_owned();
    for part in ["Sent with 7 decoys.", "Search instead for: guitar", "quot"] {
        assert!(notices.contains(part), "{notices}");
    }
    assert_eq!(succeeded(output), "Answer: 42\n1. gitar \":wq\" 2\n   https://a.example/\n");
    assert_eq!(Vec::from_iter(engine.take_log().iter().map(broker::page_of)), [2; 8]);
    assert!(!user.path("data/history").exists());

    let found = &user.json_lines("search query --data data --json gitar")[0];
    assert_eq!(
        ["page", "has_next", "answers", "suggestions", "sent"].map(|name| found[name].clone()),
        [json!(1), json!(true), json!(["42"]), json!(["guitar"]), json!("gitar")]
    );
    user.exits(2, "search query x --page 0", "1..=20");
    user.exits(2, "search query x --adaptive --max-decoys 0", "--decoys 0");
}

#[test]
fn the_demos_run_with_nothing_installed() {
    for (system, shown) in [("search", " OR\n"), ("relay", "7 decoys through 8 relays")] {
        let user = Party::new();
        let output = user.command(&format!("demo {system}{}", backend_flags())).output().unwrap();
        assert!(!String::from_utf8_lossy(&output.stderr).contains("cannot remember"));
        let output = succeeded(output);
        assert!(
            [shown, "ALICE GOT       Early symptoms of diabetes", ": 0 found."]
                .iter()
                .all(|part| output.contains(part)),
            "{output}"
        );
    }
}
