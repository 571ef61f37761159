"""Plays whole runs in a child process, so that a policy's hang or crash costs no message for each decision."""

import faulthandler
import math
import random
import time
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from earpy.core.blame import blame_error
from earpy.core.errors import PluginFailed
from earpy.core.model_choice import ModelChoice
from earpy.core.policy import Decision, History, Policy
from earpy.core.signature import Signature
from earpy.kit.apps import App
from earpy.kit.player import Run, play
from earpy.kit.scenarios import Conditions
from earpy.runtime.isolated_policy import DECIDING_PATIENCE_S, LOADING_PATIENCE_S, load_in_child
from earpy.runtime.isolation import make_policy, policy_sources
from earpy.runtime.plugin_process import PluginProcess

RUN_PATIENCE_S = 3600.0
HANG_S = 2 * DECIDING_PATIENCE_S  # more than a live job allows: all cores are busy here
REWIND_EVERY_S = 0.5  # setting the watchdog starts a thread, which costs more than most decisions


class Contender(NamedTuple):
    policy: str
    model: ModelChoice = ModelChoice()


class Playing(NamedTuple):
    app: App
    conditions: Conditions
    seed: int


class PlayerProcess(PluginProcess):
    def __init__(self, contender: Contender) -> None:
        super().__init__(policy_sources(*contender))
        self._contender = contender
        self._is_loaded = False

    def play(self, playing: Playing) -> Run:
        """Raises PluginFailed."""
        if not self._is_loaded:
            self.place, _ = self.call(LOADING_PATIENCE_S, load_in_child, *self._contender)
            self._is_loaded = True
        run = self.call(RUN_PATIENCE_S, _play, self._contender, playing, self._sources, self._dump.fileno())
        if run.failure:  # an answer that the engine refused
            raise PluginFailed(f"{self.place}: {run.failure}")
        return run

    def interrupt(self) -> None:
        """From any thread. The one that is playing then gets PluginFailed."""
        self._process.kill()

    def _fail(self, what: str) -> NoReturn:
        has_hung = self._is_loaded and self._read_dump().startswith("Timeout")
        super()._fail(f"it did not return within {HANG_S:g} s" if has_hung else what)


class WatchedPolicy(Policy):
    """A new instance of the policy. Ends this process, leaving its stack, if a decision takes too long."""

    def __init__(self, contender: Contender, sources: Sequence[str], dump: int) -> None:
        self._contender, self._sources, self._dump = contender, sources, dump
        self._policy = make_policy(*contender)
        self._rewound_s = -math.inf
        vars(self).update({term: getattr(self._policy, term) for term in Policy.__annotations__})

    def __deepcopy__(self, memo: object) -> "WatchedPolicy":
        """For another node, which would load the policy for itself."""
        return WatchedPolicy(self._contender, self._sources, self._dump)

    def decide(self, signature: Signature, history: History) -> Decision:
        if (now_s := time.monotonic()) > self._rewound_s + REWIND_EVERY_S:
            faulthandler.dump_traceback_later(HANG_S + REWIND_EVERY_S, exit=True, file=self._dump)
            self._rewound_s = now_s
        try:
            return self._policy.decide(signature, history)
        except BaseException as error:
            raise Abandoned(blame_error(error, self._sources)) from None


class Abandoned(BaseException):
    """Passes through the engine, which would drop the policy and play the run to its end."""


def _play(contender: Contender, playing: Playing, sources: Sequence[str], dump: int) -> Run:
    random.seed(playing.seed)  # a policy's own draws must not depend on which process plays the run
    np.random.seed(playing.seed)
    try:
        return play(WatchedPolicy(contender, sources, dump), *playing)._replace(decisions=[], recollection=[])
    except Abandoned as abandoned:
        raise abandoned.args[0] from None
