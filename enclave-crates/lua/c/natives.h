/* The functions that the prelude is given, and `push`. */

/* A key's next group begins past GROUP_BYTES, so that a page can end there, or COMBINED_BYTES if it is for `combine`. */
enum { GROUP_BYTES = 15 << 10, COMBINED_BYTES = 256 << 10, GROUP_OVERHEAD = 96, PAUSE_BYTES = 256 << 10 };

static const char LARGE_RECORD[] = "a key and its value may take 4 MiB together";
static const char LARGE_CALL[] = "one call may emit 16 MiB";

#define argument(L, n) index2value(L, n)

static inline Writer writer_for(lua_State *L, Buffer *to) {
    if (BOX(L)->emitted > CALL_BYTES) luaL_error(L, LARGE_CALL);
    return (Writer){L, to, to->size + RECORD_BYTES, LARGE_RECORD};
}

/* Gives equal keys one form, in place, and says whether that is JSON. */
static int settle_key(lua_State *L) {
    lua_Integer whole;
    const TValue *key = argument(L, 1);
    if (ttisstring(key) || ttisinteger(key)) return 0;
    if (ttisfloat(key) && !luai_numisnan(fltvalue(key))) {
        if (luaV_flttointeger(fltvalue(key), &whole, F2Ieq)) lua_pushinteger(L, whole), lua_replace(L, 1);
        return 0;
    }
    if (!ttistable(key) && !ttisboolean(key))
        luaL_error(L, "a key must be text, a number, a boolean or a table, not %s",
                   ttisfloat(key) ? "NaN" : luaL_typename(L, 1));
    if (ttistable(key) && push_flat_json(L, hvalue(key))) return lua_replace(L, 1), 1;
    push_function(L, KEY_TO_JSON);
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    luaL_checktype(L, -1, LUA_TSTRING);
    lua_replace(L, 1);
    return 1;
}

static void write_key(Writer *w, const TValue *key, int is_json) {
    if (is_json) write_text(w, JSON, tsvalue(key));
    else write_value(w, key, 0);
}

/* Adds the first two arguments to the output. An error leaves it as it was. */
static void output(Writer *w, uint32_t channel, int is_json) {
    lua_State *L = w->L;
    Box *box = BOX(L);
    write_key(w, argument(L, 1), is_json);
    uint32_t key_size = box->scratch.size;
    write_value(w, argument(L, 2), 0);
    uint32_t head[3] = {channel, key_size, box->scratch.size - key_size};
    append(L, &box->report.output, head, sizeof head);
    append(L, &box->report.output, box->scratch.at, box->scratch.size);
    box->emitted += sizeof head + box->scratch.size;
    spend(L, box->scratch.size / 8);
}

static Writer scratch_writer(lua_State *L) {
    BOX(L)->scratch.size = 0;
    return writer_for(L, &BOX(L)->scratch);
}

static Group *new_group(lua_State *L, Table *keys, int is_json) {
    Box *box = BOX(L);
    Writer w = scratch_writer(L);
    write_key(&w, argument(L, 1), is_json);
    TValue index;
    setivalue(&index, box->report.groups.size / sizeof(Group));
    luaH_set(L, keys, argument(L, 1), &index);
    luaC_barrierback(L, obj2gco(keys), argument(L, 1));
    Group *group = (Group *)reserve(L, &box->report.groups, sizeof(Group));
    box->report.groups.size += sizeof(Group);
    *group = (Group){.key_size = box->scratch.size};
    append(L, &group->bytes, box->scratch.at, box->scratch.size);
    box->emitted += GROUP_OVERHEAD + group->key_size;
    return group;
}

static inline int is_full(Box *box, const Group *group) {
    size_t size = group->bytes.size - group->key_size;
    return size > GROUP_BYTES && (size > COMBINED_BYTES || (size > group->key_size && isempty(luaH_getint(box->functions, COMBINE))));
}

