//! `cloister pubsub`, curl and the demo, with owner, server and client in separate folders.

use std::{io::Write, process::Stdio, thread::sleep, time::Duration};

use cloister_pubsub::replay::FilterFile;
use serde_json::{Value, json};

use crate::support::{Party, Process, backend_flags, shared, succeeded, wait_until};

const QUOTES: &str = "symbol,close,note\nHAL,45.07,first\nIBM,12,\nHAL,52.5,dear\nHAL,,late\n";

struct Market {
    owner: Party,
    host: Party,
    server: Process,
    /// Holds `feed.profile`, and `alice.profile` with a scope of HAL.
    client: Party,
}

impl Market {
    fn open() -> Self {
        let (owner, host, client) = (Party::owner(""), Party::new(), Party::new());
        owner.run("grant feed --role publisher --out feed.profile");
        owner.run(r#"grant alice --role subscriber --scope "symbol = 'HAL'" --out alice.profile"#);
        owner.give("cloister.toml", &host);
        owner.give("feed.profile", &client);
        owner.give("alice.profile", &client);
        client.write("quotes.csv", QUOTES);
        Self { server: host.serve("pubsub"), owner, host, client }
    }

    fn subscribe(&self, arguments: &str) -> Process {
        let line = format!("pubsub sub --profile alice.profile {arguments}");
        let process = Process::spawn(self.client.command(&line));
        process.await_notice("subscribed");
        process
    }

    fn publish(&self, arguments: &str) -> String {
        self.client.run(&format!("pubsub pub --profile feed.profile {arguments}"))
    }

    fn subscriptions(&self) -> Vec<Value> {
        self.owner.run("pubsub subscriptions list --json").lines().map(parse).collect()
    }
}

fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{line:?}: {error}"))
}

