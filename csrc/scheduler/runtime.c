/* Binds a step's sockets, and leaves a small process with them that starts Python only if the step lasts.
 *
 * Ranks find the first socket by their ancestors (csrc/node.c), and their messages wait in it. A connection to the
 * second ends the step. earpy/runtime/attendant.py is the other side.
 */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE 1
#endif

#include "runtime.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PYTHON_AFTER_MS 1000 /* for a step that has shown no MPI */
#define STOP_PATIENCE_MS 5000
#define CLOSE_RANGE_CALL 436 /* the same on every architecture; older headers lack it */
#define ASAN_SETTING "verify_asan_link_order=0" /* AddressSanitizer otherwise refuses to start behind a preload */

enum { RANKS = 3, STOP, STARTING }; /* the attendant's descriptors; it closes the last once it is up */

struct attendant {
    const char *const *arguments;
    char **environment;
    const char *directory;
    int ranks, stop;
    int delay_ms;
    bool owes_output; /* however short the step is */
};

static const char *variable(char *const *environment, const char *prefix, const char *name)
{
    size_t prefix_length = strlen(prefix), length = strlen(name);
    for (; environment && *environment; environment++) {
        const char *entry = *environment;
        if (!strncmp(entry, prefix, prefix_length) && !strncmp(entry + prefix_length, name, length) &&
            entry[prefix_length + length] == '=')
            return entry + prefix_length + length + 1;
    }
    return "";
}

static bool has_option(char *const *environment, const char *name)
{
    static const char *const prefixes[] = {"", "SCHED_", "SLURM_", "OAR_", "PBS_"};
    for (size_t i = 0; i < sizeof prefixes / sizeof *prefixes; i++) {
        const char *value = variable(environment, prefixes[i], name);
        if (*value)
            return strcmp(value, "0") != 0;
    }
    return false;
}

static int open_socket(struct sockaddr_un *address, socklen_t *length, pid_t parent, const char *role)
{
    struct utsname system;
    uname(&system);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "earpy/step-%d/%.8s/%.64s", (int)parent, role,
             system.nodename);
    *length = offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

static void close_keeping_errno(int descriptor)
{
    int saved = errno;
    if (descriptor >= 0)
        close(descriptor);
    errno = saved;
}

static int listen_as(pid_t parent, const char *role)
{
    struct sockaddr_un address;
    socklen_t length;
    int listener = open_socket(&address, &length, parent, role);
    if (listener >= 0 && bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    close_keeping_errno(listener);
    return -1;
}

/* Runs none of the scheduler's fork handlers, and with no `exit_signal` its wait() does not see the child. */
static pid_t bare_fork(int exit_signal)
{
    return syscall(SYS_clone, exit_signal, 0, 0, 0, 0);
}

/* One of the tasks' pipes, kept open, would hang the step. */
static void keep_only_sockets(const struct attendant *attendant)
{
    int ranks = fcntl(attendant->ranks, F_DUPFD, STARTING), stop = fcntl(attendant->stop, F_DUPFD, STARTING);
    if (dup2(ranks, RANKS) < 0 || dup2(stop, STOP) < 0)
        _exit(1);
    struct rlimit limit;
    if (syscall(CLOSE_RANGE_CALL, STARTING, UINT_MAX, 0) != 0 && getrlimit(RLIMIT_NOFILE, &limit) == 0)
        for (rlim_t descriptor = STARTING; descriptor < limit.rlim_cur; descriptor++)
            close(descriptor);
    for (int descriptor = 0; descriptor < RANKS; descriptor++) {
        close(descriptor);
        if (open("/dev/null", O_RDWR) != descriptor)
            _exit(1);
    }
}

static bool is_readable(int descriptor)
{
    return poll(&(struct pollfd){.fd = descriptor, .events = POLLIN}, 1, 0) > 0;
}

static long long monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* Anybody can bind an abstract name, or connect to one. */
static bool has_peer(int connection, uid_t one, uid_t other)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && (peer.uid == one || peer.uid == other);
}

