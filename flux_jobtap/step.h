/* Which account a shell's job belongs to. A job of a nested instance is a step of the outermost job. */
#pragma once

#include <flux/core.h>

#include "request.h"

struct step {
    flux_t *outermost; /* this node's broker of the outermost instance; NULL if it is out of reach */
    bool is_nested;
    flux_jobid_t id; /* in that instance */
    char name[STEP_BYTES];
};

#pragma GCC visibility push(hidden)
void step_locate(struct step *step, flux_t *flux, flux_jobid_t id, json_t *jobspec);

/* For a job that has no step of its own: the same on its nodes, and unlike that of the other jobs in its step. */
unsigned step_first_application(const struct step *step);

/* Both return 0, or an errno value within a third of a second. ENOSYS means that the instance keeps no accounts. */
int step_begin(struct step *step, const char *program, const struct options *options);
int step_end(struct step *step);
#pragma GCC visibility pop
