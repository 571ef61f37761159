"""The columns of EAR 6's CSV files, earpy's own that follow them, and what they mean."""

from typing import NamedTuple

from earpy.formats.lines import APPORTIONED, ESTIMATED, SIMULATED

CSV_VERSION = 1
SEPARATOR = ";"
SOCKETS, GPUS = 4, 8

# Slurm's numbers for its special steps. EAR has no line for a whole job, so earpy's gets the number for "no step".
STEP_NUMBERS = {"interactive": 0xFFFFFFFA, "batch": 0xFFFFFFFB, "extern": 0xFFFFFFFC, None: 0xFFFFFFFE}


class Meaning(NamedTuple):
    field: str
    scale: float = 1.0  # of the field's units in one of the column's
    may_be_zero: bool = False  # elsewhere EAR writes 0 for what it does not know


SIGNATURE = {
    "AVG_CPUFREQ_KHZ": Meaning("cpu_khz"),
    "AVG_IMCFREQ_KHZ": Meaning("uncore_khz"),
    "DEF_FREQ_KHZ": Meaning("default_khz"),
    "TIME_SEC": Meaning("time_s"),
    "CPI": Meaning("cpi"),
    "TPI": Meaning("bytes_per_instruction"),
    "MEM_GBS": Meaning("memory_bytes_per_s", 1e9),
    "IO_MBS": Meaning("io_bytes_per_s", 2**20, may_be_zero=True),
    "PERC_MPI": Meaning("mpi_share", 0.01, may_be_zero=True),
    "DC_NODE_POWER_W": Meaning("power_w"),
    "DRAM_POWER_W": Meaning("dram_power_w"),
    "PCK_POWER_W": Meaning("cpu_power_w"),
    "CPU_GFLOPS": Meaning("flops_per_s", 1e9),
    "EARPY_VPI": Meaning("vector_share", 0.01),
}
GPU_SIGNATURE = {
    "POWER_W": Meaning("power_w"),
    "FREQ_KHZ": Meaning("clock_khz"),
    "MEM_FREQ_KHZ": Meaning("memory_clock_khz"),
    "UTIL_PERC": Meaning("use", 0.01, may_be_zero=True),
    "MEM_UTIL_PERC": Meaning("memory_use", 0.01, may_be_zero=True),
    "GFLOPS": Meaning("flops_per_s", 1e9),
}

JOB = (
    *("JOBID", "STEPID", "APPID", "USERID", "GROUPID", "ACCOUNTID", "JOBNAME", "ENERGY_TAG"),
    *("JOB_START_TIME", "JOB_END_TIME", "JOB_START_DATE", "JOB_END_DATE", "JOB_EARL_START_TIME", "JOB_EARL_END_TIME"),
    *(
        "POLICY",
        "POLICY_TH",
        "JOB_NPROCS",
        "JOB_TYPE",
        "JOB_DEF_FREQ",
        "EARL_ENABLED",
        "EAR_LEARNING_PHASE",
        "NODENAME",
    ),
)
CACHE_FIGURES = ("MISSES", "HITS", "ACCESSES", "MISSRATE", "HITRATE")
FLOP_COUNTERS = tuple(f"{kind}OPS_{width}" for kind in ("SP", "DP") for width in ("SINGLE", 128, 256, 512))
FIGURES = (
    *list(SIGNATURE)[:-2],
    *("CYCLES", "INSTRUCTIONS", "STALLS_FETCH_DECODE", "STALLS_RESOURCES", "STALLS_MEMORY", "CPU_GFLOPS", "CPU_UTIL"),
    *(f"{level}_{figure}" for figure in CACHE_FIGURES for level in ("L1", "L2", "L3", "LL")),
    *FLOP_COUNTERS,
    *(f"{figure}{socket}" for socket in range(SOCKETS) for figure in ("TEMP", "CPU_POWER", "DRAM_POWER")),
    *(f"GPU{gpu}_{figure}" for gpu in range(GPUS) for figure in (*GPU_SIGNATURE, "TEMP", "MEMTEMP")),
)
DAEMON = (
    *("NODEMGR_DC_NODE_POWER_W", "NODEMGR_DRAM_POWER_W", "NODEMGR_PCK_POWER_W", "NODEMGR_MAX_DC_POWER_W"),
    *("NODEMGR_MIN_DC_POWER_W", "NODEMGR_TIME_SEC", "NODEMGR_AVG_CPUFREQ_KHZ", "NODEMGR_DEF_FREQ_KHZ"),
)
OWN_RUN = ("EARPY_ALIAS", "EARPY_ATTEMPT", "EARPY_RUN_START_S")
OWN = (
    *("EARPY_VERSION", "EARPY_QUALITY", "EARPY_COVERAGE", "EARPY_APPORTIONED", "EARPY_CUT_SHORT", "EARPY_SOURCE"),
    *("EARPY_ENERGY_J", "EARPY_CPU_J", "EARPY_DRAM_J", "EARPY_GPU_J", "EARPY_NODES", "EARPY_START_S"),
    *("EARPY_SAVED_J", "EARPY_SAVED_MARGIN_J", "EARPY_LOST_S", "EARPY_VPI"),
    *("EARPY_JOB_NAME", *OWN_RUN),
)
LOOP = ("LOOPID", "LOOP_NEST_LEVEL", "LOOP_SIZE", "TIMESTAMP", "ELAPSED", "DATE")
OWN_LOOP = ("EARPY_VERSION", "EARPY_TIME_S", "EARPY_DURATION_S", "EARPY_ITERATIONS", "EARPY_VPI", *OWN_RUN)
LOOP_FLAGS = (SIMULATED, ESTIMATED, APPORTIONED)
LOOP_NAMES = {"TIME_SEC": "ITER_TIME_SEC", "CPU_GFLOPS": "GFLOPS"}

