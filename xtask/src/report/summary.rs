//! The table that opens `docs/performance.md`. Its measured figures are copied from the other pages.

use super::page::Pages;
use super::section::table;

const HEADINGS: [&str; 5] =
    ["work", "the paper's figure", "the best peer", "Cloister", "comparison"];

/// Each row follows the name of the region that it quotes. `{ROW @ COLUMN}` stands for a cell of that
/// region, where ROW is the first cell of a row, or its first few, and COLUMN is a heading, after those
/// just before it if it alone is ambiguous. A comparison names its baseline, and is in words where no cell
/// has the ratio to the best peer.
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
        "{e80a1: times faster than the scan @ result}× as fast as the scan ({e80a1: times faster than ASPE @ result}× as fast as ASPE)",
    ]),
    ("pubsub sockets", [
        "[Pub/sub](performance/pubsub.md#through-sockets-and-tls): 100-byte messages a second, through TLS",
        "–",
        "core NATS: {core NATS, which stores nothing @ median} million",
        "{Cloister, which syncs before it acknowledges or delivers @ median} million",
        "{messages a second ÷ core NATS's @ result}× the rate of core NATS",
    ]),
    ("pubsub latency", [
        "[Pub/sub](performance/pubsub.md#a-backlog-and-a-lone-message): delivering a lone message",
        "–",
        "core NATS: {core NATS, which stores nothing @ median}; \
         JetStream, syncing each message: {JetStream on files, with `sync_interval: always` @ median}",
        "{Cloister, which syncs before it acknowledges or delivers @ median}",
        "far slower than core NATS, and slower than JetStream",
    ]),
    ("state changes", [
        "[State](performance/state.md#durable-changes): durable changes a second at best, from one client / from 64",
        "–",
        "a file with one writer and no batching: {bare append and fdatasync @ fastest}",
        "{1 client @ fastest} / {64 clients @ fastest}, where the 64 share syncs",
        "{1 client @ fastest ÷ bare}× / {64 clients @ fastest ÷ bare}× the file's rate",
    ]),
    ("compute flights", [
        "[Streams](performance/compute.md#delayed-flights): delays by carrier, from 281,373 flights",
        "2.7× slower in SGX than outside",
        "a plain script, splitting the CSV in Lua: {281,373 | plain mlua script @ time}",
        "{281,373 | 1 worker a stage @ time}, reading the CSV in Rust",
        "{281,373 | 1 worker a stage @ rate / plain}× as fast as the script",
    ]),
    ("compute duckdb", [
        "[MapReduce](performance/compute.md#beside-duckdb): percentiles / a row-level join, on 2,813,730 rows",
        "–",
        "DuckDB: {percentiles | 2,813,730 @ DuckDB} / {a row-level join | 2,813,730 @ DuckDB}",
        "{percentiles | 2,813,730 @ Cloister} / {a row-level join | 2,813,730 @ Cloister}",
        "{percentiles | 2,813,730 @ ratio}× / {a row-level join | 2,813,730 @ ratio}× as long as DuckDB",
    ]),
    ("scale cleanroom", [
        "[Clean room](performance/cleanroom.md): a join of 1,125,492 rows, on one worker",
        "–",
        "the same job with no clean room: {a join | 1 @ `mapreduce run`}",
        "{a join | 1 @ clean room}, with the CSV read beforehand",
        "{a join | 1 @ ratio}× as long as with no clean room",
    ]),
    ("group members", [
        "[Group keys](performance/group.md#creating-adding-and-removing): creating a group of a million, \
         and removing one member (in the enclave / end to end)",
        "about 16× as fast",
        "hybrid encryption, which wraps the key for each member: {1,000,000 @ create or remove} for either",
        "{1,000,000 @ create}, and {1,000,000 @ remove}",
        "{create at 1,000,000: times faster than hybrid, end to end @ result}× and \
         {remove at 1,000,000: times faster than hybrid, end to end @ result}× as fast as hybrid, end to end",
    ]),
    ("group members", [
        "[Group keys](performance/group.md#creating-adding-and-removing): adding one member to a million, likewise",
        "–",
        "hybrid encryption, its arithmetic alone: {1,000,000 @ create or remove | add}",
        "{1,000,000 @ create | add}",
        "far slower than hybrid",
    ]),
    ("share envelopes", [
        "[File sharing](performance/share.md#envelopes): wrapping a file's key for 10,000 readers",
        "–",
        "the paper's public-key baseline: {10,000 @ public key}",
        "{10,000 @ indexed, with footer}",
        "far faster than that baseline",
    ]),
    ("share transfer", [
        "[File sharing](performance/share.md#large-files): uploading 100 MB",
        "–",
        "a plain upload to MinIO: {plain upload, parts of 8 MiB @ median}",
        "{put through the shield @ median}",
        "{put through the shield / the faster plain upload @ result}× as long as the plain upload",
    ]),
    ("share mixes", [
        "[File sharing](performance/share.md#mixes): operations a second on 1 KiB files, with 95% / 50% reads",
        "–",
        "plain S3: {1 KiB | 95/5 @ plain S3} / {1 KiB | 50/50 @ plain S3}",
        "{1 KiB | 95/5 @ share} / {1 KiB | 50/50 @ share}",
        "slower than plain S3, as in every mix",
    ]),
    ("meter connections", [
        "[Meters](performance/meter.md#connections): new connections a second in a small fleet, each with a durable reading",
        "–",
        "bare mutual TLS: {bare mutual TLS @ a second}",
        "{attested, durable reading @ a second}",
        "{attested, durable reading @ ÷ bare}× the rate of bare TLS",
    ]),
    ("meter scale", [
        "[Meters](performance/meter.md#fleets): the same in a fleet of a million",
        "enough for 20,000 meters",
        "–",
        "{1,000,000 @ connections a second}, with a peak heap of {1,000,000 @ the server's peak heap}",
        "each takes {time of a whole exchange, likewise @ result}× as long as in a fleet of 1,000",
    ]),
    ("search attack", [
        "[Search](performance/search.md#re-identification): queries that the papers' attacker traces to their user, with 7 decoys",
        "6% for the proxy, on another log",
        "decoys as in PEAS: {co-occurring words, as PEAS @ 7}",
        "{Cloister's, from the same users' other queries @ 7}, or \
         {Cloister's, from a seed on other subjects @ 7} with decoys on other subjects",
        "close to PEAS, as runs vary by about a percentage point",
    ]),
    ("search classifier", [
        "[Search](performance/search.md#an-engine-that-keeps-logs): the same, by an engine that keeps logs and trains a classifier",
        "–",
        "past queries as decoys: {as in the log | 7 past queries @ re-identified}",
        "{as in the log | 7 of Cloister's @ re-identified}",
        "{as in the log | 7 of Cloister's @ ratio}× as many as with no decoys, \
         beside {as in the log | 7 past queries @ ratio}× for past queries",
    ]),
    ("scale spark", [
        "[Scaling out](performance/scaling.md#spark): indexing 48 MB of text on Spark, with four nodes on one machine",
        "–",
        "the same job without Spark: {embedded | 4 @ time}",
        "{Spark | 4 @ time}",
        "{Spark | 4 @ time / embedded}× as long as without Spark",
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
        let (before, _) = lines.next()?.split_once(&format!("| {column} |"))?;
        let place = before.matches('|').count() + column.split('|').count();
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

    #[test]
    fn the_heading_before_a_column_tells_two_tables_apart() {
        let region = "| size | create | add |\n|--:|--:|--:|\n| 10 | 1 s | 2 s |\n\n\
                      | size | remove | add |\n|--:|--:|--:|\n| 10 | 3 s | 4 s |\n";
        assert_eq!(super::quote("{10 @ add}, {10 @ remove | add}", region), "2 s, 4 s");
    }
}