#[test]
fn rows_reach_a_subscriber_as_json_lines_and_a_clean_exit_leaves_nothing() {
    let market = Market::open();
    let mut alice = market.subscribe("'close < 50' 'close is null'");
    assert_eq!(market.publish("quotes.csv --payload Note"), "published 4 messages\n");
    assert_eq!(alice.line(), r#"{"symbol":"HAL","close":45.07,"$payload":"first"}"#);
    assert_eq!(alice.line(), r#"{"symbol":"HAL","$payload":"late"}"#);
    assert_eq!(market.subscriptions().len(), 2);
    alice.stop();
    assert_eq!(market.subscriptions().len(), 0);
}

#[test]
fn what_sub_prints_can_be_published_again_line_by_line() {
    let market = Market::open();
    let mut alice = market.subscribe("true");
    let mut publish = market.client.command("pubsub pub --profile feed.profile --json -");
    let publish = publish.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    for message in [
        json!({ "symbol": "HAL", "big": u64::MAX, "tiny": 1e-7, "ok": true, "$payload": " \"é\"\n" }),
        json!({ "symbol": "HAL", "$$payload": "an attribute", "$payload_base64": "/wA=" }),
        json!({ "symbol": "HAL", "$ change": -1, "$$event": "no notice" }),
    ] {
        writeln!(publish.stdin.as_ref().unwrap(), "{message}").unwrap();
        assert_eq!(parse(&alice.line()), message);
    }
    assert_eq!(parse(&succeeded(publish.wait_with_output().unwrap())), json!({ "published": 3 }));
}

#[test]
fn a_named_subscriber_goes_on_where_it_stopped_also_after_a_kill() {
    let mut market = Market::open();
    market.subscribe("--name desk 'close > 0'").stop();
    market.publish("quotes.csv");
    let next = "pubsub sub --profile alice.profile --name desk --count 1";
    assert_eq!(parse(&market.client.run(next))["note"], "first");
    drop(market.server);
    market.server = market.host.serve("pubsub");
    assert_eq!(parse(&market.client.run(next))["note"], "dear");

    let mut alice = market.subscribe("--name desk --count 1 'close is null'");
    drop(market.server);
    market.server = market.host.serve("pubsub");
    market.publish("quotes.csv");
    assert_eq!(parse(&alice.line())["note"], "late");
    assert_eq!(alice.wait().code(), Some(0));
}

#[test]
fn a_subscriber_that_fails_to_subscribe_leaves_no_inbox() {
    let market = Market::open();
    market.client.refused("pubsub sub --profile alice.profile --name typo", "give a filter");
    assert_eq!(market.subscriptions().len(), 0);
    market.owner.refused("pubsub subscriptions remove alice typo", "no such");
}

#[test]
fn a_position_file_goes_on_at_a_single_router_and_a_lost_log_fails_the_run() {
    let mut market = Market::open();
    let sub = "pubsub sub --profile alice.profile --position kept 'close > 0' --count";
    market.client.run(&format!("{sub} 0"));
    market.publish("quotes.csv --wait");
    drop(market.server);
    market.server = market.host.serve("pubsub");
    assert_eq!(parse(&market.client.run(&format!("{sub} 1")))["note"], "first");
    assert_eq!(parse(&market.client.run(&format!("{sub} 1")))["note"], "dear");

    market.publish("quotes.csv");
    std::fs::remove_dir_all(market.host.path("state/pubsub/messages")).unwrap();
    drop(market.server);
    market.server = market.host.serve("pubsub");
    market.server.await_notice("are missing from");
    market.publish("quotes.csv");
    market.client.refused(&format!("{sub} 1"), "host has lost or altered part of the message log");
}

#[test]
fn the_provider_removes_a_subscription_or_revokes_its_holder() {
    let market = Market::open();
    let mut alice = market.subscribe("--name desk 'close < 50'");
    let listed = json!({
        "name": "alice", "inbox": "desk", "id": 1, "filter": "close < 50",
        "permanent": true, "listening": true,
    });
    assert_eq!(market.subscriptions(), [listed]);
    market.owner.refused("pubsub subscriptions remove alice desk 2", "no such subscription");
    assert_eq!(
        market.owner.run("pubsub subscriptions remove Alice desk 1"),
        "removed 1 subscription\n"
    );
    assert_eq!(alice.wait().code(), Some(1));
    assert!(alice.stderr().contains("removed"));

    let mut alice = market.subscribe("true");
    market.owner.run("revoke alice");
    market.publish("quotes.csv");
    assert_eq!((alice.line().as_str(), alice.wait().code()), ("", Some(1)));
    assert!(alice.stderr().contains("revoked"), "{}", alice.stderr());
}

#[test]
fn bad_input_is_refused_with_its_place() {
    let Market { owner, client, server: _server, host: _host } = Market::open();
    client.refused("pubsub sub --profile alice.profile 'close < and'", "close < and\n          ^");
    let deep = format!("pubsub sub --profile alice.profile '{}'", "(".repeat(50_000));
    client.refused(&deep, "64");
    owner.refused("grant bob --role subscriber --scope 'close <' --out bob.profile", "^");
    client.refused("pubsub pub --profile feed.profile quotes.csv none.csv", "none.csv");

    owner.run("grant desk --role publisher --scope 'close < 50' --out desk.profile");
    owner.give("desk.profile", &client);
    client.write("long.csv", format!("a\nx\n{}\n", "x".repeat(300_000)));
    for (arguments, published, place) in [
        (
            "desk.profile quotes.csv",
            "2 messages",
            "quotes.csv, line 4: message 3 is outside the scope",
        ),
        (
            "feed.profile long.csv",
            "1 message",
            "long.csv, line 3, column \"a\": a header may take at most 262144",
        ),
    ] {
        let output = client.command(&format!("pubsub pub --profile {arguments}")).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && stderr.contains(place), "{stderr}");
        assert_eq!(output.stdout, format!("published {published}\n").as_bytes());
    }
}

#[test]
fn replay_counts_every_filter_line_and_warns_of_unknown_attributes() {
    let user = Party::new();
    user.write("quotes.csv", QUOTES);
    user.write("more.jsonl", r#"{"Symbol": "HAL", "volume": 7}"#);
    user.write(
        "filters",
        "# cheap\nclose < 50\n\nSYMBOL = 'HAL'\nprice > 0\nclose < 50\nvolume = 7\n",
    );
    let replay =
        format!("pubsub replay --filters filters quotes.csv more.jsonl{}", backend_flags());
    let output = user.command(&replay).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(succeeded(output), "line,matches\n2,2\n4,4\n5,0\n6,2\n7,1\n");
    assert!(
        stderr.contains("line 5: no column is called \"price\"") && stderr.lines().count() == 1,
        "{stderr}"
    );
    let by_dag = format!("{replay} --matcher dag");
    assert_eq!(user.run(&by_dag), "line,matches\n2,2\n4,4\n5,0\n6,2\n7,1\n");
    let output = user.command(&format!("{by_dag} --profile alice.profile")).output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("the setting `pubsub.matcher`"));

    user.write("filters", "symbol = 'HAL' and close < '50'\nclose > 99\n");
    let stderr = String::from_utf8(user.command(&replay).output().unwrap().stderr).unwrap();
    assert!(
        stderr.contains("line 1: this compares unlike types") && stderr.lines().count() == 1,
        "{stderr}"
    );

    user.write("filters", "close <\ntrue\nclose ? 1\n");
    user.refused(&replay, "filters, line 1, column 8");
    user.refused(&replay, "filters, line 3, column 7");
}

#[test]
fn replay_refuses_a_file_with_no_filters() {
    let user = Party::new();
    user.write("quotes.csv", QUOTES);
    user.write("filters", "# none yet\n");
    let replay = format!("pubsub replay --filters filters quotes.csv{}", backend_flags());
    user.refused(&replay, "filters holds no filters");
}

#[test]
fn replay_reports_ten_bad_filters_and_reads_at_most_2_000_000_lines_or_128_mib() {
    let user = Party::new();
    user.write("quotes.csv", QUOTES);
    user.write("filters", format!("HAL,45.07,{}\n", "x".repeat(2000)).repeat(1000));
    let output = user.command("pubsub replay --filters filters quotes.csv").output().unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(1) && stderr.len() < 4000, "{stderr}");
    assert!(
        stderr.matches("filters, line ").count() == 10 && stderr.contains("filters, line 10, "),
        "{stderr}"
    );

    let read = |text: String| {
        user.write("filters", text);
        FilterFile::read(&user.path("filters")).map(drop).map_err(|error| error.to_string())
    };
    let comment = format!("#{}\n", " ".repeat((1 << 16) - 1));
    for most in ["\n".repeat(2_000_000), comment.repeat(2048)] {
        assert!(read(format!("{most}#")).unwrap_err().contains("2000000 lines, of 128 MiB"));
        assert_eq!(read(most), Ok(()));
    }
}

