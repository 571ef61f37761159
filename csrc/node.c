/* Joins the job's other processes on this node: hands out the shared memory, and starts the engine.
 *
 * Each rank sends its memory to two abstract sockets: the launcher's, if it is on this node, and the engine's.
 * The rank that binds the second is the leader and starts the engine. A message waits in its socket until it
 * is accepted, so no rank ever waits for Python. A process that reports its progress does as a rank does.
 * In a scheduler's step, the launcher's socket is the attendant's (scheduler/runtime.c).
 */

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "launch.h"
#include "shim.h"

#define CONNECT_ATTEMPTS 50
#define FAREWELL_TIMEOUT_MS 2000
#define MOST_ANCESTORS 64

struct hello {
    const char *folder; /* the job's, or NULL in a scheduler's step */
    int memory;
    bool is_rank; /* else the memory holds reports */
};

static struct earpy_segment *segment;
static char job[48];
static pid_t leader; /* this process, while it owes the engine a farewell */
static __typeof__(earpy_host_stop) *stop_embedded_engine;

static socklen_t name_socket(struct sockaddr_un *address, const char *role)
{
    struct utsname system;
    uname(&system);
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "earpy/%.24s/%.8s/%.64s", job, role, system.nodename);
    return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
}

static int open_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Returns -1 if another rank was first. */
static int listen_for_ranks(void)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(&address, "engine");
    int listener = open_socket();
    if (listener < 0 || (bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, SOMAXCONN) == 0))
        return listener;
    close(listener);
    return -1;
}

/* Anybody can bind an abstract name, so the peer must be our own user. `expected` waits out the moment
 * between the leader's bind and its listen.
 */
static int connect_to(const char *role, bool expected)
{
    struct sockaddr_un address;
    socklen_t length = name_socket(&address, role);
    int connection = open_socket();
    for (int attempt = 0; connection >= 0 && attempt < CONNECT_ATTEMPTS; attempt++) {
        if (connect(connection, (struct sockaddr *)&address, length) == 0) {
            struct ucred peer;
            socklen_t size = sizeof peer;
            if (getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid())
                return connection;
            break;
        }
        if (errno != EAGAIN && !expected)
            break;
        poll(NULL, 0, 1);
    }
    if (connection >= 0)
        close(connection);
    return -1;
}

