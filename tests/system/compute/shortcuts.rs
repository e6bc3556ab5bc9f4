//! The interpreter's faster ways must give what the ordinary ones do.

use super::{lua::shown, *};

#[test]
fn runs_of_a_class_and_sorted_numbers_agree_with_mlua() {
    let source = r#"local out, all = {}, {} for c = 0, 255 do all[#all + 1] = string.char(c, c * 7 % 256) end
        for _, text in ipairs { '', 'a', ' to be, or]not+ 12 (x) ', table.concat(all) } do
          for _, p in ipairs { '%a+', '(%S+)', '[^,]+', '[%w_]+', '[]a]+', '[a]%]+', '[a][b]+', '%a+%d+', '(%a)+', '(%a+)(%d+)', '%++', '%b()+', '[a-f%]]+', '%d*', '.+' } do
            for a, b in text:gmatch(p) do out[#out + 1] = table.concat({ a:byte(1, -1) }, '.') .. tostring(b and #b) end
          end
        end
        for _, make in ipairs {
          function(i) return i * 7919 % 503 - 200 end, function(i) return i * 0x9e3779b97f4a7c15 end, function() return 7 end,
          function(i) return (i * 7919 % 503 - 200.5) / 3 * 10.0 ^ (i % 40 - 20) end, function(i) return i % 2 == 0 and 500 - i or i + 0.5 end,
          function(i) return ({ math.huge, -math.huge, 5e-324 })[i % 3 + 1] end,
        } do
          local t = {} for i = 1, 300 do t[i] = make(i) end table.sort(t) out[#out + 1] = table.concat(t, ' ')
        end
        return table.concat(out, '|')"#;
    assert_eq!(shown(source), mlua::Lua::new().load(source).eval::<String>().unwrap());
}

#[test]
fn loops_with_ipairs_agree_with_mlua() {
    let source = r#"local out = {}
        local filled = setmetatable({ 1, nil, 3 }, { __index = function(_, i) return i < 6 and -i or nil end })
        for _, list in ipairs { {}, { false, 2 }, { 1, 2, nil, 4 }, { [1] = 'a', [2] = 'b' }, filled, 'text' } do
          for i in ipairs(list) do out[#out + 1] = i end
          for i, v, none in ipairs(list) do out[#out + 1] = i .. tostring(v) .. tostring(none) end
        end
        local changing = { 1, 2, 3 }
        for i, v in ipairs(changing) do changing[#changing + 1] = i < 40 and v + i or nil; out[#out + 1] = v end
        for i, v in ipairs(changing) do changing[9] = nil; out[#out + 1] = v end
        for _, from in ipairs { 1, 2.0, -1, math.maxinteger } do
          for i, v in ipairs(changing), changing, from do out[#out + 1] = i .. v end
        end
        return table.concat(out, '|')"#;
    assert_eq!(shown(source), mlua::Lua::new().load(source).eval::<String>().unwrap());
}

#[test]
fn a_table_as_a_key_is_its_json_however_it_is_encoded() {
    // A metatable makes the key go through `json.encode`.
    let source = r#"function map()
          for _, key in ipairs { { 'a', -12, math.mininteger }, { b = 'é', a = 0, B = 1 }, { 'a"b' }, { 1.0 }, { 1, x = 2 }, { 1, nil, 3 },
            { ['a\n'] = 1 }, { ('x'):rep(40), ('y'):rep(40), ('z'):rep(41) }, { table.unpack({ ('x'):rep(200):byte(1, -1) }) } } do
            push(key, 1) push(setmetatable(key, {}), 1)
          end
        end
        function reduce(_, both) push(1, #both) end"#;
    assert_eq!(run(&job(source), &cluster(), text("x")).unwrap(), ["1=2"; 9]);
}

#[test]
fn a_row_is_whole_for_any_map_that_could_tell() {
    let cluster = cluster();
    for (body, expected) in [
        ("push(n, tostring(r.c) .. r.A)", "x1 nil3"),
        ("collectgarbage() push(n, tostring(r.c) .. r.a)", "x1 nil3"),
        ("local k = 'b' push(n, r[k] + r.a)", "3 7"),
        ("local function f() return r.b end push(n, f() + r.a)", "3 7"),
        ("local s = r push(n, s.b + r.a)", "3 7"),
        ("local t = { k = r } push(n, t.k.b + r.a)", "3 7"),
        ("last = last or r push(n, last.b + r.a)", "3 5"),
        ("kept = r push(n, kept.b)", "2 4"),
        (
            "local t = setmetatable({}, { __add = function(_, x) return x.b end }) push(n, t + r)",
            "2 4",
        ),
        (
            "local t = setmetatable({}, { __index = function(_, x) return x.b end }) push(n, t[r])",
            "2 4",
        ),
        ("local t = {} t[r] = 1 push(n, next(t).b)", "2 4"),
        ("r.f = function(self) return self.b end push(n, r:f())", "2 4"),
    ] {
        let job =
            job(&format!("function map(n, r) {body} end function reduce(n, v) push(n, v[1]) end"));
        let results = job.run(&cluster, [table("a,b,c\n1,2,x\n3,4,\n")]).unwrap();
        assert_eq!(format!("{} {}", results[0].1, results[1].1), expected, "{body}");
    }
}
