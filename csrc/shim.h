/* What the shim's files share. Nothing here is exported. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "constants.h"
#include "layout.h"

#pragma GCC visibility push(hidden)

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)
#define NS_PER_MS 1000000ull
#define API_PREFIX "earpy_"
#define EXPORTS (EARPY_SYMBOLS + 3) /* the wrappers, and the functions of reports.c */

/* wrappers.c: the wrapped symbols, sorted by name */
extern const char symbol_names[];
extern const uint32_t symbol_offsets[EARPY_SYMBOLS];

/* symbols.c */
#define MARK_OF_REAL_MPI "PMPI_Init" /* serial stubs have no profiling interface */
struct definitions {
    void *address;       /* the first after the shim among the objects loaded at start-up, else the newest */
    unsigned late_count; /* how many that dlopen brought there were to choose from */
};
extern void *next_definitions[EARPY_SYMBOLS];
void symbols_note_startup(void);
void *symbols_find_anywhere(const char *name);
struct definitions symbols_find_all_next(const char *name);
void *symbols_find_next(const char *name);
void *symbols_bind(unsigned symbol);
bool symbols_mpi_is_loaded(void);

/* clock.c */
uint64_t clock_now_ns(void);
uint64_t clock_fast_ns(void);

/* memory.c: the last two return NULL, or the memory and its descriptor */
int32_t parse_number(const char *text);
struct earpy_segment *memory_create_segment(int *memory);
struct earpy_reports *memory_create_reports(int *memory);

/* node.c */
struct earpy_segment *node_join(void);
struct earpy_reports *node_join_to_report(void);
void node_leave(void);

#pragma GCC visibility pop
