"""The live node, as a pilot sees it."""

import msgspec

from earpy.core.grants import Grant
from earpy.core.loops import Progress
from earpy.core.policy import Decision
from earpy.core.signature import Setting, Signature
from earpy.core.turns import Choices, Turn
from earpy.runtime.daemon_client import DaemonClient
from earpy.runtime.io_phase import IO_LOOP
from earpy.runtime.job import Job, JobFolder, node_name
from earpy.runtime.logbook import Logbook
from earpy.runtime.steering import Steering
from earpy.runtime.subjects import Subject
from earpy.runtime.waiting import WaitingRanks
from earpy.runtime.windows import Observer, Snapshot

RENEW_AFTER_S = 0.9  # a pilot looks at least once a second
JUDGE_RANKS_EVERY_S = 1.9  # so at every other window of a second
LEASE_LOST = "the daemon stopped answering, or the job was suspended"


class LiveRig:
    def __init__(
        self, job: Job, folder: JobFolder, grant: Grant, subject: Subject, daemon: DaemonClient, logbook: Logbook
    ) -> None:
        self._job, self._grant, self._subject, self._daemon, self._logbook = job, grant, subject, daemon, logbook
        self.observer = Observer(subject, daemon, job)
        self.steering = Steering(daemon)
        self.has_policy = False
        self._folder = folder
        self._has_company = bool(job.share) or node_name() != job.launcher_node
        self.is_alone = False  # in a program that spans nodes, but whose other nodes have launchers of their own
        self._loop: int | None = None
        self._choices: Choices | None = None
        self._waiting_ranks = WaitingRanks()
        self._waiting_pids: list[int] = []
        self._has_slowed_waiting = False  # since the ranks were last judged
        self._judged_s = -JUDGE_RANKS_EVERY_S

    @property
    def may_tune(self) -> bool:
        """An estimate from CPU time cannot see what a clock saves."""
        return self.has_policy and self.observer.energy.quality != "estimated"

    def now_s(self) -> float:
        return self.observer.now_s()

    def snapshot(self, progress: Progress | None) -> Snapshot:
        return self.observer.snapshot(progress)

    def refresh(self, start: Snapshot, progress: Progress) -> Snapshot:
        return self.observer.refresh(start, progress)

    def signature(self, start: Snapshot, end: Snapshot) -> Signature:
        return self.observer.signature(start, end, self.steering.current)

    def choices(self, progress: Progress | None) -> Choices | None:
        pids, step = self._subject.pids(), self._subject.step
        self._loop = progress.loop if progress else None
        self._job.occupy(self._daemon, pids)  # keeps other jobs from slowing these CPUs, tuned or not
        has_own_default = self._grant.default_khz or self._grant.default_pstate
        if not pids:
            return None
        if (has_own_default or (self.has_policy and (step or progress))) and self.steering.connect(pids):
            self._announce_default(bool(has_own_default))
        if not (self.may_tune and self.steering.current):
            return None
        self._judge_ranks()
        if not (offered := self.steering.choices(self._waiting_pids)):
            return None
        share = self._job.share
        is_whole_job = step is None or (step.is_whole_job() and not (share and share.spans_nodes))
        self._has_company = self._has_company or (not is_whole_job and self._folder.has_other_nodes())
        self.is_alone = not (is_whole_job or self._has_company)
        if self.is_alone:  # their references would not coincide with ours
            return None
        choices = msgspec.structs.replace(offered, is_whole_job=is_whole_job, power_lag_s=self.observer.power.lag_s)
        if choices != self._choices:
            self._choices = choices
        return self._choices

    def _announce_default(self, is_own: bool) -> None:
        default, asked_khz = self.steering.default, self._grant.default_khz
        if default and default.cpu_khz and asked_khz and asked_khz != default.cpu_khz:
            self._logbook.note(f"The node does not offer {asked_khz} kHz; the job's default is {default.cpu_khz} kHz.")
        if default and is_own:
            self._logbook.add_decision(self.now_s(), Decision(default, "the job's default"))

    def _judge_ranks(self) -> None:
        step, now_s = self._subject.step, self.now_s()
        if step and now_s >= self._judged_s + JUDGE_RANKS_EVERY_S:
            seconds = step.seconds_by_pid(self.observer.origin_s + now_s)
            self._waiting_pids = self._waiting_ranks.update(seconds, self._has_slowed_waiting)
            self._judged_s, self._has_slowed_waiting = now_s, False

    def apply(self, setting: Setting | None) -> bool:
        steering, pids = self.steering, self._subject.pids()
        is_applied = bool(steering.current and pids) and steering.apply(setting, pids, self._waiting_pids)
        current = steering.current
        self._logbook.move_to(self.now_s(), current)
        if current and current.waiting_khz and current.waiting_khz < (current.cpu_khz or 0):
            self._has_slowed_waiting = True
        return is_applied and setting in (None, current)  # the daemon may have refused one knob

    def holds(self) -> bool:
        if self.now_s() >= self.observer.sampled_s + RENEW_AFTER_S:
            self.observer.sample_energy()
        if self.steering.holds():
            return True
        self.steering.give_up(LEASE_LOST)
        self._logbook.move_to(self.now_s(), None)
        self._logbook.note(f"Tuning was interrupted: {LEASE_LOST}.")
        found = (self.steering.default or Setting()).replace(cpu_khz=self.steering.found_khz or None)
        self._logbook.add_decision(self.now_s(), Decision(found, "the lease ended; the node is back as it was found"))
        return False

    def release(self) -> None:
        self.steering.release()
        self._logbook.move_to(self.now_s(), None)

    def on_signature(self, signature: Signature) -> None:
        self._logbook.add_signature(signature)

    def on_turn(self, turn: Turn) -> None:
        self._logbook.add_turn(turn)

    def on_decision(self, decision: Decision) -> None:
        if self._loop == IO_LOOP:
            decision = msgspec.structs.replace(decision, reason=f"in an I/O phase, {decision.reason}")
        self._logbook.add_decision(self.now_s(), decision)

    def on_failure(self, text: str) -> None:
        self.has_policy = False
        self._logbook.note(f"The policy was dropped: {text}")
