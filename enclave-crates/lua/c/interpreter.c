/* Lua and all that calls it, as one unit. Whatever can raise an error is here, in C, so that no jump
 * ever crosses a Rust frame. After a failure the state is never touched again, only freed. */

#include "platform.h"
#include "box.h"

#include "lzio.c"
#include "lctype.c"
#include "lopcodes.c"
#include "lmem.c"
#include "lstate.c"
#include "lgc.c"
#include "llex.c"
#include "lcode.c"
#include "lparser.c"
#include "ldebug.c"
#include "lfunc.c"
#include "lobject.c"
#include "ltm.c"
#include "lstring.c"
#include "ltable.c"
#include "ldo.c"
#include "lvm.c"
#include "lapi.c"
#include "lauxlib.c"
#include "lbaselib.c"
#include "lcorolib.c"
#include "lmathlib.c"
#include "lstrlib.c"
#include "ltablib.c"
#include "lutf8lib.c"

#include "memory.h"
#include "values.h"
#include "lanes.h"
#include "rows.h"
#include "paged.h"
#include "shortcuts.h"
#include "trace.h"
#include "natives.h"

/* The budget for reading a call's arguments. The largest take a fraction of it, but a finaliser that
 * runs meanwhile may not end. */
enum { SETUP = 500 * 1000 * 1000 };

/* The text of a thrown value: itself, or a table's `message`. It runs no Lua and allocates nothing. */
static void describe(Report *report, const TValue *thrown) {
    for (int i = 0; ttistable(thrown) && i < sizenode(hvalue(thrown)); i++) {
        const Node *node = gnode(hvalue(thrown), i);
        if (ttisstring(gval(node)) && keyisshrstr(node) && strcmp(getstr(keystrval(node)), "message") == 0) thrown = gval(node);
    }
    size_t room = sizeof report->message;
    if (ttisstring(thrown)) {
        report->message_size = tsslen(tsvalue(thrown)) < room ? tsslen(tsvalue(thrown)) : room;
        memcpy(report->message, getstr(tsvalue(thrown)), report->message_size);
    } else if (ttisnumber(thrown)) {
        report->message_size = tostringbuff((TValue *)thrown, report->message);
    } else {
        report->message_size = snprintf(report->message, room, "the error is a %s value", ttypename(ttype(thrown)));
    }
}

static void halt(lua_State *L, enum Failure failure) {
    Box *box = BOX(L);
    box->failure = failure == MEMORY && box->crowded ? CROWDED : failure;
    box->report.trace_size = write_trace(L, box->report.trace, sizeof box->report.trace, &box->report.line);
    if (failure == SCRIPT) describe(&box->report, s2v(L->top.p - 1));
    leave(box->exit);
}

static Table *new_table_at(lua_State *L, int place) {
    lua_newtable(L);
    lua_replace(L, place);
    return hvalue(index2value(L, place));
}

static void open_state(Box *box, const void *unused) {
    lua_State *L = box->L = lua_newstate(allocate, box);
    if (!L) return (void)(box->failure = box->crowded ? CROWDED : MEMORY);
    static const luaL_Reg LIBRARIES[] = {
        {LUA_GNAME, luaopen_base}, {"coroutine", luaopen_coroutine}, {"math", luaopen_math},
        {"string", luaopen_string}, {"table", luaopen_table}, {"utf8", luaopen_utf8}, {NULL, NULL},
    };
    for (const luaL_Reg *library = LIBRARIES; library->name; library++) luaL_requiref(L, library->name, library->func, 1), lua_pop(L, 1);
    lua_settop(L, PAGED_META);
    box->spellings = new_table_at(L, SPELLINGS), box->class_sets = new_table_at(L, CLASS_SETS);
    box->paged_meta = new_table_at(L, PAGED_META), box->thread = lua_newthread(L);
    box->keys = new_table_at(L, KEYS), box->json_keys = new_table_at(L, JSON_KEYS);
    lua_pushcfunction(L, module), lua_pushliteral(L, "prelude"), lua_call(L, 1, 1);
    lua_newtable(L), luaL_setfuncs(L, NATIVES, 0);
    lua_pushvalue(L, PAGED_META), lua_setfield(L, -2, "paged");
    lua_pushinteger(L, box->limits.memory), lua_setfield(L, -2, "memory");
    lua_call(L, 1, 1);
    box->functions = hvalue(index2value(L, FUNCTIONS));
    Table **metatables[] = {&box->row_meta, &box->object_meta, &box->array_meta, &box->record_meta};
    for (int i = 0; i < 4; i++) *metatables[i] = hvalue(luaH_getint(box->functions, SHAPES + i));
}

static void push_list(Reader *r, int64_t count) {
    if ((uint64_t)count > (uint64_t)(r->end - r->at) || count > INT_MAX) malformed(r->L);
    lua_createtable(r->L, count, 0);
    read_items(r, count, 0);
}

static inline void note_result(Box *box, const TValue *result) {
    box->report.returned = ttisnil(result) ? NOTHING : ttisfalse(result) ? NO : ttisinteger(result) ? INTEGER : OTHER;
    if (ttisinteger(result)) box->report.integer = ivalue(result);
}

