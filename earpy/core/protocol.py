"""Messages between a job and the node daemon: one JSON message a packet on a SOCK_SEQPACKET socket.

None names a user or carries an energy figure to the daemon: it takes those from the kernel and its own sensors.
"""

from typing import Annotated

import msgspec

from earpy.core.controls import Controls, Range
from earpy.core.findings import Finding
from earpy.core.grants import Grant, Wish
from earpy.core.readings import NodeReading
from earpy.core.telemetry import Telemetry

VERSION = 2
SOCKET_NAME = "earpy.sock"  # under TmpDir
LEASE_TIMEOUT_S = 3.0  # a lease ends when its connection closes or has been silent for this long
READING_GAP_S = 0.02  # finer energy readings would leak what other users compute

JobId = Annotated[str, msgspec.Meta(pattern=r"^[\w.+-]{1,64}\Z")]


class Message(msgspec.Struct, tag=True, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION


class Read(Message, frozen=True):
    """Asks for the totals of the sender's job, or without one, of the node. Answered by Reading."""


class Occupy(Message, frozen=True):
    """Says that a job of the sender's runs in these processes. Answered by Granted.

    It opens the job's account, and keeps other jobs from being lent its CPUs.
    """

    job: JobId
    pids: list[int]
    wish: Wish = Wish()
    gpu_variables: dict[str, str] = {}  # such as CUDA_VISIBLE_DEVICES
    is_launcher: bool = False  # its CPUs stand for the job's in the account, while no engine names any


class Describe(Message, frozen=True):
    """Asks what the sender may do to the hardware that these processes of theirs run on. Answered by Offer."""

    pids: list[int]
    waiting_pids: list[int] = []  # those among them that `waiting_khz` would be for


class SetControls(Message, frozen=True):
    """Takes or changes a lease; no control at all gives it back. Answered by Applied."""

    pids: list[int]
    controls: Controls
    waiting_pids: list[int] = []


class Report(Message, frozen=True):
    """Answered by Status."""


class Switch(Message, frozen=True):
    """An admin's. Off puts every setting back and allows no other until on. Answered by Status."""

    on: bool


class SetPowerCap(Message, frozen=True):
    """An admin's. None goes back to ear.conf's. Answered by Status."""

    cap_w: Annotated[float, msgspec.Meta(gt=0, lt=1e6)] | None


class Reading(Message, frozen=True):
    reading: NodeReading
    is_apportioned: bool = False  # the job has shared the node, so its totals are a part of the meter's
    leased: Controls = Controls()  # what this connection's lease holds now; nothing if it has none or lost it
    used_gpus: int = 0  # how many the job has computed on; one more makes for another Offer


class Granted(Message, frozen=True):
    grant: Grant


class Offer(Message, frozen=True):
    """By the fields of `Controls`."""

    steps: dict[str, tuple[int, ...]]  # of each clock and power limit that the job may steer, fastest first
    found: dict[str, int]  # what each of those is when no lease holds it
    default_khz: int | None  # the job's core clock by its grant; None if that is not on offer
    ranges: dict[str, Range] = {}  # of every control that it may set


class Applied(Message, frozen=True):
    controls: Controls  # after clamping and rounding


class JobEnergy(msgspec.Struct, frozen=True):
    job: str
    uid: int
    is_running: bool
    is_apportioned: bool
    total_j: float | None
    covered_s: float


class Status(Message, frozen=True):
    mode: str
    is_off: bool
    power_cap_w: float | None
    reading: NodeReading
    jobs_j: float  # with idle_j, the reading's total
    idle_j: float
    jobs: list[JobEnergy]  # the latest of the sender's; an admin sees everybody's
    telemetry: Telemetry
    findings: list[Finding]


class Refused(Message, frozen=True, omit_defaults=True):
    """May answer any request. A plain one reads the same in every version, so it can say that versions differ."""

    reason: str
    control: str | None = None  # the field of `Controls` that is at fault, if only one is


Request = Read | Occupy | Describe | SetControls | Report | Switch | SetPowerCap
Reply = Reading | Granted | Offer | Applied | Status | Refused
