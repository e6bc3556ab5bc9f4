/* Turns Lua's values into bytes and back, in the format that src/wire.rs describes. */

enum Tag { NIL, FALSE, TRUE, INT, FLOAT, STRING, TABLE, ROW, JSON, AGAIN, OBJECT, ARRAY, RECORD };
enum { DEPTH = 100, RECORD_BYTES = 4 << 20, CALL_BYTES = 16 << 20 };

typedef struct {
    lua_State *L;
    Buffer *to;
    /* The size that the buffer may reach, and what to say beyond it. */
    size_t end;
    const char *excess;
    /* For a checkpoint, which must keep the shape of the state: the tables so far, with their numbers. */
    Table *seen;
    lua_Integer tables;
} Writer;

static inline uint8_t *put_number(uint8_t *at, uint64_t n) {
    for (; n > 127; n >>= 7) *at++ = n | 128;
    return *at = n, at + 1;
}

static inline void write_tagged(Writer *w, enum Tag tag, uint64_t n) {
    uint8_t *at = reserve(w->L, w->to, 11);
    *at = tag;
    w->to->size = put_number(at + 1, n) - w->to->at;
}

static inline void write_tag(Writer *w, enum Tag tag) {
    *reserve(w->L, w->to, 1) = tag;
    w->to->size++;
}

static inline void write_text(Writer *w, enum Tag tag, const TString *text) {
    if (w->to->size + tsslen(text) > w->end) luaL_error(w->L, "%s", w->excess);
    write_tagged(w, tag, tsslen(text));
    append(w->L, w->to, getstr(text), tsslen(text));
}

static inline int is_object(enum Tag tag) { return tag == ROW || tag == RECORD || tag == OBJECT; }

/* What a table's metatable says about it: see lua/shapes.lua. */
typedef struct { enum Tag tag; Table *nulls; lua_Integer length; } Shape;

/* A script can change any metatable, so nothing in one is believed. One that has a metatable of its
 * own could be weak, and lose its contents while they are being written. */
static inline Shape shape_of(lua_State *L, Table *t) {
    const Box *box = BOX(L);
    Table *meta = t->metatable;
    if (meta == box->record_meta) return (Shape){RECORD};
    if (meta == box->row_meta) return (Shape){ROW};
    if (!meta || meta->metatable || !ttistable(luaH_getint(meta, 1))) return (Shape){TABLE};
    const Table *base = hvalue(luaH_getint(meta, 1));
    Shape shape = {base == box->record_meta ? RECORD : base == box->row_meta ? ROW : base == box->object_meta ? OBJECT : base == box->array_meta ? ARRAY : TABLE};
    const TValue *extra = luaH_getint(meta, 2), *last_null = luaH_getint(meta, 3);
    if (is_object(shape.tag) && ttistable(extra) && !hvalue(extra)->metatable) shape.nulls = hvalue(extra);
    if (shape.tag == ARRAY && ttisinteger(extra) && ttisinteger(last_null) && (lua_Unsigned)ivalue(extra) <= RECORD_BYTES) {
        shape.length = ivalue(extra);
        spend(L, shape.length);
        while (shape.length > 0 && shape.length > ivalue(last_null) && isempty(luaH_getint(t, shape.length))) shape.length--;
    }
    return shape;
}

/* The key of a node of `nulls`, if it names a null of `t`. */
static TString *null_key(Table *t, const Node *node) {
    if (isempty(gval(node)) || novariant(keytt(node)) != LUA_TSTRING) return NULL;
    return isempty(luaH_getstr(t, keystrval(node))) ? keystrval(node) : NULL;
}

static inline void write_number(Writer *w, uint64_t n) { w->to->size = put_number(reserve(w->L, w->to, 10), n) - w->to->at; }

static void write_table(Writer *w, const TValue *value, int depth);

