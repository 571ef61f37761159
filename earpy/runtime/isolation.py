"""Opens a policy so that its failure is never the engine's: somebody else's code runs in a process of its own."""

from collections.abc import Sequence

from earpy.core.blame import blame_error
from earpy.core.errors import EarpyError, PluginFailed
from earpy.core.model_choice import ModelChoice
from earpy.core.policy import Policy
from earpy.core.registry import is_shipped, load_policy, locate_plugin, source_of


def needs_isolation(name: str | None, model: ModelChoice | None = None) -> bool:
    """If so, the engine must be a helper: a rank may have no children of ours."""
    return not (is_shipped("policy", name) and is_shipped("model", model.name if model else None))


def policy_sources(name: str, model: ModelChoice | None = None) -> Sequence[str]:
    """The files and folders whose lines are named when the policy fails."""
    models = [source_of("model", locate_plugin("model", model.name))] if model and model.name else []
    return [source_of("policy", locate_plugin("policy", name)), *models]


def make_policy(name: str, model: ModelChoice | None = None) -> Policy:
    """In this process, whoever wrote it."""
    policy = load_policy(name)
    if use_model := getattr(policy, "use_model", None):
        use_model(model or ModelChoice())
    return policy


def open_policy(name: str, model: ModelChoice | None = None) -> Policy:
    """Raises PluginFailed, as an isolated policy's `decide` does. Pair it with `close_policy`."""
    try:
        sources = policy_sources(name, model)
    except EarpyError as error:
        raise PluginFailed(str(error)) from error
    try:
        if not needs_isolation(name, model):
            return make_policy(name, model)
        from earpy.runtime.isolated_policy import IsolatedPolicy  # imports subprocess

        return IsolatedPolicy(name, model, sources)
    except Exception as error:
        raise blame_error(error, sources) from error


def close_policy(policy: Policy | None) -> None:
    if close := getattr(policy, "close", None):
        close()
