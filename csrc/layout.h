/* The memory that a rank shares with its engine. The build gives this file to cffi too, so it holds
 * declarations alone. EARPY_CALLS and EARPY_LAYOUT come from the generator. Times are CLOCK_MONOTONIC.
 */

#define EARPY_TRANSITIONS 4096
#define EARPY_STAMPS 8192
#define EARPY_MILESTONES 1024
#define EARPY_EVENTS_PER_MILESTONE 256
#define EARPY_POLL_BIT 0x8000
#define EARPY_PHASES 64
#define EARPY_NAME_BYTES 64
#define EARPY_BAD_AMOUNT 1
#define EARPY_BAD_RESOURCE 2
#define EARPY_TOO_MANY_PHASES 4

/* One call site reached from another. Its count runs from the start of MPI, so whichever transition the
 * engine later takes as the mark of a time step, the steps so far have already been counted.
 */
struct earpy_transition {
    uint32_t key; /* 0 while the slot is free */
    uint32_t site;
    uint64_t count;
    uint64_t stamp_ns;    /* when it was last timed */
    uint32_t stamp_count; /* the low bits of count at that time */
    uint16_t countdown;   /* calls until it is timed again */
    uint16_t call;        /* with EARPY_POLL_BIT, the slot counts attempts, which are not events */
};

struct earpy_stamp {
    uint64_t position; /* of an event */
    uint64_t time_ns;  /* when its call began */
};

struct earpy_segment {
    uint32_t layout;
    uint32_t ring_length; /* a power of two */

    /* What the MPI launcher's environment says; -1 where it is silent. */
    int32_t rank;
    int32_t world_ranks;
    int32_t node_ranks;
    int32_t nodes;

    uint64_t started_ns;
    uint64_t ended_ns;        /* 0 until MPI is finalised */
    uint64_t mpi_ns;          /* in finished calls, scaled up where only a sample was timed */
    uint64_t call_started_ns; /* of a timed call that has not returned, else 0 */
    uint64_t position;        /* events so far; the next one goes to ring[position % ring_length] */
    uint64_t stamps_written;

    uint64_t calls[EARPY_CALLS];        /* by the thread that started MPI */
    uint64_t thread_calls[EARPY_CALLS]; /* by all other threads */

    struct earpy_transition transitions[EARPY_TRANSITIONS];
    struct earpy_stamp stamps[EARPY_STAMPS];         /* the latest timed events */
    struct earpy_stamp milestones[EARPY_MILESTONES]; /* fewer, reaching as far back as the ring */
    uint16_t ring[];                                 /* each event's index in transitions */
};

/* What a process has reported of one phase. A visit is a stay in the phase during which it made progress. */
struct earpy_phase {
    uint64_t begun; /* reports of progress; the fields below agree with each other while it equals count */
    uint64_t count;
    double amount;
    uint64_t first_ns;
    uint64_t last_ns;
    uint64_t visits;
    uint64_t away_ns;      /* from the last report of each visit to the first of the next */
    uint64_t visit_ns;     /* the first report of the latest visit, */
    uint64_t visit_count;  /* and its number */
    uint32_t has_advanced; /* since the phase was last entered */
    uint32_t needs;
    uint32_t is_named; /* set once the name is whole */
    char name[EARPY_NAME_BYTES];
};

/* The memory of a process that uses the application API. An MPI rank that does has both kinds. */
struct earpy_reports {
    uint32_t layout;
    uint32_t mistakes;

    /* As in a segment, or what torchrun says. */
    int32_t rank;
    int32_t world_ranks;
    int32_t node_ranks;
    int32_t nodes;

    uint64_t started_ns;
    uint32_t current;
    uint32_t last_phase;                     /* the last slot in use */
    struct earpy_phase phases[EARPY_PHASES]; /* the first is unnamed, and the last takes all that do not fit */
};
