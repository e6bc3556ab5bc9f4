//! The speed and size of the smart-meter service, on generated readings.
//! `cargo bench --bench meter -- SECTION...` runs a part.
//!
//! With `CLOISTER_ENCLAVES` naming an `enclaves.toml`, `operations` and `connections` run on the `sgx`
//! backend.

mod bare;
mod connections;
mod dlms;
#[path = "../gauge.rs"]
mod gauge;
#[path = "../report.rs"]
mod report;
mod scale;
mod site;

fn main() {
    report::run_with_criterion(
        &["dlms"],
        &["operations", "connections", "scale", "memory"],
        |section, targets| {
            report::generated("readings");
            match section {
                "dlms" => dlms::run(),
                "operations" => report::block_on(connections::operations()),
                "connections" => report::block_on(connections::rates(targets)),
                "scale" => report::block_on(scale::run(targets)),
                _ => scale::memory(targets),
            }
        },
    );
}
