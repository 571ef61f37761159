"""Steps the clock down while each step saves more energy, then mixes the best two to use the slowdown limit."""

from earpy.core.policy import Decision, Policy

ENOUGH_WINDOWS = 3
LEAST_SAVING = 0.005


class Stepping(Policy):
    default_limit = 0.05

    def decide(self, signature, history):
        trials = {trial.setting: trial for trial in history.trials}
        best, best_saving = history.default, 0.0
        for setting in history.settings[1 :: max(1, len(history.settings) // 8)]:
            trial = trials.get(setting)
            if trial is None or trial.windows < ENOUGH_WINDOWS:
                return Decision(setting, "trying the next step down", fallback=best)
            if trial.saving < best_saving + LEAST_SAVING:
                break
            if trial.slowdown > history.limit:
                return Decision(setting, "saves more, for as long as the limit allows", fallback=best)
            best, best_saving = setting, trial.saving
        return Decision(best, "no further step saves energy")
