"""The course that all of EAR's policies take: measure the default, project or step, settle, and watch for change."""

from abc import abstractmethod
from dataclasses import dataclass, field

from earpy.core.model import Model, Projection
from earpy.core.model_choice import ModelChoice
from earpy.core.policy import Decision, History, Policy
from earpy.core.signature import Setting, Signature
from earpy.models.files import open_model
from earpy.policies.long_windows import has_changed, is_long_enough, joined

DEFAULT_MODEL = "ear_avx512"
PATIENCE_S = 60.0  # for a step that the guard, a cap or shadow mode keeps from running
MOST_PHASES = 64

Projections = dict[Setting, Projection]  # against the default setting


@dataclass(frozen=True)
class Ladder:
    """The steps of the one knob that these rules turn: the CPU clock, or where there is none, the first on offer."""

    knob: str
    default: Setting
    faster: list[Setting]  # both from the default outwards
    slower: list[Setting]

    def value(self, setting: Setting | None) -> int:
        return int(getattr(setting, self.knob, None) or getattr(self.default, self.knob))


def ladder_of(history: History) -> Ladder:
    default = history.default
    slowest = history.settings[-1].values()
    turned = [knob for knob, value in slowest.items() if value != getattr(default, knob)]
    knob = next(iter(turned or history.steps or default.values()))
    faster = sorted(step for step in history.steps.get(knob, ()) if step > getattr(default, knob))
    return Ladder(knob, default, [default.replace(**{knob: step}) for step in faster], history.settings[1:])


@dataclass(frozen=True)
class Measuring:
    """Until the default setting has run for a long window."""

    decision: Decision


@dataclass(frozen=True)
class Stepping:
    """Until the step in `decision` has run for a long window."""

    decision: Decision
    reference: Signature
    last: Signature  # of the step before
    last_setting: Setting
    steps_left: list[Setting]


@dataclass(frozen=True)
class Settled:
    """Until the program changes."""

    decision: Decision
    first: Signature | None = None  # the first long window at this setting
    is_projected: bool = False


@dataclass(frozen=True)
class Special:
    """For as long as a special case applies."""

    decision: Decision


Stage = Measuring | Stepping | Settled | Special


@dataclass
class Course:
    """Of one phase of the program."""

    stage: Stage
    ladder: Ladder
    windows: list[Signature] = field(default_factory=list)  # at the stage's setting
    waited_s: float = 0.0  # at other settings, since the last of those


