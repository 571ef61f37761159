/* The broker module on each node. It runs as the instance's owner, on a thread of its own, and speaks to the daemon.
 *
 * Who owns what comes from the job manager alone. A user's shell may only name the steps inside that user's own job.
 */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>

#include "ledger.h"
#include "request.h"

#define ROLL_CALL_DELAY_S 0.5 /* the list of jobs lags behind the job manager */
/* For each job, so that no user can keep us from the others' notices. A step is two messages. */
#define STEP_MESSAGES_AT_ONCE 1024
#define STEP_MESSAGES_PER_S 100

static void take_job(flux_t *flux, flux_msg_handler_t *handler, const flux_msg_t *request, void *ledger)
{
    (void)handler;
    const char *topic;
    json_t *message, *job;
    if (flux_request_unpack(request, &topic, "o", &message) < 0 || json_unpack(message, "{s:o}", "job", &job) < 0)
        flux_log(flux, LOG_WARNING, "a message from the job manager is malformed");
    else if (!strcmp(topic, TOPIC_JOB_BEGAN))
        ledger_open_job(ledger, message);
    else
        ledger_close_job(ledger, message, 0);
}

/* A leaky bucket, kept with the job as the time at which it will be empty. */
static bool admit_step(flux_t *flux, json_t *job)
{
    double now_s = flux_reactor_now(flux_get_reactor(flux));
    double empty_s = json_real_value(json_object_get(job, "empty_s"));
    empty_s = (empty_s > now_s ? empty_s : now_s) + 1.0 / STEP_MESSAGES_PER_S;
    if ((empty_s - now_s) * STEP_MESSAGES_PER_S > STEP_MESSAGES_AT_ONCE)
        return false;
    json_object_set_new(job, "empty_s", json_real(empty_s));
    return true;
}

static bool is_step_name(const char *text)
{
    size_t length = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+");
    return length > 0 && length < STEP_BYTES && !text[length];
}

static bool owns_process(uint32_t uid, pid_t pid)
{
    char path[ID_BYTES];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d", pid);
    return stat(path, &status) == 0 && status.st_uid == uid;
}

/* Returns 0 or an errno value. */
static int relay_step(struct ledger *ledger, const flux_msg_t *request)
{
    struct options options = {0};
    struct notice notice = {.options = &options};
    const char *topic;
    json_int_t id;
    json_t *wishes = NULL;
    uint32_t uid; /* by the kernel's word, which the broker has stamped on the request */
    flux_error_t error;
    if (flux_msg_get_userid(request, &uid) < 0 ||
        flux_request_unpack(request, &topic, "{s:I s:s s?s s?i s?o}", "id", &id, "step", &notice.step, "name",
                            &notice.step_name, "pid", &notice.pid, "options", &wishes) < 0 ||
        !is_step_name(notice.step))
        return EPROTO;
    json_t *job = ledger_find(ledger, id, uid);
    if (!job)
        return EPERM;
    if (!admit_step(ledger->flux, job))
        return EAGAIN;
    if (!request_read_object(&options, wishes, &error))
        return EINVAL;
    if (!owns_process(uid, notice.pid))
        notice.pid = 0;
    ledger_notify(ledger, job, strcmp(topic, TOPIC_STEP_BEGAN) ? STEP_ENDED : STEP_BEGAN, notice);
    return 0;
}

static void take_step(flux_t *flux, flux_msg_handler_t *handler, const flux_msg_t *request, void *ledger)
{
    (void)handler;
    int error = relay_step(ledger, request);
    if (error)
        flux_respond_error(flux, request, error, NULL);
    else
        flux_respond(flux, request, NULL);
}

static void call_roll(flux_reactor_t *reactor, flux_watcher_t *timer, int events, void *ledger)
{
    (void)reactor, (void)timer, (void)events;
    ledger_call_roll(ledger);
}

static void plan_roll_call(flux_t *flux, flux_msg_handler_t *handler, const flux_msg_t *event, void *ledger)
{
    (void)handler, (void)event, (void)ledger;
    flux_watcher_t *timer = flux_aux_get(flux, "earpy::roll-call");
    flux_watcher_stop(timer);
    flux_timer_watcher_reset(timer, ROLL_CALL_DELAY_S, 0);
    flux_watcher_start(timer);
}

/* From the [earpy] table. */
static bool configure(struct ledger *ledger, flux_error_t *error)
{
    const char *tmp_dir = DEFAULT_TMP_DIR, *level = flux_attr_get(ledger->flux, "instance-level");
    int trusts_banks = false;
    uint32_t rank;
    if (!level || strcmp(level, "0") || getenv("SLURM_JOB_ID")) {
        snprintf(error->text, sizeof error->text, "this instance is inside a job, which already has an account");
        return false;
    }
    if (flux_conf_unpack(flux_get_conf(ledger->flux), error, "{s?{s?s s?b !}}", "earpy", "tmp-dir", &tmp_dir,
                         "trust-banks", &trusts_banks) < 0)
        return false;
    ledger->trusts_banks = trusts_banks;
    const char *mark = strstr(tmp_dir, "%n");
    if (mark && flux_get_rank(ledger->flux, &rank) == 0)
        snprintf(ledger->tmp_dir, PATH_MAX, "%.*s%s%s", (int)(mark - tmp_dir), tmp_dir,
                 flux_get_hostbyrank(ledger->flux, rank), mark + 2);
    else
        snprintf(ledger->tmp_dir, PATH_MAX, "%s", tmp_dir);
    return true;
}

__attribute__((visibility("default"))) int mod_main(flux_t *flux, int count, char **words)
{
    (void)count, (void)words;
    /* With no role named, Flux itself refuses everybody but the instance's owner. */
    static const struct flux_msg_handler_spec table[] = {
        {FLUX_MSGTYPE_REQUEST, TOPIC_JOB_BEGAN, take_job, 0},
        {FLUX_MSGTYPE_REQUEST, TOPIC_JOB_ENDED, take_job, 0},
        {FLUX_MSGTYPE_EVENT, TOPIC_ROLL_CALL, plan_roll_call, 0},
        {FLUX_MSGTYPE_REQUEST, TOPIC_STEP_BEGAN, take_step, FLUX_ROLE_USER},
        {FLUX_MSGTYPE_REQUEST, TOPIC_STEP_ENDED, take_step, FLUX_ROLE_USER},
        FLUX_MSGHANDLER_TABLE_END,
    };
    struct ledger ledger = {.flux = flux};
    flux_error_t error;
    if (!configure(&ledger, &error)) {
        flux_log(flux, LOG_ERR, "%s", error.text);
        errno = EINVAL;
        return -1;
    }
    flux_msg_handler_t **handlers = NULL;
    flux_watcher_t *timer = flux_timer_watcher_create(flux_get_reactor(flux), 0, 0, call_roll, &ledger);
    ledger.jobs = json_object();
    bool has_run = timer && ledger.jobs && flux_aux_set(flux, "earpy::roll-call", timer, NULL) == 0 &&
                   flux_event_subscribe(flux, TOPIC_ROLL_CALL) == 0 &&
                   flux_msg_handler_addvec(flux, table, &ledger, &handlers) == 0 &&
                   flux_reactor_run(flux_get_reactor(flux), 0) >= 0;
    flux_msg_handler_delvec(handlers);
    flux_watcher_destroy(timer);
    json_decref(ledger.jobs);
    return has_run ? 0 : -1;
}