/* Sends the memory, and the engine's socket too if there is one, then hangs up. */
static bool hand_over(int connection, const struct hello *hello, int listener)
{
    if (connection < 0)
        return false;
    int files[] = {hello->memory, listener};
    size_t bytes = (listener < 0 ? 1 : 2) * sizeof(int);
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof files)];
    } control = {.header = {.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(control.space + CMSG_LEN(0), files, bytes);
    char *word = hello->is_rank ? "hello" : "reports";
    struct iovec text = {.iov_base = word, .iov_len = strlen(word)};
    struct msghdr message = {
        .msg_iov = &text, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = CMSG_SPACE(bytes)};
    bool sent = sendmsg(connection, &message, MSG_NOSIGNAL) > 0;
    close(connection);
    return sent;
}

/* The engine hangs up once it has written its record. */
static void say_farewell(void)
{
    struct pollfd connection = {.fd = connect_to("engine", false), .events = POLLIN};
    if (connection.fd < 0)
        return;
    uint64_t deadline_ns = clock_now_ns() + FAREWELL_TIMEOUT_MS * NS_PER_MS;
    if (send(connection.fd, "farewell", 8, MSG_NOSIGNAL) > 0)
        while (poll(&connection, 1, 100) <= 0 && clock_now_ns() < deadline_ns)
            ;
    close(connection.fd);
}

void node_leave(void)
{
    if (leader != getpid())
        return;
    leader = 0;
    int program_errno = errno;
    if (stop_embedded_engine)
        stop_embedded_engine(say_farewell);
    else
        say_farewell();
    errno = program_errno;
}

static bool mpi_has_ended(void)
{
    return __atomic_load_n(&segment->ended_ns, __ATOMIC_RELAXED) != 0;
}

static bool should_embed(const struct launch *launch, bool launcher_is_here)
{
    if (strcmp(launch->mode, "helper") == 0 || !*launch->libpython || symbols_find_anywhere("Py_IsInitialized"))
        return false;
    /* Starting Python on a full node stalls a rank, and so the job; the launcher's Python is already up. */
    bool node_is_full = segment->node_ranks >= parse_number(launch->cpus);
    return strcmp(launch->mode, "embedded") == 0 || !(launcher_is_here && node_is_full);
}

static bool embed(const struct launch *launch, int listener, bool launcher_is_here)
{
    __typeof__(dlopen) *open_library = symbols_find_anywhere("dlopen");
    __typeof__(dlsym) *find = symbols_find_anywhere("dlsym");
    void *host = open_library && find ? open_library(launch->host, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (!host)
        return false;
    static struct embedding embedding;
    embedding = (struct embedding){launch, listener, !launcher_is_here, mpi_has_ended, launch_isolate, launch_helper};
    __typeof__(earpy_host_start) *start = find(host, "earpy_host_start");
    if (!start(&embedding))
        return false;
    stop_embedded_engine = find(host, "earpy_host_stop");
    return true;
}

static void lead(const struct hello *hello, int listener, int launcher)
{
    const struct launch *launch = hello->folder ? launch_read(hello->folder) : NULL;
    bool launcher_is_here = launcher >= 0;
    stop_embedded_engine = NULL; /* one that has ended, or that ran in the process that forked this one */
    bool embedded =
        launch && hello->is_rank && should_embed(launch, launcher_is_here) && embed(launch, listener, launcher_is_here);
    if (hand_over(launcher, hello, embedded ? -1 : listener) && !embedded)
        return; /* the launcher runs the helper, and outlives us */
    if (!launch)
        return;
    if (!embedded)
        launch_helper(launch, listener);
    /* A scheduler may kill the helper as soon as the ranks have gone, so it writes its record before. */
    leader = getpid();
    atexit(node_leave);
}

static int32_t parse_leading_number(const char *text)
{
    char digits[12];
    snprintf(digits, sizeof digits, "%.*s", (int)strspn(text, "0123456789"), text);
    return parse_number(digits);
}

static pid_t parent_of(pid_t process)
{
    char text[256];
    snprintf(text, sizeof text, "/proc/%d/stat", process);
    int file = open(text, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    ssize_t length = read(file, text, sizeof text - 1);
    close(file);
    text[length > 0 ? length : 0] = '\0';
    char *after_name = strrchr(text, ')');
    return after_name && strlen(after_name) > 4 ? parse_leading_number(after_name + 4) : 0; /* past ") S " */
}

static int connect_to_step(pid_t parent)
{
    snprintf(job, sizeof job, "step-%d", parent);
    return connect_to("launcher", false);
}

/* Our ancestors say which step we are in, since mpirun copies the variable from the step that it ran in. The
 * variable serves a process that has left its parents, or cannot see them.
 */
static int find_attendant(const char *step)
{
    pid_t ancestor = getppid();
    for (int count = 0; ancestor > 0 && count < MOST_ANCESTORS; count++, ancestor = parent_of(ancestor)) {
        int attendant = connect_to_step(ancestor);
        if (attendant >= 0)
            return attendant;
    }
    return connect_to_step(parse_leading_number(step));
}

/* Returns the shared memory, or NULL outside a job. */
static void *join(bool is_rank)
{
    struct hello hello = {.folder = getenv("EARPY_JOB"), .is_rank = is_rank};
    const char *step = hello.folder ? NULL : getenv("EARPY_STEP");
    if (!step && !(hello.folder && strrchr(hello.folder, '/')))
        return NULL;
    if (!step && !*job)
        snprintf(job, sizeof job, "%s", strrchr(hello.folder, '/') + 1);
    int program_errno = errno;
    int launcher = step ? find_attendant(step) : -1;
    void *shared;
    if (step && launcher < 0)
        shared = NULL;
    else if (is_rank)
        shared = segment = memory_create_segment(&hello.memory);
    else
        shared = memory_create_reports(&hello.memory);
    if (shared) {
        int listener = listen_for_ranks();
        hand_over(connect_to("engine", true), &hello, -1);
        if (!step)
            launcher = connect_to("launcher", false);
        if (listener >= 0) {
            lead(&hello, listener, launcher);
            close(listener);
        } else {
            hand_over(launcher, &hello, -1);
        }
        close(hello.memory);
    } else if (launcher >= 0) {
        close(launcher);
    }
    errno = program_errno;
    return shared;
}

struct earpy_segment *node_join(void)
{
    return join(true);
}

struct earpy_reports *node_join_to_report(void)
{
    return join(false);
}
