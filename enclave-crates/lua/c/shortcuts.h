/* Faster ways to the same results, for four things that jobs do to every record. */

/* ---- `gmatch` with a pattern such as "%a+" or "([^,]+)" looks each byte up in a set. */

enum { CLASS_SET_LIMIT = 64 };

/* Its upvalues are the text, the set, and where the last match ended. */
static int next_run(lua_State *L) {
    TValue *upvalues = clCvalue(s2v(L->ci->func.p))->upvalue;
    const TString *text = tsvalue(&upvalues[0]);
    const uint8_t *bytes = (const uint8_t *)getstr(text), *set = (const uint8_t *)getstr(tsvalue(&upvalues[1]));
    size_t size = tsslen(text), from = ivalue(&upvalues[2]), start = from, end;
    while (start < size && !set[bytes[start]]) start++;
    for (end = start; end < size && set[bytes[end]];) end++;
    setivalue(&upvalues[2], end);
    spend(L, end - from);
    return end > start ? (lua_pushlstring(L, (const char *)bytes + start, end - start), 1) : 0;
}

/* Pushes the set of a pattern's one repeated class, or false if it is another pattern. */
static void push_class_set(lua_State *L, const char *p, const char *end) {
    if (end - p > 2 && *p == '(' && end[-1] == ')') p++, end--;
    MatchState ms = {.L = L, .p_end = end};
    int is_class = end - p > 2 && end[-1] == '+' && (*p == '%' ? isalpha(p[1]) && p[1] != 'b' && p[1] != 'f' : *p == '[' && end[-2] == ']');
    if (!is_class || classend(&ms, p) != end - 1) return lua_pushboolean(L, 0);
    char set[256];
    for (int i = 0; i < 256; i++) {
        char byte = i;
        ms.src_end = &byte + 1, set[i] = singlematch(&ms, &byte, p, end - 1) != 0;
    }
    lua_pushlstring(L, set, sizeof set);
}

/* Pushes the iterator, if the arguments allow it. */
static int match_runs(lua_State *L) {
    Box *box = BOX(L);
    if (lua_gettop(L) != 2 || !ttisstring(index2value(L, 1)) || !ttisshrstring(index2value(L, 2))) return 0;
    TString *pattern = tsvalue(index2value(L, 2));
    if (isempty(luaH_getshortstr(box->class_sets, pattern))) {
        if (box->class_count == CLASS_SET_LIMIT) return 0;
        box->class_count++;
        sethvalue2s(L, L->top.p, box->class_sets);
        L->top.p++;
        lua_pushvalue(L, 2), push_class_set(L, getstr(pattern), getstr(pattern) + tsslen(pattern));
        lua_rawset(L, 3), lua_pop(L, 1);
    }
    const TValue *set = luaH_getshortstr(box->class_sets, pattern);
    if (!ttisstring(set)) return 0;
    setobj2s(L, L->top.p - 1, set);
    return lua_pushinteger(L, 0), lua_pushcclosure(L, next_run, 3), 1;
}

/* ---- A loop with `ipairs` takes a list's next value without a call. */

/* Says whether it has set the loop's variables. `loop` has the iterator, the list and the last place. */
static inline int step_list(lua_State *L, StkId loop, int results) {
    if (!ttislcf(s2v(loop)) || fvalue(s2v(loop)) != ipairsaux || results > 2) return 0;
    if (!ttistable(s2v(loop + 1)) || !ttisinteger(s2v(loop + 2))) return 0;
    const Table *list = hvalue(s2v(loop + 1));
    lua_Unsigned before = ivalue(s2v(loop + 2));
    const TValue *value = before < list->alimit ? &list->array[before] : shown_value(BOX(L), list, before);
    if (!value || isempty(value)) return 0;
    /* Lua keeps three slots from here on for the call, however few variables the loop has. */
    setivalue(s2v(loop + 4), before + 1);
    setobj2s(L, loop + 5, value);
    return 1;
}

/* ---- `table.sort` of integers, or of floats, with no function is a radix sort. */

/* Bits that order as the number does. */
static inline uint64_t sort_bits(const TValue *number) {
    uint64_t bits = val_(number).i;
    return bits ^ (ttisfloat(number) && bits >> 63 ? UINT64_MAX : 1ull << 63);
}

