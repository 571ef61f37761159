/* What a jobspec asks of earpy, and the messages between the three plugins. */
#pragma once

#include <flux/core.h>
#include <jansson.h>

#include "options.h"

/* From the job manager to a node's module, which takes them only from the instance owner. */
#define TOPIC_JOB_BEGAN "earpy.job-began"
#define TOPIC_JOB_ENDED "earpy.job-ended"
#define TOPIC_ROLL_CALL "earpy.roll-call"
/* From a job's shell, which is the user's. */
#define TOPIC_STEP_BEGAN "earpy.step-began"
#define TOPIC_STEP_ENDED "earpy.step-ended"

#define ID_BYTES 32   /* hold a job's id in any spelling that we use */
#define STEP_BYTES 65 /* JobId in earpy/core/protocol.py */

#pragma GCC visibility push(hidden)
/* Takes the members of an object that are named like our options. Skips the bad ones, and describes the last. */
bool request_read_object(struct options *options, json_t *object, flux_error_t *error);

/* --setattr, then -o. */
bool request_read(struct options *options, json_t *jobspec, flux_error_t *error);

/* The name that `flux jobs` shows. */
const char *request_name(json_t *jobspec);

/* A JSON string of at most 1024 bytes of the text, or NULL for NULL. A user's text may fill megabytes. */
json_t *shortened(const char *text);

void spell_decimal(flux_jobid_t id, char text[ID_BYTES]);
void spell_f58(flux_jobid_t id, char text[ID_BYTES]);
#pragma GCC visibility pop
