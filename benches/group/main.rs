//! The speed of group keys, beside hybrid encryption and classic IBBE.
//! `cargo bench --bench group -- SECTION...` runs a part; `CLOISTER_BENCH=full` takes the long sizes.

mod adapting;
mod baselines;
mod changes;
mod decryption;
#[path = "../gauge.rs"]
mod gauge;
#[path = "../report.rs"]
mod report;
mod rig;
mod traces;

fn main() {
    let others = ["members", "partitions", "traces", "adapting"];
    report::run_with_criterion(&["decryption", "classic"], &others, |section, targets| {
        let is_full = report::is_full();
        report::generated("addresses");
        match section {
            "members" => report::block_on(changes::by_members(targets)),
            "partitions" => report::block_on(changes::by_partition_size(is_full)),
            "decryption" => report::block_on(decryption::run(is_full, targets)),
            "adapting" => report::block_on(adapting::run(is_full, targets)),
            "classic" => baselines::classic(is_full),
            _ => report::block_on(traces::run(is_full)),
        }
    });
}
