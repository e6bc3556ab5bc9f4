//! Real data on a real Spark. It is slow to start, so each test makes several checks.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{printed, while_running, wrapper};
use crate::{
    compute::{
        commands::{Site, example},
        joins,
        real_data::{FLIGHTS, unzipped},
    },
    minio::Minio,
    scale::spark_cluster::SparkCluster,
    support::{Party, Process, backend_flags, shared},
    transcript::{Terminal, listings},
};

const FLAGS: &str = "--engine spark --wait 300 --mappers 2 --spark-conf spark.executor.memory=512m";
/// Notes each task, and holds reducers back until the file `go` is there.
const GATE: &str = r#"echo "$SPARK_LOCAL_IP ${3-reduce}" >>tasks
if [ $# = 2 ]; then
    printf %s "$CLOISTER_TICKET" >>ticket
    touch reducing
    while [ -e wrapper ] && [ ! -e go ]; do sleep 0.1; done
fi"#;
/// The first task for split 0 earns its receipts and then hangs, so only a speculative one gets on.
const STRAGGLER: &str = r#"if [ "$3" = 0 ] && mkdir straggler; then
    "$cloister" "$@" && touch straggler/settled
    while [ -e wrapper ] && [ ! -e reducing ]; do sleep 0.1; done
    exit
fi"#;

#[test]
#[ignore = "needs pyspark, Java, bubblewrap, minio and ../shared/data"]
fn spark_gives_the_embedded_answers_and_stores_no_plaintext() {
    let minio = Minio::start();
    let mut spark = SparkCluster::start(2, &Minio::env(&Minio::reader()));
    word_count_with_a_straggler_and_a_killed_worker(&mut spark);
    kmeans_from_s3_with_no_profile_and_a_confined_driver(&spark, &minio);

    let mut terminal = Terminal::new();
    terminal.party.env = spark.env();
    terminal.replace("examples/wordcount.lua", example("wordcount"));
    terminal.follow(&listings(include_str!("../../../../docs/spark.md")));
}

#[test]
#[ignore = "needs pyspark, Java and bubblewrap"]
fn spark_joins_several_inputs_with_a_lookup_table_and_merges() {
    let (spark, mut analyst) = (SparkCluster::start(1, &[]), Party::new());
    analyst.env = spark.env();
    let line = format!("{} {FLAGS} --master {}", joins::prepare(&analyst), spark.url());
    assert_eq!(analyst.run(&line), joins::ANSWER);
    a_join_with_more_results_than_the_driver_may_hold(&spark);
}

fn word_count_with_a_straggler_and_a_killed_worker(spark: &mut SparkCluster) {
    let mut site = Site::new();
    site.analyst.env = spark.env();
    let (_workers, analyst) = ([site.worker(""), site.worker("")], &site.analyst);
    analyst.write("novel.txt", unzipped("text/don-quijote.utf8.txt.gz"));
    analyst.write("secret.lua", include_str!("../../../../examples/wordcount.lua"));
    let job =
        "mapreduce run secret.lua novel.txt --profile analyst.profile --param word=classified";
    let expected = analyst.run(job);
    analyst.write("expected", format!("{job}\n{expected}"));

    let [store, log] = ["store", "driver.log"].map(|name| spark.machine.path(name));
    let speculation = ["=true", ".quantile=0.5", ".multiplier=1", ".efficiency.enabled=false"]
        .map(|setting| format!("--spark-conf spark.speculation{setting}"));
    let mut run = Process::spawn(analyst.command(&format!(
        "{job} {FLAGS} --master {} --store '{}' --spark-log '{}' {} {}",
        spark.url(),
        store.display(),
        log.display(),
        speculation.join(" "),
        wrapper(analyst, &format!("{GATE}\n{STRAGGLER}")),
    )));
    while_running(&mut run, || analyst.path("reducing").exists());
    assert!(analyst.path("straggler/settled").exists());

    // The search finds each secret where it is in the clear, and the job's number in each chunk.
    let ticket = analyst.read("ticket");
    let secrets =
        [&ticket[..64], "Dulcinea", "dulcinea", "line:lower():gmatch", "secret.lua", "classified"];
    let folder = fs::read_dir(&store).unwrap().next().unwrap().unwrap().file_name();
    let job = hex::decode(folder.to_str().unwrap().rsplit('-').next().unwrap()).unwrap();
    let holders = files_with(&spark.machine.path(""), &job);
    let is_shuffle =
        |file: &PathBuf| file.file_name().unwrap().to_str().unwrap().contains("shuffle_");
    assert!(holders.iter().any(is_shuffle) && holders.iter().any(|file| file.starts_with(&store)));
    let assert_hidden = |machine: &Party| {
        for secret in secrets.map(str::as_bytes) {
            assert!(!files_with(&analyst.path(""), secret).is_empty());
            assert_eq!(files_with(&machine.path(""), secret), [] as [PathBuf; 0]);
        }
    };
    assert_hidden(&spark.machine);

    // The worker that holds the speculative task's part of the shuffle.
    let hosts_of_split_0 = || -> Vec<usize> {
        let host = |line: &str| line.strip_suffix(" 0")?.strip_prefix("127.0.0.")?.parse().ok();
        analyst.read("tasks").lines().filter_map(host).collect()
    };
    let [straggler, speculative] = hosts_of_split_0()[..] else { panic!("no speculation") };
    assert_ne!(straggler, speculative);
    spark.kill_worker(speculative);
    while_running(&mut run, || spark.machine.read("driver.log").contains("Lost executor"));
    analyst.write("go", "");
    assert!(printed(&mut run) == expected);
    assert!(hosts_of_split_0().len() > 2, "the lost part of the shuffle was not made again");
    assert_hidden(&spark.machine);
    assert_eq!(fs::read_dir(&store).unwrap().count(), 0);
}

fn kmeans_from_s3_with_no_profile_and_a_confined_driver(spark: &SparkCluster, minio: &Minio) {
    let mut analyst = Party::new();
    analyst.env = [spark.env(), Minio::env(&Minio::writer())].concat();
    let job = format!(
        "mapreduce run {} '{}' --param x=distance --param y=arr_delay{}",
        example("kmeans"),
        shared(FLIGHTS).display(),
        backend_flags()
    );
    let (master, store, gate) = (spark.url(), minio.url("splits"), wrapper(&analyst, GATE));
    let line = format!("{job} {FLAGS} --master {master} --store {store} {gate}");
    let mut run = Process::spawn(analyst.command(&line));
    let expected = analyst.run(&job);
    while_running(&mut run, || analyst.path("reducing").exists());

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let bucket = minio.objects("", Minio::reader());
    let stored = || runtime.block_on(bucket.list("splits")).unwrap();
    assert!(stored().len() > 1 && holds(unzipped(FLIGHTS).as_bytes(), b"arr_delay"));
    for listed in stored() {
        let object = runtime.block_on(bucket.get(&listed.name, u64::MAX)).unwrap().unwrap();
        assert!(!holds(&object.bytes, b"arr_delay"));
    }
    for secret in [&b"arr_delay"[..], Minio::writer().secret.as_bytes()] {
        assert_eq!(files_with(&spark.machine.path(""), secret), [] as [PathBuf; 0]);
    }
    analyst.write("go", "");
    assert_eq!(printed(&mut run), expected);
    assert!(expected.lines().count() == 3 && stored().is_empty());
}

fn a_join_with_more_results_than_the_driver_may_hold(spark: &SparkCluster) {
    let mut analyst = Party::new();
    analyst.env = spark.env();
    analyst.write("numbers.txt", (0..40_000).map(|n| format!("{n}\n")).collect::<String>());
    analyst.write("digits.csv", "parity,digit\n0,a\n1,b\n");
    analyst.write(
        "job.lua",
        "function map(_, line, input) push(line % 2, { input, line + 0 }) end
        function reduce(parity, all) for _, one in ipairs(all) do push(one[2], parity) end end
        function merge(n, parities) push(n, lookup('digits', 'parity')[parities[1]].digit:rep(1000)) end",
    );
    let flags = "--engine spark --master local --spark-conf spark.driver.maxResultSize=32m";
    let files = "--input n=numbers.txt --lookup digits=digits.csv --out out.csv";
    analyst.run(&format!("mapreduce run job.lua {files} {flags} --wait 300{}", backend_flags()));
    let expected = (0..40_000).map(|n| format!("{n},{}", ["a", "b"][n % 2].repeat(1000)));
    assert!(analyst.read("out.csv").lines().skip(1).eq(expected));
}

fn holds(bytes: &[u8], part: &[u8]) -> bool {
    bytes.windows(part.len()).any(|window| window[0] == part[0] && window == part)
}

/// Spark removes files as it goes, and sockets cannot be read.
fn files_with(path: &Path, part: &[u8]) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => {
            entries.flatten().flat_map(|entry| files_with(&entry.path(), part)).collect()
        }
        Err(_) if fs::read(path).is_ok_and(|bytes| holds(&bytes, part)) => vec![path.into()],
        Err(_) => Vec::new(),
    }
}
