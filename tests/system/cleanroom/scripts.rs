//! What a script can and cannot get out of a job.

use std::sync::{Arc, Mutex};

use cloister_cleanroom::{CleanRoom, Program, RunOptions};
use cloister_cleanroom_enclave::{
    proposal::Draft,
    protocol::{Reply, Request},
};
use cloister_client::Connection;
use cloister_compute::{Activity, Cluster, Input, Job, Observer, Script};
use cloister_jobs::chunk::split;

use super::{BOTH, OVERLAP, Rig, job, log, patients, refused, table};
use crate::support::options;

#[tokio::test]
async fn a_failure_gives_a_kind_and_a_line_and_uses_up_a_run() {
    let rig = Rig::new(1).await;
    let withheld = "job.lua:2: the script raised an error, whose message is withheld";
    for (statement, error) in [
        ("print(row.id) error(row.id)", withheld),
        ("error('job.lua:' .. 1 + row.age .. ': x', 0)", withheld),
        ("local _ = row.idd", withheld),
        ("while true do end", "job.lua:2: instruction budget exceeded; raise --instructions"),
        (
            "local all = {} for i = 1, 99 do all[i] = row.id:rep(9999) end",
            "job.lua:2: memory budget exceeded; raise --memory",
        ),
    ] {
        let mut job =
            job(&format!("function map(_, row)\n{statement}\nend\nfunction reduce() end"));
        (job.options.instructions, job.options.memory) = (1_000_000, 2 << 20);
        let (id, printed) = (rig.approved(&job).await, Arc::new(Mutex::new(0)));
        let (mut options, count) = (RunOptions::default(), printed.clone());
        options.observer = Observer::new(move |activity| {
            *count.lock().unwrap() += usize::from(matches!(activity, Activity::Printed(_)));
        });
        let failure = rig.ann.run(id, &rig.cluster, &options).await.unwrap_err();
        assert_eq!((failure.to_string(), *printed.lock().unwrap()), (error.into(), 0));
        assert!(!format!("{failure:?}").contains("patient"));
        refused(rig.run(id).await, "all its runs are used");
    }
    assert_eq!(log(&rig.south).await.pop().unwrap(), "ann failed in run 1");
}

#[tokio::test]
async fn a_key_of_the_last_step_with_too_few_values_is_withheld() {
    let rig = Rig::new(1).await;
    // Group n has n rows, which are spread over north's splits.
    let map = "function map(number, _, input)
          local n = number % 1000
          if input == 'a' and n >= 9 and n <= 11 and number // 1000 < n then push(n, 1) end
        end
        function reduce(n, parts) local sum = 0 for _, part in ipairs(parts) do sum = sum + part end push(n, sum) end\n";
    for (rest, min_group, expected) in [
        ("", 10, "10\t10\n11\t11\n"),
        ("", 1, "9\t9\n10\t10\n11\t11\n"),
        ("combine = reduce", 10, "10\t10\n11\t11\n"),
        ("combine = reduce", 11, "11\t11\n"),
        ("merge = reduce", 2, ""),
        ("merge = reduce function reduce(_, ones) push('all', #ones) end", 3, "all\t30\n"),
    ] {
        let mut job = job(&format!("{map}{rest}"));
        job.min_group = min_group;
        assert_eq!(rig.run(rig.approved(&job).await).await.unwrap(), expected, "{rest}");
    }
}

