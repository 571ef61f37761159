/* The job shell's plugin: names the step and gives its tasks the runtime. Every handler succeeds whatever happens.
 *
 * It runs as the job's user, who can replace it. The job's account does not depend on it.
 */

#define FLUX_SHELL_PLUGIN_NAME "earpy"

#include <errno.h>
#include <flux/shell.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "runtime.h"
#include "step.h"

#define SPEAKER FLUX_SHELL_PLUGIN_NAME ": "

/* A shell has one job. */
static struct options options;
static struct step step;
static bool is_announced;
static int running_tasks;

/* Our own environment is the instance's. Through it a nested job inherits the enclosing job's options, even with
 * --env=-*.
 */
static const char *read_variable(const char *name, void *shell)
{
    return flux_shell_getenv(shell, name) ?: getenv(name);
}

static void set_variable(void *shell, const char *name, const char *value)
{
    if (value)
        flux_shell_setenvf(shell, true, name, "%s", value);
    else
        flux_shell_unsetenv(shell, name);
}

/* A nested instance has no jobtap plugin to reject a malformed option. */
static void read_options(flux_shell_t *shell, json_t *jobspec, bool may_speak)
{
    flux_error_t error;
    if (!request_read(&options, jobspec, &error) && may_speak)
        shell_warn("an option is ignored: %s", error.text);
    enum job_option malformed = options_read_variables(&options, read_variable, shell);
    if (malformed != OPTION_COUNT && may_speak)
        shell_warn("%s is ignored: it must be %s", option_table[malformed].variable, option_table[malformed].expected);
    for (enum job_option option = 0; option < OPTION_COUNT; option++)
        if (option_table[option].variable && *options.values[option])
            set_variable(shell, option_table[option].variable, options.values[option]);
}

static void free_environment(char **entries)
{
    for (char **entry = entries; entry && *entry; entry++)
        free(*entry);
    free(entries);
}

static char **copy_environment(flux_shell_t *shell)
{
    char *text = NULL;
    json_t *variables = flux_shell_get_environ(shell, &text) < 0 ? NULL : json_loads(text, 0, NULL), *value;
    char **entries = variables ? calloc(json_object_size(variables) + 1, sizeof *entries) : NULL, **next = entries;
    const char *name;
    json_object_foreach(variables, name, value) {
        if (entries && asprintf(next, "%s=%s", name, json_string_value(value) ?: "") >= 0)
            next++;
    }
    if (next)
        *next = NULL;
    json_decref(variables);
    free(text);
    return entries;
}

static void start_runtime(flux_shell_t *shell, struct earpy_runtime_step runtime, bool is_wanted)
{
    char id[ID_BYTES], **environment = copy_environment(shell);
    if (!environment)
        return;
    spell_decimal(step.id, id);
    runtime.scheduler = "flux";
    runtime.job = id;
    runtime.step = step.name;
    if (!is_announced && getenv("SLURM_JOB_ID")) { /* the whole instance is one of Slurm's steps */
        runtime.scheduler = "slurm";
        runtime.job = getenv("SLURM_JOB_ID");
        runtime.step = getenv("SLURM_STEP_ID") ?: "batch";
        runtime.first_application = step_first_application(&step);
    }
    runtime.parent = getpid();
    runtime.environment = environment;
    int error = is_wanted ? earpy_runtime_start(&runtime, set_variable, shell) : 0;
    if (error)
        shell_debug("the job runs without the runtime: %s", strerror(error));
    if (!is_wanted)
        earpy_runtime_leave_out(&runtime, set_variable, shell);
    free_environment(environment);
}

static int begin(flux_plugin_t *plugin, const char *topic, flux_plugin_arg_t *arguments, void *data)
{
    (void)topic, (void)arguments, (void)data;
    flux_shell_t *shell = flux_plugin_get_shell(plugin);
    struct earpy_runtime_step runtime = {.python = EARPY_PYTHON};
    const char *site_default;
    json_int_t id;
    json_t *jobspec;
    int rank;
    if (flux_plugin_conf_unpack(plugin, "{s:s s:s s?s}", "default", &site_default, "shim", &runtime.shim, "config",
                                &runtime.config) < 0 ||
        flux_shell_info_unpack(shell, "{s:I s:i s:o}", "jobid", &id, "rank", &rank, "jobspec", &jobspec) < 0 ||
        flux_shell_rank_info_unpack(shell, -1, "{s:s s:i}", "name", &runtime.node, "ntasks", &running_tasks) < 0) {
        shell_debug("the plugin's settings or the job cannot be read");
        return 0;
    }
    read_options(shell, jobspec, rank == 0);
    step_locate(&step, flux_shell_get_flux(shell), id, jobspec);
    runtime.title = request_name(jobspec);
    int error = step_begin(&step, runtime.title, &options);
    if (error)
        shell_debug("the step may have no record of its own: %s", strerror(error));
    is_announced = error != ENOSYS;

    /* The site's default is for the site's instance. One inside a job does as that job does. */
    bool by_default = is_announced && !step.is_nested ? !strcmp(site_default, "on") : getenv("EARPY_STEP") != NULL;
    start_runtime(shell, runtime, options_want_runtime(&options, by_default));
    return 0;
}

/* Not at shell.exit, when the job's output has been closed. */
static int end_task(flux_plugin_t *plugin, const char *topic, flux_plugin_arg_t *arguments, void *data)
{
    (void)plugin, (void)topic, (void)arguments, (void)data;
    if (--running_tasks != 0)
        return 0;
    char summary[EARPY_RUNTIME_SUMMARY_BYTES], *rest = summary;
    earpy_runtime_stop(getpid(), getuid(), summary);
    if (!strncmp(rest, SPEAKER, strlen(SPEAKER))) /* Flux puts it before each line */
        rest += strlen(SPEAKER);
    for (char *line; (line = strsep(&rest, "\n"));)
        if (*line)
            shell_log("%s", line);
    if (is_announced)
        step_end(&step);
    return 0;
}

__attribute__((visibility("default"))) int flux_plugin_init(flux_plugin_t *plugin)
{
    static const struct flux_plugin_handler handlers[] = {
        {"shell.init", begin, NULL},
        {"task.exit", end_task, NULL},
        {0},
    };
    return flux_plugin_register(plugin, FLUX_SHELL_PLUGIN_NAME, handlers);
}