class EarRule(Policy):
    def __init__(self) -> None:
        self._model: Model | None = None
        self._courses: dict[int, Course] = {}
        self._seen_s: float | None = None

    def use_model(self, choice: ModelChoice) -> None:
        self._model = open_model(choice.name or DEFAULT_MODEL, choice)

    @abstractmethod
    def choose(self, projections: Projections, ladder: Ladder, history: History) -> Decision:
        """The rule with a model."""

    @abstractmethod
    def route(self, reference: Signature, ladder: Ladder) -> Decision | list[Setting]:
        """The rule without one: an answer at once, or the steps to try, of which there is at least one."""

    @abstractmethod
    def objection(self, window: Signature, stage: Stepping, ladder: Ladder, history: History) -> str | None:
        """Why the step that has just been measured is to be taken back."""

    def special_case(self, window: Signature, ladder: Ladder) -> Decision | None:
        """Comes before either rule."""
        if ladder.knob == "cpu_khz" and window.gpu_use:
            return Decision(ladder.default, "the GPUs are in use, so the CPUs stay at the default")
        return None

    def decide(self, signature: Signature, history: History) -> Decision:
        course = self._course(history)
        is_new, self._seen_s = signature.time_s != self._seen_s, signature.time_s
        if not (is_new and signature.iteration_s and signature.power_w and signature.duration_s > 0):
            return course.stage.decision
        stage, ladder = course.stage, course.ladder
        if ladder.value(signature.setting) == ladder.value(stage.decision.setting):
            course.windows.append(signature)
            course.waited_s = 0.0
        else:
            course.waited_s += signature.duration_s
        if is_long_enough(course.windows):
            course.stage = self._next(joined(course.windows), stage, ladder, history)
            course.windows = []
        elif isinstance(stage, Stepping) and course.waited_s > PATIENCE_S:
            course.stage, course.windows = step_back(stage, ladder, "was not allowed to run"), []
        return course.stage.decision

    def _course(self, history: History) -> Course:
        ladder, course = ladder_of(history), self._courses.pop(history.phase, None)
        if not course or course.ladder != ladder:
            course = Course(Measuring(Decision(ladder.default, "measuring the default")), ladder)
        self._courses[history.phase] = course
        if len(self._courses) > MOST_PHASES:
            del self._courses[next(iter(self._courses))]
        return course

    def _next(self, window: Signature, stage: Stage, ladder: Ladder, history: History) -> Stage:
        if special := self.special_case(window, ladder):
            return Special(special)
        match stage:
            case Special():
                return self._begin_again(window, stage, ladder, history)
            case Measuring():
                return self._begin(window, ladder, history)
            case Stepping():
                if objection := self.objection(window, stage, ladder, history):
                    return step_back(stage, ladder, objection)
                if not stage.steps_left:
                    return Settled(Decision(stage.decision.setting, "every step passed, and this is the last"), window)
                return step_on(stage.reference, window, stage.decision.setting, stage.steps_left)
            case Settled():
                return self._review(window, stage, ladder, history)

    def _begin(self, reference: Signature, ladder: Ladder, history: History) -> Stage:
        if projected := self._project(reference, ladder, history):
            return Settled(projected, reference if projected.setting == ladder.default else None, is_projected=True)
        route = self.route(reference, ladder)
        if isinstance(route, Decision):
            return Settled(route, reference if route.setting == ladder.default else None)
        return step_on(reference, reference, ladder.default, route)

    def _review(self, window: Signature, stage: Settled, ladder: Ladder, history: History) -> Stage:
        held = stage.decision
        if stage.is_projected and (projected := self._project(window, ladder, history)):
            if self._model and self._model.uses_trials and projected.setting != held.setting:
                return Settled(projected, is_projected=True)  # it has measured the default all along
            # Seen from here, a model may disagree with its own choice from the start. That is no change.
            at_first = self._project(stage.first or window, ladder, history) or held
            is_stale = projected.setting not in (held.setting, at_first.setting)
        else:
            is_stale = bool(stage.first and has_changed(window, stage.first))
        if not is_stale:
            return Settled(held, stage.first or window, stage.is_projected)
        return self._begin_again(window, stage, ladder, history)

    def _begin_again(self, window: Signature, stage: Stage, ladder: Ladder, history: History) -> Stage:
        if stage.decision.setting == ladder.default:
            return self._begin(window, ladder, history)
        return Measuring(Decision(ladder.default, "the program has changed: measuring the default again"))

    def _project(self, window: Signature, ladder: Ladder, history: History) -> Decision | None:
        """None if there is no model, or it cannot speak of this job."""
        if not self._model:
            return None
        settings = [ladder.default, *ladder.slower, *(ladder.faster if self.may_exceed_default else [])]
        base, *others = self._model.project(window, settings, history)
        if not (base and any(others)):
            return None
        projections = {
            setting: Projection(other.time / base.time, other.power / base.power)
            for setting, other in zip(settings, [base, *others], strict=True)
            if other
        }
        return self.choose(projections, ladder, history)


def step_on(reference: Signature, last: Signature, last_setting: Setting, steps: list[Setting]) -> Stepping:
    decision = Decision(steps[0], "no coefficients fit this job: trying the next step")
    return Stepping(decision, reference, last, last_setting, steps[1:])


def step_back(stage: Stepping, ladder: Ladder, objection: str) -> Settled:
    reason = f"one step back: {stage.decision.setting.describe(ladder.default)} {objection}"
    return Settled(Decision(stage.last_setting, reason), stage.last)
