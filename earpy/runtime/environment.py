"""The environment that carries the shim to a job's ranks, on this host and others."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from earpy.runtime.tasks import environment_of

OPEN_MPI_TUNE_FILE = Path(__file__).with_name("openmpi.tune")
CARRIED = [line.removeprefix("-x ") for line in OPEN_MPI_TUNE_FILE.read_text().splitlines()]
LAUNCHERS = re.compile(r"(mpirun|mpiexec|orterun|prterun|srun|env)(\..*)?")


def original_environment() -> dict[str, str]:
    """As we were given it. Python may have added a locale to os.environ, and the launcher adds to it."""
    return environment_of("self")


def without_runtime(environment: dict[str, str]) -> dict[str, str]:
    """For `--ear=off` where the shim is preloaded already, as in a scheduler's step."""
    return environment | {"EARPY_JOB": "off"} if environment.keys() & {"EARPY_STEP", "EARPY_JOB"} else environment


def with_shim(preload: str, shim: Path) -> str:
    """First, so that each event's call site is the program's and not another tool's."""
    return preload if str(shim) in re.split("[ :]", preload) else ":".join(filter(None, [str(shim), preload]))


def with_runtime(environment: dict[str, str], shim: Path, folder: Path) -> dict[str, str]:
    return environment | {
        "LD_PRELOAD": with_shim(environment.get("LD_PRELOAD", ""), shim),
        "EARPY_JOB": str(folder),
        # AddressSanitizer otherwise refuses to start behind any preloaded library.
        "ASAN_OPTIONS": ":".join(filter(None, ["verify_asan_link_order=0", environment.get("ASAN_OPTIONS")])),
    }


def job_environment(environment: dict[str, str], command: list[str], shim: Path, folder: Path) -> dict[str, str]:
    """With what makes launchers carry the runtime to other hosts."""
    changed = with_runtime(environment, shim, folder)

    def extend(name: str, values: list[str], separator: str = ",", default: str = "") -> None:
        changed[name] = separator.join(filter(None, [changed.get(name, default), *values]))

    # Hydra and srun pass the whole environment on by default. Open MPI 5 and 4 each need to be told.
    extend("PMIX_MCA_pmdl_ompi_include_envars", CARRIED, default="OMPI_*,OPAL_*")
    if (listed := open_mpi_variable_list(environment)) is not None:
        separator = environment.get("OMPI_MCA_mca_base_env_list_delimiter", ";")
        extend("OMPI_MCA_mca_base_env_list", CARRIED, separator, listed)
    elif not any("mca_base_env_list" in word for word in command):
        extend("OMPI_MCA_mca_base_envar_file_prefix", [str(OPEN_MPI_TUNE_FILE)])

    exported = environment.get("SLURM_EXPORT_ENV", "ALL")  # inherited from `sbatch --export`
    if "ALL" not in exported.upper().split(","):
        changed["SLURM_EXPORT_ENV"] = ",".join([*([] if exported.upper() == "NONE" else [exported]), *CARRIED])
    return changed


def open_mpi_variable_list(environment: dict[str, str]) -> str | None:
    """Open MPI 4 refuses to start if mca_base_env_list is set anywhere and a tune file has `-x` too."""
    if "OMPI_MCA_mca_base_env_list" in environment:
        return environment["OMPI_MCA_mca_base_env_list"]
    prefix = Path(shutil.which("mpirun", path=environment.get("PATH")) or "/usr/bin/mpirun").resolve().parent.parent
    for path in (
        Path(environment.get("HOME", "/")) / ".openmpi/mca-params.conf",
        prefix / "etc/openmpi-mca-params.conf",
        Path("/etc/openmpi/openmpi-mca-params.conf"),
    ):
        with suppress(OSError):
            if found := re.findall(r"^\s*mca_base_env_list\s*=(.*)", path.read_text(errors="replace"), re.MULTILINE):
                return str(found[-1].strip())
    return None


def job_command(command: list[str], shim: Path) -> list[str]:
    """Adds the shim where the launcher's own options would replace it, as in `mpirun -x LD_PRELOAD=tool.so`."""
    if not LAUNCHERS.fullmatch(Path(command[0]).name):
        return command
    changed = list(command)
    for index in range(1, len(command)):
        before, word = command[index - 1], command[index]
        if word.startswith("LD_PRELOAD=") and before in ("-x", "-genv", "-env", "env"):
            changed[index] = "LD_PRELOAD=" + with_shim(word.removeprefix("LD_PRELOAD="), shim)
        elif before == "LD_PRELOAD" and command[index - 2] in ("-genv", "-env"):
            changed[index] = with_shim(word, shim)
        elif word.startswith("--export="):
            changed[index] = re.sub(r"(?<=[=,]LD_PRELOAD=)[^,]*", lambda found: with_shim(found[0], shim), word)
    return changed
