#include "message.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "encoding.h"

#define SOCKET_NAME "earpy.sock"
#define INBOX_NAME "inbox"
#define PATIENCE_MS 200
#define PATIENCE_WHEN_BEHIND_MS 20 /* a launch sends several notices, and must not wait long for each */
/* The inbox is in memory on most nodes. Steps give way first, as a job's energy is complete without them. */
#define MOST_WAITING_FOR_STEP 10000
#define MOST_WAITING_FOR_JOB 20000

static _Thread_local char problem[512];

static const char *complain(const char *what, const char *detail)
{
    snprintf(problem, sizeof problem, "%s: %.400s", what, detail);
    return problem;
}

static void release(int descriptor)
{
    int cause = errno;
    if (descriptor >= 0)
        close(descriptor);
    errno = cause;
}

/* Makes it if the daemon has never run. A symbolic link could send root's files anywhere. */
static int open_folder(int parent, const char *path, mode_t mode)
{
    bool is_new = mkdirat(parent, path, mode) == 0;
    int folder = openat(parent, path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (is_new)
        fchmod(folder, mode); /* the umask may be the job's */
    return folder;
}

static int count_waiting(int folder)
{
    int inbox = openat(folder, INBOX_NAME, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), count = 0;
    DIR *listing = inbox < 0 ? NULL : fdopendir(inbox);
    if (!listing) {
        release(inbox);
        return 0;
    }
    for (struct dirent *entry; count < MOST_WAITING_FOR_JOB && (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}

static long long monotonic_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

/* Returns whether the daemon answered in time. */
static bool ask(int folder, const char *text, int patience_ms, char *answer, size_t answer_size)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX}; /* by descriptor, which is short however long TmpDir is */
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/" SOCKET_NAME, folder);
    struct pollfd daemon = {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), POLLIN, 0};
    ssize_t length = 0;
    if (connect(daemon.fd, (struct sockaddr *)&address, sizeof address) == 0 &&
        send(daemon.fd, text, strlen(text), MSG_NOSIGNAL) > 0) {
        long long deadline_ms = monotonic_ms() + patience_ms;
        while (patience_ms > 0 && poll(&daemon, 1, patience_ms) < 0 && errno == EINTR)
            patience_ms = deadline_ms - monotonic_ms();
        length = recv(daemon.fd, answer, answer_size - 1, 0);
    }
    release(daemon.fd);
    answer[length > 0 ? length : 0] = '\0';
    return length > 0;
}

/* Under a name that sorts by time, and that appears only once the file is whole. */
static bool leave(int folder, const char *text, struct timespec now)
{
    char draft[64];
    snprintf(draft, sizeof draft, ".%011lld%09ld-%d.json", (long long)now.tv_sec, now.tv_nsec, getpid());
    int inbox = open_folder(folder, INBOX_NAME, 0700);
    int file = inbox < 0 ? -1 : openat(inbox, draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    bool is_left = false;
    if (file >= 0) {
        errno = ENOSPC; /* if the write is short */
        is_left = fchmod(file, 0644) == 0 && write(file, text, strlen(text)) == (ssize_t)strlen(text) &&
                  renameat(inbox, draft, inbox, draft + 1) == 0;
        int cause = errno;
        if (!is_left)
            unlinkat(inbox, draft, 0);
        errno = cause;
    }
    release(file);
    release(inbox);
    return is_left;
}

static const char *deliver(int folder, const char *text, struct timespec now, int most_waiting)
{
    char answer[400];
    int waiting = count_waiting(folder);
    if (ask(folder, text, waiting ? PATIENCE_WHEN_BEHIND_MS : PATIENCE_MS, answer, sizeof answer))
        return strstr(answer, "\"type\":\"Noted\"") ? NULL : complain("the daemon refused a notice", answer);
    if (waiting >= most_waiting)
        return "the daemon does not answer, and its inbox is full";
    if (!leave(folder, text, now))
        return complain("the daemon does not answer, and its inbox cannot be written", strerror(errno));
    return NULL;
}

const char *message_send(const char *tmp_dir, enum notice_kind kind, const struct notice *notice)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int folder = open_folder(AT_FDCWD, tmp_dir, 0755);
    char *text = folder < 0 ? NULL : notice_encode(kind, notice, now);
    int most_waiting = kind == JOB_BEGAN || kind == JOB_ENDED ? MOST_WAITING_FOR_JOB : MOST_WAITING_FOR_STEP;
    const char *outcome = text ? deliver(folder, text, now, most_waiting) : complain(tmp_dir, strerror(errno));
    free(text);
    release(folder);
    return outcome;
}
