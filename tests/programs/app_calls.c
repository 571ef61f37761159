/* Uses the application API in the way that its argument names. Also compiles as C++. */

#include <errno.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <earpy.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static void steps(int count)
{
    for (int i = 0; i < count; i++) {
        usleep(2000);
        earpy_progress(64);
    }
}

static void *hammer(void *unused)
{
    for (int i = 0; i < 50000; i++) {
        earpy_phase("shared");
        earpy_progress(1);
    }
    return unused;
}

static void threads(void)
{
    pthread_t each[4];
    for (int i = 0; i < 4; i++)
        pthread_create(&each[i], NULL, hammer, NULL);
    for (int i = 0; i < 4; i++)
        pthread_join(each[i], NULL);
}

/* More workers than an engine holds on to. */
static void forks(void)
{
    earpy_phase("map");
    steps(5);
    for (int worker = 0; worker < 80; worker++) {
        if (fork() == 0) {
            steps(2);
            _exit(0);
        }
        if (worker % 4 == 3)
            while (wait(NULL) > 0)
                ;
    }
}

static void nonsense(void)
{
    const double amounts[] = {NAN, INFINITY, -1, 1e308, 5e-324, 0, -0.0};
    feenableexcept(FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW);
    for (unsigned i = 0; i < sizeof amounts / sizeof *amounts; i++)
        earpy_progress(amounts[i]);
    fedisableexcept(FE_ALL_EXCEPT);
    earpy_needs(~0u);
    char name[500];
    for (int i = 0; i < 100; i++) {
        snprintf(name, sizeof name, "%d\xff%400s", i, "");
        earpy_phase(name);
    }
    earpy_phase(NULL);
    steps(10);
}

#ifdef WITH_MPI
static void mpi(int reports_first)
{
    if (reports_first)
        earpy_phase("setup");
    MPI_Init(NULL, NULL);
    earpy_phase("solve");
    earpy_needs(EARPY_MEMORY | EARPY_NETWORK);
    for (int step = 0; step < 100; step++) {
        steps(3);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Finalize();
    earpy_phase("output");
    steps(7);
}
#endif

int main(int count, char **words)
{
    const char *way = count > 1 ? words[1] : "steps";
    if (!strcmp(way, "threads"))
        threads();
    if (!strcmp(way, "forks"))
        forks();
    if (!strcmp(way, "nonsense"))
        nonsense();
#ifdef WITH_MPI
    mpi(!strcmp(way, "early"));
#endif
    if (!strcmp(way, "steps") || !strcmp(way, "killed")) {
        errno = EDOM;
        earpy_needs(EARPY_CPU);
        if (errno != EDOM)
            return 1;
        steps(25);
    }
    if (!strcmp(way, "killed"))
        raise(SIGKILL);
    puts("done");
    return 0;
}
