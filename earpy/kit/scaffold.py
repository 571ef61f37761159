"""Writes a policy file that works as it is, for its author to change."""

import re
from pathlib import Path

from earpy.core.errors import EarpyError

TEMPLATE = '''\
"""An earpy policy. Try it with `earpy policy evaluate FILE`, and run it with `earpy run --ear-policy FILE`."""

from earpy.core.policy import Decision, History, Policy
from earpy.core.signature import Signature


class {class_name}(Policy):
    default_limit = 0.05  # the engine holds this slowdown, whatever decide() chooses

    def decide(self, signature: Signature, history: History) -> Decision:
        """Chooses the next window's setting. `signature` is the window that has just ended."""
        # history.settings are the main knob's steps, fastest first; history.steps has every knob's.
        # history.trials say what each setting tried so far has done, against the default.
        trials = {{trial.setting: trial for trial in history.trials}}
        for setting in history.settings[1 :: max(1, len(history.settings) // 6)]:
            if setting not in trials or trials[setting].windows < 3:
                return Decision(setting, "measuring this setting")
            if trials[setting].slowdown > history.limit:
                break
        best = max(history.trials, key=lambda trial: trial.saving, default=None)
        if best is None or best.saving < 0.01:
            return Decision(history.default, "nothing tried saves energy")
        # The fallback runs whenever the limit does not allow the choice.
        return Decision(best.setting, "it has saved most so far", fallback=history.default)
'''
IMPORTED_NAMES = ("Decision", "History", "Policy", "Signature", "None", "True", "False")


def write_policy(name: str) -> Path:
    """`name` is the file's, with or without .py. An existing file is never replaced."""
    path = Path(name if name.endswith(".py") else f"{name}.py")
    class_name = "".join(word.capitalize() for word in re.findall(r"[A-Za-z0-9]+", path.stem))
    if not Path(name).name or name.endswith("/") or path.name.startswith("."):
        raise EarpyError(f"{name!r} is not a name for a file: try one such as gentle.py")
    if not class_name.isidentifier() or class_name in IMPORTED_NAMES:
        class_name = f"Own{class_name}"
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(TEMPLATE.format(class_name=class_name))
    except FileExistsError:
        raise EarpyError(f"{path} exists already: choose another name") from None
    except OSError as error:
        raise EarpyError(f"cannot write {path}: {error.strerror}") from error
    return path
