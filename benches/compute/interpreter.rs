//! The enclave's Lua beside mlua, on six small programs.

use std::cell::Cell;

use cloister_compute::{Table as Pairs, Value};
use cloister_lua::{Budget, Lua, Pool, Role, Script};
use mlua::{HookTriggers, VmState};

use crate::report::{self, Table, Targets, figure, seconds, time};

const PROGRAMS: [(&str, &str); 6] = [
    ("dhrystone", include_str!("programs/dhrystone.lua")),
    ("fannkuch-redux", include_str!("programs/fannkuch-redux.lua")),
    ("n-body", include_str!("programs/n-body.lua")),
    ("richards", include_str!("programs/richards.lua")),
    ("spectral-norm", include_str!("programs/spectral-norm.lua")),
    ("binary-trees", include_str!("programs/binary-trees.lua")),
];
const BUDGET: Budget = Budget { instructions: 2_000_000_000, memory: 128 << 20 };
/// So seldom that the calls of the hook cost nothing; what remains is the cost of counting.
const HOOK_EVERY: u32 = 100_000;

pub fn run(targets: &mut Targets) {
    report::generated("each program makes its own");
    report::baseline("mlua");
    let mut table = Table::new(&[
        "program",
        "enclave's Lua",
        "mlua, same limits",
        "ratio",
        "mlua, no limits",
        "ratio",
    ]);
    let mut worst = 0.0_f64;
    for (name, source) in PROGRAMS {
        let answer = plain(source, false);
        let run = |way, work: &dyn Fn() -> Value| {
            seconds(&format!("{name}/{way}"), || assert!(work() == answer))
        };
        let own = run("enclave", &|| enclave(source));
        let limited = run("mlua-limited", &|| plain(source, true));
        let free = run("mlua", &|| plain(source, false));
        table.row([
            name.into(),
            time(own),
            time(limited),
            figure(own / limited),
            time(free),
            figure(own / free),
        ]);
        worst = worst.max(own / limited);
    }
    table.print("Lua, from a fresh interpreter to the result");
    targets.at_most("the enclave's Lua / mlua with limits, worst of six", 1.1, worst);
}

fn enclave(source: &str) -> Value {
    let script = Script { name: "program".into(), source: source.into(), hash_seed: 1 };
    let started =
        Lua::start(&script, &Value::Nil.encode(), Role::Script, BUDGET, &Pool::new(1 << 30));
    let (lua, _) = started.unwrap_or_else(|failure| panic!("{}", failure.message));
    Value::decode(lua.emitted().next().unwrap().2).unwrap()
}

fn plain(source: &str, is_limited: bool) -> Value {
    let lua = mlua::Lua::new();
    if is_limited {
        lua.set_memory_limit(BUDGET.memory as usize).unwrap();
        let (spent, every) = (Cell::new(0), HookTriggers::new().every_nth_instruction(HOOK_EVERY));
        let hooked = lua.set_hook(every, move |_, _| {
            spent.set(spent.get() + u64::from(HOOK_EVERY));
            let exceeded = || mlua::Error::runtime("instruction budget exceeded");
            (spent.get() <= BUDGET.instructions).then_some(VmState::Continue).ok_or_else(exceeded)
        });
        hooked.unwrap();
    }
    match lua.load(source).eval().unwrap() {
        mlua::Value::Integer(n) => n.into(),
        mlua::Value::Number(x) => x.into(),
        list => Pairs::list(list.as_table().unwrap().sequence_values::<i64>().map(Result::unwrap))
            .into(),
    }
}