/* push(key, value). The value is copied now, so the script may go on changing its table. */
static int push(lua_State *L) {
    Box *box = BOX(L);
    if (box->push == FORBIDDEN) return luaL_error(L, "push works only in map, combine, reduce and merge");
    if (lua_gettop(L) < 2 || ttisnil(argument(L, 2))) return luaL_error(L, "push needs a key and a value, and the value is nil");
    if (is_paged(L, 2)) return with_all_values(L, 2, push);
    int is_json = !ttisstring(argument(L, 1)) && settle_key(L);
    if (box->push != GROUPED) {
        Writer w = scratch_writer(L);
        output(&w, 0, is_json);
        return box->emitted > PAUSE_BYTES && can_pause(L) ? pause_for(L, OUTPUT_FULL) : 0;
    }
    Table *keys = is_json ? box->json_keys : box->keys;
    const TValue *key = argument(L, 1), *value = argument(L, 2);
    const TValue *index = ttisshrstring(key) ? luaH_getshortstr(keys, tsvalue(key)) : luaH_get(keys, key);
    Group *group = ttisinteger(index) ? (Group *)box->report.groups.at + ivalue(index) : NULL;
    if (!group || is_full(box, group)) group = new_group(L, keys, is_json);
    size_t before = group->bytes.size;
    if (ttisnumber(value)) {
        Writer w = writer_for(L, &group->bytes);
        write_value(&w, value, 0);
    } else {
        /* This may fail midway, and be caught. */
        Writer w = scratch_writer(L);
        w.end -= group->key_size < RECORD_BYTES ? group->key_size : RECORD_BYTES;
        write_value(&w, value, 0);
        append(L, &group->bytes, box->scratch.at, box->scratch.size);
    }
    group->count++;
    box->emitted += group->bytes.size - before;
    return 0;
}

/* emit(key, value, channel) */
static int emit(lua_State *L) {
    uint32_t channel = luaL_optinteger(L, 3, 0);
    lua_settop(L, 2);
    Writer w = scratch_writer(L);
    return output(&w, channel, 0), 0;
}

/* save(nil, state, channel): like emit, but keeps shared tables shared, and refuses what would be lost. */
static int save_state(lua_State *L) {
    uint32_t channel = luaL_checkinteger(L, 3);
    lua_newtable(L);
    Writer w = scratch_writer(L);
    w.seen = hvalue(s2v(L->top.p - 1)), w.end = CALL_BYTES;
    return output(&w, channel, 0), 0;
}

/* restore(bytes) */
static int restore(lua_State *L) {
    size_t size;
    const uint8_t *bytes = (const uint8_t *)luaL_checklstring(L, 1, &size);
    lua_newtable(L);
    Reader r = {L, bytes, bytes + size, lua_gettop(L)};
    return read_value(&r, 0), 1;
}

Bytes cloister_lua_ask(const void *context, const uint8_t *question, size_t size);

/* ask(question, ...): the answer of src/context.rs, whose bytes stay where they are for good. */
static int ask(lua_State *L) {
    Buffer *question = &BOX(L)->scratch;
    question->size = 0;
    Writer w = {L, question, RECORD_BYTES, LARGE_RECORD};
    luaL_checkinteger(L, 1);
    for (int i = 1; i <= lua_gettop(L); i++) write_value(&w, argument(L, i), 0);
    spend(L, 100 + question->size / 8);
    Bytes answer = cloister_lua_ask(BOX(L)->limits.context, question->at, question->size);
    Reader r = {L, answer.at, answer.at + answer.size};
    return read_value(&r, 0), 1;
}

/* crowded(): the worker has no memory to spare. That is not the script's fault, so it cannot be caught. */
static int crowded(lua_State *L) {
    BOX(L)->crowded = 1;
    halt(L, MEMORY);
}

Bytes cloister_lua_module(const char *name, size_t size);

/* module(name): the compiled chunk of one of the modules in lua/. */
static int module(lua_State *L) {
    size_t size;
    const char *name = luaL_checklstring(L, 1, &size);
    Bytes source = cloister_lua_module(name, size);
    if (source.size == 0) return 0;
    /* A script's budget does not pay for compiling these. */
    int64_t fuel = BOX(L)->fuel;
    BOX(L)->fuel += 100 * source.size;
    if (luaL_loadbufferx(L, (const char *)source.at, source.size, lua_pushfstring(L, "=%s", name), "t")) lua_error(L);
    return BOX(L)->fuel = fuel, 1;
}

static const luaL_Reg NATIVES[] = {
    {"push", push}, {"emit", emit}, {"save", save_state}, {"restore", restore}, {"module", module},
    {"lane", lane}, {"only", only}, {"passed", passed}, {"other_case", other_case},
    {"other_column", other_column}, {"same_name", is_same_name}, {"ask", ask}, {"traceback", traceback},
    {"page", next_page}, {"set_paged", set_paged}, {"show", show_page}, {"ipairs", luaB_ipairs},
    {"digest", digest}, {"has_tables", has_tables}, {"crowded", crowded}, {NULL, NULL},
};
