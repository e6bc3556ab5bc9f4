//! Both engines find what a plain scan finds, while filters come and go.

use std::collections::BTreeMap;

use cloister_matcher::{ContainmentDag, Engine, Filter, FilterId, Header, Index};
use fastrand::Rng;

use crate::oracle::{Condition, Message};
use crate::{filter, header, repeated};

/// Grows and shrinks the engine through `sizes`, mixing inserts and removes, with 40 checks on each leg.
fn churn(
    mut engine: impl Engine,
    seed: u64,
    sizes: &[usize],
    new_filter: impl Fn(&mut Rng) -> String,
    new_header: impl Fn(&mut Rng) -> Header,
) {
    let mut rng = Rng::with_seed(seed);
    let mut live: Vec<(FilterId, Filter)> = Vec::new();
    let (mut found, mut peak, mut matched) = (Vec::new(), 0, 0);
    for &size in sizes {
        let period = size.abs_diff(live.len()).div_ceil(20);
        for step in 0.. {
            if live.is_empty() || (live.len() < size) == (rng.u8(..4) > 0) {
                let filter = filter(&new_filter(&mut rng));
                let id = engine.insert(&filter);
                live.push((id, filter));
                peak = live.len().max(peak);
                assert!(id.index() < peak, "ids are dense");
            } else {
                let (id, _) = live.swap_remove(rng.usize(..live.len()));
                assert!(engine.remove(id) && !engine.remove(id));
            }
            assert_eq!(engine.len(), live.len());
            for _ in 0..if step % period == 0 || live.len() == size { 4 } else { 0 } {
                let header = new_header(&mut rng);
                engine.matches(header.view(), &mut found);
                let scan = live.iter().filter(|(_, filter)| filter.matches(&header));
                let mut balance: BTreeMap<_, _> = scan.map(|(id, _)| (*id, -1)).collect();
                found.iter().for_each(|id| *balance.entry(*id).or_default() += 1);
                if let Some((id, surplus)) = balance.into_iter().find(|&(_, surplus)| surplus != 0)
                {
                    let text =
                        live.iter().find(|entry| entry.0 == id).map(|entry| entry.1.to_string());
                    let values: Vec<_> = header.iter().collect();
                    panic!("seed {seed}: {surplus:+} of {text:?} on {values:?}");
                }
                matched += found.len();
            }
            if live.len() == size {
                break;
            }
        }
    }
    assert!(matched > peak, "too few matches to prove much");
}

fn any_filter(rng: &mut Rng) -> String {
    Condition::random(rng.u32(..4), rng).to_string()
}

fn any_header(rng: &mut Rng) -> Header {
    Message::random(rng).header
}

fn ranges(rng: &mut Rng) -> String {
    let [a, b, c] = [(); 3].map(|()| rng.i32(-500..500));
    match rng.u8(..8) {
        0 => format!("k = {} and x > {a}", b % 3),
        1 => format!("k IN (0, 1, {}) and x = {} and y < {c}", a % 9, b % 3),
        2 => format!("x > {a} or y < {b}.1"),
        3 => format!("x >= {a} and x > {b} and y != {c}"),
        _ => format!("x BETWEEN {a} AND {} and y <= {c}.1", a + b.abs()),
    }
}

fn point(rng: &mut Rng) -> Header {
    let y: f64 = format!("{}.1", rng.i32(-500..500)).parse().unwrap();
    let x = rng.i32(-500..500) % [3, 500][rng.usize(..2)];
    header(&[("k", rng.u8(..3).into()), ("x", x.into()), ("y", y.into())][..rng.usize(1..6).min(3)])
}

#[test]
fn the_index_agrees_with_a_scan_on_any_filter() {
    for seed in 0..12 {
        churn(Index::new(), seed, &[5, 0, 800, 20, 300, 0], any_filter, any_header);
    }
}

#[test]
fn the_dag_agrees_with_a_scan_on_any_filter() {
    for seed in 0..8 {
        churn(ContainmentDag::new(), seed, &[5, 0, 400, 20, 200, 0], any_filter, any_header);
    }
}

#[test]
fn the_index_agrees_with_a_scan_as_tables_fill_and_empty() {
    churn(Index::new(), 20, &[40_000, 500, 5_000, 0], ranges, point);
}

#[test]
fn the_dag_agrees_with_a_scan_on_nested_ranges() {
    churn(ContainmentDag::new(), 21, &[20_000, 50, 2_000, 0], ranges, point);
}

