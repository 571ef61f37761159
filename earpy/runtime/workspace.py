"""Makes and removes a job's folder, with all that the shim needs to start an engine."""

import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

import earpy._native.layout
from earpy.core.errors import EarpyError
from earpy.hardware.processes import is_alive
from earpy.runtime.job import Job, JobFolder, node_name

NATIVE = Path(earpy._native.layout.__file__).parent
PREFIX = "earpy-job-"


def shared_parents() -> list[Path]:
    """Other hosts must see the folder, and home is what clusters most often share."""
    if chosen := os.environ.get("EARPY_SHARED_DIR"):
        return [Path(chosen).absolute()]
    home = os.environ.get("HOME", "")
    return [*([Path(home) / ".cache/earpy"] if home.startswith("/") else []), Path(tempfile.gettempdir())]


@contextmanager
def job_folder(job: Job, engine_mode: str) -> Iterator[JobFolder]:
    problems = []
    for parent in [Path(tempfile.gettempdir())] if job.share else shared_parents():
        # The shim names its sockets after the last part of the path, up to 24 characters.
        folder = JobFolder(parent / job.id)
        try:
            remove_abandoned(parent)
            folder.path.mkdir(mode=0o700, parents=True)
            folder.write_job(job)
            (folder.path / "launch").write_bytes(launch_description(engine_mode))
            break
        except OSError as error:
            problems.append(f"{parent}: {error.strerror}")
            shutil.rmtree(folder.path, ignore_errors=True)
    else:
        raise EarpyError(f"cannot make the job's folder in {'; '.join(problems)}. Set EARPY_SHARED_DIR to another.")
    try:
        yield folder
    finally:
        shutil.rmtree(folder.path, ignore_errors=True)


def new_job_id() -> str:
    return PREFIX + os.urandom(7).hex()


def remove_abandoned(parent: Path) -> None:
    """What a killed launcher on this host left."""
    for path in parent.glob(f"{PREFIX}*"):
        with suppress(OSError, msgspec.DecodeError):
            if path.lstat().st_uid == os.geteuid():
                job = JobFolder(path).read_job()
                if job.launcher_node == node_name() and not is_alive(job.launcher_pid):
                    shutil.rmtree(path)


def shim_path(folder: JobFolder | None) -> Path:
    """LD_PRELOAD cannot quote, so a shim installed under a name with a space or colon is reached by a link."""
    shim = NATIVE / "libearpy.so"
    if set(" :").isdisjoint(str(shim)):
        return shim
    if folder is None:
        raise EarpyError(f"{shim} cannot be preloaded. Install earpy under a path without spaces or colons.")
    if not set(" :").isdisjoint(str(folder.path)):
        raise EarpyError(f"{shim} cannot be preloaded. Set EARPY_SHARED_DIR to a path without spaces or colons.")
    link = folder.path / shim.name
    link.symlink_to(shim)
    return link


def libpython() -> str:
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folders = [Path(sysconfig.get_config_var("LIBDIR")), Path(sys.base_prefix, "lib")]
    folders.append(folders[0] / (sysconfig.get_config_var("MULTIARCH") or ""))
    return next((str(folder / name) for folder in folders if (folder / name).exists()), "")


def launch_description(engine_mode: str) -> bytes:
    """As csrc/launch.c reads it. An engine gets what our own Python started with, and nothing of the job's."""
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "HOME", "PATH") if name in os.environ}
    environment |= {
        "EARPY_PYTHON_PATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "OPENBLAS_NUM_THREADS": "1",
        "OMP_NUM_THREADS": "1",
    }
    fields = [
        engine_mode,
        str(len(os.sched_getaffinity(0))),
        sys.executable,
        libpython(),
        str(NATIVE / "libearpy_host.so"),
        str(Path(__file__).with_name("bootstrap.py")),
        *(f"{name}={value}" for name, value in environment.items()),
    ]
    return b"".join(os.fsencode(field) + b"\0" for field in fields)