static inline void write_value(Writer *w, const TValue *value, int depth) {
    if (ttisinteger(value)) {
        write_tagged(w, INT, (uint64_t)ivalue(value) << 1 ^ (uint64_t)(ivalue(value) >> 63));
    } else if (ttisstring(value)) {
        write_text(w, STRING, tsvalue(value));
    } else if (ttisfloat(value)) {
        write_tag(w, FLOAT);
        append(w->L, w->to, &val_(value).n, 8);
    } else if (ttistable(value)) {
        write_table(w, value, depth);
    } else if (ttisnil(value) || ttisboolean(value)) {
        write_tag(w, ttisnil(value) ? NIL : ttistrue(value) ? TRUE : FALSE);
    } else {
        luaL_error(w->L, "a %s cannot be sent on; use numbers, text, booleans and tables of them",
                   ttypename(ttype(value)));
    }
}

static void write_table(Writer *w, const TValue *value, int depth) {
    lua_State *L = w->L;
    Table *t = hvalue(value);
    Shape shape = shape_of(L, t);
    if (t->metatable == BOX(L)->paged_meta) luaL_error(L, "this key has too many values to send them on in one table");
    if (depth == DEPTH) luaL_error(L, "a table that holds itself, or is nested over %d deep, cannot be sent on", DEPTH);
    if (w->to->size > w->end) luaL_error(L, "%s", w->excess);
    if (w->seen) {
        const TValue *earlier = luaH_get(w->seen, value);
        if (ttisinteger(earlier)) return write_tagged(w, AGAIN, ivalue(earlier));
        /* A weak table could lose what is being written when `seen` grows. */
        if (t->metatable && (shape.tag == TABLE || fasttm(L, t->metatable, TM_MODE))) luaL_error(L, "a metatable cannot be saved");
        TValue number;
        setivalue(&number, ++w->tables);
        luaH_set(L, w->seen, value, &number);
        luaC_barrierback(L, obj2gco(w->seen), value);
    }
    unsigned items = luaH_realasize(t), nodes = allocsizenode(t), pairs = 0;
    unsigned null_nodes = shape.nulls ? allocsizenode(shape.nulls) : 0;
    spend(L, 4 * ((int64_t)items + nodes + null_nodes));
    while (items > 0 && isempty(&t->array[items - 1])) items--;
    for (unsigned i = 0; i < nodes; i++) pairs += !isempty(gval(gnode(t, i)));
    for (unsigned i = 0; i < null_nodes; i++) pairs += null_key(t, gnode(shape.nulls, i)) != NULL;
    write_tagged(w, shape.tag, shape.tag == ARRAY ? shape.length : items);
    if (shape.tag == ARRAY) write_number(w, items);
    write_number(w, pairs);
    for (unsigned i = 0; i < items; i++) {
        write_value(w, &t->array[i], depth + 1);
        if (w->to->size > w->end) luaL_error(L, "%s", w->excess);
    }
    for (unsigned i = 0; i < nodes; i++) {
        if (isempty(gval(gnode(t, i)))) continue;
        TValue key;
        getnodekey(L, &key, gnode(t, i));
        write_value(w, &key, depth + 1);
        write_value(w, gval(gnode(t, i)), depth + 1);
        if (w->to->size > w->end) luaL_error(L, "%s", w->excess);
    }
    for (unsigned i = 0; i < null_nodes; i++) {
        const TString *key = null_key(t, gnode(shape.nulls, i));
        if (key) write_text(w, STRING, key), write_tag(w, NIL);
    }
}

/* Whoever hires a worker chooses these bytes, so nothing in them is believed. */
typedef struct {
    lua_State *L;
    const uint8_t *at, *end;
    /* For a checkpoint: where on the stack its tables are listed. */
    int seen;
    lua_Integer tables;
} Reader;

__attribute__((noinline, noreturn, cold)) static void malformed(lua_State *L) {
    lua_pushliteral(L, "the worker was sent a malformed value");
    halt(L, SCRIPT);
}

static inline const uint8_t *read_bytes(Reader *r, uint64_t size) {
    if (size > (uint64_t)(r->end - r->at)) malformed(r->L);
    return (r->at += size) - size;
}

static inline uint64_t read_number(Reader *r) {
    uint64_t n = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        uint8_t byte = *read_bytes(r, 1);
        n |= (uint64_t)(byte & 127) << shift;
        if (byte < 128) return n;
    }
    malformed(r->L);
}

static void push_function(lua_State *L, int place) {
    setobj2s(L, L->top.p, luaH_getint(BOX(L)->functions, place));
    L->top.p++;
}

