//! A clean room's job beside `mapreduce run` on the same files and workers, and each party's memory.

use std::{fs, thread::sleep, time::Duration};

use crate::{
    data,
    report::{self, Table, Targets, count, figure, mebibytes, time},
    support::{Party, Process, ports},
    usage::{Run, Usage, peak_memory},
};

const JOIN: &str = "function map(_, row, input) push(row.flight, input) end
    function reduce(_, inputs) if inputs[1] ~= inputs[#inputs] then push('both', 1) end end
    function merge(key, ones) push(key, #ones) end";
const GROUPS: &str = "function map(_, row) push(row.origin, row.distance) end
    function reduce(origin, all)
      local sum = 0
      for _, miles in ipairs(all) do sum = sum + miles end
      push(origin, sum)
    end
    combine = reduce";
const JOBS: [(&str, &str); 2] = [("a join", JOIN), ("a group-by", GROUPS)];
const WORKER: &str = "--profile all.profile";

/// A deployment in which two providers each have some copies of the flights.
struct Site {
    party: Party,
    room: Process,
    _router: Process,
    rows: usize,
    /// The peak memory of `dataset put`.
    provider: usize,
}

pub fn run(targets: &mut Targets) {
    report::baseline("`mapreduce run` on the same CSV files and workers");
    let (small, mut table) = (
        Site::new(2),
        Table::new(&["job", "workers", "clean room", "`mapreduce run`", "ratio", "busiest worker"]),
    );
    for (name, source) in JOBS {
        let (confined, mut busiest) = (small.approved(source), Vec::new());
        for workers in [1, 2, 4] {
            let ours = format!("{confined} --workers {workers}");
            let theirs = format!(
                "mapreduce run job.lua --input a=in.csv --input b=in.csv {WORKER} --mappers {workers} --reducers {workers}"
            );
            let (mut fastest, mut work) = ([f64::MAX; 2], f64::MAX);
            for _ in 0..3 {
                let [ours, theirs] =
                    [&ours, &theirs].map(|line| Run::measure(&small.party, WORKER, workers, line));
                assert!(!ours.1.is_empty() && ours.1 == theirs.1, "{name}: the answers differ");
                fastest = [fastest[0].min(ours.0.seconds), fastest[1].min(theirs.0.seconds)];
                work = work.min(ours.0.busiest().seconds);
            }
            let ([ours, theirs], ratio) = (fastest.map(time), fastest[0] / fastest[1]);
            table.row([name.into(), count(workers), ours, theirs, figure(ratio), time(work)]);
            targets.at_most(
                &format!("{name} on {workers}, clean room / `mapreduce run`"),
                1.3,
                ratio,
            );
            busiest.push(work);
        }
        targets.at_most(
            &format!("{name}, the busiest of 4 workers / 1"),
            0.33,
            busiest[2] / busiest[0],
        );
    }
    table.print(&format!(
        "{} rows, from each command's start to its exit; the fastest of 3",
        count(small.rows)
    ));

    let large = Site::new(20);
    let ((before, expected), (after, answer)) = (small.memory(), large.memory());
    assert_eq!(answer, expected);
    let mut table = Table::new(&[
        "party",
        &format!("{} rows", count(small.rows)),
        &format!("{} rows", count(large.rows)),
    ]);
    for (place, party) in ["provider", "analyst", "clean room", "worker"].into_iter().enumerate() {
        table.row([party.into(), mebibytes(before[place]), mebibytes(after[place])]);
        let ratio = after[place] as f64 / before[place] as f64;
        targets.at_most(&format!("{party}'s memory at ten times the rows"), 1.25, ratio);
    }
    table.print("Each process's peak memory, for the join on two workers");
}

impl Site {
    fn new(copies: usize) -> Self {
        let (party, (header, rows)) = (Party::new(), data::flights());
        party.run(&format!(
            "init --simulated --port {} --system cleanroom --system pubsub --system worker",
            ports()
        ));
        party.run("grant all --role analyst --role worker --out all.profile");
        fs::write(party.path("in.csv"), header + &rows.repeat(copies)).unwrap();
        let (room, _router) = (party.start("serve cleanroom"), party.start("serve pubsub"));
        let provider = ["north", "south"].map(|name| {
            party.run(&format!("grant {name} --role provider --out {name}.profile"));
            watched(&party, &format!("dataset put flights in.csv --profile {name}.profile")).0
        });
        Self {
            party,
            room,
            _router,
            rows: 2 * copies * rows.lines().count(),
            provider: provider[0],
        }
    }

    /// The command that runs this script.
    fn approved(&self, source: &str) -> String {
        self.party.write("job.lua", source);
        let inputs = "--input a=north/flights --input b=south/flights";
        let id = self.party.run(&format!("job propose job.lua {inputs} --runs 100 {WORKER}"));
        for name in ["north", "south"] {
            self.party.run(&format!("job approve {} --yes --profile {name}.profile", id.trim()));
        }
        format!("job run {} {WORKER}", id.trim())
    }

    /// The peaks of a provider, the analyst, the clean room and a worker, and the answer.
    fn memory(&self) -> ([usize; 4], String) {
        let workers = [(); 2].map(|()| self.party.start(&format!("serve worker {WORKER}")));
        let (analyst, answer) =
            watched(&self.party, &format!("{} --workers 2", self.approved(JOIN)));
        let worker = workers.iter().map(Usage::so_far).reduce(Usage::most).unwrap().memory;
        ([self.provider, analyst, peak_memory(&self.room).unwrap(), worker], answer)
    }
}

/// A command's peak memory, and the one line that it prints.
fn watched(party: &Party, line: &str) -> (usize, String) {
    let (mut process, mut peak) = (Process::spawn(party.command(line)), 0);
    while process.is_running() {
        peak = peak_memory(&process).unwrap_or(peak);
        sleep(Duration::from_millis(2));
    }
    assert!(process.wait().success(), "{}", process.stderr());
    (peak, process.line())
}
