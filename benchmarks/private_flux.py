"""A real Flux instance on this machine, for benchmarks and tests. Each broker has a host name of its own."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from benchmarks.private_slurm import _show_installation
from earpy.core.errors import EarpyError

PATIENCE_S = 120


def install_plugins(folder: Path, config_path: Path, *options: str) -> tuple[str, dict[str, str]]:
    """Returns the table for Flux's configuration, and the variables under which Flux finds the plugins."""
    command = [sys.executable, "-m", "earpy", "setup", "flux", "--into", str(folder), "--config", str(config_path)]
    done = subprocess.run([*command, *options], env=os.environ | {"CFLAGS": "-Werror"}, capture_output=True, text=True)
    if done.returncode:
        raise EarpyError(done.stderr)
    return done.stdout, dict(word.split("=", 1) for word in done.stderr.split() if word.startswith("FLUX_"))


class PrivateFlux:
    """Makes `folder`. Each node has `cores` cores and a GPU, whatever this machine has. Only root names an owner."""

    def __init__(
        self,
        folder: Path,
        nodes: Sequence[str],
        cores: int,
        config: str = "",
        variables: Mapping[str, str] = {},
        owner: int | None = None,
    ) -> None:
        self.folder, self.nodes, self._cores, self._config, self._owner = folder, nodes, cores, config, owner
        self.variables = {**variables, "FLUX_F58_FORCE_ASCII": "1", "HOME": str(folder)}
        self.uri = f"local://{folder}/local-0"

    def __enter__(self) -> Self:
        self.folder.mkdir()
        self.folder.chmod(0o755)
        if self._owner is not None:
            os.chown(self.folder, self._owner, self._owner)
        hosts, cores = ",".join(self.nodes), ",".join(map(str, range(self._cores)))
        (self.folder / "site.toml").write_text(
            f'[resource]\nnoverify = true\n[[resource.config]]\nhosts = "{hosts}"\ncores = "{cores}"\n'
            f'gpus = "0"\n{self._config}'
        )
        (self.folder / "spare").mkdir()
        mounts = _show_installation(self.folder / "spare") if os.geteuid() == 0 else ""
        command = [
            *(["unshare", "--mount", "sh", "-ec", f'{mounts}exec "$@"', "sh"] if mounts else []),
            *self._become(self._owner),
            *("flux", "start", f"--test-size={len(self.nodes)}", f"--test-hosts={hosts}", "--test-exit-mode=leader"),
            *(f"--test-rundir={self.folder}", f"--config-path={self.folder}/site.toml", "-Stbon.topo=kary:0"),
            *("sh", "-c", "touch up; read line; true"),  # it ends with its input, and so with us
        ]
        variables = os.environ | self.variables | {"HWLOC_SYNTHETIC": f"package:1 core:{self._cores} pu:1"}
        with (self.folder / "flux.log").open("w") as log:
            self._process = subprocess.Popen(
                command, env=variables, cwd=self.folder, stdin=subprocess.PIPE, stdout=log, stderr=log
            )
        deadline_s = time.monotonic() + PATIENCE_S
        while not (self.folder / "up").exists():
            if self._process.poll() is not None or time.monotonic() > deadline_s:
                self.__exit__()
                raise EarpyError(f"Flux did not start:\n{self.log()}")
            time.sleep(0.05)
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._process.communicate(timeout=PATIENCE_S)
        finally:
            self._process.kill()

    def log(self) -> str:
        return (self.folder / "flux.log").read_text()

    def run(
        self, *words: object, env: Mapping[str, str] = {}, user: int | None = None, input: str = ""
    ) -> subprocess.CompletedProcess[str]:
        """`flux WORDS`, as the owner unless a user is named."""
        return subprocess.run(
            [*self._become(self._owner if user is None else user), "flux", *map(str, words)],
            env={**os.environ, **self.variables, "FLUX_URI": self.uri, **env},
            cwd=self.folder,
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )

    def check(self, *words: object, **options: Any) -> str:
        done = self.run(*words, **options)
        if done.returncode:
            raise EarpyError(f"flux {words[0]} gave {done.returncode}:\n{done.stdout}{done.stderr}\n{self.log()}")
        return done.stdout.strip()

    def await_event(self, job: str, event: str) -> None:
        self.check("job", "wait-event", f"--timeout={PATIENCE_S - 10}", job, event)

    def events(self, job: str) -> list[dict[str, Any]]:
        return [json.loads(line) for line in self.check("job", "eventlog", "--format=json", job).splitlines()]

    def times_s(self, job: str) -> dict[str, float]:
        return {event["name"]: event["timestamp"] for event in self.events(job)}

    @staticmethod
    def _become(uid: int | None) -> list[str]:
        return [] if uid is None else ["setpriv", f"--reuid={uid}", f"--regid={uid}", "--clear-groups"]