#[test]
fn running_clients_warn_of_expiry_and_take_up_a_renewed_profile_without_loss() {
    let market = Market::open();
    let (owner, client) = (&market.owner, &market.client);
    for (name, role) in [
        ("bob", "subscriber"),
        ("dave", "subscriber"),
        ("ticker", "publisher"),
        ("carol", "subscriber"),
    ] {
        owner.run(&format!("grant {name} --role {role} --expires 45s --out {name}.profile"));
        owner.give(&format!("{name}.profile"), client);
    }
    let [bob, dave, mut carol] = ["bob", "dave", "carol"].map(|name| {
        let process =
            Process::spawn(client.command(&format!("pubsub sub --profile {name}.profile true")));
        process.await_notice("subscribed");
        process
    });
    let mut publish = client.command("pubsub pub --profile ticker.profile -");
    let publish = publish.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut readers, mut sent) = ([bob, dave], 0);
    let mut tick = |readers: &mut [Process; 2]| {
        sent += 1;
        writeln!(publish.stdin.as_ref().unwrap(), "{}", json!({ "n": sent })).unwrap();
        for reader in readers {
            assert_eq!(reader.line(), json!({ "n": sent }).to_string(), "{}", reader.stderr());
        }
        sleep(Duration::from_millis(200));
    };
    tick(&mut readers);
    // Bob's renewal keeps his key. Dave and the publisher get new ones.
    owner.run("grant bob --renew --role subscriber --expires 1d --out bob.profile");
    for (name, role) in [("dave", "subscriber"), ("ticker", "publisher")] {
        owner.run(&format!("grant {name} --role {role} --out {name}.new"));
        client.write(&format!("{name}.profile"), owner.read(&format!("{name}.new")));
    }
    while !readers[0].stderr().contains("the grant of `bob` expires at") {
        tick(&mut readers);
    }
    owner.give("bob.profile", client);
    // Carol's profile stays as it was, so her end shows that all the first grants have expired.
    while carol.is_running() {
        tick(&mut readers);
    }
    assert!(carol.stderr().contains("has expired"), "{}", carol.stderr());
    (0..5).for_each(|_| tick(&mut readers));
    assert_eq!(
        succeeded(publish.wait_with_output().unwrap()),
        format!("published {sent} messages\n")
    );
    assert_eq!(readers.each_ref().map(|one| one.stderr().contains("reconnecting")), [false, true]);
    readers.into_iter().for_each(Process::stop);
}

#[test]
fn replay_on_a_live_router_counts_only_its_own_messages() {
    let market = Market::open();
    market.owner.run("grant tester --role publisher --role subscriber --out tester.profile");
    market.owner.write("filters", "symbol = 'HAL'\n");
    let mut replay =
        market.owner.command("pubsub replay --profile tester.profile --filters filters -");
    let replay = replay.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    wait_until("it has subscribed", || market.subscriptions().iter().any(|one| one["id"] == 1));
    market.publish("quotes.csv");
    write!(replay.stdin.as_ref().unwrap(), "{QUOTES}").unwrap();
    assert_eq!(succeeded(replay.wait_with_output().unwrap()), "line,matches\n1,3\n");
    assert_eq!(market.subscriptions().len(), 0);
}

