//! Follows docs/tutorial.md in a folder outside the workspace.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::support::{Party, Process, enclaves, ports, succeeded};

const FILES: [&str; 3] = ["Cargo.toml", "src/lib.rs", "src/main.rs"];
const SOLD: &str = "Sold { to: \"alice\", price: 95 }\n";
const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// The code block under the line that names `file`.
fn listing(file: &str) -> &'static str {
    let (_, after) = TUTORIAL.split_once(&format!("`{file}`:\n\n```")).unwrap();
    after.split_once('\n').unwrap().1.split_once("```").unwrap().0
}

/// Builds a package that holds `sources`, runs any `test` of it under the fault simulator, and gives
/// its author, who has the program `auction`.
fn build(sources: [&str; 3], test: Option<&str>) -> (Party, PathBuf) {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut author = Party::new();
    symlink(checkout, author.path("cloister")).unwrap();
    fs::create_dir_all(author.path("auction/src")).unwrap();
    for (file, source) in FILES.iter().zip(sources) {
        author.write(&format!("auction/{file}"), source);
    }
    // The versions that this checkout has downloaded, and a folder that outlives the test.
    fs::copy(checkout.join("Cargo.lock"), author.path("auction/Cargo.lock")).unwrap();
    let target = Path::new(env!("CARGO_TARGET_TMPDIR")).join("tutorial");
    author.env.push(("CARGO_TARGET_DIR", target.display().to_string()));
    author.env.push(("CARGO_PROFILE_DEV_DEBUG", "false".into()));
    let cargo = |line: &str| {
        let line = format!("{line} --manifest-path auction/Cargo.toml");
        succeeded(author.program(env!("CARGO"), &line).output().unwrap())
    };
    if let Some(test) = test {
        fs::create_dir(author.path("auction/tests")).unwrap();
        author.write("auction/tests/faults.rs", test);
        cargo(&format!(
            "add --offline --dev --path '{}'",
            author.path("cloister/crates/simulator").display()
        ));
        // This builds the program too.
        assert!(cargo("test --features host --test faults").contains("1 passed"));
    } else {
        cargo("build --features host");
    }
    let program = author.path("program");
    fs::copy(target.join("debug/auction"), &program).unwrap();
    (author, program)
}

// One test, since both programs are built in one folder and under one name.
#[test]
#[ignore = "builds a crate of its own"]
fn the_tutorial_gives_an_attested_durable_service_in_under_100_lines() {
    assert!(FILES.iter().map(|file| listing(file).lines().count()).sum::<usize>() < 100);
    let (author, program) = build(FILES.map(listing), Some(listing("tests/faults.rs")));
    hold_auction(&Party::new(), &program, "--simulated", "");

    if enclaves().is_some() {
        let owner = Party::new();
        let mut build = author.command(&format!(
            "enclave build --mode SIM --out '{}'",
            owner.path("enclaves").display()
        ));
        succeeded(build.current_dir(author.path("auction")).output().unwrap());
        let init = "--simulated --enclaves enclaves/enclaves.toml";
        hold_auction(&owner, &program, init, "--backend sgx");
    }
    the_first_release_s_program_works_unchanged();
}

fn hold_auction(owner: &Party, program: &Path, init: &str, backend: &str) {
    let auction = |line: &str| owner.program(program, line).output().unwrap();
    let stderr = |line| String::from_utf8(auction(line).stderr).unwrap();
    let serve = || Process::listening(owner.program(program, &format!("serve {backend}")));
    succeeded(auction(&format!("init {init} --port {}", ports())));
    assert!(stderr("grant eve --role biddr --out eve.profile").contains("bidder"));
    let server = serve();
    for (name, amount) in [("alice", 120), ("bob", 95), ("carol", 7)] {
        succeeded(auction(&format!("grant {name} --role bidder --out {name}.profile")));
        assert_eq!(succeeded(auction(&format!("bid {amount} --profile {name}.profile"))), "Open\n");
    }
    drop(server);
    let _server = serve();
    assert_eq!(succeeded(auction("close")), SOLD);
    assert_eq!(succeeded(auction("result --profile bob.profile")), SOLD);
    assert!(!auction("bid 500 --profile carol.profile").status.success());
    succeeded(auction("revoke bob"));
    assert!(stderr("result --profile bob.profile").contains("was revoked"));
    succeeded(auction("state backup auction --out auction.backup"));
    succeeded(auction(&format!("state verify auction auction.backup {backend}")));
}

fn the_first_release_s_program_works_unchanged() {
    let (_author, program) = build(
        [
            include_str!("../fixtures/tutorial-1/Cargo.toml.txt"),
            include_str!("../fixtures/tutorial-1/lib.rs.txt"),
            include_str!("../fixtures/tutorial-1/main.rs.txt"),
        ],
        None,
    );
    let owner = Party::new();
    let auction = |line: &str| owner.program(&program, line).output().unwrap();
    owner.run(&format!("init --simulated --system auction --port {}", ports()));
    let _server = Process::listening(owner.program(&program, "serve"));
    for (name, amount) in [("alice", 120), ("bob", 95)] {
        owner.run(&format!("grant {name} --role bidder --out {name}.profile"));
        assert_eq!(succeeded(auction(&format!("bid {name}.profile {amount}"))), "Open\n");
    }
    assert_eq!(succeeded(auction("close")), SOLD);
    owner.run("revoke bob");
    assert!(String::from_utf8_lossy(&auction("result bob.profile").stderr).contains("was revoked"));
}
