//! `cargo bench --bench compute [-- SECTION...]`: the workers beside plain Lua in mlua and DuckDB, on the
//! `native` backend. Each comparison also checks that both sides give the same answer.

mod data;
mod duckdb;
mod inputs;
mod interpreter;
mod jobs;
#[path = "../report.rs"]
mod report;
mod streams;

use std::time::Instant;

fn main() {
    report::run_with_criterion(
        &["lua"],
        &["wordcount", "kmeans", "flights", "duckdb", "memory", "windows", "submitted", "inputs"],
        |section, targets| match section {
            "lua" => interpreter::run(targets),
            "wordcount" => jobs::wordcount(targets),
            "kmeans" => jobs::kmeans(targets),
            "flights" => jobs::flights(targets),
            "duckdb" => duckdb::speed(targets),
            "memory" => duckdb::memory(targets),
            "windows" => streams::windows(targets),
            "submitted" => streams::submitted(),
            _ => inputs::run(targets),
        },
    );
}

/// Runs the contenders in turns, and gives each one's fastest time. All must give the same answer.
fn race<T: PartialEq, const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> T; N],
) -> [f64; N] {
    let (mut fastest, mut first) = ([f64::MAX; N], None);
    for _ in 0..rounds {
        for (place, contender) in contenders.iter_mut().enumerate() {
            let start = Instant::now();
            let answer = contender();
            fastest[place] = fastest[place].min(start.elapsed().as_secs_f64());
            match &first {
                Some(first) => assert!(answer == *first, "contender {place} has another answer"),
                None => first = Some(answer),
            }
        }
    }
    fastest
}
