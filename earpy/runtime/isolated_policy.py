"""A policy in a process of its own: the stand-in on our side, and the functions that run on the other."""

import inspect
import math
from collections.abc import Sequence
from numbers import Real

from earpy.core.errors import PluginFailed
from earpy.core.model_choice import ModelChoice
from earpy.core.policy import Decision, History, Policy
from earpy.core.signature import Setting, Signature
from earpy.runtime.isolation import make_policy
from earpy.runtime.plugin_process import PluginProcess

LOADING_PATIENCE_S = 30.0  # it may import a large library from a shared file system
DECIDING_PATIENCE_S = 2.5  # within the lease's time-out

_policy: Policy  # in the child


class IsolatedPolicy(Policy):
    def __init__(self, name: str, model: ModelChoice | None, sources: Sequence[str]) -> None:
        self._process = PluginProcess(sources)
        self._process.place, terms = self._process.call(LOADING_PATIENCE_S, load_in_child, name, model)
        vars(self).update(terms)

    def decide(self, signature: Signature, history: History) -> Decision:
        return self._process.call(DECIDING_PATIENCE_S, _decide, signature, history)

    def close(self) -> None:
        self._process.close()


def load_in_child(name: str, model: ModelChoice | None) -> tuple[str, dict[str, float | None]]:
    """Where its `decide` is, and its checked terms."""
    global _policy
    _policy = make_policy(name, model)
    terms: dict[str, float | None] = {"may_exceed_default": bool(_policy.may_exceed_default)}
    for term in ("default_limit", "default_threshold"):
        value = getattr(_policy, term)
        if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
            raise PluginFailed(f"{name}: {term} is {value!r:.80}, not None or a fraction such as 0.05")
        terms[term] = None if value is None else float(value)
    return _place_of_decide(), terms


def _decide(signature: Signature, history: History) -> Decision:
    """Of plain types alone, which the engine can read without the plugin's libraries."""
    decision = _policy.decide(signature, history)
    if not isinstance(decision, Decision):
        raise PluginFailed(f"{_place_of_decide()}: decide returned {decision!r:.200}, not a Decision")
    fallback = None if decision.fallback is None else _plain(decision.fallback)
    return Decision(_plain(decision.setting), str(decision.reason), fallback)


def _plain(setting: object) -> Setting:
    if not isinstance(setting, Setting):
        raise PluginFailed(f"{_place_of_decide()}: decide chose {setting!r:.200}, not a Setting")
    try:
        return Setting(**{knob: int(value) for knob, value in setting.values().items()})
    except (TypeError, ValueError, OverflowError):
        raise PluginFailed(f"{_place_of_decide()}: decide chose {setting!r:.300}, which is not of numbers") from None


def _place_of_decide() -> str:
    code = getattr(inspect.unwrap(_policy.decide), "__code__", None)
    return f"{code.co_filename}, line {code.co_firstlineno}" if code else type(_policy).__name__