/* Waits until `event` is readable, and says whether the step ended before that with nothing for Python to do. */
static bool ends_before(int event, int timeout_ms, const struct attendant *attendant)
{
    long long deadline_ms = monotonic_ms() + timeout_ms;
    for (long long left_ms; (left_ms = deadline_ms - monotonic_ms()) > 0;) {
        poll((struct pollfd[]){{.fd = event, .events = POLLIN}, {.fd = STOP, .events = POLLIN}}, 2, left_ms);
        if (!is_readable(STOP) || is_readable(event) || is_readable(RANKS) || attendant->owes_output)
            return false;
        int connection = accept(STOP, NULL, NULL);
        if (has_peer(connection, 0, geteuid()))
            return true;
        close_keeping_errno(connection);
    }
    return false;
}

/* The caller may have had other threads, so only system calls are safe here. Signals stay blocked, in Python too:
 * a scheduler sends the job's to all of its processes.
 */
static _Noreturn void wait_and_start_python(const struct attendant *attendant)
{
    setsid();
    keep_only_sockets(attendant);
    cpu_set_t everywhere; /* leaves the task's core; the kernel keeps us inside the job's cpuset */
    memset(&everywhere, 0xff, sizeof everywhere);
    sched_setaffinity(0, sizeof everywhere, &everywhere);

    int starting[2];
    if (ends_before(RANKS, attendant->delay_ms, attendant) || pipe(starting) != 0)
        _exit(0);
    pid_t python = bare_fork(SIGCHLD);
    if (python == 0) {
        dup2(starting[1], STARTING);
        close(starting[1]);
        if (!attendant->directory || chdir(attendant->directory) == 0 || chdir("/") == 0)
            execve(attendant->arguments[0], (char *const *)attendant->arguments, attendant->environment);
        _exit(127);
    }
    close(starting[1]);
    if (python > 0 && ends_before(starting[0], INT_MAX, attendant))
        kill(python, SIGKILL);
    _exit(0);
}

/* Through a go-between, so that the attendant is no task's child. */
static int detach(const struct attendant *attendant)
{
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    pid_t between = bare_fork(0);
    if (between == 0) {
        prctl(PR_SET_DUMPABLE, 0); /* our memory is a copy of the scheduler's, which the user may not read */
        pid_t waiter = bare_fork(SIGCHLD);
        if (waiter == 0)
            wait_and_start_python(attendant);
        _exit(waiter < 0 ? errno : 0);
    }
    int status = 0, error = between < 0 ? errno : 0;
    if (between > 0 && waitpid(between, &status, __WCLONE) > 0 && WIFEXITED(status))
        error = WEXITSTATUS(status);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return error;
}

/* The job's, without what would load the job's libraries into our Python. */
static char **environment_for_python(char *const *environment)
{
    size_t count = 0, kept = 0;
    while (environment && environment[count])
        count++;
    char **chosen = calloc(count + 1, sizeof *chosen);
    for (size_t i = 0; chosen && i < count; i++)
        if (strncmp(environment[i], "LD_", 3) != 0)
            chosen[kept++] = environment[i];
    return chosen;
}

static int start_attendant(const struct earpy_runtime_step *step, const char *name)
{
    char started_s[32], application[16], title[257];
    snprintf(title, sizeof title, "%s", step->title ? step->title : "");
    snprintf(application, sizeof application, "%u", step->first_application);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(started_s, sizeof started_s, "%lld.%06ld", (long long)now.tv_sec, now.tv_nsec / 1000);
    const char *arguments[] = {step->python, "-I", "-m", "earpy.cli.attendant", name, started_s, application,
                               step->group ? step->group : "", step->node ? step->node : "",
                               step->config ? step->config : "", title, NULL};
    char *const *given = step->environment;
    bool owes_output = has_option(given, "EAR_VERBOSE") || has_option(given, "EAR_USER_DB_PATHNAME") ||
                       has_option(given, "EAR_REPORT_ADD") || has_option(given, "EAR_TRACE_PLUGIN");
    struct attendant attendant = {
        .arguments = arguments,
        .directory = step->directory,
        .ranks = listen_as(step->parent, "launcher"),
        .delay_ms = owes_output || has_option(given, "EAR_FREQUENCY") ? 0 : PYTHON_AFTER_MS,
        .owes_output = owes_output,
    };
    if (attendant.ranks < 0)
        return errno == EADDRINUSE ? 0 : errno; /* another task was first */
    attendant.stop = listen_as(step->parent, "stop");
    attendant.environment = attendant.stop < 0 ? NULL : environment_for_python(given);
    int error = attendant.environment ? detach(&attendant) : errno;
    free(attendant.environment);
    close_keeping_errno(attendant.stop);
    close_keeping_errno(attendant.ranks);
    return error;
}

