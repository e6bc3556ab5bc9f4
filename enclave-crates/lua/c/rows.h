/* Turns the cells of a table with a header into rows, and finds a row's columns by name. */

enum { UNREAD = UINT32_MAX, MOST_FIELDS = 64 };

int cloister_lua_same_name(const char *a, const char *b, size_t size);

static inline int same_name(const TString *a, const TString *b) {
    return tsslen(a) == tsslen(b) && cloister_lua_same_name(getstr(a), getstr(b), tsslen(a));
}

/* Whether an instruction may use a register. A local variable is never part of a range of them. */
static int uses_register(Instruction i, int r) {
    OpCode op = GET_OPCODE(i);
    if (op == OP_JMP || op == OP_EXTRAARG) return 0;
    if (op != OP_SETTABUP && GETARG_A(i) == r) return 1;
    if (getOpMode(op) != iABC) return 0;
    int reads_b = op == OP_MOVE || op == OP_GETTABLE || op == OP_GETI || op == OP_SETTABLE || op == OP_TESTSET ||
                  (op >= OP_SELF && op <= OP_MMBIN) || (op >= OP_UNM && op <= OP_LEN) || (op >= OP_EQ && op <= OP_LE);
    int reads_c = op == OP_GETTABLE || (op >= OP_ADD && op <= OP_SHR) ||
                  (((op >= OP_SETTABUP && op <= OP_SETFIELD) || op == OP_SELF) && !GETARG_k(i));
    return (reads_b && GETARG_B(i) == r) || (reads_c && GETARG_C(i) == r);
}

/* The code of a function, if only its own instructions can reach its second parameter. */
static const Proto *sole_user(const TValue *function) {
    const Proto *p = ttisLclosure(function) ? clLvalue(function)->p : NULL;
    if (!p || p->is_vararg) return NULL;
    for (int i = 0; p->numparams >= 2 && i < p->sizep; i++)
        for (int j = 0; j < p->p[i]->sizeupvalues; j++)
            if (p->p[i]->upvalues[j].instack && p->p[i]->upvalues[j].idx == 1) return NULL;
    return p;
}

/* If all that a function does with its second parameter is `row.name`, lists those names and gives
 * their number, and otherwise -1. Such a function can neither keep its row nor see other columns. */
static int fields_of(const TValue *function, const TString *names[MOST_FIELDS]) {
    const Proto *p = sole_user(function);
    if (!p) return -1;
    if (p->numparams < 2) return 0;
    int count = 0;
    for (const Instruction *i = p->code; i < p->code + p->sizecode; i++) {
        if (uses_register(*i, 1)) return -1;
        if (GET_OPCODE(*i) != OP_GETFIELD || GETARG_B(*i) != 1) continue;
        if (count == MOST_FIELDS) return -1;
        names[count++] = tsvalue(&p->k[GETARG_C(*i)]);
    }
    return count;
}

/* Pushes a table with a node for each column that `map` can read, and notes which. */
static void read_header(Reader *r) {
    lua_State *L = r->L;
    Box *box = BOX(L);
    const TString *fields[MOST_FIELDS];
    int field_count = fields_of(luaH_getint(box->functions, MAP), fields), found = 0;
    uint64_t count = read_number(r), wanted = 0, end = 0;
    if (count > (uint64_t)(r->end - r->at)) malformed(L);
    lua_createtable(L, 0, field_count < 0 && count ? count : 1);
    for (uint64_t i = 0; i < count; i++) {
        read_value(r, 1);
        if (lua_type(L, -1) != LUA_TSTRING) malformed(L);
        const TString *name = tsvalue(s2v(L->top.p - 1));
        int is_wanted = field_count < 0;
        for (int j = 0; j < field_count; j++) is_wanted |= same_name(fields[j], name), found += fields[j] == name;
        if (is_wanted) lua_pushinteger(L, i), lua_rawset(L, -3), wanted++, end = i + 1;
        else lua_pop(L, 1);
    }
    Table *t = hvalue(s2v(L->top.p - 1));
    /* Two columns in one node could leave a live value under a key that the collector has let go. */
    uint64_t names = 0;
    for (int i = 0; i < sizenode(t); i++) names += !isempty(gval(gnode(t, i)));
    if (names != wanted) malformed(L);
    box->template = t, box->reuses_row = field_count >= 0, box->has_all_fields = found == field_count;
    box->columns.size = 0;
    uint32_t *nodes = (uint32_t *)reserve(L, &box->columns, 4 * end + 4);
    box->columns.size = 4 * end;
    memset(nodes, 255, 4 * end);
    for (int i = 0; i < sizenode(t); i++)
        if (!isempty(gval(gnode(t, i)))) nodes[ivalue(gval(gnode(t, i)))] = i;
}

static inline void skip_cell(Reader *r) {
    enum Tag tag = *read_bytes(r, 1);
    if (tag == INT) read_number(r);
    else if (tag == STRING) read_bytes(r, read_number(r));
    else if (tag == FLOAT) read_bytes(r, 8);
    else if (tag != NIL) read_other(r, tag, 1), r->L->top.p--;
}

