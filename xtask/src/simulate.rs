//! Runs the fault simulator's scenarios, in an optimised build.

use crate::Result;
use crate::workspace::cargo;

/// Each flag, and the variable through which it reaches the test.
const FLAGS: [(&str, &str); 4] = [
    ("--seeds", "CLOISTER_SEEDS"),
    ("--first", "CLOISTER_FIRST_SEED"),
    ("--seed", "CLOISTER_SEED"),
    ("--scenario", "CLOISTER_SCENARIO"),
];

/// The test's environment, or `None` if the flags are not understood.
pub fn variables<'a>(flags: &[&'a str]) -> Option<Vec<(&'static str, &'a str)>> {
    let (pairs, []) = flags.as_chunks() else { return None };
    let variable = |&[flag, value]: &[&'a str; 2]| {
        let (_, variable) = FLAGS.into_iter().find(|(known, _)| *known == flag)?;
        (flag == "--scenario" || value.parse::<u64>().is_ok()).then_some((variable, value))
    };
    pairs.iter().map(variable).collect()
}

pub fn run(variables: Vec<(&str, &str)>) -> Result<()> {
    let mut test = cargo("test --quiet --package simulation --profile simulation");
    test.args(["--", "--exact", "every_guarantee_holds", "--nocapture"]);
    match test.envs(variables).env("RUST_BACKTRACE", "0").status()?.success() {
        true => Ok(()),
        false => Err("the simulation has failed; `--seed N` replays one run".into()),
    }
}