/* Says whether it has sorted the list. */
static int sort_numbers(lua_State *L) {
    if (!lua_isnoneornil(L, 2) || !ttistable(index2value(L, 1))) return 0;
    Table *t = hvalue(index2value(L, 1));
    lua_Unsigned count = luaH_getn(t);
    if (t->metatable || count < 64 || count > luaH_realasize(t) || !ttisnumber(t->array)) return 0;
    uint64_t least = UINT64_MAX, most = 0;
    for (const TValue *item = t->array; item < t->array + count; item++) {
        if (rawtt(item) != rawtt(t->array) || (ttisfloat(item) && luai_numisnan(fltvalue(item)))) return 0;
        uint64_t bits = sort_bits(item);
        least = bits < least ? bits : least, most = bits > most ? bits : most;
    }
    spend(L, 8 * count);
    /* This allocation runs no collection, so the list stays as it is. */
    Value *spare = take(BOX(L), count * sizeof(Value), BOX(L)->limits.memory);
    if (!spare) return 0;
    for (int shift = 0; shift < 64 && (most - least) >> shift; shift += 8) {
        size_t starts[257] = {0};
        for (size_t i = 0; i < count; i++) starts[((sort_bits(&t->array[i]) - least) >> shift & 255) + 1]++;
        for (int i = 1; i < 256; i++) starts[i] += starts[i - 1];
        for (size_t i = 0; i < count; i++) spare[starts[(sort_bits(&t->array[i]) - least) >> shift & 255]++] = val_(&t->array[i]);
        for (size_t i = 0; i < count; i++) val_(&t->array[i]) = spare[i];
    }
    return give(BOX(L), spare, count * sizeof(Value)), 1;
}

/* ---- A key such as {origin, dest} becomes the JSON that lua/json.lua would give, without running that. */

enum { FLAT_BYTES = 256, FLAT_FIELDS = 8 };

/* Appends plain text or an integer, and then a mark. It gives null for any other value. */
static char *put_flat(char *at, const char *end, const TValue *value, char mark) {
    if (!at || end - at < LUAI_MAXSHORTLEN + 4) return NULL;
    if (ttisshrstring(value)) {
        *at++ = '"';
        const TString *text = tsvalue(value);
        for (size_t i = 0; i < tsslen(text); i++) {
            uint8_t byte = *at++ = getstr(text)[i];
            if (byte < 32 || byte == '"' || byte == '\\') return NULL;
        }
        *at++ = '"';
    } else if (ttisinteger(value)) {
        char digits[20], *digit = digits;
        uint64_t n = ivalue(value);
        if (ivalue(value) < 0) *at++ = '-', n = -n;
        do *digit++ = '0' + n % 10; while (n /= 10);
        while (digit > digits) *at++ = *--digit;
    } else {
        return NULL;
    }
    return *at = mark, at + 1;
}

/* Says whether it has pushed the JSON. */
static int push_flat_json(lua_State *L, const Table *t) {
    unsigned items = luaH_realasize(t), count = 0;
    if (t->metatable || allocsizenode(t) > FLAT_FIELDS || (items > 0) == !isdummy(t)) return 0;
    const Node *fields[FLAT_FIELDS];
    for (const Node *node = t->node; node < t->node + allocsizenode(t); node++) {
        if (isempty(gval(node))) continue;
        if (!keyisshrstr(node)) return 0;
        unsigned place = count++;
        for (; place > 0 && strcmp(getstr(keystrval(fields[place - 1])), getstr(keystrval(node))) > 0; place--) fields[place] = fields[place - 1];
        fields[place] = node;
    }
    char json[FLAT_BYTES], *at = json + 1, *end = json + sizeof json;
    for (unsigned i = 0; at && i < items; i++) at = put_flat(at, end, &t->array[i], ',');
    for (unsigned i = 0; i < count; i++) {
        TValue name;
        getnodekey(L, &name, fields[i]);
        at = put_flat(put_flat(at, end, &name, ':'), end, gval(fields[i]), ',');
    }
    if (!at || items + count == 0) return 0;
    json[0] = items ? '[' : '{', at[-1] = items ? ']' : '}';
    spend(L, at - json);
    return lua_pushlstring(L, json, at - json), 1;
}
