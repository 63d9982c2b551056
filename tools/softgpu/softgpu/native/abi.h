/* Types shared by translated kernels and the runtime. `Launch` is mirrored in runtime.py. */
#pragma once
#include <stdint.h>
#include <string.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))
#define unlikely(x) __builtin_expect(!!(x), 0)

/* Global addresses are host addresses. Each shared array sits in the middle of its own 16 MiB
   window of the shared space, so that an overrun cannot land in a neighbour. */
#define SHARED_BASE 0x7e00000000000000ull
#define LOCAL_BASE 0x7f00000000000000ull
#define LOCAL_START 0x1000000u
#define WINDOW_BITS 24
#define SHARED_ADDRESS(window) (((u64)(window) << WINDOW_BITS) + (1u << (WINDOW_BITS - 1)))

enum State { READY, PREEMPTED, AT_COLLECTIVE, AT_BARRIER, AT_GRID_BARRIER, EXITED };
enum Access { READ, POLL, WRITE, PUBLISH, ATOMIC }; /* POLL and PUBLISH are volatile */
enum Collective {
    SYNCWARP, ACTIVEMASK, SHUFFLE_UP, SHUFFLE_DOWN, SHUFFLE_BFLY, SHUFFLE_IDX,
    VOTE_ALL, VOTE_ANY, VOTE_UNI, VOTE_BALLOT, MATCH_ANY, MATCH_ALL,
    REDUCE_ADD, REDUCE_MIN, REDUCE_MAX, REDUCE_AND, REDUCE_OR, REDUCE_XOR,
};

typedef struct Thread Thread;
typedef struct { int (*entry)(Thread *, void *, u8 **); u64 frame_bytes, local_bytes; } Code;
typedef struct { u32 offset, size; } Window;
typedef struct { u64 start, size; } Range;

typedef struct {
    u64 thread_instructions, warp_instructions, sectors_loaded, sectors_stored;
    u64 shared_atomics, global_atomics, barriers, shared_passes;
} Counts;

typedef struct {
    const Code *code;
    u8 **arguments;
    const u64 *symbols;
    const Range *allocations; /* sorted by address */
    u8 *used;                 /* for each allocation: 1 if it was read, | 2 if it was written */
    u64 allocation_count, seed, max_instructions;
    u32 grid_dim[3], block_dim[3];
    u32 sms, max_resident, shared_bytes, site_count, check_races, check_uninit;
    Window windows[256];
    Counts counts;
    s32 fault_site, other_site;
    u32 fault_block[3], fault_thread[3];
    char message[256];
    struct Machine *machine;
} Launch;

typedef struct {
    u32 ctaid[3], sm;
    u64 executed;
    u8 *shared;
    Thread *threads;
    u8 *stacks;
    struct Cell *words, *bytes;                 /* access history of shared memory */
    u32 clock, start, barrier, warp_clock[32]; /* logical times; see shadow.c */
} Block;

struct Thread {
    Launch *launch;
    Block *block;
    Range *recent; /* for each site, the allocation it used last */
    u8 *frame, *frame_end, *local;
    u64 value, result, key;
    u32 id, tid[3], local_top, site, mask, source;
    u8 state, collective, flag, carry;
};

#define COLD __attribute__((noreturn, cold))
COLD void sg_fault(Thread *t, s32 site, const char *format, ...);
COLD void sg_runaway(Thread *t, u32 site);
COLD void sg_bad_local(Thread *t, u64 address, u32 size, int access, u32 site);
void sg_find_allocation(Thread *t, u64 address, u32 size, int access, u32 site);
u8 *sg_shared(Thread *t, u64 address, u32 size, int access, u32 site, const void *stored);
int sg_printf(Thread *t, u32 site, u64 format, u64 arguments);
void sg_trace(Thread *t, u64 key, u32 basic_block, u32 length);
void sg_trace_sector(Thread *t, u64 address, int access, u32 site);
void sg_trace_banks(Thread *t, u32 address, u32 size, int access, u32 site);

INLINE u64 mix(u64 a, u64 b) {
    u64 x = (a ^ b * 0x9e3779b97f4a7c15ull) * 0xd6e8feb86659fd93ull;
    x = (x ^ x >> 32) * 0xd6e8feb86659fd93ull;
    return x ^ x >> 32;
}
INLINE int is_shared(u64 address) { return address - SHARED_BASE + (1ull << 48) < 1ull << 49; }
INLINE int is_local(u64 address) { return address - LOCAL_BASE + (1ull << 48) < 1ull << 49; }