#[tokio::test]
async fn the_sealed_result_does_not_name_the_keys_that_were_reduced() {
    let mut rig = Rig::new(1).await;
    let source = "function map(_, row) if row.age == 7 then push(row.id, 1) end end
        function reduce(_, ones) push('times', #ones) end";
    let mut job = job(source);
    job.min_group = 1;
    let id = rig.approved(&job).await;
    assert_eq!(rig.run(id).await.unwrap(), "times\t1\n".repeat(117) + &"times\t2\n".repeat(13));
    let room = Connection::<CleanRoom>::open(rig.ann.profile()).await.unwrap();
    let Ok(Reply::Result(outcome)) = room.call(&Request::Result { job: id }).await else {
        panic!()
    };
    let path = rig.stored("results").remove(0);
    let stored = std::fs::read(&path).unwrap();
    let (mut rest, mut resealed) = (&stored[1..], vec![1]);
    let mut text = String::new();
    for (_, secret) in &outcome.parts {
        let (chunk, after) = cloister_runtime::codec::split_frame(rest, 1 << 20).unwrap().unwrap();
        let (key, label) = (secret.job_key().unwrap(), split(chunk).unwrap().1);
        let plain = key.open(chunk).unwrap().1;
        text += &String::from_utf8_lossy(&plain);
        resealed.extend([&rest[..4], &key.seal(label, &plain).unwrap()].concat());
        rest = after;
    }
    assert!(text.contains("times") && !text.contains("patient"));
    // A recipient has the keys, and still cannot put chunks of its own in the store for the others.
    std::fs::write(path, resealed).unwrap();
    refused(rig.ann.result(id).await, "missing from the store, or altered");
}

#[tokio::test]
async fn a_job_gives_what_mapreduce_gives_but_for_its_random_numbers() {
    let rig = Rig::new(2).await;
    let source = "function map(number, row, input) push({ row.Age % params.n, input }, number * params.x) end
        function reduce(key, all) local sum = 0 for _, x in ipairs(all) do sum = sum * 0.5 + x end
          push(key, { sum = sum, unit = params.unit }) end";
    let random = "function map() push('map', math.random(1 << 40)) end
        function reduce(_, all) push('map', all[1]) push('reduce', math.random(1 << 40)) end";
    for source in [source, random] {
        let (mut confined, mut plain) = (job(source), Job::new(Script::new("job.lua", source)));
        for (name, value) in [("n", "7"), ("x", "0.1"), ("unit", "kg")] {
            confined.options.set_param(name, value);
        }
        plain.options = confined.options.clone();
        let inputs = [("a", 0..12_000), ("b", 10_659..13_000)].map(|(name, ids)| {
            Input::table_from(name, std::io::Cursor::new(patients(ids)), &Default::default())
                .named(name)
        });
        let (cluster, mut expected) = (rig.cluster.clone(), Vec::new());
        let results = tokio::task::spawn_blocking(move || plain.results(&cluster, inputs));
        results.await.unwrap().unwrap().write_lines(&mut expected).unwrap();
        let found = rig.run(rig.approved(&confined).await).await.unwrap();
        let same =
            found.lines().zip(str::from_utf8(&expected).unwrap().lines()).filter(|(a, b)| a == b);
        let counts = (found.lines().count(), same.count());
        assert_eq!(counts, if source == random { (2, 0) } else { (14, 14) });
    }
}

#[tokio::test]
async fn no_client_gets_iterate_hash_a_lookup_or_hidden_text_into_a_job() {
    let rig = Rig::new(1).await;
    let iterating = format!("{OVERLAP}function iterate() end");
    refused(rig.ann.propose(&job(&iterating)).await, "cannot have `iterate`");
    let hashing = format!("{OVERLAP}function hash() error('called') end");
    refused(rig.ann.propose(&job(&hashing)).await, "cannot have `hash`");
    let looking_up = job(&format!("lookup('airlines', 'carrier') {OVERLAP}"));
    refused(rig.ann.propose(&looking_up).await, "job.lua:1: a clean room has no lookup tables");
    refused(rig.ann.propose(&job("function map(")).await, "job.lua:1:");
    for hidden in ["\r", "\x1b[2K", "\u{202e}", "\u{3164}", "\u{1d173}", "\u{e0041}"] {
        refused(
            rig.ann.propose(&job(&format!("-- {hidden}x = 1\n{OVERLAP}"))).await,
            "job.lua:1: an approver could not see",
        );
    }
    refused(
        rig.ann.propose(&job(OVERLAP).input("c\n", "north/patients")).await,
        "the name of an input",
    );

    // Another client need not check. The worker then refuses the one, and never calls the other.
    let program = rig.ann.propose(&job(OVERLAP)).await.unwrap().proposal.program;
    let room = Connection::<CleanRoom>::open(rig.ann.profile()).await.unwrap();
    let run = async |source| {
        let input = |provider: &str| (provider.into(), provider.into(), "patients".into());
        let (program, inputs) =
            (Program { source, ..program.clone() }, ["north", "south"].map(input).into());
        let draft = Draft { program, inputs, recipients: vec!["ann".into()], runs: 1 };
        let Ok(Reply::Job(proposed)) = room.call(&Request::Propose(draft.into())).await else {
            panic!("it was not proposed")
        };
        for provider in [&rig.north, &rig.south] {
            provider.approve(proposed.proposal.id()).await.unwrap();
        }
        rig.run(proposed.proposal.id()).await
    };
    refused(run(iterating).await, "cannot have `iterate`");
    assert_eq!(run(hashing).await.unwrap(), BOTH);
}

#[tokio::test]
async fn a_join_of_numbers_with_text_is_refused_and_a_trial_shows_errors_in_full() {
    let rig = Rig::new(0).await;
    let typed = "id,age,born,weight,\"is, \"\"ill\"\"\",note\n17,3,2020-01-31,1.5,true,\n";
    rig.south.put("patients", table(typed.into())).await.unwrap();
    let mixed = "the column \"id\" is text in north/patients but integer in south/patients";
    refused(rig.ann.propose(&job(OVERLAP)).await, mixed);
    let mut allowed = job(OVERLAP);
    allowed.allow_mixed_types = true;
    rig.propose(&allowed).await;

    let (datasets, cluster) =
        (rig.ann.datasets().await.unwrap(), Cluster::local(options()).unwrap());
    let source = "function map(_, row) for name, cell in pairs(row) do push(name, math.type(cell) or type(cell)) end end
        function reduce(name, types) push(name, types[1] .. ' ' .. #types) end";
    let (mut types, mut lines) = (job(source), Vec::new());
    types.inputs.remove(0);
    types.try_on(&cluster, &datasets, 50).unwrap().write_lines(&mut lines).unwrap();
    let expected = "age\tinteger 50\nborn\tstring 50\nid\tinteger 50\nis, \"ill\"\tboolean 50\nweight\tfloat 50\n";
    assert_eq!(String::from_utf8(lines).unwrap(), expected);
    let misspelt = job("function map(_, row) push(row.agee, 1) end function reduce() end");
    refused(
        misspelt.try_on(&cluster, &datasets, 50),
        "no input has a column 'agee'; the nearest is 'age'\n  at the made-up north/patients, line 2",
    );
    let looking_up = job("function map() lookup('airlines', 'carrier') end function reduce() end");
    refused(looking_up.try_on(&cluster, &datasets, 50), "a clean room has no lookup tables");
}

#[tokio::test]
async fn a_nested_value_is_a_table_and_is_not_listed_as_text() {
    let rig = Rig::new(1).await;
    let rows = r#"{"id":"patient-1","visit":{"days":3}}"#.to_owned() + "\n";
    let put = rig.south.put("patients", table(rows.repeat(10))).await.unwrap();
    let columns = put.columns.iter().map(|column| (&*column.name, column.kind.name()));
    assert_eq!(Vec::from_iter(columns), [("id", "text"), ("visit", "any")]);
    let days = job("function map(_, row) if row.visit then push('days', row.visit.days) end end
        function reduce(key, all) push(key, #all * all[1]) end");
    assert_eq!(rig.run(rig.approved(&days).await).await.unwrap(), "days\t30\n");
}