APPLICATION_COLUMNS = (*JOB, *FIGURES, *DAEMON, *OWN)
LOOP_COLUMNS = ("JOBID", "STEPID", "APPID", "NODENAME", *FIGURES, *LOOP, *OWN_LOOP, *LOOP_FLAGS)
# What `eacct -r -o` adds to its loops.
JOB_LIST_COLUMNS = (
    *("JOBID", "STEPID", "AID", "USERID", "APPLICATION", "START_TIME", "END_TIME", "START_MPI_TIME", "END_MPI_TIME"),
    *(
        "POLICY",
        "POLICY_TH",
        "PROCS",
        "JOB_TYPE",
        "DEF_FREQ_KHZ",
        "USER_ACC",
        "USER_GROUP",
        "ENERGY_TAG",
        "EARPY_VERSION",
    ),
)

# The headings of earlier generations, in capitals and with _ for all punctuation.
OLD_NAMES = {
    **{"NODE_ID": "NODENAME", "JOB_ID": "JOBID", "JID": "JOBID", "STEP_ID": "STEPID", "AID": "APPID"},
    **{"USER_ID": "USERID", "USER": "USERID", "GROUP_ID": "GROUPID", "USER_GROUP": "GROUPID", "USER_ACC": "ACCOUNTID"},
    **{"APP_ID": "JOBNAME", "APPLICATION": "JOBNAME", "START_TIME": "JOB_START_TIME", "END_TIME": "JOB_END_TIME"},
    **{"START_DATE": "JOB_START_DATE", "END_DATE": "JOB_END_DATE", "PROCS": "JOB_NPROCS"},
    **{"START_MPI_TIME": "JOB_EARL_START_TIME", "END_MPI_TIME": "JOB_EARL_END_TIME"},
    **{"AVG_CPUFREQ": "AVG_CPUFREQ_KHZ", "AVG_FREQ": "AVG_CPUFREQ_KHZ", "AVG_IMCFREQ": "AVG_IMCFREQ_KHZ"},
    **{"DEF_FREQ": "DEF_FREQ_KHZ", "TIME": "TIME_SEC", "TIME_S": "TIME_SEC", "ITER_TIME_SEC": "TIME_SEC"},
    **{"GBS": "MEM_GBS", "P_MPI": "PERC_MPI", "MPI": "PERC_MPI", "GFLOPS": "CPU_GFLOPS"},
    **{"DC_NODE_POWER": "DC_NODE_POWER_W", "DRAM_POWER": "DRAM_POWER_W", "PCK_POWER": "PCK_POWER_W"},
    **{"POWER_WATTS": "DC_NODE_POWER_W", "POWER_W": "DC_NODE_POWER_W", "GFLOPS_WATT": "GFLOPS_W"},
    **{"FIRST_EVENT": "LOOPID", "LEVEL": "LOOP_NEST_LEVEL", "SIZE": "LOOP_SIZE"},
    **{"FREQ_GHZ": "AVG_CPUFREQ_KHZ", "AVG_IMC": "AVG_IMCFREQ_KHZ"},  # a summary's, which are in GHz
    **{name.replace("OPS", ""): name for name in FLOP_COUNTERS},
}
OLD_GPU_NAMES = {
    "POWER": "POWER_W",
    "FREQ": "FREQ_KHZ",
    "MEM_FREQ": "MEM_FREQ_KHZ",
    "UTIL": "UTIL_PERC",
    "MEM_UTIL": "MEM_UTIL_PERC",
}
POLICY_NAMES = {"MO": "monitoring", "ME": "min_energy", "MT": "min_time", "MTE": "min_time_energy", "NP": None}
