//! Keys with more values, and calls and jobs with more results, than are ever in memory at once.

use cloister_compute::{ScriptErrorKind, Value};

use super::*;

/// With this much memory, a key's values come in pages once they take 128 KiB.
fn tight(source: &str) -> Job {
    let mut job = job(source);
    job.options.memory = 4 << 20;
    job
}

#[test]
fn a_key_may_have_more_values_and_results_than_fit_in_memory() {
    // The values take 36 MB, and so does what one call of `reduce` and one of `merge` push.
    let source = "function map(n) push('k', { n = n, text = ('x'):rep(4000) }) end
        function reduce(_, rows) for _, row in ipairs(rows) do row.n = row.n * 2 push('all', row) end end
        function merge(_, rows) for i = #rows, 1, -1 do push(rows[i].n % 3, rows[i].text .. rows[i].n) end end";
    let results = tight(source).results(&cluster(), [text("\n".repeat(9000))]).unwrap();
    let expected = (0..3).flat_map(|rest| {
        let doubles = (1..=9000).rev().map(|n| 2 * n).filter(move |n| n % 3 == rest);
        doubles.map(move |n| (Value::from(rest), format!("{}{n}", "x".repeat(4000)).into()))
    });
    assert!(results.iter().map(Result::unwrap).eq(expected));
}

#[test]
fn paged_values_behave_as_a_list() {
    let cluster = cluster();
    let map = "function map(n) for i = 1, 4 do push('k', (n * 4 + i) * 7919 % 20011 .. ('.'):rep(30)) end end\n";
    let list = "local values = {} for i = 5, 20004 do values[i - 4] = i * 7919 % 20011 .. ('.'):rep(30) end";
    for body in [
        "local n = 0 for i, v in pairs(values) do n = (n * 31 + i + #v) % 1000003 end return n",
        "return #values .. values[1] .. values[12345.0] .. values[#values] .. tostring(values[0] or values[20001] or values.x or values['1'])",
        "table.sort(values) return values[1] .. values[10000] .. #values",
        "table.sort(values, function(a, b) return a > b end) return values[2]",
        "values[#values + 1] = 'z' return table.concat(values, '', 19999)",
        "return table.remove(values) .. rawlen(values) .. select(2, next(values))",
        "for i, v in ipairs(values) do values[i] = v .. i end return values[20000]",
        "return select(2, pcall(function() return values[15000] .. table.unpack(values, 7, 7) end))",
    ] {
        let job = tight(&format!(
            "{map} local function f(values) {body} end function reduce(k, v) push(k, f(v)) end"
        ));
        let expected: String = mlua::Lua::new().load(format!("{list} {body}")).eval().unwrap();
        assert_eq!(
            run(&job, &cluster, text("\n".repeat(5000))).unwrap(),
            [format!("k={expected}")],
            "{body}"
        );
    }
}

