/* step_launcher PYTHON SHIM CONFIG JOB STEP TASKS COMMAND...: starts a step's tasks as a scheduler's plugin would.
 * With no tasks it runs one without the runtime. STEP_NODE and STEP_GROUP fill in those fields.
 */
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../csrc/scheduler/runtime.c"

static void set_variable(void *context, const char *name, const char *value)
{
    (void)context;
    if (value ? setenv(name, value, 1) : unsetenv(name))
        abort();
}

int main(int count, char **arguments)
{
    if (count < 8)
        return 2;
    struct earpy_runtime_step step = {
        .scheduler = "slurm", .job = arguments[4], .step = arguments[5], .group = getenv("STEP_GROUP"),
        .node = getenv("STEP_NODE"), .title = basename(arguments[7]), .parent = getpid(),
        .python = arguments[1], .shim = arguments[2],
        .config = *arguments[3] ? arguments[3] : NULL, .environment = environ};
    int tasks = atoi(arguments[6]), status, worst = 0;
    for (int task = 0; task < (tasks ? tasks : 1); task++) {
        if (fork())
            continue;
        if (tasks)
            earpy_runtime_start(&step, set_variable, NULL);
        else
            earpy_runtime_leave_out(&step, set_variable, NULL);
        execvp(arguments[7], arguments + 7);
        _exit(127);
    }
    while (wait(&status) > 0)
        worst |= WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    static char summary[EARPY_RUNTIME_SUMMARY_BYTES];
    earpy_runtime_stop(step.parent, getuid(), summary);
    fputs(summary, stderr);
    return worst;
}
