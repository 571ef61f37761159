/* Makes the memory that a process shares with its engine, and notes in it the process's place in the job. */

#include <fcntl.h>
#include <linux/memfd.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim.h"

#define LONG_RING (1u << 18) /* two and a half periods of 100,000 calls */
#define SHORT_RING (1u << 15)

#define RANK_NAMES "PMIX_RANK\0PMI_RANK\0PALS_RANKID\0MV2_COMM_WORLD_RANK\0FLUX_TASK_RANK\0SLURM_PROCID\0"
#define WORLD_RANKS_NAMES "OMPI_COMM_WORLD_SIZE\0PMI_SIZE\0MV2_COMM_WORLD_SIZE\0FLUX_JOB_SIZE\0SLURM_STEP_NUM_TASKS\0"
#define NODE_RANKS_NAMES "OMPI_COMM_WORLD_LOCAL_SIZE\0MPI_LOCALNRANKS\0PALS_LOCAL_SIZE\0MV2_COMM_WORLD_LOCAL_SIZE\0"
#define NODES_NAMES "FLUX_JOB_NNODES\0SLURM_STEP_NUM_NODES\0"

int32_t parse_number(const char *text)
{
    int32_t number = 0;
    if (!text || !*text)
        return -1;
    for (; *text >= '0' && *text <= '9' && number < INT32_MAX / 10; text++)
        number = number * 10 + (*text - '0');
    return *text ? -1 : number;
}

/* The first that is set among names separated by NUL. */
static int32_t number_from_environment(const char *names)
{
    int32_t number = -1;
    for (; *names && number < 0; names += strlen(names) + 1)
        number = parse_number(getenv(names));
    return number;
}

/* Preallocated and sealed, so that neither a full disk nor another process can make a write to it fault. */
static void *create_memory(size_t bytes, int *memory)
{
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < bytes)
        return NULL; /* growing the file would raise SIGXFSZ */
    *memory = syscall(SYS_memfd_create, "earpy", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*memory < 0)
        return NULL;
    void *address = MAP_FAILED;
    if (posix_fallocate(*memory, 0, bytes) == 0 &&
        fcntl(*memory, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        address = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, *memory, 0);
    if (address != MAP_FAILED)
        return address;
    close(*memory);
    return NULL;
}

struct earpy_segment *memory_create_segment(int *memory)
{
    /* The engine watches a node's first rank, so the others can do with a short history. */
    int32_t place = number_from_environment("OMPI_COMM_WORLD_LOCAL_RANK\0MPI_LOCALRANKID\0PALS_LOCAL_RANKID\0"
                                            "MV2_COMM_WORLD_LOCAL_RANK\0FLUX_TASK_LOCAL_ID\0SLURM_LOCALID\0");
    uint32_t ring_length = place > 0 ? SHORT_RING : LONG_RING;
    struct earpy_segment *segment = create_memory(sizeof *segment + ring_length * sizeof *segment->ring, memory);
    if (!segment)
        return NULL;
    segment->layout = EARPY_LAYOUT;
    segment->ring_length = ring_length;
    segment->rank = number_from_environment(RANK_NAMES);
    segment->world_ranks = number_from_environment(WORLD_RANKS_NAMES);
    segment->node_ranks = number_from_environment(NODE_RANKS_NAMES);
    segment->nodes = number_from_environment(NODES_NAMES);
    segment->started_ns = clock_now_ns();
    return segment;
}

struct earpy_reports *memory_create_reports(int *memory)
{
    struct earpy_reports *reports = create_memory(sizeof *reports, memory);
    if (!reports)
        return NULL;
    reports->layout = EARPY_LAYOUT;
    reports->nodes = number_from_environment(NODES_NAMES);
    /* torchrun's names come first, as srun or mpirun may have started just one torchrun on each node; but not if
     * each of those stands alone.
     */
    int32_t workers = number_from_environment("WORLD_SIZE\0"), here = number_from_environment("LOCAL_WORLD_SIZE\0");
    bool is_torchrun = workers > 0 && here > 0 && (workers > here || reports->nodes <= 1);
    reports->rank = number_from_environment(workers > 0 ? "RANK\0" RANK_NAMES : RANK_NAMES);
    reports->world_ranks = is_torchrun ? workers : number_from_environment(WORLD_RANKS_NAMES "WORLD_SIZE\0");
    reports->node_ranks = is_torchrun ? here : number_from_environment(NODE_RANKS_NAMES);
    reports->started_ns = clock_now_ns();
    return reports;
}