static inline lua_Integer read_signed(Reader *r) {
    uint64_t n = read_number(r);
    return (lua_Integer)(n >> 1 ^ -(n & 1));
}

static void read_other(Reader *r, enum Tag tag, int depth);

/* Pushes one value. */
static inline void read_value(Reader *r, int depth) {
    lua_State *L = r->L;
    enum Tag tag = *read_bytes(r, 1);
    if (tag == INT) {
        lua_pushinteger(L, read_signed(r));
    } else if (tag == STRING) {
        uint64_t size = read_number(r);
        lua_pushlstring(L, (const char *)read_bytes(r, size), size);
    } else if (tag == FLOAT) {
        double x;
        memcpy(&x, read_bytes(r, 8), 8);
        lua_pushnumber(L, x);
    } else {
        read_other(r, tag, depth);
    }
}

/* Fills the array part of the table on top, which has room for `count` values. */
static void read_items(Reader *r, uint64_t count, int depth) {
    lua_State *L = r->L;
    Table *t = hvalue(s2v(L->top.p - 1));
    for (uint64_t i = 0; i < count; i++) {
        if (r->at < r->end && *r->at == INT) {
            r->at++;
            setivalue(&t->array[i], read_signed(r));
            continue;
        }
        read_value(r, depth);
        setobj2t(L, &t->array[i], s2v(L->top.p - 1));
        luaC_barrierback(L, obj2gco(t), s2v(L->top.p - 1));
        L->top.p--;
    }
}

static void read_other(Reader *r, enum Tag tag, int depth) {
    lua_State *L = r->L;
    if (tag == NIL) return lua_pushnil(L);
    if (tag == FALSE || tag == TRUE) return lua_pushboolean(L, tag == TRUE);
    if (tag == AGAIN && r->seen) return (void)lua_rawgeti(L, r->seen, read_number(r));
    /* Only as a whole key: no table is half filled while this runs Lua that a script can change. */
    if (tag == JSON && depth == 0) {
        uint64_t size = read_number(r);
        push_function(L, KEY_FROM_JSON);
        lua_pushlstring(L, (const char *)read_bytes(r, size), size);
        return lua_call(L, 1, 1);
    }
    if ((tag != TABLE && tag != ARRAY && !is_object(tag)) || depth > DEPTH) malformed(L);
    uint64_t length = tag == ARRAY ? read_number(r) : 0;
    uint64_t items = read_number(r), pairs = read_number(r), left = r->end - r->at;
    if (length > RECORD_BYTES || items > left || pairs > left) malformed(L);
    luaL_checkstack(L, 6, NULL);
    lua_createtable(L, items, pairs);
    if (r->seen) lua_pushvalue(L, -1), lua_rawseti(L, r->seen, ++r->tables);
    read_items(r, items, depth + 1);
    /* Once there is a null, the set of null keys lies above the table. */
    int has_nulls = 0;
    while (pairs-- > 0) {
        read_value(r, depth + 1);
        read_value(r, depth + 1);
        if (is_object(tag) && ttisnil(s2v(L->top.p - 1)) && ttisstring(s2v(L->top.p - 2))) {
            if (!has_nulls) lua_newtable(L), lua_insert(L, -3);
            has_nulls = 1;
            setbtvalue(s2v(L->top.p - 1));
            lua_rawset(L, -3);
        } else {
            lua_rawset(L, -3 - has_nulls);
        }
    }
    if (tag == TABLE) return;
    const Box *box = BOX(L);
    Table *meta = tag == RECORD ? box->record_meta : tag == ROW ? box->row_meta : tag == OBJECT ? box->object_meta : box->array_meta;
    if (length) lua_pushinteger(L, length);
    if (length || has_nulls) {
        push_function(L, MARK), lua_insert(L, -3);
        sethvalue2s(L, L->top.p, meta);
        L->top.p++;
        lua_insert(L, -2), lua_call(L, 3, 1);
    } else {
        hvalue(s2v(L->top.p - 1))->metatable = meta;
        luaC_objbarrier(L, hvalue(s2v(L->top.p - 1)), meta);
    }
}
