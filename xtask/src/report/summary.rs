//! The table that opens `docs/performance.md`. Its measured figures are copied from the other pages.

use super::page::Pages;
use super::section::table;

const HEADINGS: [&str; 5] = ["work", "the paper's figure", "the best peer", "Cloister", "ratio"];

/// Each row follows the name of the region that it quotes. `{ROW @ COLUMN}` stands for a cell of that
/// region, where ROW is the first cell of a row, or its first few, and COLUMN is a heading.
#[rustfmt::skip]
const ROWS: &[(&str, [&str; 5])] = &[
    ("trusted code", [
        "[Enclaves](performance/enclaves.md#trusted-code): lines of trusted code in `meter`",
        "15,757",
        "–",
        "{`meter` @ all of Cloister's lines}, and {`meter` @ their lines of Rust} in outside crates",
        "–",
    ]),
    ("pubsub baselines", [
        "[Pub/sub](performance/pubsub.md#beside-a-scan-and-aspe): matching a quote against 100,000 filters (workload e80a1)",
        "about 10× as fast as ASPE, which matches on ciphertext",
        "a linear scan: {e80a1 @ scan}",
        "{e80a1 @ index}",
        "{e80a1: times faster than the scan @ result}× as fast ({e80a1: times faster than ASPE @ result}× as fast as ASPE)",
    ]),
    ("pubsub sockets", [
        "[Pub/sub](performance/pubsub.md#through-sockets-and-tls): 100-byte messages a second, through TLS",
        "–",
        "core NATS: {core NATS, which stores nothing @ median} million",
        "{Cloister, which syncs before it acknowledges or delivers @ median} million",
        "{messages a second ÷ core NATS's @ result}× the rate",
    ]),
    ("state changes", [
        "[State](performance/state.md#durable-changes): durable changes a second from 64 clients, at best",
        "–",
        "a file, synced for each change: {bare append and fdatasync @ fastest}",
        "{64 clients @ fastest}",
        "{64 clients @ fastest ÷ bare}× the rate",
    ]),
    ("compute flights", [
        "[Streams](performance/compute.md#delayed-flights): delays by carrier, from 281,373 flights",
        "2.7× slower in SGX than outside",
        "a plain Lua script: {281,373 | plain mlua script @ time}",
        "{281,373 | 1 worker a stage @ time}",
        "{281,373 | 1 worker a stage @ rate / plain}× as fast",
    ]),
    ("compute duckdb", [
        "[MapReduce](performance/compute.md#beside-duckdb): a join with an average, on 2,813,730 rows",
        "–",
        "DuckDB: {a join with an average, in `reduce` | 2,813,730 @ DuckDB}",
        "{a join with an average, in `reduce` | 2,813,730 @ Cloister}",
        "{a join with an average, in `reduce` | 2,813,730 @ ratio}× as long",
    ]),
    ("scale cleanroom", [
        "[Clean room](performance/cleanroom.md): a join of 1,125,492 rows, on one worker",
        "–",
        "the same job with no clean room: {a join | 1 @ `mapreduce run`}",
        "{a join | 1 @ clean room}",
        "{a join | 1 @ ratio}× as long",
    ]),
    ("group members", [
        "[Group keys](performance/group.md#creating-adding-and-removing): creating a group of a million, in the enclave / end to end",
        "about 16× as fast",
        "encrypting the key for each member: {1,000,000 @ create or remove}",
        "{1,000,000 @ create}",
        "{create at 1,000,000: times faster than hybrid, in the enclave @ result}× / \
         {create at 1,000,000: times faster than hybrid, end to end @ result}× as fast",
    ]),
    ("group members", [
        "[Group keys](performance/group.md#creating-adding-and-removing): removing one member of a million, likewise",
        "about 16× as fast",
        "the same: {1,000,000 @ create or remove}",
        "{1,000,000 @ remove}",
        "{remove at 1,000,000: times faster than hybrid, in the enclave @ result}× / \
         {remove at 1,000,000: times faster than hybrid, end to end @ result}× as fast",
    ]),
    ("share envelopes", [
        "[File sharing](performance/share.md#envelopes): wrapping a file's key for 100,000 readers",
        "–",
        "age: {100,000 @ age}; the paper's public-key baseline: {100,000 @ public key}",
        "{100,000 @ indexed, with footer}",
        "{making for 100,000, with footer: times faster than age @ result}× as fast as age",
    ]),
    ("share transfer", [
        "[File sharing](performance/share.md#large-files): uploading 100 MB",
        "–",
        "a plain upload to MinIO: {plain upload, parts of 8 MiB @ median}",
        "{put through the shield @ median}",
        "{put through the shield / the faster plain upload @ result}× as long",
    ]),
    ("meter connections", [
        "[Meters](performance/meter.md#connections): new connections a second, each with a durable reading",
        "enough for 20,000 meters",
        "bare mutual TLS: {bare mutual TLS @ a second}",
        "{attested, durable reading @ a second}, enough for {meters that one enclave serves @ result} meters",
        "{attested, durable reading @ ÷ bare}× the rate",
    ]),
    ("search attack", [
        "[Search](performance/search.md#re-identification): queries that the papers' attacker traces to their user, with 7 decoys",
        "6% for the proxy, on another log",
        "decoys as in PEAS: {co-occurring words, as PEAS @ 7}",
        "{Cloister's, from the same users' other queries @ 7} \
         ({Cloister's, from a history with the profiles' queries @ 7} to \
         {Cloister's, from a seed on other subjects @ 7} with other sources of decoys)",
        "{the same, with none of them in the history @ result}× as many as with no decoys",
    ]),
    ("search classifier", [
        "[Search](performance/search.md#an-engine-that-keeps-logs): the same, by an engine that keeps logs and trains a classifier",
        "–",
        "past queries as decoys: {as in the log | 7 past queries @ re-identified}",
        "{as in the log | 7 of Cloister's @ re-identified}",
        "{as in the log | 7 of Cloister's @ ratio}× as many as with no decoys",
    ]),
    ("scale spark", [
        "[Scaling out](performance/scaling.md#spark): indexing 48 MB of text on Spark, with four nodes on one machine",
        "–",
        "the same job without Spark: {embedded | 4 @ time}",
        "{Spark | 4 @ time}",
        "{Spark | 4 @ time / embedded}× as long",
    ]),
];