/* Moves `moved` values to the thread, and runs it until it returns or pauses. */
static void run_thread(Box *box, int moved, int arguments, int64_t fuel) {
    lua_State *L = box->L, *thread = box->thread;
    if (!lua_checkstack(thread, moved)) halt(L, MEMORY);
    lua_xmove(L, thread, moved);
    box->fuel = fuel, box->push = STREAMED, box->pause = 0;
    int results, status = lua_resume(thread, L, arguments, &results);
    if (status == LUA_YIELD && !box->pause) lua_pushliteral(L, "attempt to yield from outside a coroutine"), halt(L, SCRIPT);
    if (errorstatus(status)) halt(thread, SCRIPT);
    box->report.spent += fuel - box->fuel, box->paused_fuel = box->fuel;
    if (status == LUA_YIELD) box->report.returned = box->pause;
    else note_result(box, results ? s2v(thread->top.p - results) : &G(L)->nilvalue);
    lua_pop(thread, results);
}

static void resume_call(Box *box, const void *given) {
    const Resume *resume = given;
    Reader values = {box->L, resume->values.at, resume->values.at + resume->values.size};
    int arguments = resume->count ? 2 : 0;
    if (arguments) lua_pushinteger(box->L, resume->first), push_list(&values, resume->count);
    int64_t cost = SETUP - box->fuel + resume->values.size;
    box->report.spent += cost;
    run_thread(box, arguments, arguments, resume->renews_budget ? box->limits.instructions : box->paused_fuel - cost);
}

/* In Lua a list takes up to sixteen times its encoded size. */
static inline int pays_to_page(Box *box, const Call *call) {
    return call->push == STREAMED && call->value.size > WHOLE_BYTES && only_reads_list(luaH_getint(box->functions, call->function));
}

static void call_function(Box *box, const void *given) {
    const Call *call = given;
    lua_State *L = box->L;
    Reader key = {L, call->key.at, call->key.at + call->key.size};
    Reader value = {L, call->value.at, call->value.at + call->value.size};
    if (call->form == HEADER) return read_header(&value), lua_replace(L, TEMPLATE);
    if (call->form == USAGE) return (void)(box->report.returned = only_reads_list(luaH_getint(box->functions, call->function)) ? OTHER : NO);
    if (box->lanes && call->function == FEED && call->key.size && is_anothers(key)) {
        box->passed++, box->report.returned = NOTHING;
        box->report.spent += call->key.size / 4;
        return;
    }
    /* The numbers of a key's objects must not depend on which keys came before it. */
    if (call->form == LIST || call->form == PAGED) box->serial = call->record * 0x9e3779b97f4a7c15 >> 32;
    push_function(L, call->function);
    if (call->key.size) read_value(&key, 0);
    else lua_pushinteger(L, call->number);
    if (call->form == TEXT) {
        lua_pushlstring(L, (const char *)value.at, call->value.size);
    } else if (call->form == CELLS) {
        read_cells(&value);
    } else if (call->form == PAGED || (call->form == LIST && pays_to_page(box, call))) {
        push_function(L, NEW_PAGED), lua_pushinteger(L, call->number);
        if (call->form == PAGED) read_value(&value, 1);
        else lua_pushboolean(L, 1);
        lua_call(L, 2, 1);
    } else if (call->form == LIST) {
        push_list(&value, call->number);
    } else {
        read_value(&value, 0);
    }
    /* The arguments do not count against the call. */
    box->report.spent += SETUP - box->fuel;
    if (call->push == STREAMED) return run_thread(box, 3, 2, box->limits.instructions);
    int has_input = call->function == MAP && ttisstring(luaH_getint(box->functions, INPUT_NAME));
    if (has_input) push_function(L, INPUT_NAME);
    box->fuel = box->limits.instructions, box->push = call->push;
    lua_call(L, 2 + has_input, 1);
    box->report.spent += box->limits.instructions - box->fuel;
    note_result(box, s2v(--L->top.p));
    if (call->push == GROUPED) box->report.grouped += box->emitted;
}

static void clear_groups(Box *box, const void *unused) {
    Group *groups = (Group *)box->report.groups.at;
    for (size_t i = 0; i < box->report.groups.size / sizeof(Group); i++) give(box, groups[i].bytes.at, groups[i].bytes.room);
    box->report.groups.size = box->report.grouped = 0;
    box->keys = new_table_at(box->L, KEYS), box->json_keys = new_table_at(box->L, JSON_KEYS);
}

__attribute__((noinline)) static int guarded(Box *box, void (*work)(Box *, const void *), const void *call) {
    if (box->failure) return box->failure;
    box->fuel = SETUP, box->push = FORBIDDEN, box->row = NULL, box->emitted = box->report.output.size = 0;
    if (__builtin_setjmp(box->exit) == 0) work(box, call);
    return box->failure;
}

/* Null if there is no memory for it. If the state could not be made, its first call fails. */
Box *cloister_lua_new(const Limits *limits) {
    Box *box = calloc(1, sizeof(Box));
    if (!box) return NULL;
    box->limits = *limits, box->hash_seed = limits->hash_seed, box->serial = 1;
    box->blocks.before = box->blocks.after = &box->blocks;
    guarded(box, open_state, NULL);
    return box;
}

int cloister_lua_call(Box *box, const Call *call) {
    box->record = call->record, box->loading = call->record == 0, box->reseed = !box->loading;
    return guarded(box, call_function, call);
}

int cloister_lua_resume(Box *box, const Resume *resume) { return guarded(box, resume_call, resume); }

int cloister_lua_clear_groups(Box *box) { return guarded(box, clear_groups, NULL); }

void cloister_lua_free(Box *box) {
    free_all(box);
    free(box);
}
