/* Tells earpy how a program advances, so that it can be tuned with or without MPI. For C99 and C++.
 *
 * There is nothing to link. Outside `earpy run` a call is a load and a branch. No call fails, and any thread
 * may make them. This file may be copied into a program's sources.
 *
 * SPDX-License-Identifier: BSD-3-Clause
 */
#ifndef EARPY_H
#define EARPY_H

#define EARPY_CPU 1u
#define EARPY_MEMORY 2u
#define EARPY_GPU 4u
#define EARPY_IO 8u
#define EARPY_NETWORK 16u

/* `amount` more work is done, in any unit that stays the same throughout a phase. */
static inline void earpy_progress(double amount);

/* The process now does this kind of work. A name that returns is the same phase; null or "" is the unnamed one. */
static inline void earpy_phase(const char *name);

/* What the speed of the current phase depends on, such as EARPY_GPU | EARPY_IO. */
static inline void earpy_needs(unsigned resources);

#if defined(__linux__) && defined(__GNUC__) && !defined(EARPY_DISABLE)

#include <stdlib.h>
#include <string.h>

/* Weak, so that a program links without libdl. A weak reference to the shim itself would not do: linkers make
 * that null for good in code that is not position-independent.
 */
static void *earpy_dlsym_(void *, const char *) __attribute__((weakref("dlsym")));

static __attribute__((noinline, cold, unused)) void *earpy_look_up_(void **known, const char *name)
{
    void *(*look_up)(void *, const char *) = earpy_dlsym_;
    void *address = look_up && getenv("EARPY_JOB") ? look_up(NULL, name) : NULL;
    __atomic_store_n(known, address, __ATOMIC_RELAXED);
    return address;
}

/* Calls the shim's function, if there is one. `known` points at itself until that has been looked up. */
#define EARPY_CALL_(name, result, parameter, argument)         \
    static void *known = &known;                               \
    void *address = __atomic_load_n(&known, __ATOMIC_RELAXED); \
    result (*function)(parameter);                             \
    if (__builtin_expect(!address, 1))                         \
        return;                                                \
    if (address == &known)                                     \
        address = earpy_look_up_(&known, name);                \
    memcpy(&function, &address, sizeof function);              \
    if (function)                                              \
        function(argument);

#else
#define EARPY_CALL_(name, result, parameter, argument) (void)argument;
#endif

static inline void earpy_progress(double amount)
{
    EARPY_CALL_("earpy_v1_progress", void, double, amount)
}

static inline void earpy_phase(const char *name)
{
    EARPY_CALL_("earpy_v1_phase", const char *, const char *, name)
}

static inline void earpy_needs(unsigned resources)
{
    EARPY_CALL_("earpy_v1_needs", void, unsigned, resources)
}

#undef EARPY_CALL_
#endif
