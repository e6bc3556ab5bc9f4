//! Jobs, through the library.

use std::{
    fmt::Write,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use cloister_compute::{Cluster, Input, ScriptErrorKind, Value};
use cloister_host::testing::Direction;

use super::{Farm, WORDCOUNT, cluster, job, run, script_error, table, text, words};
use crate::support::options;

const FIRST: &str = "function reduce(key, values) push(key, values[1]) end ";

#[test]
fn the_number_of_workers_never_changes_a_result() {
    let mut random = fastrand::Rng::with_seed(3);
    let numbers: Vec<f64> =
        (0..40_000).map(|_| (random.f64() - 0.5) * 10_f64.powi(random.i32(0..12))).collect();
    let input = numbers.iter().fold(String::new(), |text, x| text + &format!("{x:?}\n"));
    let sums = (0..3)
        .map(|rest| numbers.iter().skip((rest + 2) % 3).step_by(3).fold(0.0, |sum, x| sum + x));
    let expected: Vec<_> = sums.enumerate().map(|(rest, sum)| format!("{rest}={sum:?}")).collect();
    let plain = "function map(n, line) push(n % 3, tonumber(line)) end
        function reduce(key, values) local sum = 0.0 for _, x in ipairs(values) do sum = sum + x end push(key, sum) end ";
    // This one leans on all that could differ: globals, random numbers, addresses and `combine`.
    let wayward = "local calls = 0
        function map(n, line) calls = calls + 1 push(n % 100, tonumber(line) * math.random() + calls) end
        function reduce(key, values)
          local set, sum = {}, 0 for _, x in ipairs(values) do set[{}] = x end
          for _, x in pairs(set) do sum = sum + x end
          push(key, sum + math.random())
        end
        combine = reduce";
    let (cluster, mut first) = (cluster(), None);
    for (mappers, reducers) in [(1, 1), (2, 3), (4, 2)] {
        let run = |source: &str| {
            let mut job = job(source);
            (job.mappers, job.reducers) = (Some(mappers), Some(reducers));
            run(&job, &cluster, text(&input)).unwrap()
        };
        assert_eq!(run(plain), expected);
        assert_eq!(
            run(&format!("{plain} function hash(key, rcount) return key * 7 % rcount end")),
            expected
        );
        let wayward = run(wayward);
        assert_eq!(first.get_or_insert(wayward.clone()), &wayward);
    }
}

#[test]
fn keys_of_all_kinds_are_grouped_and_sorted() {
    let source = "function map()
          for _, key in ipairs { 'b', 10, 'B', 9.5, {2, 1}, 2.0, 2, -1, 'é', '10', true, {a = 1, b = 2}, {b = 2, a = 1} } do push(key, 1) end
        end
        function reduce(key, values) push(key, type(key) .. #values) push('all', key) end";
    let keys = ["-1", "2", "9.5", "10", "10", "B", "b", "é", "true", "[2,1]", r#"{"a":1,"b":2}"#];
    let kinds =
        "number1 number2 number1 number1 string1 string1 string1 string1 boolean1 table1 table2";
    let mut expected: Vec<_> =
        keys.iter().zip(kinds.split(' ')).map(|(key, kind)| format!("{key}={kind}")).collect();
    expected.splice(6..6, keys.map(|key| format!("all={key}")));
    assert_eq!(run(&job(source), &cluster(), text("x")).unwrap(), expected);
}

#[test]
fn map_gets_numbered_lines_or_typed_rows() {
    let (cluster, echo) = (cluster(), job(&format!("{FIRST} map = push")));
    assert_eq!(run(&echo, &cluster, text("\u{feff}a\r\n\r\nc")).unwrap(), ["1=a", "2=", "3=c"]);
    assert!(run(&echo, &cluster, text("")).unwrap().is_empty());
    let rows = "Name,Größe,Score\nAnn,3,1.5\nBob,NA,2.5\n";
    let expected = [r#"1={"Größe":3,"Name":"Ann","Score":1.5}"#, r#"2={"Name":"Bob","Score":2.5}"#];
    assert_eq!(run(&echo, &cluster, table(rows)).unwrap(), expected);
    let cases = "function map(_, row) row.extra = 1 push(row.NAME, row) end
        function reduce(name, rows) push(name, math.type(rows[1]['grÖße'] or 0.0) .. rows[1].score .. rows[1].Extra) end";
    assert_eq!(
        run(&job(cases), &cluster, table(rows)).unwrap(),
        ["Ann=integer1.51", "Bob=float2.51"]
    );
    let large =
        run(&echo, &cluster, table("id\n9223372036854775807\n9223372036854775808\n")).unwrap_err();
    assert!(
        large.to_string().contains("line 3, column \"id\": 9223372036854775808 is too large"),
        "{large}"
    );
    let growing = (0..10_002).fold(String::new(), |text, n| {
        text + if n == 10_001 { "{\"b\":2}\n" } else { "{\"a\":1}\n" }
    });
    assert_eq!(
        run(&echo, &cluster, table(growing)).unwrap()[10_000..],
        [r#"10001={"a":1}"#, r#"10002={"b":2}"#]
    );
}

#[test]
fn a_failed_job_names_its_cause_and_place_and_the_next_one_runs() {
    let farm = Farm::new();
    let (_only, cluster) = (farm.worker(), farm.cluster());
    let (input, counts) = words(8000);
    let fails = |source: &str| {
        let mut job = job(source);
        (job.options.instructions, job.options.memory) = (50_000_000, 100 << 20);
        script_error(run(&job, &cluster, text(&input)))
    };
    for (body, kind) in [
        ("error('no')", ScriptErrorKind::Error),
        (
            "while true do pcall(function() while true do end end) end",
            ScriptErrorKind::Instructions,
        ),
        ("line:find(('.*'):rep(20) .. '!')", ScriptErrorKind::Instructions),
        ("local function f() return f() + 1 end f()", ScriptErrorKind::Recursion),
        ("while true do line = line .. line end", ScriptErrorKind::Memory),
    ] {
        // Later splits fail too, and sooner.
        let error =
            fails(&format!("{FIRST}\nfunction map(n, line)\nif n >= 2000 then {body} end end"));
        assert_eq!(
            (error.kind, error.line, error.input),
            (kind, Some(3), Some(("in.txt".into(), 2000))),
            "{body}"
        );
        assert_eq!(error.record, input.lines().nth(1999).map(Value::from));
    }
    let one = "function map() push('k', 1) end\n";
    for (source, expected) in [
        (
            format!("{one}function reduce(k) return k .. nil end"),
            "job.lua:2: attempt to concatenate a nil value\n  at the key \"k\"",
        ),
        (
            format!("{one}{FIRST} function combine() error('c') end"),
            "job.lua:2: c\n  at the key \"k\"",
        ),
        (format!("{one}function reduce() return 1 end"), "reduce returned a value and pushed none"),
        (
            format!("{one}{FIRST} function hash(_, n) return n end"),
            "hash must return a whole number from 0 to 0, not 1",
        ),
        (format!("{one}{FIRST} function iterate() error('late') end"), "job.lua:2: late"),
        (
            format!("{one}{FIRST} function iterate() return 1 end"),
            "iterate must return the next parameters",
        ),
        (
            format!("{FIRST} function map() push(nil, 1) end"),
            "a key must be text, a number, a boolean or a table, not nil",
        ),
        (format!("{FIRST} function map() push(1) end"), "the value is nil"),
        (
            format!("{FIRST} function map() for i = 1, 18 do push(i, ('x'):rep(1 << 20)) end end"),
            "one call may emit 16 MiB",
        ),
        (
            format!("{one}{FIRST} function iterate() end while true do end"),
            "job.lua:2: instruction budget exceeded",
        ),
        (one.into(), "the job must define a global function reduce(key, values)"),
    ] {
        let error = fails(&source).to_string();
        assert!(error.contains(expected), "{error}");
    }
    let error = script_error(run(
        &job(&format!("{FIRST} function map(_, row) push(1, row.b + 1) end")),
        &cluster,
        table("a,b\nx,1\n\ny,\n"),
    ));
    assert!(
        error.to_string().contains("(field 'b')\n  at in.csv, line 4: {\"a\":\"y\"}"),
        "{error}"
    );
    assert_eq!(run(&job(WORDCOUNT), &cluster, text(input)).unwrap(), counts);
}

#[test]
fn what_does_not_fit_spills_sealed_and_keeps_its_order() {
    let (mut options, crossed) = (options(), Arc::new(AtomicUsize::new(0)));
    let counter = crossed.clone();
    options.hooks.tap = Some(Arc::new(move |direction, bytes| {
        assert!(!String::from_utf8_lossy(bytes).contains("confidential"));
        counter.fetch_add(
            if direction == Direction::ToEnclave { bytes.len() } else { 0 },
            Ordering::Relaxed,
        );
    }));
    let cluster = Cluster::local(options).unwrap();
    let mut job = job("function map(n) push(n % 1000, n .. ('confidential'):rep(10)) end
        function hash() return 0 end
        function reduce(key, values)
          for i, value in ipairs(values) do assert(tonumber(value:match('%d+')) == (key > 0 and key or 1000) + 1000 * (i - 1)) end
          push(key, #values)
        end");
    let expected: Vec<_> = (0..1000).map(|key| format!("{key}=6")).collect();
    let [roomy, tight] = [128 << 20, 2 << 20].map(|memory| {
        job.options.memory = memory;
        assert_eq!(run(&job, &cluster, text("\n".repeat(6000))).unwrap(), expected);
        crossed.swap(0, Ordering::Relaxed)
    });
    assert!(tight > roomy + 6000 * 120, "the values must go in a second time: {tight}, {roomy}");
}

#[test]
fn scripts_parameters_records_and_budgets_have_limits() {
    let cluster = cluster();
    let lengths = format!("{FIRST} function map(n, line) push(n, #line) end --");
    let padded = |size| job(&(lengths.clone() + &" ".repeat(size - lengths.len())));
    let refused = |job, input| run(&job, &cluster, text(input)).unwrap_err().to_string();
    assert_eq!(
        run(&padded(512 << 10), &cluster, text("x".repeat(4 << 20))).unwrap(),
        ["1=4194304"]
    );
    assert!(refused(padded((512 << 10) + 1), "x".into()).contains("a script may take 512 KiB"));
    assert_eq!(
        refused(job(&lengths), format!("\n{}", "x".repeat((4 << 20) + 1))),
        "in.txt, line 2: a record may take 4 MiB"
    );
    type Change = fn(&mut cloister_compute::Job);
    let changes: [(Change, &str); 5] = [
        (
            |job| _ = job.options.params.insert("p".into(), "x".repeat(512 << 10).into()),
            "parameters may take 512 KiB",
        ),
        (|job| job.options.instructions = 2_000_000_001, "from 1 to 2000000000 instructions"),
        (|job| job.options.memory = (512 << 20) + 1, "from 1 to 512 MiB"),
        (|job| job.options.memory = (1 << 20) - 1, "from 1 to 512 MiB"),
        (|job| job.reducers = Some(65), "from 1 to 64 reducers"),
    ];
    for (change, reason) in changes {
        let mut job = job(&lengths);
        change(&mut job);
        assert!(refused(job, "x".into()).contains(reason), "{reason}");
    }
}

/// k-means by the example's rules: each cluster's centre and size.
pub fn kmeans(points: &[[f64; 2]], k: usize) -> Vec<([f64; 2], i64)> {
    let distance = |a: [f64; 2], b: [f64; 2]| (a[0] - b[0]).powi(2) + (a[1] - b[1]).powi(2);
    let corner = |pick: fn(f64, f64) -> f64| {
        [0, 1].map(|axis| points.iter().map(|point| point[axis]).reduce(pick).unwrap())
    };
    let (diagonal, mut centres) = (distance(corner(f64::min), corner(f64::max)).sqrt(), Vec::new());
    for point in points {
        if centres.len() < k && !centres.contains(point) {
            centres.push(*point);
        }
    }
    loop {
        let mut clusters = vec![([0.0; 2], 0); k];
        for &point in points {
            let nearest = (0..k).min_by(|&a, &b| {
                distance(point, centres[a]).total_cmp(&distance(point, centres[b]))
            });
            let (sum, count) = &mut clusters[nearest.unwrap()];
            (*sum, *count) = ([sum[0] + point[0], sum[1] + point[1]], *count + 1);
        }
        clusters.iter_mut().for_each(|(sum, count)| *sum = sum.map(|sum| sum / *count as f64));
        let moved: f64 =
            clusters.iter().zip(&centres).map(|(new, old)| distance(new.0, *old).sqrt()).sum();
        if moved / (k as f64) < diagonal / 1000.0 {
            return clusters;
        }
        centres = clusters.iter().map(|cluster| cluster.0).collect();
    }
}

#[track_caller]
pub fn assert_clusters(found: impl Iterator<Item = String>, expected: &[([f64; 2], i64)]) {
    let found: Vec<serde_json::Value> =
        found.map(|json| serde_json::from_str(&json).unwrap()).collect();
    assert_eq!(found.len(), expected.len());
    for (found, ([x, y], points)) in found.iter().zip(expected) {
        let error =
            (found["x"].as_f64().unwrap() - x).abs() + (found["y"].as_f64().unwrap() - y).abs();
        assert!(found["points"] == *points && error < 1e-6, "{found}, not {x} {y} {points}");
    }
}

#[test]
fn the_kmeans_example_converges_as_a_direct_computation_does_and_draws() {
    let mut random = fastrand::Rng::with_seed(5);
    let point = |n: i32| {
        [n % 4 * 300 + random.i32(..400).rem_euclid(400), n % 3 * 200 + random.i32(0..300)]
            .map(f64::from)
    };
    let mut points: Vec<_> = (0..15_000).map(point).collect();
    points[1] = points[0];
    let mut rows = String::from("East,North\n7,\n");
    points.iter().for_each(|[x, y]| writeln!(rows, "{x},{y}").unwrap());
    let (mut job, svg) = (
        job(include_str!("../../../examples/kmeans.lua")),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let params = [
        ("k", 4.into()),
        ("x", "east".into()),
        ("y", "north".into()),
        ("svg", svg.path().to_str().unwrap().into()),
    ];
    job.options.params = params.into_iter().map(|(name, value)| (name.into(), value)).collect();
    let cluster = cluster();
    let results = job.run(&cluster, [table(rows)]).unwrap();
    assert_clusters(results.iter().map(|(_, cluster)| cluster.to_json()), &kmeans(&points, 4));
    assert_eq!(std::fs::read_to_string(svg).unwrap().matches("<circle").count(), 4 * 500 + 4);
    assert!(
        script_error(job.run(&cluster, [table("east,north\n1,2\n1,2\n")]))
            .message
            .contains("only 1 distinct")
    );
}

#[test]
fn a_dead_workers_share_is_run_again() {
    let farm = Arc::new(Farm::new());
    let (input, counts) = words(30_000);
    let (mut worker, mut count, cluster) = (Some(farm.worker()), 0, farm.cluster());
    let lines: Vec<String> = input.lines().map(Into::into).collect();
    let hired = Arc::<std::sync::Mutex<Vec<_>>>::default();
    let (farm, successors) = (farm.clone(), hired.clone());
    // By then the only worker has mapped some splits, and holds others.
    let lines = lines.into_iter().inspect(move |_| {
        count += 1;
        if count == 25_000 {
            worker.take();
            successors.lock().unwrap().push((farm.worker(), farm.clone()));
        }
    });
    assert_eq!(run(&job(WORDCOUNT), &cluster, Input::values("lines", lines)).unwrap(), counts);
    assert_eq!(hired.lock().unwrap().len(), 1);
}
