-- The values of a key that has many. They look like a list, and come in pages.
local native = ...
local rawset, digest, tointeger, math_type = rawset, native.digest, math.tointeger, math.type
local remove, move = table.remove, table.move
local KEPT <const> = native.memory >= 64 << 20 and 8 or 2
-- A list that fits in memory is loaded whole once the script has turned to this many times its length.
local PASSES <const> = 3

-- `pages` has the most recently read last. Of each page with tables that had to go, `left` has the
-- values if the list `fits`, and otherwise their digest, so that a script never finds its changes undone.
local current, count, fits, pages, left, turned
-- The page that was read last holds `items`, for the places after `before` and up to `last`.
local items, before, last

local function fetch(place)
  local oldest = #pages == KEPT and remove(pages, 1)
  if oldest and native.has_tables(oldest.items) then left[oldest.before] = fits and oldest.items or digest(oldest.items) end
  local first, values = native.page(place)
  local earlier = left[first - 1]
  if earlier and fits then
    values = earlier
  elseif earlier and earlier ~= digest(values) then
    error("this key has too many values to keep the changes that were made to them; read them once, or raise --memory", 0)
  end
  return { before = first - 1, last = first + #values - 1, items = values }
end

local function turn_to(place)
  local page
  for i = #pages, 1, -1 do
    if pages[i].before < place and place <= pages[i].last then page = remove(pages, i) end
  end
  page = page or fetch(place)
  pages[#pages + 1], items, before, last = page, page.items, page.before, page.last
  turned = turned + last - before
  native.show(current, items, before)
end

local function check(values)
  if values ~= current then error("this key had too many values to keep them for a later call", 0) end
end

local paged = {}

function paged.new(length, is_small)
  native.show()
  current, count, fits, pages, left = native.set_paged({}, true), length, is_small, {}, {}
  turned, items, before, last = 0, nil, 0, 0
  return current
end

-- Makes it an ordinary list, as sorting or changing it needs. Only the memory budget then limits it.
function paged.load_all(values)
  check(values)
  local place = 0
  while place < count do
    turn_to(place + 1)
    native.set_paged(move(items, 1, last - before, before + 1, native.set_paged(values, false)), true)
    place = last
  end
  native.set_paged(values, false)
  native.show()
  current, pages, left, items = nil
end

function paged.at(values, place)
  check(values)
  place = math_type(place) and tointeger(place)
  if not place or place < 1 or place > count then return nil end
  if place <= before or place > last then
    if fits and turned > PASSES * count then
      paged.load_all(values)
      return values[place]
    end
    turn_to(place)
  end
  return items[place - before]
end

local meta = native.paged
meta.__index, meta.__pairs = paged.at, native.ipairs
function meta.__len(values) return check(values) or count end
function meta.__newindex(values, key, value)
  paged.load_all(values)
  rawset(values, key, value)
end

return paged
