/* Pauses a call of `reduce` or `merge`, and what lua/paged.lua needs to read a key's values in pages. */

/* A list that takes more than this, encoded, is paged if the script cannot tell. */
enum { WHOLE_BYTES = 256 << 10, SHOWN_PAGE = LUA_RIDX_LAST + 1 };

/* Whether the instruction at `i` is the argument in `for ... in ipairs(list)`, or `pairs`. */
static int begins_loop(const Proto *p, const Instruction *i) {
    if (i == p->code || i + 2 >= p->code + p->sizecode) return 0;
    if (GET_OPCODE(i[-1]) != OP_GETTABUP || GET_OPCODE(i[0]) != OP_MOVE || GET_OPCODE(i[1]) != OP_CALL || GET_OPCODE(i[2]) != OP_TFORPREP) return 0;
    const char *name = getstr(tsvalue(&p->k[GETARG_C(i[-1])]));
    return GETARG_A(i[-1]) == GETARG_A(i[1]) && (strcmp(name, "ipairs") == 0 || strcmp(name, "pairs") == 0);
}

/* Whether all that a function does with its second parameter is `#list`, `list[i]` and loops over it.
 * It then reads the list only where it can pause, and can neither change it, keep it nor pass it on. */
static int only_reads_list(const TValue *function) {
    const Proto *p = sole_user(function);
    if (!p || p->numparams < 2) return p != NULL;
    for (const Instruction *i = p->code; i < p->code + p->sizecode; i++) {
        OpCode op = GET_OPCODE(*i);
        int reads = op == OP_LEN || op == OP_GETI || (op == OP_GETTABLE && GETARG_C(*i) != 1) || begins_loop(p, i);
        if (uses_register(*i, 1) && (!reads || GETARG_A(*i) == 1)) return 0;
    }
    return 1;
}

/* Lua cannot pause below a function in C, such as `gsub`, nor from within a script's own coroutine. */
static inline int can_pause(lua_State *L) { return BOX(L)->push == STREAMED && L == BOX(L)->thread && yieldable(L); }

static int pause_for(lua_State *L, enum Returned reason) {
    BOX(L)->pause = reason;
    return lua_yield(L, 0);
}

static inline int is_paged(lua_State *L, int argument) {
    const TValue *value = index2value(L, argument);
    return ttistable(value) && hvalue(value)->metatable == BOX(L)->paged_meta;
}

static int go_on(lua_State *L, int status, lua_KContext then) { return ((lua_CFunction)then)(L); }

/* Turns a paged list into an ordinary one, and then calls a function again. */
static int with_all_values(lua_State *L, int argument, lua_CFunction then) {
    push_function(L, LOAD_PAGED), lua_pushvalue(L, argument);
    lua_callk(L, 1, 0, (lua_KContext)then, go_on);
    return then(L);
}

static int stepped(lua_State *L, int status, lua_KContext unused) { return lua_isnil(L, -1) ? 1 : 2; }

/* The step of `ipairs`, in a way that can pause. */
static int paged_step(lua_State *L) {
    lua_Integer place = luaL_intop(+, luaL_checkinteger(L, 2), 1);
    lua_pushinteger(L, place);
    push_function(L, PAGED_AT), lua_pushvalue(L, 1), lua_pushinteger(L, place), lua_callk(L, 2, 1, 0, stepped);
    return stepped(L, LUA_OK, 0);
}

/* show(list, items, before): lets a list's values be read from a page without a call. show() ends that. */
static int show_page(lua_State *L) {
    Box *box = BOX(L);
    int has_page = lua_gettop(L) == 3 && lua_istable(L, 1) && lua_istable(L, 2);
    box->paged = NULL;
    lua_settop(L, 3), lua_pushvalue(L, 2), lua_rawseti(L, LUA_REGISTRYINDEX, SHOWN_PAGE);
    if (has_page) box->paged = hvalue(index2value(L, 1)), box->page = hvalue(index2value(L, 2)), box->page_before = lua_tointeger(L, 3);
    return 0;
}

/* The value that follows `before` others in a list, if that is paged and shows it. */
static inline const TValue *shown_value(const Box *box, const Table *list, lua_Unsigned before) {
    if (list != box->paged || before - box->page_before >= box->page->alimit) return NULL;
    const TValue *value = &box->page->array[before - box->page_before];
    return isempty(value) ? NULL : value;
}

/* Says whether it has read `list[key]`. */
static inline int read_page(lua_State *L, const TValue *list, const TValue *key, StkId to) {
    const TValue *value = ttistable(list) && ttisinteger(key) ? shown_value(BOX(L), hvalue(list), (lua_Unsigned)ivalue(key) - 1) : NULL;
    if (value) setobj2s(L, to, value);
    return value != NULL;
}

/* page(place): the place at which the page with that value begins, and the page's values. */
static int next_page(lua_State *L) {
    BOX(L)->report.integer = luaL_checkinteger(L, 1);
    if (can_pause(L)) return pause_for(L, NEEDS_VALUE);
    return luaL_error(L, "this key has too many values to read them inside a coroutine, or a function that a library "
                         "calls; read them outside it, or raise --memory");
}

/* set_paged(list, is_paged) */
static int set_paged(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    Table *t = hvalue(index2value(L, 1));
    t->metatable = lua_toboolean(L, 2) ? BOX(L)->paged_meta : NULL;
    if (t->metatable) luaC_objbarrier(L, t, t->metatable);
    return lua_settop(L, 1), 1;
}

static inline uint64_t mix(uint64_t n) {
    n = (n ^ n >> 32) * 0x9e3779b97f4a7c15;
    return (n ^ n >> 29) * 0xbf58476d1ce4e5b9;
}

/* The order of a table's keys does not matter, and nothing depends on an address. */
static uint64_t digest_of(lua_State *L, const TValue *value, int depth) {
    if (ttisstring(value)) return mix(hash_of(value) ^ (uint64_t)tsslen(tsvalue(value)) << 32);
    if (ttisnumber(value)) return mix(val_(value).i + rawtt(value));
    if (!ttistable(value) || depth > DEPTH) return rawtt(value);
    const Table *t = hvalue(value);
    uint64_t sum = 1, items = luaH_realasize(t);
    spend(L, 1 + items + allocsizenode(t));
    for (uint64_t i = 0; i < items; i++)
        if (!isempty(&t->array[i])) sum += mix(mix(i + 1 + LUA_VNUMINT) + 3 * digest_of(L, &t->array[i], depth + 1));
    for (int i = 0; i < allocsizenode(t); i++) {
        if (isempty(gval(gnode(t, i)))) continue;
        TValue key;
        getnodekey(L, &key, gnode(t, i));
        sum += mix(digest_of(L, &key, depth + 1) + 3 * digest_of(L, gval(gnode(t, i)), depth + 1));
    }
    return sum;
}

/* digest(value): a number that shows whether a script has changed the value. */
static int digest(lua_State *L) { return lua_pushinteger(L, digest_of(L, index2value(L, 1), 0)), 1; }

/* has_tables(list): whether it holds anything that a script could change. */
static int has_tables(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    const Table *t = hvalue(index2value(L, 1));
    unsigned items = luaH_realasize(t), i = 0;
    while (i < items && !ttistable(&t->array[i])) i++;
    return lua_pushboolean(L, i < items), 1;
}
