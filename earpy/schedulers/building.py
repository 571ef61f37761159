"""Compiles a scheduler's plugin, which fits only the release whose headers it was built with."""

import os
import shlex
import shutil
import stat
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from earpy._native import layout
from earpy.core.errors import EarpyError

PACKAGE = Path(__file__).resolve().parent.parent
INSTALLED_SOURCES = PACKAGE / "_native" / "sources"
SOURCES = INSTALLED_SOURCES if INSTALLED_SOURCES.is_dir() else PACKAGE.parent  # an editable install's are its checkout
SHARED_SOURCES = SOURCES / "csrc" / "scheduler"
SHIM = Path(layout.__file__).with_name("libearpy.so")
FLAGS = ("-std=gnu11", "-D_GNU_SOURCE=1", "-O2", "-Wall", "-Wextra", "-fPIC", "-fstack-protector-strong")


def read_macro(header: str, macro: str, package: str, flags: Sequence[str] = ()) -> str:
    """What the compiler makes of it. `package` names what to install if the header is missing."""
    done = _compile(["-E", "-P", *flags, "-x", "c", "-"], f"#include <{header}>\n{macro}\n")
    if done.returncode:
        cause = next((line for line in done.stderr.splitlines() if "error" in line), done.stderr.strip())
        raise EarpyError(f"the compiler cannot read <{header}>. Install {package}.\n{cause}")
    return done.stdout.strip().splitlines()[-1]


def build_plugin(sources: Sequence[str], output: Path, flags: Sequence[str] = ()) -> None:
    """`sources` are patterns such as "spank/*.c". csrc/scheduler is added, and two macros name this earpy."""
    files = [path for pattern in sources for path in sorted(SOURCES.glob(pattern))] + sorted(SHARED_SOURCES.glob("*.c"))
    macros = [_text_macro("EARPY_PYTHON", sys.executable), _text_macro("EARPY_SHIM", str(SHIM))]
    words = [*FLAGS, "-shared", f"-I{SHARED_SOURCES}", *macros, *map(str, files), *flags]
    umask = os.umask(0o022)  # every user's commands load it
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # Writing over a plugin would crash the processes that have it loaded.
        with tempfile.TemporaryDirectory(dir=output.parent, prefix=".earpy-") as folder:
            draft = Path(folder, output.name)
            done = _compile([*words, "-o", str(draft)])
            if done.returncode:
                raise EarpyError(f"{output.name} does not compile:\n{done.stderr.strip()}")
            draft.replace(output)
    except OSError as error:
        raise EarpyError(f"cannot write {output}: {error.strerror}") from error
    finally:
        os.umask(umask)


def installation_warnings(*paths: Path | None) -> list[str]:
    """What would keep users' jobs from these files, or from the runtime."""
    warnings = []
    for path in filter(None, (*paths, Path(sys.executable).resolve(), SHIM)):
        needs = [*((folder, stat.S_IXOTH) for folder in reversed(path.parents)), (path, stat.S_IROTH)]
        if closed := next((part for part, right in needs if not part.stat().st_mode & right), None):
            warnings.append(f"Warning: every user's jobs need {path}, but {closed} is closed to other users.")
    if not set(" :").isdisjoint(str(SHIM)):
        warnings.append(f"Warning: LD_PRELOAD cannot name {SHIM}, so jobs will be accounted but not tuned.")
    return warnings


def _text_macro(name: str, text: str) -> str:
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(text))
    return f'-D{name}="{escaped}"'


def _compile(words: list[str], text: str = "") -> subprocess.CompletedProcess[str]:
    compiler = _words_of("CC") or ["cc"]
    if not shutil.which(compiler[0]):
        raise EarpyError(f"there is no C compiler {compiler[0]!r}. Install gcc, or name another in CC.")
    command = [*compiler, *words, *_words_of("CFLAGS")]
    return subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")


def _words_of(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise EarpyError(f"cannot read {variable}: {error}") from error
