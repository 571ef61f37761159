/* The jobs that the job manager has given this node, and the notices about them. */
#pragma once

#include <flux/core.h>
#include <jansson.h>

#include "message.h"

struct ledger {
    flux_t *flux;
    char tmp_dir[PATH_MAX];
    bool trusts_banks;
    json_t *jobs; /* the job manager's messages, by decimal id */
};

#pragma GCC visibility push(hidden)
void ledger_open_job(struct ledger *ledger, json_t *message);

/* `time_s` is by the wall clock, and 0 is now. */
void ledger_close_job(struct ledger *ledger, json_t *message, double time_s);

/* Returns NULL unless that user has that job here. */
json_t *ledger_find(struct ledger *ledger, flux_jobid_t id, uint32_t uid);

/* Adds the job's fields to what the caller has filled in. */
void ledger_notify(struct ledger *ledger, json_t *message, enum notice_kind kind, struct notice notice);

/* Asks after every open job, and closes those whose end nobody told us of. */
void ledger_call_roll(struct ledger *ledger);
#pragma GCC visibility pop
