"""A child process that calls functions for us, and whose hang or crash is traced to a plugin's line."""

import faulthandler
import os
import random
import resource
import signal
import subprocess
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from earpy.core.blame import blame_error, place_in_dump
from earpy.core.errors import PluginFailed

GRACE_S = 10.0  # the child times itself; ours is for one that is starting, or stopped
FAREWELL_S = 0.5
LONGEST_DUMP_BYTES = 2**20
STANDARD_ERROR = 2

Result = TypeVar("Result")


class PluginProcess:
    def __init__(self, sources: Sequence[str]) -> None:
        self.place = sources[0]  # named for a failure that leaves no stack
        self._sources = sources
        self._dump = os.fdopen(os.memfd_create("earpy-stack"), "r+b", buffering=0)
        self._connection, theirs = Pipe()
        descriptors = theirs.fileno(), self._dump.fileno()
        search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", __name__, *map(str, descriptors)],
                env=os.environ | {"PYTHONPATH": search_path, "PYTHONHASHSEED": "0"},
                stdin=subprocess.DEVNULL,
                stdout=STANDARD_ERROR,  # standard output is the job's
                pass_fds=descriptors,
                start_new_session=True,
            )

    def call(self, patience_s: float, function: Callable[..., Result], *arguments: object) -> Result:
        """Any failure raises PluginFailed, and ends the process."""
        hung = f"it did not return within {patience_s:g} s"
        try:
            self._connection.send((patience_s, self._sources, function, arguments))
            if not self._connection.poll(patience_s + GRACE_S):
                self._fail(hung)
            answer: Result | PluginFailed = self._connection.recv()
        except (EOFError, OSError):
            self.close()
            self._fail(hung if self._read_dump().startswith("Timeout") else _ending(self._process.returncode))
        if isinstance(answer, PluginFailed):
            self.close()
            raise answer
        return answer

    def close(self) -> None:
        """Also ends whatever the plugin has started."""
        self._connection.close()
        if self._process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(FAREWELL_S)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def __del__(self) -> None:
        self._dump.close()

    def _read_dump(self) -> str:
        return os.pread(self._dump.fileno(), LONGEST_DUMP_BYTES, 0).decode("ascii", "ignore")

    def _fail(self, what: str) -> NoReturn:
        self.close()
        raise PluginFailed(f"{place_in_dump(self._read_dump(), self._sources) or self.place}: {what}") from None


def _ending(status: int) -> str:
    return f"it crashed: {signal.strsignal(-status)}" if status < 0 else f"it exited with status {status}"


def serve(connection: Connection, dump: int) -> NoReturn:
    """faulthandler's watchdog needs no interpreter lock, and ends a hung plugin even if our parent has died."""
    leave = os._exit

    def leave_with_stack(status: int) -> NoReturn:
        faulthandler.dump_traceback(dump)
        leave(status)

    os._exit = leave_with_stack
    os.set_inheritable(connection.fileno(), False)
    os.register_at_fork(after_in_child=connection.close)  # a plugin's own children must not hide its death
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the folder is the job's
    faulthandler.enable(dump)
    random.seed(0)  # so that a replay draws what the job drew
    with suppress(EOFError, OSError):
        while True:
            patience_s, sources, function, arguments = connection.recv()
            faulthandler.dump_traceback_later(patience_s, exit=True, file=dump)
            try:
                answer: Any = function(*arguments)
            except BaseException as error:
                answer = blame_error(error, sources)
            faulthandler.cancel_dump_traceback_later()
            connection.send(answer)
    leave(0)


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])), int(sys.argv[2]))
