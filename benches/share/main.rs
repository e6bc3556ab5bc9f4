//! Anonymous file sharing: envelopes, membership changes, large files, trees, and mixed loads.
//!
//! The service runs on the `native` backend, reached through sockets and TLS. All data is
//! generated. `transfer`, `trees` and `mixes` start the MinIO that `.ci/run` installs.

mod envelopes;
mod membership;
#[path = "../../tests/system/minio.rs"]
mod minio;
mod mixes;
mod public_key;
#[path = "../report.rs"]
mod report;
mod room;
mod transfer;
mod trees;

use minio::Minio;

fn main() {
    let others = ["membership", "transfer", "trees", "reshare", "mixes"];
    report::run_with_criterion(&["envelopes"], &others, |section, targets| {
        report::generated("names, keys and files");
        match section {
            "envelopes" => envelopes::run(targets),
            "membership" => report::block_on(membership::run(targets)),
            "reshare" => report::block_on(trees::reshare(targets)),
            _ if ["minio", "mc"].iter().any(|name| !Minio::programs().join(name).exists()) => {
                report::not_measured("this needs MinIO, which `.ci/run` installs")
            }
            "transfer" => report::block_on(transfer::run(targets)),
            "trees" => report::block_on(trees::beside_mirror(targets)),
            _ => report::block_on(mixes::run()),
        }
    });
}