/// Stands for a cell that its region lacks, as after a run without a baseline's program.
pub const ABSENT: &str = "(not measured)";

pub fn render(pages: &Pages) -> String {
    let rows = ROWS.iter().map(|(region, row)| {
        row.map(|text| quote(text, pages.get(region).unwrap_or_default())).to_vec()
    });
    table(&Vec::from_iter([HEADINGS.map(String::from).to_vec()].into_iter().chain(rows)))
}

/// Replaces each `{ROW @ COLUMN}` of `text`.
fn quote(text: &str, region: &str) -> String {
    let parts = text.split(['{', '}']).map(|part| match part.split_once(" @ ") {
        Some((row, column)) => cell(region, row, column).unwrap_or(ABSENT),
        None => part,
    });
    parts.collect()
}

/// From the region's first table that has both the row and the column.
fn cell<'a>(region: &'a str, row: &str, column: &str) -> Option<&'a str> {
    region.split("\n\n").find_map(|table| {
        let mut lines = table.trim().lines();
        let place = lines.next()?.split('|').position(|heading| heading.trim() == column)?;
        let line = lines.find(|line| line.starts_with(&format!("| {row} |")))?;
        line.split('|').nth(place).map(str::trim)
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_figure_is_found_by_its_row_and_column() {
        let region = "\nTimes:\n\n| job | rows | time |\n|---|--:|--:|\n| join | 100 | 9 s |\n\
                      | join | 10 | 1 s |\n\n| job | memory |\n|---|--:|\n| join | 5 MiB |\n\n";
        let text = "{join | 10 @ time} in {join @ memory}, or {sort @ time}";
        assert_eq!(super::quote(text, region), "1 s in 5 MiB, or (not measured)");
    }
}
