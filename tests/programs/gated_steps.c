/* gated_steps FILE: a time loop that no clock speeds up, until the file exists. */
#include <mpi.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    MPI_Init(&count, &arguments);
    for (int stop = 0; !stop;) {
        usleep(20000);
        stop = access(arguments[1], F_OK) == 0;
        MPI_Barrier(MPI_COMM_WORLD);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    }
    MPI_Finalize();
    return 0;
}