#[test]
fn filters_too_large_to_multiply_out_still_match() {
    let large = |rng: &mut Rng| {
        let start = rng.i32(-500..100);
        let list = repeated(rng.usize(1..700), ",", |n| (start + n as i32).to_string());
        let choices =
            repeated(rng.usize(1..40), " and ", |n| format!("(x > {} or y > {start})", n * 9));
        let bounds =
            repeated(rng.usize(1..40), " and ", |n| format!("y < {}", 500 - n as i32 * 20));
        match rng.u8(..4) {
            0 => choices,
            1 => format!("x IN ({list}) and {bounds}"),
            2 => format!("k = 1 and x IN ({list}) and {choices}"),
            _ => repeated(24, " or ", |n| format!("k IN (0, {n}) and x > {n} and {bounds}")),
        }
    };
    churn(Index::new(), 22, &[60, 5, 30, 0], large, point);
    churn(ContainmentDag::new(), 23, &[30, 5, 0], large, point);
}

#[test]
fn both_agree_with_a_scan_on_many_attributes_whose_values_lie_at_and_beside_a_few_limits() {
    fn number(rng: &mut Rng) -> f64 {
        let limit = rng.choice([-45.07, -1.0, 0.0, 0.1, 1.0 / 3.0, 45.07, 1e15_f64]).unwrap();
        let beside = [limit, limit, limit.next_up(), limit.next_down(), limit * (1.0 + 3e-11)];
        rng.choice(beside).unwrap()
    }
    let limits = |rng: &mut Rng| {
        let mut test = || {
            let op = rng.choice(["<", "<=", ">", ">="]).unwrap();
            format!("a{} {op} {:e}", rng.u8(..7), number(rng))
        };
        let tests = [(); 7].map(|()| test());
        tests[..rng.usize(1..=7)].join(" and ")
    };
    let values = |rng: &mut Rng| {
        let mut header = Header::new();
        for name in (0..7).map(|n| format!("a{n}")) {
            match rng.u8(..30) {
                0 => {}
                1 => header
                    .push_json(&name, &format!("[{:e},{:e}]", number(rng), number(rng)))
                    .unwrap(),
                _ => header.push(&name, number(rng)).unwrap(),
            }
        }
        header
    };
    churn(Index::new(), 24, &[60, 3_000, 100, 600, 0], limits, values);
    churn(ContainmentDag::new(), 25, &[60, 3_000, 100, 600, 0], limits, values);
}

#[test]
fn the_dag_tries_nothing_below_a_filter_that_fails_whichever_came_first() {
    let (mut dag, mut found) = (ContainmentDag::new(), Vec::new());
    let mut work = |dag: &mut ContainmentDag| {
        dag.matches(header(&[("x", (-1).into())]).view(), &mut found);
        assert!(found.is_empty());
        dag.last_work()
    };
    let narrow =
        |dag: &mut ContainmentDag, n| dag.insert(&filter(&format!("x BETWEEN {n} AND {n}.5")));
    (0..200).for_each(|n| _ = narrow(&mut dag, n));
    assert!(work(&mut dag) > 190);
    let broad = dag.insert(&filter("x >= 0"));
    (200..400).for_each(|n| _ = narrow(&mut dag, n));
    assert!(work(&mut dag) < 20);
    dag.remove(broad);
    assert!(work(&mut dag) > 390);
}

#[test]
fn a_reused_attribute_number_does_not_keep_its_old_name() {
    let engines: [&mut dyn Engine; 2] = [&mut Index::new(), &mut ContainmentDag::new()];
    for engine in engines {
        let (message, mut found) = (header(&[("old", 1.into())]), Vec::new());
        for name in ["old", "new", "OLD"] {
            let id = engine.insert(&filter(&format!("{name} = 1")));
            engine.matches(message.view(), &mut found);
            assert_eq!(found.len(), usize::from(name != "new"));
            engine.remove(id);
        }
    }
}

#[test]
fn long_names_that_differ_only_in_the_middle_are_told_apart() {
    let (mut index, mut found) = (Index::new(), Vec::new());
    index.insert(&filter("temperature_1_in_celsius = 1"));
    for (name, matches) in [("temperature_1_in_celsius", 1), ("temperature_2_in_celsius", 0)] {
        index.matches(header(&[(name, 1.into())]).view(), &mut found);
        assert_eq!(found.len(), matches);
    }
}