/* Pushes a row. Copying the template's nodes saves hashing each name for each row. */
static void read_cells(Reader *r) {
    lua_State *L = r->L;
    Box *box = BOX(L);
    const Table *template = box->template;
    if (!template) malformed(L);
    const TValue *last = index2value(L, LAST_ROW);
    /* Memory safety does not rest on `fields_of`: whatever has become of the row, its size is checked. */
    if (box->reuses_row && ttistable(last) && !isdummy(hvalue(last)) && hvalue(last)->lsizenode == template->lsizenode) {
        lua_pushvalue(L, LAST_ROW);
    } else {
        lua_createtable(L, 0, 0);
        Table *made = hvalue(s2v(L->top.p - 1));
        Node *room = luaM_newvector(L, sizenode(template), Node);
        made->node = room, made->lsizenode = template->lsizenode;
        if (box->reuses_row) lua_copy(L, -1, LAST_ROW);
    }
    Table *t = hvalue(s2v(L->top.p - 1));
    Node *nodes = memcpy(t->node, template->node, sizenode(template) * sizeof(Node));
    t->lastfree = nodes + (template->lastfree - template->node);
    t->metatable = box->has_all_fields ? NULL : box->record_meta;
    invalidateTMcache(t);
    if (isblack(t)) luaC_barrierback_(L, obj2gco(t));
    const uint32_t *columns = (const uint32_t *)box->columns.at;
    for (size_t i = 0; i < box->columns.size / 4; i++) {
        if (columns[i] == UNREAD) {
            skip_cell(r);
            continue;
        }
        read_value(r, 1);
        /* Reading a cell may run a finaliser, which could have changed a row that it has seen before. */
        if (box->reuses_row && (t->node != nodes || t->lsizenode != template->lsizenode || !keyisshrstr(&nodes[columns[i]]))) malformed(L);
        setobj2t(L, gval(&nodes[columns[i]]), s2v(L->top.p - 1));
        luaC_barrierback(L, obj2gco(t), s2v(L->top.p - 1));
        L->top.p--;
    }
    box->row = t;
}

/* Counts the keys of `t` that are `name` in some case, up to two, and notes the value of one. */
static int count_cases(lua_State *L, const Table *t, const TString *name, const TValue **value) {
    size_t size = tsslen(name);
    const char *wanted = getstr(name);
    int count = 0;
    spend(L, sizenode(t));
    for (const Node *node = t->node; count < 2 && node < t->node + sizenode(t); node++) {
        if (isempty(gval(node)) || novariant(keytt(node)) != LUA_TSTRING || tsslen(keystrval(node)) != size) continue;
        const char *key = getstr(keystrval(node));
        /* The columns of a wide row mostly differ at their ends, where ASCII rules them out at once. */
        if (size > 0 && (key[size - 1] ^ wanted[size - 1]) & ~0x20 && !((key[size - 1] | wanted[size - 1]) & 0x80)) continue;
        spend(L, size / 4);
        if (cloister_lua_same_name(key, wanted, size)) count++, *value = gval(node);
    }
    return count;
}

/* A row's __index, which finds a column by its name in another case, if only one fits. */
static int other_case(lua_State *L) {
    if (!ttistable(index2value(L, 1)) || !ttisstring(index2value(L, 2))) return 0;
    Table *t = hvalue(index2value(L, 1)), *nulls = shape_of(L, t).nulls;
    const TString *name = tsvalue(index2value(L, 2));
    const TValue *value;
    if ((nulls && count_cases(L, nulls, name, &value)) || count_cases(L, t, name, &value) != 1) return 0;
    setobj2s(L, L->top.p, value);
    return L->top.p++, 1;
}

/* The __index of a row of a table with a header. A column's spelling is worked out once for each
 * name, so a missing cell costs no search. lua/columns.lua says which names are mistakes. */
static int other_column(lua_State *L) {
    Box *box = BOX(L);
    if (!ttistable(index2value(L, 1)) || !ttisstring(index2value(L, 2))) return 0;
    Table *t = hvalue(index2value(L, 1));
    TString *name = tsvalue(index2value(L, 2));
    if (t == box->row && !isempty(luaH_getstr(box->template, name))) return 0;
    if (box->lacks_headers) return other_case(L);
    lua_settop(L, 2);
    sethvalue2s(L, L->top.p, box->spellings);
    L->top.p++;
    if (lua_pushvalue(L, 2), lua_rawget(L, 3) == LUA_TNIL) {
        push_function(L, SPELLING), lua_pushvalue(L, 2), lua_call(L, 1, 1);
        box->lacks_headers = lua_isnil(L, -1);
        if (lua_toboolean(L, -1)) lua_pushvalue(L, 2), lua_pushvalue(L, -2), lua_rawset(L, 3);
    }
    if (lua_type(L, -1) == LUA_TSTRING) return lua_rawget(L, 1), 1;
    if (other_case(L)) return 1;
    if (ttisfalse(s2v(L->top.p - 1))) push_function(L, NO_COLUMN), lua_pushvalue(L, 2), lua_call(L, 1, 0);
    return 0;
}

/* same_name(a, b) */
static int is_same_name(lua_State *L) {
    luaL_checktype(L, 1, LUA_TSTRING), luaL_checktype(L, 2, LUA_TSTRING);
    return lua_pushboolean(L, same_name(tsvalue(index2value(L, 1)), tsvalue(index2value(L, 2)))), 1;
}
