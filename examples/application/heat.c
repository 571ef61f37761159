/* Heat spreads along a rod, with no MPI. Now and then the state is saved. */

#include <stdio.h>

#include <earpy.h>

enum { CELLS = 1 << 18, STEPS = 3000, STEPS_A_CHECKPOINT = 1000 };

static double rod[2][CELLS];

int main(void)
{
    FILE *checkpoint = tmpfile();
    if (!checkpoint)
        return 1;
    rod[0][CELLS / 2] = 1000;
    for (int step = 1; step <= STEPS; step++) {
        double *before = rod[(step + 1) % 2], *after = rod[step % 2];
        earpy_phase("solve");
        earpy_needs(EARPY_MEMORY);
        for (int i = 1; i < CELLS - 1; i++)
            after[i] = before[i] + 0.25 * (before[i - 1] - 2 * before[i] + before[i + 1]);
        earpy_progress(1);

        if (step % STEPS_A_CHECKPOINT == 0) {
            earpy_phase("checkpoint");
            earpy_needs(EARPY_IO);
            fwrite(after, sizeof *after, CELLS, checkpoint);
        }
    }
    printf("%.3f in the middle\n", rod[STEPS % 2][CELLS / 2]);
    return fclose(checkpoint);
}
