/* The application API behind earpy.h, earpy.f90 and earpy/app.py. Programs carry copies of those, so these three
 * functions keep their meaning for good.
 *
 * A process joins its node at its first call. After that there is no lock and no system call.
 */

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <string.h>

#include "shim.h"

#define EXPORT __attribute__((visibility("default")))
#define LOAD(field) __atomic_load_n(&(field), __ATOMIC_ACQUIRE)
#define STORE(field, value) __atomic_store_n(&(field), value, __ATOMIC_RELEASE)
#define ADD(field, value) __atomic_add_fetch(&(field), value, __ATOMIC_ACQ_REL)

#define UNNAMED 0
#define OVERFLOW (EARPY_PHASES - 1)
#define EVERY_RESOURCE 31u
#define EXPONENT_OF_ONE 1023
#define WIDEST_EXPONENT 332 /* 1e100: no sum of such amounts overflows */

enum stage { UNJOINED, JOINING, SETTLED };

static struct earpy_reports *own_reports;
static int stage;
static struct earpy_phase inherited;

/* A forked worker reports for itself, beginning in the phase that it was forked in. */
static void start_afresh_in_child(void)
{
    if (own_reports)
        inherited = own_reports->phases[own_reports->current];
    own_reports = NULL;
    stage = UNJOINED;
}

static void note_mistake(struct earpy_reports *reports, uint32_t mistake)
{
    __atomic_or_fetch(&reports->mistakes, mistake, __ATOMIC_RELAXED);
}

/* Two threads may each make a slot for one name; the engine adds them up. */
static uint32_t find_phase(struct earpy_reports *reports, const char *name)
{
    if (!name || !*name)
        return UNNAMED;
    uint32_t last = LOAD(reports->last_phase);
    for (uint32_t slot = 1; slot <= last; slot++)
        if (LOAD(reports->phases[slot].is_named) && !strncmp(reports->phases[slot].name, name, EARPY_NAME_BYTES - 1))
            return slot;
    do {
        if (last == OVERFLOW) {
            note_mistake(reports, EARPY_TOO_MANY_PHASES);
            return OVERFLOW;
        }
    } while (!__atomic_compare_exchange_n(&reports->last_phase, &last, last + 1, true, __ATOMIC_ACQ_REL,
                                          __ATOMIC_ACQUIRE));
    struct earpy_phase *phase = &reports->phases[++last];
    if (last == OVERFLOW) {
        note_mistake(reports, EARPY_TOO_MANY_PHASES);
        name = "other phases";
    }
    memcpy(phase->name, name, strnlen(name, EARPY_NAME_BYTES - 1));
    STORE(phase->is_named, 1);
    return last;
}

static __attribute__((noinline)) struct earpy_reports *join(void)
{
    static bool watches_forks;
    int program_errno = errno, unjoined = UNJOINED;
    if (__atomic_compare_exchange_n(&stage, &unjoined, JOINING, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
        if (!watches_forks)
            watches_forks = pthread_atfork(NULL, NULL, start_afresh_in_child) == 0;
        struct earpy_reports *reports = node_join_to_report();
        if (reports) {
            uint32_t slot = find_phase(reports, inherited.name);
            reports->phases[slot].needs = inherited.needs;
            STORE(reports->current, slot);
        }
        STORE(own_reports, reports);
        STORE(stage, SETTLED);
    }
    while (LOAD(stage) != SETTLED) /* another thread is joining, and our report must not be lost */
        poll(NULL, 0, 1);
    errno = program_errno;
    return own_reports;
}

/* NULL where nothing is recorded. */
static struct earpy_reports *joined(void)
{
    return likely(LOAD(stage) == SETTLED) ? own_reports : join();
}

static void add_amount(double *total, double amount)
{
    double before, after;
    __atomic_load(total, &before, __ATOMIC_RELAXED);
    do
        after = before + amount;
    while (!__atomic_compare_exchange(total, &before, &after, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED));
}

static void count_report(struct earpy_phase *phase, double amount)
{
    uint64_t count = ADD(phase->begun, 1), now_ns = clock_now_ns();
    add_amount(&phase->amount, amount);
    uint64_t previous_ns = __atomic_exchange_n(&phase->last_ns, now_ns, __ATOMIC_ACQ_REL);
    if (!previous_ns)
        STORE(phase->first_ns, now_ns);
    if (!LOAD(phase->has_advanced) && !__atomic_exchange_n(&phase->has_advanced, 1, __ATOMIC_ACQ_REL)) {
        ADD(phase->visits, 1);
        ADD(phase->away_ns, previous_ns && previous_ns < now_ns ? now_ns - previous_ns : 0);
        STORE(phase->visit_ns, now_ns);
        STORE(phase->visit_count, count);
    }
    ADD(phase->count, 1);
}

EXPORT void earpy_v1_progress(double amount)
{
    struct earpy_reports *reports = joined();
    /* Judged by its bits: comparing a NaN would spring a program's floating-point trap. */
    uint64_t bits;
    memcpy(&bits, &amount, sizeof bits);
    if (!reports || bits << 1 == 0)
        return;
    uint64_t sign_and_exponent = bits >> 52;
    if (sign_and_exponent < EXPONENT_OF_ONE - WIDEST_EXPONENT || sign_and_exponent > EXPONENT_OF_ONE + WIDEST_EXPONENT)
        note_mistake(reports, EARPY_BAD_AMOUNT);
    else
        count_report(&reports->phases[LOAD(reports->current)], amount);
}

/* Returns the name of the phase before, which stays valid. */
EXPORT const char *earpy_v1_phase(const char *name)
{
    struct earpy_reports *reports = joined();
    if (!reports)
        return NULL;
    uint32_t slot = find_phase(reports, name), previous = LOAD(reports->current);
    if (slot != previous) {
        STORE(reports->phases[slot].has_advanced, 0);
        STORE(reports->current, slot);
    }
    return reports->phases[previous].name;
}

EXPORT void earpy_v1_needs(unsigned resources)
{
    struct earpy_reports *reports = joined();
    if (!reports)
        return;
    if (resources & ~EVERY_RESOURCE)
        note_mistake(reports, EARPY_BAD_RESOURCE);
    STORE(reports->phases[LOAD(reports->current)].needs, resources & EVERY_RESOURCE);
}
