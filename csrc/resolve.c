/* Tells the loader what a veiled symbol stands for, each time that a library binds to it: the wrapper if the library
 * would have reached a real MPI, else just what it would have reached.
 */

#include "resolve.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "scope.h"

#define TEXT(macro) #macro
#define NUMBER(macro) TEXT(macro)
#define THUNK_BYTES 16
#define THUNK(code) "1: " code "\n.balign " NUMBER(THUNK_BYTES) "\n"

/* The loader tells a resolver nothing, so each symbol has its own, which passes on its own address. After it
 * comes the symbol's stand-in, which keeps a call's arguments while bind_at_call finds where it should go.
 */
#if defined(__x86_64__)
#define RESOLVER "endbr64; lea 1b(%rip), %rdi; jmp resolve"
#define STAND_IN "endbr64; lea 1b(%rip), %r11; jmp redirect"
#define REDIRECT                                                                    \
    "push %rax; push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9\n"   \
    "mov %r11, %rdi; call bind_at_call; mov %rax, %r11\n"                           \
    "pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi; pop %rax; jmp *%r11\n"
#else
#define RESOLVER "hint 34; adr x0, 1b; b resolve"
#define STAND_IN "hint 34; adr x17, 1b; b redirect"
#define REDIRECT                                                                                           \
    "stp x29, x30, [sp, -80]!; stp x0, x1, [sp, 16]; stp x2, x3, [sp, 32]; stp x4, x5, [sp, 48]\n"         \
    "stp x6, x7, [sp, 64]; mov x0, x17; bl bind_at_call; mov x16, x0; ldp x6, x7, [sp, 64]\n"              \
    "ldp x4, x5, [sp, 48]; ldp x2, x3, [sp, 32]; ldp x0, x1, [sp, 16]; ldp x29, x30, [sp], 80; br x16\n"
#endif
__asm__(".pushsection .text\n.balign " NUMBER(THUNK_BYTES) "\nthunks: .rept " NUMBER(EXPORTS) "\n"
        THUNK(RESOLVER) THUNK(STAND_IN) ".endr\nredirect: " REDIRECT ".popsection");

struct thunks {
    char resolver[THUNK_BYTES], stand_in[THUNK_BYTES];
};

extern const struct thunks thunks[] __attribute__((visibility("hidden")));

static const struct object *shim;
static void *last_bound_at_call[EXPORTS];

static ElfW(Sym) *exported_symbol(uint32_t wrapper)
{
    return &shim->symbols[object_first_export(shim) + wrapper];
}

static uint32_t wrapper_of(const char *thunk)
{
    return (thunk - thunks->resolver) / sizeof *thunks;
}

static int compare_name(const void *name, const void *offset)
{
    return strcmp(name, symbol_names + *(const uint32_t *)offset);
}

/* A wrapper forwards to one definition. Users of any other go there directly. */
static void *wrap_if_real(const ElfW(Sym) *symbol, void *next, bool is_late)
{
    const char *name = shim->strings + symbol->st_name;
    const uint32_t *offset = bsearch(name, symbol_offsets, EARPY_SYMBOLS, sizeof *offset, compare_name);
    if (!next || !offset)
        return next;
    void **bound = &next_definitions[offset - symbol_offsets];
    if (!*bound && (is_late ? scope_belongs_to_real_mpi(name, next) : symbols_mpi_is_loaded()))
        *bound = next;
    return *bound == next ? (void *)(shim->base + symbol->st_size) : next;
}

static __attribute__((used)) void *resolve(const char *resolver)
{
    const ElfW(Sym) *symbol = exported_symbol(wrapper_of(resolver));
    const char *name = shim->strings + symbol->st_name;
    struct definitions next = symbols_find_all_next(name);
    if (!next.late_count)
        return wrap_if_real(symbol, next.address, false);

    struct reference reference = scope_pending_reference(name);
    if (next.late_count == 1 && !reference.is_weak)
        return wrap_if_real(symbol, next.address, true);
    if (!reference.slot) /* the slot into which the loader writes this will show whose call it is */
        return (void *)thunks[wrapper_of(resolver)].stand_in;
    void *visible = scope_find(&reference.user, name);
    return wrap_if_real(symbol, visible || reference.is_weak ? visible : next.address, true);
}

static __attribute__((used)) void *bind_at_call(const char *stand_in)
{
    const ElfW(Sym) *symbol = exported_symbol(wrapper_of(stand_in));
    const char *name = shim->strings + symbol->st_name;
    void **last_bound = &last_bound_at_call[wrapper_of(stand_in)];
    struct reference reference = scope_reference_bound_to(stand_in);
    if (!reference.slot && *last_bound) /* another thread has just bound the slot */
        return *last_bound;
    int program_errno = errno;
    void *visible = reference.slot ? scope_find(&reference.user, name) : NULL;
    void *target = *last_bound = wrap_if_real(symbol, visible ? visible : symbols_find_next(name), true);
    if (reference.slot)
        __atomic_store_n(reference.slot, target, __ATOMIC_RELEASE);
    errno = program_errno;
    return target;
}

void resolve_on_demand(const struct object *object, uint32_t wrapper)
{
    shim = object;
    ElfW(Sym) *symbol = exported_symbol(wrapper);
    symbol->st_size = symbol->st_value; /* keeps the wrapper's place; nothing reads a function's size */
    symbol->st_value = (uintptr_t)thunks[wrapper].resolver - shim->base;
    symbol->st_info = ELF64_ST_INFO(STB_GLOBAL, STT_GNU_IFUNC);
}