#[test]
fn a_list_that_is_only_read_is_never_whole_in_lua() {
    // As a list, these 600,000 values take 9.6 MB.
    let source = "function map(n) for i = 1, 1000 do push('k', (n + i) % 50) end end
        function reduce(_, values)
          local sum, most = 0, 0
          for i, n in ipairs(values) do
            sum = sum + n + values[i]
            if i % 10000 == 0 then collectgarbage() most = math.max(most, collectgarbage('count')) end
          end
          push(sum // #values, most < 4000)
        end";
    assert_eq!(run(&job(source), &cluster(), text("\n".repeat(600))).unwrap(), ["49=true"]);
}

#[test]
fn a_script_cannot_tell_that_a_list_which_fits_is_paged() {
    let cluster = cluster();
    // It takes 600 KB, which is more pages than are kept. Some of them have no table.
    let value =
        "local function value(i) return i % 9000 < 3000 and { i } or i .. ('.'):rep(25) end";
    let map = "function map(n) for i = n * 100 - 99, n * 100 do push('k', value(i)) end end";
    let list = "local values = {} for i = 1, 27000 do values[i] = value(i) end";
    for body in [
        "for _, v in ipairs(values) do if v[1] then v[1] = -v[1] end end
        local n = 0 for _, v in pairs(values) do n = n + (v[1] or #v) end out = n",
        "local first = values[1] for _ in ipairs(values) do end first[1] = 7
        out = values[1][1] .. tostring(first == values[1])",
        "local n = 0 for i in ipairs(values) do n = (n * 31 + #values[i * 7919 % #values + 1]) % 1000003 end out = n",
        "out = coroutine.wrap(function() return values[26000] end)()",
        "out = (('x'):gsub('x', function() return values[5000] end))",
        "ipairs = coroutine.wrap(function(list) return list[5000] end) out = ipairs(values)",
        "out = tostring(getmetatable(values))",
    ] {
        let source = format!(
            "{value} {map} function reduce(k, values) local out {body} push(k, tostring(out)) end"
        );
        let plain = format!("{value} {list} {body} return tostring(out)");
        let expected: String = mlua::Lua::new().load(plain).eval().unwrap();
        let results = run(&job(&source), &cluster, text("\n".repeat(270))).unwrap();
        assert_eq!(results, [format!("k={expected}")], "{body}");
    }
}

#[test]
fn what_paged_values_cannot_do_is_an_error_that_names_the_remedy() {
    let cluster = cluster();
    let fails = |body: &str| {
        let source = format!(
            "function map(n) push('k', {{ ('x'):rep(1000) .. n }}) end function reduce(k, v) {body} end"
        );
        let mut job = tight(&source);
        job.options.instructions = 5_000_000;
        script_error(run(&job, &cluster, text("\n".repeat(6000))))
    };
    for body in [
        "table.sort(v, function(a, b) return a[1] < b[1] end)",
        "for _, row in ipairs(v) do row.seen = true end push(k, v[1])",
        "coroutine.wrap(function() return v[1] end)()",
    ] {
        let error = fails(body).to_string();
        assert!(error.contains("raise --memory"), "{body}: {error}");
    }
    for endless in
        ["while true do push(1, 1) end", "while true do local _ = v[1], v[3000], v[6000] end"]
    {
        assert_eq!(fails(endless).kind, ScriptErrorKind::Instructions, "{endless}");
    }
    assert!(fails("coroutine.yield()").message.contains("yield from outside a coroutine"));
}

#[test]
fn results_are_sorted_as_values_are_and_written_as_they_display() {
    let source = r#"function map()
          for _, key in ipairs { math.mininteger, -2^63 * 2, (1 << 53) + 1, 1 << 53, 2^53 + 2, math.maxinteger, 2^63, -0.5, 1e-300, 0, math.huge,
            '', 'a', 'a\0', 'a\0b', 'a\1', '\255', false, true, {}, {10}, {2}, {2, 1}, {a = 1}, {a = {1}}, {'a'}, json.decode('{}') } do push(key, 1) end
        end
        function reduce(key)
          push(key, { z = 1.5, a = { 1, 'é"', { b = true } }, [''] = {} }) push(key, { 1, nil, 3 }) push(key, 1e100)
          push(key, json.decode('{"a":null,"b":[null]}')) push(key, false)
        end"#;
    let results = job(source).results(&cluster(), [text("x")]).unwrap();
    let pairs: Vec<_> = results.iter().map(Result::unwrap).collect();
    assert!(pairs.len() == 27 * 5 && pairs.is_sorted_by_key(|(key, _)| key));
    let (mut lines, mut json) = (Vec::new(), Vec::new());
    results.write_lines(&mut lines).and(results.write_json(&mut json)).unwrap();
    let each = |form: fn(&(Value, Value)) -> String| pairs.iter().map(form).collect::<String>();
    assert_eq!(String::from_utf8_lossy(&lines), each(|(key, value)| format!("{key}\t{value}\n")));
    let as_json = each(|(key, value)| {
        format!("{{\"key\":{},\"value\":{}}}\n", key.to_json(), value.to_json())
    });
    assert_eq!(String::from_utf8(json).unwrap(), as_json);
}