/* A copy of the list, with `first`, if any, in front, and with `entry` nowhere else. NULL without memory. */
static char *rebuilt(const char *list, const char *separators, const char *entry, const char *first)
{
    char *copy = malloc(strlen(list) + strlen(first) + 2);
    char *end = copy ? stpcpy(copy, first) : NULL;
    for (size_t length; copy && *(list += strspn(list, separators)); list += length) {
        length = strcspn(list, separators);
        if (length == strlen(entry) && !strncmp(list, entry, length))
            continue;
        if (end > copy)
            *end++ = ':';
        end = mempcpy(end, list, length);
        *end = '\0';
    }
    return copy;
}

/* Unless it has ended, as when a job was submitted from within it. */
static bool is_under_earpy_run(char *const *environment)
{
    const char *folder = variable(environment, "", "EARPY_JOB");
    return !strcmp(folder, "off") || (*folder && access(folder, F_OK) == 0);
}

int earpy_runtime_start(const struct earpy_runtime_step *step, earpy_runtime_setter *set, void *context)
{
    uid_t real, effective, saved;
    if (getresuid(&real, &effective, &saved) != 0 || real != effective || saved != effective)
        return EPERM; /* the attendant runs the user's own policies */
    if (is_under_earpy_run(step->environment))
        return 0;
    char name[192];
    snprintf(name, sizeof name, "%d:%.16s:%.64s:%.64s", (int)step->parent, step->scheduler, step->job, step->step);
    /* The loader would complain on the job's standard error of a shim that is missing, and cannot quote a name. */
    int error = strpbrk(step->shim, " :") ? EINVAL : access(step->shim, R_OK) != 0 ? errno : 0;
    if (error || (error = start_attendant(step, name))) {
        earpy_runtime_leave_out(step, set, context);
        return error;
    }
    char *preload = rebuilt(variable(step->environment, "", "LD_PRELOAD"), " :", step->shim, step->shim);
    char *sanitizer = rebuilt(variable(step->environment, "", "ASAN_OPTIONS"), ":", ASAN_SETTING, ASAN_SETTING);
    bool has_stale_job = *variable(step->environment, "", "EARPY_JOB");
    error = preload && sanitizer ? 0 : ENOMEM;
    if (!error) {
        set(context, "LD_PRELOAD", preload);
        set(context, "ASAN_OPTIONS", sanitizer);
        set(context, "EARPY_STEP", name);
        if (has_stale_job)
            set(context, "EARPY_JOB", NULL);
    }
    free(preload);
    free(sanitizer);
    return error;
}

void earpy_runtime_leave_out(const struct earpy_runtime_step *step, earpy_runtime_setter *set, void *context)
{
    if (!*variable(step->environment, "", "EARPY_STEP"))
        return;
    char *preload = NULL;
    if (!is_under_earpy_run(step->environment))
        preload = rebuilt(variable(step->environment, "", "LD_PRELOAD"), " :", step->shim, "");
    if (preload)
        set(context, "LD_PRELOAD", *preload ? preload : NULL);
    set(context, "EARPY_STEP", NULL);
    free(preload);
}

/* The attendant answers once it has made its record, or hangs up. Returns the length of the answer. */
static ssize_t await_answer(int connection, char *text, size_t size)
{
    long long deadline_ms = monotonic_ms() + STOP_PATIENCE_MS;
    for (long long left_ms; (left_ms = deadline_ms - monotonic_ms()) > 0;)
        if (poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, left_ms) > 0)
            return recv(connection, text, size, 0);
    return 0;
}

void earpy_runtime_stop(pid_t parent, uid_t uid, char summary[EARPY_RUNTIME_SUMMARY_BYTES])
{
    struct sockaddr_un address;
    socklen_t length;
    ssize_t received = 0;
    int connection = open_socket(&address, &length, parent, "stop");
    if (connection >= 0 && connect(connection, (struct sockaddr *)&address, length) == 0 && has_peer(connection, uid, uid))
        received = await_answer(connection, summary, summary ? EARPY_RUNTIME_SUMMARY_BYTES - 1 : 0);
    close_keeping_errno(connection);
    if (!summary)
        return;
    summary[received > 0 ? received : 0] = '\0';
    for (unsigned char *next = (unsigned char *)summary; *next; next++) /* the user's text may reach root's log */
        if ((*next < ' ' && *next != '\n') || *next == 0x7f)
            *next = ' ';
}
