/* Gives a scheduler's step the runtime on this node. Neither call can fail or hang a job.
 *
 * A step is known by `parent`, the scheduler's process that its tasks descend from. The two calls share nothing
 * else, so they may be made in different processes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define EARPY_RUNTIME_SUMMARY_BYTES 16384

struct earpy_runtime_step {
    const char *scheduler; /* "slurm" or "flux" */
    const char *job;       /* these two as in the notices to the daemon */
    const char *step;
    const char *group;  /* of a heterogeneous job or step, an id that all its components share; else NULL */
    const char *node;   /* the scheduler's name for this node, or NULL for the host's */
    const char *title;  /* the step's name in the accounts, for the user's CSV files; may be NULL */
    pid_t parent;
    unsigned first_application; /* numbers its programs, where several runtimes name one step; below 2^31 */
    const char *python; /* absolute paths: earpy's interpreter, libearpy.so, and ear.conf or NULL */
    const char *shim;
    const char *config;
    const char *directory;    /* against which the user's relative paths are meant, or NULL for the current one */
    char *const *environment; /* the tasks', with the options as EAR_* variables; ends with NULL */
};

/* Sets a variable of the tasks, or removes it if `value` is NULL. It may invalidate `environment`. */
typedef void earpy_runtime_setter(void *context, const char *name, const char *value);

#pragma GCC visibility push(hidden)

/* Call it before the tasks run, inside the job's cgroup, and as the job's user for good: real, effective and saved.
 * Once is enough, but each task may call it between fork and exec, and all then share one runtime.
 * Returns 0, or an errno value if the step runs without the runtime.
 */
int earpy_runtime_start(const struct earpy_runtime_step *step, earpy_runtime_setter *set, void *context);

/* For a step that runs without the runtime: removes what it inherited from the step that launched it. */
void earpy_runtime_leave_out(const struct earpy_runtime_step *step, earpy_runtime_setter *set, void *context);

/* Call it as root or the job's user once the last task has ended, and before the scheduler kills what is left. It
 * waits for the step's last record: not at all if the step had no runtime, and for 5 s at most.
 * `summary`, if not NULL, gets printable lines for the job's standard error. Without --ear-verbose=1 they name only
 * files that the user asked for and did not get.
 */
void earpy_runtime_stop(pid_t parent, uid_t uid, char summary[EARPY_RUNTIME_SUMMARY_BYTES]);

#pragma GCC visibility pop
