//! The engines' account of their memory, checked against the allocator's.

use allocation_counter::measure;
use cloister_matcher::{ContainmentDag, Engine, FilterId, Header, HeaderRef, Index};
use fastrand::Rng;

use crate::oracle::{Condition, Message};
use crate::{filter, header, repeated};

fn engines() -> [Box<dyn Engine>; 2] {
    [Box::new(Index::new()), Box::new(ContainmentDag::new())]
}

/// A filter whose names and constants no other has.
fn novel(n: usize) -> String {
    format!("name{n} = 'a long constant {n}' and (x{n} > {n} or shared IN ({n}, {n}.5))")
}

#[test]
fn the_account_is_a_close_upper_bound() {
    let sources: [fn(usize) -> String; 3] = [
        novel,
        |n| Condition::random(2, &mut Rng::with_seed(n as u64)).to_string(),
        |n| format!("k = {} and x > {n} and y < {n}", n % 7),
    ];
    for source in sources {
        for mut engine in engines() {
            let mut held = 0;
            let mut check = |change: &dyn Fn(&mut dyn Engine)| {
                held += measure(|| change(&mut *engine)).bytes_current;
                let (held, stated) = (held as usize, engine.memory());
                assert!(held <= stated && stated < held * 13 / 10 + 2048, "{stated} for {held}");
            };
            for n in 0..1500 {
                check(&|engine| _ = engine.insert(&filter(&source(n))));
            }
            let message = Message::random(&mut Rng::with_seed(0));
            check(&|engine| engine.matches(message.header.view(), &mut Vec::new()));
            for n in 0..1500 {
                check(&|engine| assert!(engine.remove(FilterId::from(n * 7 % 1500))));
            }
        }
    }
}

#[test]
fn ever_new_names_and_constants_leave_nothing_behind() {
    for mut engine in engines() {
        let mut replace = |range: std::ops::Range<usize>| {
            for n in range {
                engine.remove(FilterId::from(n as u32 % 100));
                engine.insert(&filter(&novel(100_000 + n)));
            }
            engine.memory()
        };
        let early = replace(0..1_000);
        assert!(replace(1_000..20_000) <= early);
    }
}

#[test]
fn one_survivor_does_not_keep_a_large_group() {
    for mut engine in engines() {
        let mut wave = |key: usize| {
            let insert = |n| engine.insert(&filter(&format!("k = {key} and x > {}", n * 7 % 1000)));
            let ids: Vec<_> = (0..1000).map(insert).collect();
            ids[..999].iter().for_each(|&id| assert!(engine.remove(id)));
            engine.memory()
        };
        let first = wave(0);
        let last = (1..=40).map(wave).fold(0, usize::max);
        assert!(last - first < 40 * 1500, "{first} grew to {last}");
    }
}

#[test]
fn no_filter_costs_an_engine_more_than_two_megabytes() {
    let list = |len| repeated(len, ",", |n| format!("'constant {n:04}'"));
    for text in [
        format!("s IN ({}) and x > 1 and y > 2", list(4000)),
        format!("s IN ({}) and {}", list(40), repeated(900, " and ", |n| format!("a{n} > 1"))),
        repeated(500, " and ", |n| format!("(a{n} > 1 or b{n} > 1)")),
        repeated(100, " or ", |n| {
            repeated(5, " and ", |m| format!("(a{n}_{m} = 1 or b{n}_{m} = 1)"))
        }),
    ] {
        let filter = filter(&text);
        for mut engine in engines() {
            for _ in 0..4 {
                let peak = measure(|| _ = engine.insert(&filter)).bytes_max;
                assert!(peak < 2 << 20, "{peak} bytes for {text:.40}");
            }
        }
    }
}

#[test]
fn matching_does_not_allocate() {
    let mut rng = Rng::with_seed(5);
    let filters: Vec<_> =
        (0..500).map(|_| filter(&Condition::random(2, &mut rng).to_string())).collect();
    let messages: Vec<_> = (0..200).map(|_| Message::random(&mut rng)).collect();
    for mut engine in engines() {
        filters.iter().for_each(|filter| _ = engine.insert(filter));
        let mut found = Vec::new();
        let mut pass = || {
            for (message, filter) in messages.iter().zip(&filters) {
                let view = HeaderRef::parse(message.header.as_bytes()).unwrap();
                engine.matches(view, &mut found);
                std::hint::black_box(filter.matches(view));
            }
        };
        pass();
        assert_eq!(measure(pass).count_total, 0);
    }
}

#[test]
fn a_cleared_header_is_refilled_without_allocating() {
    let mut reused: Header = header(&[("symbol", "HAL".into()), ("close", 1.into())]);
    let refill = || {
        reused.clear();
        reused.push("close", 45.07).unwrap();
    };
    assert_eq!(measure(refill).count_total, 0);
    assert_eq!(reused, header(&[("close", 45.07.into())]));
}
