/* One interpreter with its budgets. src/ffi.rs repeats the structures that Rust reads or fills. */

#include "lua.h"

enum Failure { FINE, SCRIPT, INSTRUCTIONS, MEMORY, RECURSION, CROWDED };
enum Form { ENCODED, TEXT, CELLS, LIST, HEADER, PAGED, USAGE };
enum Push { FORBIDDEN, GROUPED, DIRECT, STREAMED };
enum Returned { NOTHING, NO, INTEGER, OTHER, OUTPUT_FULL, NEEDS_VALUE };
/* The places in the prelude's table that C itself calls. */
enum { KEY_TO_JSON = 1, KEY_FROM_JSON, MAP = 4, COMBINE, FEED = 8, MARK = 12, SHAPES };
enum { INPUT_NAME = 22, SPELLING, NO_COLUMN, NEW_PAGED, LOAD_PAGED, PAGED_AT };
/* The main thread's stack between calls. */
enum { TEMPLATE = 1, LAST_ROW, KEYS, JSON_KEYS, SPELLINGS, CLASS_SETS, PAGED_META, THREAD, FUNCTIONS };

typedef struct { const uint8_t *at; size_t size; } Bytes;
typedef struct { uint8_t *at; size_t size, room; } Buffer;

/* A key, then the values that were pushed for it. */
typedef struct { Buffer bytes; uint32_t key_size, count; } Group;

typedef struct {
    size_t memory;
    int64_t instructions;
    /* What all interpreters of a worker may still take. */
    size_t *pool;
    uint32_t hash_seed;
    /* Answers `ask`. */
    const void *context;
} Limits;

typedef struct {
    int function, form, push;
    /* The key if none is given, and for a LIST the number of values. */
    int64_t number;
    uint64_t record;
    Bytes key, value;
} Call;

/* What a call that has paused goes on with: `count` values from place `first` on, if it needed one. */
typedef struct {
    int64_t first, count;
    int renews_budget;
    Bytes values;
} Resume;

typedef struct {
    int64_t spent, integer;
    int returned, line;
    /* What the last call emitted: for each, three uint32_t (channel, key size, value size) and both. */
    Buffer output;
    Buffer groups;
    size_t grouped;
    size_t message_size;
    char message[1024];
    size_t trace_size;
    char trace[1024];
} Report;

enum { CLASSES = 48, SMALL = 16 * CLASSES };

/* Heads each block from malloc. */
typedef struct Block { struct Block *before, *after; struct Box *box; size_t size; } Block;

typedef struct Box {
    Report report;
    int64_t fuel;
    Limits limits;
    /* A STREAMED call runs in `thread`, so that it can pause. */
    lua_State *L, *thread;
    int pause;
    int64_t paused_fuel;
    jump exit;
    int failure, push, loading, reseed;
    unsigned serial, hash_seed;
    uint64_t seed, record;
    /* How much the present call has emitted. */
    size_t emitted;
    /* If `lanes` is set, the rows of other lanes are only counted. */
    uint32_t lane, lanes;
    int64_t passed;
    /* These tables are kept alive by the main thread's stack. */
    struct Table *functions, *row_meta, *object_meta, *array_meta, *record_meta, *paged_meta;
    struct Table *template, *keys, *json_keys, *spellings, *class_sets;
    /* The latest paged list, which is only ever compared, and the page that it shows, for the places
     * after `page_before`. The registry keeps that page alive. */
    const struct Table *paged, *page;
    lua_Unsigned page_before;
    /* The row of the present call, which is only ever compared. */
    const struct Table *row;
    int reuses_row, has_all_fields, lacks_headers, class_count;
    /* For each column up to the last that is read, its node in the template. */
    Buffer columns;
    Buffer scratch;

    /* What has been taken from malloc, and how much of that lies in the lists of unused pieces. */
    size_t used, idle;
    int crowded;
    Block blocks;
    char *slab, *slab_end;
    void *unused[CLASSES + 1];
} Box;

#define BOX(L) (*(Box **)lua_getextraspace(L))

/* Leaves the interpreter for good, past any `pcall`. Only C frames lie in between. */
__attribute__((noinline, noreturn, cold)) static void halt(lua_State *L, enum Failure failure);

/* Lua's libraries call these, which are in paged.h and shortcuts.h. */
static inline int is_paged(lua_State *L, int argument);
static int with_all_values(lua_State *L, int argument, lua_CFunction then);
static int paged_step(lua_State *L), match_runs(lua_State *L), sort_numbers(lua_State *L);
struct TValue;
union StackValue;
static inline int read_page(lua_State *L, const struct TValue *list, const struct TValue *key, union StackValue *to);
static inline int step_list(lua_State *L, union StackValue *loop, int results);
#define needs_all_values(L, self) if (is_paged(L, 1)) return with_all_values(L, 1, self)

#define spend(L, n) (__builtin_expect((BOX(L)->fuel -= (int64_t)(n)) < 0, 0) ? halt(L, INSTRUCTIONS) : (void)0)
/* In the interpreter's loop, where the position has to be noted first. */
#define spend_at(n) (__builtin_expect((BOX(L)->fuel -= (n)) < 0, 0) ? (savepc(L), halt(L, INSTRUCTIONS)) : (void)0)
/* Where no state is at hand. A string this long has a block of its own, which knows its box. */
#define spend_on(string, bytes_each) \
    (tsslen(string) > SMALL ? spend(((const Block *)(string) - 1)->box->L, tsslen(string) / (bytes_each)) : (void)0)
