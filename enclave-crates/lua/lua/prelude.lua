-- Sets up the globals, and returns the functions that the worker calls, in the order of `Function`.
local native = ...
local load, error, type, emit = load, error, type, native.emit

local loaded = { string = string, table = table, math = math, utf8 = utf8, coroutine = coroutine }
local function module(name)
  if not loaded[name] then loaded[name] = native.module(name)(native, module) end
  return loaded[name]
end

-- Compiling a module takes longer than all else in a fresh interpreter, so it waits for the first use.
local public = {}
for name, global in pairs { json = "json", csv = "csv", rx = "Rx" } do
  public[name] = setmetatable({}, {
    __index = function(lazy, field)
      for k, v in pairs(module(name)) do lazy[k] = v end
      return setmetatable(lazy, nil)[field]
    end,
  })
  _G[global] = public[name]
end
for name, library in pairs(loaded) do public[name] = library end

function require(name)
  return public[name] or error(("module '%s' not found: a job is one file, and has json, csv and rx"):format(name), 2)
end

local PRINT <const> = 0
local tostring, pack, concat, sub = tostring, table.pack, table.concat, string.sub
function print(...)
  local parts = pack(...)
  for i = 1, parts.n do parts[i] = tostring(parts[i]) end
  native.ask(PRINT, sub(concat(parts, "\t"), 1, 1 << 16))
end

function lookup(name, column) return module("lookup").open(name, column) end
push = native.push

local KEY_TO_JSON <const>, KEY_FROM_JSON <const>, START <const> = 1, 2, 3
local MAP <const>, COMBINE <const>, REDUCE <const>, HASH <const> = 4, 5, 6, 7
local FEED <const>, FINISH <const>, SAVE <const>, RESTORE <const> = 8, 9, 10, 11
local MARK <const>, ROW <const>, OBJECT <const>, LIST <const>, RECORD <const> = 12, 13, 14, 15, 16
local MERGE <const>, INPUT <const>, INPUT_NAME <const>, SPELLING <const>, NO_COLUMN <const> = 20, 21, 22, 23, 24
local NEW_PAGED <const>, LOAD_PAGED <const>, PAGED_AT <const> = 25, 26, 27
local functions, roles, shapes, script = {}, {}, module("shapes"), nil

functions[MARK], functions[ROW], functions[OBJECT], functions[LIST] = shapes.mark, shapes.row, shapes.object, shapes.list
functions[RECORD] = shapes.record
functions[INPUT] = function(_, number) functions[INPUT_NAME] = module("lookup").directory.inputs[number] end
functions[SPELLING] = function(name) return module("columns").spelling(name, script) end
functions[NO_COLUMN] = function(name) return module("columns").refuse(name) end
functions[NEW_PAGED] = function(count, fits) return module("paged").new(count, fits) end
functions[LOAD_PAGED] = function(values) return module("paged").load_all(values) end
functions[PAGED_AT] = function(values, place) return module("paged").at(values, place) end
functions[KEY_TO_JSON] = function(key) return module("json").encode(key) end
functions[KEY_FROM_JSON] = function(text) return module("json").decode(text) end

-- Returns a bit for each of combine (1), hash (2), iterate (4) and merge (8) that the job defines.
function roles.job()
  local function defined(name, shape)
    local fn = rawget(_G, name)
    if type(fn) == "function" or (fn == nil and not shape) then return fn end
    error(("the job must define a global function %s%s"):format(name, shape or ""), 0)
  end
  functions[MAP], functions[REDUCE] = defined("map", "(key, value)"), defined("reduce", "(key, values)")
  functions[COMBINE] = defined("combine")
  -- A script may have a variable of this name.
  functions[MERGE] = type(rawget(_G, "merge")) == "function" and merge or nil
  local hash = defined("hash")
  functions[HASH] = function(key, rcount)
    local given = hash(key, rcount)
    local index = type(given) == "number" and math.tointeger(given)
    if index and index >= 0 and index < rcount then return index end
    error(("hash must return a whole number from 0 to %d, not %s"):format(rcount - 1, tostring(given)), 0)
  end
  return (functions[COMBINE] and 1 or 0) | (hash and 2 or 0) | (defined("iterate") and 4 or 0) | (functions[MERGE] and 8 or 0)
end

function roles.plan()
  emit(nil, module("rx").internal.plan())
end

function roles.stage(_, stage, lane, lanes)
  local ops = module("rx").internal.stage(stage)
  functions[FEED], functions[FINISH], functions[SAVE], functions[RESTORE] = module("stage").start(ops, lane, lanes)
end

function roles.submitted()
  local ops, layout = module("rx").internal.submitted()
  emit(nil, layout)
  functions[FEED], functions[FINISH], functions[SAVE], functions[RESTORE] = module("submitted")(ops)
end

function roles.script(result)
  emit(nil, result)
end

functions[START] = function(source, setup)
  local name, role = setup[1], setup[2]
  params, script = setup[3], source
  local chunk, problem = load(source, "@" .. name)
  if not chunk then error(problem, 0) end
  return roles[role]((chunk()), setup[4], setup[5], setup[6])
end

return functions
