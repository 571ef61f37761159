/* unequal_steps SECONDS SYSFS STEP_MS:COMPUTE_SHARE...: one pair for each rank, whose speed follows its own simulated
 * node's clock. Ranks sleep, so that many fit on few cores. It prints the steps, the time that the slowest rank of each
 * took over what it would have at the top clock, and how far apart the ranks' wall clocks are.
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { TAKEN, AT_TOP_CLOCK, STOP, WALL_AHEAD, WALL_BEHIND, FIGURES };

static double read_khz(const char *sysfs, const char *name)
{
    char path[4096];
    double khz = 0;
    snprintf(path, sizeof path, "%s/devices/system/cpu/cpufreq/policy%d/%s", sysfs, sched_getcpu(), name);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%lf", &khz) != 1)
        abort();
    fclose(file);
    return khz;
}

static double seconds_by(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void sleep_until_done(MPI_Request *request)
{
    int is_done = 0;
    while (MPI_Test(request, &is_done, MPI_STATUS_IGNORE), !is_done)
        usleep(200);
}

int main(int count, char **arguments)
{
    MPI_Init(&count, &arguments);
    int rank, steps = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    double step_ms, compute_share, taken_ms = 0, at_top_clock_ms = 0, figures[FIGURES] = {0};
    if (sscanf(arguments[3 + rank], "%lf:%lf", &step_ms, &compute_share) != 2)
        abort();
    double end_s = seconds_by(CLOCK_MONOTONIC) + atof(arguments[1]);
    while (!figures[STOP]) {
        double ratio = read_khz(arguments[2], "cpuinfo_max_freq") / read_khz(arguments[2], "scaling_cur_freq");
        figures[AT_TOP_CLOCK] = step_ms;
        figures[TAKEN] = step_ms * (1 + compute_share * (ratio - 1));
        usleep(figures[TAKEN] * 1000);
        figures[STOP] = seconds_by(CLOCK_MONOTONIC) > end_s;
        figures[WALL_AHEAD] = seconds_by(CLOCK_REALTIME) - seconds_by(CLOCK_MONOTONIC);
        figures[WALL_BEHIND] = -figures[WALL_AHEAD];
        MPI_Request barrier; /* no rank has the figures before all have given theirs */
        MPI_Iallreduce(MPI_IN_PLACE, figures, FIGURES, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD, &barrier);
        sleep_until_done(&barrier);
        taken_ms += figures[TAKEN], at_top_clock_ms += figures[AT_TOP_CLOCK], steps++;
    }
    if (rank == 0)
        printf("%d %f %f\n", steps, taken_ms / at_top_clock_ms - 1, figures[WALL_AHEAD] + figures[WALL_BEHIND]);
    MPI_Finalize();
    return 0;
}
