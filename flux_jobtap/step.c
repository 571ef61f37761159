#include "step.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PATIENCE_S 0.3
#define APPLICATION_NUMBERS 1000000000 /* as in earpy/runtime/job.py */

/* Each broker knows the one on its own node that started it. */
static flux_t *open_outermost(flux_t *own)
{
    flux_t *flux = own;
    for (const char *uri; flux && (uri = flux_attr_get(flux, "parent-uri"));) {
        flux_t *parent = strncmp(uri, "local://", strlen("local://")) ? NULL : flux_open(uri, 0);
        if (flux != own)
            flux_close(flux);
        flux = parent;
    }
    return flux;
}

/* Keeps the innermost ids if they do not all fit. */
static void extend_name(struct step *step, flux_jobid_t id)
{
    char part[ID_BYTES];
    spell_f58(id, part);
    size_t length = strlen(step->name);
    if (length + 1 + strlen(part) >= STEP_BYTES)
        length = 0;
    snprintf(step->name + length, STEP_BYTES - length, "%s%s", length ? "+" : "", part);
}

static bool starts_instance(json_t *jobspec)
{
    const char *program, *command;
    return json_unpack(jobspec, "{s:[{s:[s s]}]}", "tasks", "command", &program, &command) == 0 &&
           !strcmp(basename(program), "flux") && (!strcmp(command, "broker") || !strcmp(command, "start"));
}

void step_locate(struct step *step, flux_t *flux, flux_jobid_t id, json_t *jobspec)
{
    *step = (struct step){.outermost = flux, .id = id};
    char *path = strdup(flux_attr_get(flux, "jobid-path") ?: ""), *rest = path; /* the enclosing jobs, as "/a/b" */
    for (char *part; (part = strsep(&rest, "/"));) {
        flux_jobid_t enclosing;
        if (flux_job_id_parse(part, &enclosing) < 0)
            continue;
        if (step->is_nested)
            extend_name(step, enclosing);
        else
            step->id = enclosing;
        step->is_nested = true;
    }
    free(path);
    if (step->is_nested) {
        extend_name(step, id);
        step->outermost = open_outermost(flux);
    } else {
        strcpy(step->name, starts_instance(jobspec) ? "batch" : "0");
    }
}

unsigned step_first_application(const struct step *step)
{
    char text[ID_BYTES + STEP_BYTES];
    spell_decimal(step->id, text);
    strcat(text, step->name);
    uint32_t hash = 2166136261u; /* FNV-1a */
    for (const char *next = text; *next; next++)
        hash = (hash ^ *next) * 16777619u;
    return hash % APPLICATION_NUMBERS;
}

/* Takes over `message`. The answer also means that the daemon has heard of the job itself. */
static int ask_module(struct step *step, const char *topic, json_t *message)
{
    uint32_t rank; /* without one, a node that lacks the module would ask its parent's */
    flux_future_t *answer = NULL;
    int error = step->outermost ? 0 : ENOSYS;
    if (!error && (flux_get_rank(step->outermost, &rank) < 0 ||
                   !(answer = flux_rpc_pack(step->outermost, topic, rank, 0, "O", message)) ||
                   flux_future_wait_for(answer, PATIENCE_S) < 0 || flux_future_get(answer, NULL) < 0))
        error = errno;
    flux_future_destroy(answer);
    json_decref(message);
    return error;
}

int step_begin(struct step *step, const char *program, const struct options *options)
{
    json_t *wishes = json_object();
    for (enum job_option option = 0; option < OPTION_COUNT; option++)
        if (*options->values[option])
            json_object_set_new(wishes, option_table[option].name, json_string(options->values[option]));
    return ask_module(step, TOPIC_STEP_BEGAN,
                      json_pack("{s:I s:s s:o* s:i s:o}", "id", (json_int_t)step->id, "step", step->name, "name",
                                shortened(program), "pid", getpid(), "options", wishes));
}

int step_end(struct step *step)
{
    return ask_module(step, TOPIC_STEP_ENDED, json_pack("{s:I s:s}", "id", (json_int_t)step->id, "step", step->name));
}
