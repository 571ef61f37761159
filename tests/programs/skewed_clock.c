/* A preload that sets a process's wall clock ahead by CLOCK_SKEW_MS. No namespace can. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long skew_ns;

__attribute__((constructor)) static void read_skew(void)
{
    const char *skew_ms = getenv("CLOCK_SKEW_MS");
    skew_ns = skew_ms ? atol(skew_ms) * 1000000 : 0;
}

int clock_gettime(clockid_t clock, struct timespec *now)
{
    int status = syscall(SYS_clock_gettime, clock, now);
    if (status == 0 && clock == CLOCK_REALTIME) {
        now->tv_sec += (now->tv_nsec + skew_ns) / 1000000000;
        now->tv_nsec = (now->tv_nsec + skew_ns) % 1000000000;
    }
    return status;
}