#[test]
fn the_demo_needs_no_set_up_and_says_what_it_does_not_protect() {
    let shown = Party::new().run(&format!("demo{}", backend_flags()));
    for words in [r#"{"symbol":"GLOBEX","close":4"#, "170303", "made up", ": 0 found", "nothing"] {
        assert!(shown.contains(words), "no {words:?} in:\n{shown}");
    }
}

#[test]
#[ignore = "needs curl"]
fn curl_publishes_and_subscribes() {
    let market = Market::open();
    let (client, https) = (&market.client, market.server.address_after(1));
    client.run(&format!(
        "attest fetch {} --profile alice.profile --save-ca ca.pem",
        market.server.address
    ));
    let curl = |who: &str, route: &str, flags: &str| {
        client.program(
            "curl",
            &format!("-sS --cacert ca.pem --cert {who}.profile {flags} https://{https}/{route}"),
        )
    };
    let post = |who, body: &str| {
        client.write("body", body);
        succeeded(curl(who, "publish", "--data-binary @body -w %{http_code}").output().unwrap())
    };
    let mut events = Process::spawn(curl(
        "alice",
        "subscribe",
        "-N -v -G --data-urlencode 'filter=close <= 45.07'",
    ));
    events.await_notice("text/event-stream");

    let nested = format!(r#"{{"a": {}{}}}"#, "[".repeat(100_000), "]".repeat(100_000));
    let large = format!(r#"{{"$payload": "{}"}}"#, "x".repeat(600_000));
    for (who, body, words, status) in [
        ("alice", "{}", "lacks the role", "403"),
        ("feed", r#"{"symbol": "HAL", "close": 1} {"close": }"#, "line 1 column 41", "400"),
        ("feed", r#"{"a": 1, "a": 2}"#, "repeats", "400"),
        ("feed", &nested, "at most 32 deep", "400"),
        ("feed", &"[".repeat(100_000), "nested 1 deep", "400"),
        ("feed", &large, "524288 bytes", "413"),
        (
            "feed",
            r#"{"symbol": "HAL", "close": 45.07, "gone": null, "$payload": "hi"}"#,
            r#"{"published":1}"#,
            "200",
        ),
        (
            "feed",
            r#"[{"symbol": "IBM", "close": 2}, {"symbol": "HAL", "close": 3}]"#,
            r#"{"published":2}"#,
            "200",
        ),
        (
            "feed",
            "{\"close\": 4}\r\n{\"symbol\": \"HAL\", \"close\": 5, \"a\": [1]}\r\n",
            r#"{"published":2}"#,
            "200",
        ),
    ] {
        let answer = post(who, body);
        assert!(answer.contains(words) && answer.ends_with(status), "{words}: {answer}");
    }
    let mut next = || loop {
        if let Some(data) = events.line().strip_prefix("data: ") {
            break parse(data);
        }
        assert!(!events.stderr().contains("curl: ("), "{}", events.stderr());
    };
    assert_eq!(next(), json!({ "symbol": "HAL", "close": 45.07, "gone": null, "$payload": "hi" }));
    assert_eq!(next(), json!({ "symbol": "HAL", "close": 3 }));
    assert_eq!(next(), json!({ "symbol": "HAL", "close": 5, "a": [1] }));

    let refusal = succeeded(curl("alice", "subscribe?filter=close+%3C", "").output().unwrap());
    assert!(refusal.contains("column 8"), "{refusal}");
    assert_eq!(market.subscriptions().len(), 1);
    drop(events);
    wait_until("the inbox has gone", || market.subscriptions().is_empty());
}

/// Replays `files`, and compares with SQLite on the table `t` that `load` makes.
fn agrees_with_sqlite(user: &Party, files: &str, load: &str, filters: &[String]) {
    user.write("filters", filters.join("\n"));
    let counts = (1..)
        .zip(filters)
        .map(|(line, filter)| format!("SELECT {line}, count(*) FROM t WHERE {filter};\n"));
    let counts: String = counts.collect();
    user.write(
        "counts.sql",
        format!(".mode csv\n{load}\nPRAGMA case_sensitive_like = ON;\n{counts}"),
    );
    let expected =
        succeeded(user.program("sqlite3", "-bail :memory: '.read counts.sql'").output().unwrap());
    for matcher in ["index", "dag"] {
        let flags = format!("--matcher {matcher}{}", backend_flags());
        let replayed = user.run(&format!("pubsub replay --filters filters {files} {flags}"));
        assert_eq!(replayed, format!("line,matches\n{}", expected.replace('\r', "")));
        assert!(replayed.lines().filter(|line| !line.ends_with(",0")).count() > filters.len() / 2);
    }
}

#[test]
#[ignore = "needs ../shared/data and sqlite3"]
fn replay_agrees_with_sqlite_on_the_real_quotes() {
    let user = Party::new();
    let files = ["a-i", "j-z"].map(|part| shared(&format!("quotes/sp500-daily-{part}.csv.gz")));
    let files = files.map(|file| format!("'{}'", file.display()));
    let mut load = "CREATE TABLE t(symbol TEXT, date TEXT, open REAL, high REAL, low REAL, close REAL, volume INTEGER);".to_owned();
    for file in &files {
        load += &format!("\n.import --skip 1 \"|gzip -dc {file}\" t");
    }
    load +=
        "\nUPDATE t SET open = nullif(open, ''), high = nullif(high, ''), low = nullif(low, '');";
    let tests = [
        "symbol = 'HAL'",
        "close < 50",
        "open IS NULL",
        "high IS NOT NULL",
        "NOT (open > 45.07)",
        "symbol LIKE 'A%'",
        "symbol LIKE 'a%'",
        "symbol NOT LIKE '_A%'",
        "date LIKE '%-02-_9'",
        "symbol IN ('A', 'IBM', 'ZTS')",
        "volume NOT IN (1824755, 0)",
        "close = 3e1",
        "low <> 45",
        "date BETWEEN '2015-01-01' AND '2015-06-30'",
        "high NOT BETWEEN 20 AND 200.5",
        "volume >= 1e7",
    ];
    let mut filters = tests.map(String::from).to_vec();
    for (index, a) in tests.iter().enumerate() {
        let [b, c] = [1, 6].map(|step| tests[(index + step) % tests.len()]);
        filters.extend([
            format!("{a} AND {b}"),
            format!("{a} OR {b} AND {c}"),
            format!("NOT ({a} OR {c})"),
        ]);
    }
    agrees_with_sqlite(&user, &files.join(" "), &load, &filters);
}

#[test]
#[ignore = "needs ../shared/data and sqlite3"]
fn replay_agrees_with_sqlite_on_the_exports() {
    let user = Party::new();
    let nasdaq = "CREATE TABLE t AS SELECT substr(a, 7) || '-' || substr(a, 1, 2) || '-' || substr(a, 4, 2) AS date, \
                  trim(b, ' $') + 0 AS `Close/Last`, trim(c) + 0 AS volume, trim(d, ' $') + 0 AS open FROM raw;";
    let yahoo = "CREATE TABLE t AS SELECT a AS date, b + 0 AS open, f + 0 AS `Adj Close`, g + 0 AS volume FROM raw;";
    for (file, columns, typed, own) in [
        ("nasdaq-GOOG-HistoricalQuotes.csv", "a,b,c,d,e,f", nasdaq, "`close/last` >= 1419.85"),
        ("yahoo-SPY-20200901-20210113.csv", "a,b,c,d,e,f,g", yahoo, "`adj close` <= 349.703522"),
    ] {
        let file = format!("'{}'", shared(&format!("quotes/exports/{file}")).display());
        let load = format!("CREATE TABLE raw({columns});\n.import --skip 1 {file} raw\n{typed}");
        let filters = [
            own,
            "date >= '2020-03-01'",
            "date LIKE '20%-12-0_'",
            "volume > 2e6 AND open > 350",
            "open = 1390.8",
        ];
        agrees_with_sqlite(&user, &file, &load, &filters.map(String::from));
    }
}

#[test]
fn a_router_in_its_least_heap_has_an_eighth_of_the_memory_for_filters() {
    let mut owner = Party::owner("--system pubsub --set pubsub.percent-per-name=2");
    owner.run("grant both --role publisher --role subscriber --out both.profile");
    owner.env.push(("CLOISTER_NATIVE_MIN_HEAP", "1".into()));
    let server = owner.serve("pubsub");
    server.await_notice("12% of the full ones");
    let values =
        |id: u32| Vec::from_iter((0..50).map(|value: u32| (50 * id + value).to_string())).join(",");
    owner
        .write("filters", String::from_iter((0..900).map(|id| format!("a IN ({})\n", values(id)))));
    owner.write("quotes.csv", QUOTES);
    // Two percent of the full 640 MiB would be 12.
    let replay = "pubsub replay --profile both.profile --filters filters quotes.csv";
    owner.refused(replay, "may have 1 MiB of filters");
}
