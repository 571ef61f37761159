"""Answers requests, as far as the sender is allowed. Knows nothing of sockets."""

import logging
import math
from dataclasses import dataclass, field

import msgspec

from earpy.config.identity import Peer
from earpy.config.permissions import User, grant, is_admin, user_of
from earpy.core import protocol
from earpy.core.controls import ControlRefused, Controls
from earpy.core.errors import EarpyError
from earpy.core.grants import Grant, Wish
from earpy.daemon.accounts import JobKey
from earpy.daemon.claims import owner, verified_claim
from earpy.daemon.gpu_use import cards_in_use
from earpy.daemon.inventory import GPU_FIELDS
from earpy.daemon.offers import make_offer
from earpy.daemon.station import Station
from earpy.daemon.steward import Claim
from earpy.hardware.gpus import visible_gpus

MAX_REQUEST_BYTES = 32768
MAX_REASON_CHARACTERS = 400
NOTHING = Claim(frozenset(), frozenset(), frozenset())
CLAIM_LIFE_S = 10.0  # for this long, the same processes are not looked up again

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Client:
    peer: Peer
    heard_s: float = 0.0
    user: User | None = None  # remembered, because the user database may be across the network
    job: JobKey | None = None
    occupation: Claim | None = None
    is_launcher: bool = False
    wish: Wish = field(default_factory=Wish)
    named_gpus: dict[str, bool] = field(default_factory=dict)  # true for a card that the job has only a part of
    used_gpus: frozenset[str] = frozenset()
    claimed_pids: tuple[list[int], list[int]] = ([], [])  # all, and the waiting ones
    claim: Claim | None = None
    claimed_s: float = -math.inf

    def __str__(self) -> str:
        return f"uid {self.peer.uid} (pid {self.peer.pid})"


class Service:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._steward = station.steward
        self._decoder: msgspec.json.Decoder[protocol.Request] = msgspec.json.Decoder(protocol.Request)

    def answer(self, client: Client, packet: bytes) -> protocol.Reply:
        client.heard_s = self._station.clock()
        try:
            return self._carry_out(client, self._decode(packet))
        except EarpyError as error:
            control = error.control if isinstance(error, ControlRefused) else None
            return protocol.Refused(reason=str(error)[:MAX_REASON_CHARACTERS], control=control)
        except Exception:  # one request must not take the daemon from every other job
            log.exception("failed on a request from %s", client)
            return protocol.Refused(reason="the daemon failed on this request; its log has the cause")

    def forget(self, client: Client, cause: str) -> None:
        self._steward.forget(client, cause)
        self._station.gpu_tuners.discard(client)
        if client.job:
            self._station.sample()
            self._station.accounts.leave(client.job, client)

    def review(self, client: Client) -> None:
        """Ends a lease that a new ear.conf would not have granted."""
        client.user = None
        if (leased := self._steward.leased(client)) != Controls():
            try:
                self._check_allowed(client, leased)
            except EarpyError:
                self._steward.end(client, "ear.conf no longer allows it")

    def _decode(self, packet: bytes) -> protocol.Request:
        if len(packet) > MAX_REQUEST_BYTES:
            raise EarpyError(f"a request may have at most {MAX_REQUEST_BYTES} bytes")
        try:
            request = self._decoder.decode(packet)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise EarpyError(f"malformed request: {error}") from error
        if request.version != protocol.VERSION:
            raise EarpyError(
                f"the daemon speaks protocol version {protocol.VERSION}, not {request.version}. "
                "Use the same release of earpy for jobs and the daemon."
            )
        return request

    def _carry_out(self, client: Client, request: protocol.Request) -> protocol.Reply:
        match request:
            case protocol.Read():
                return self._read(client)
            case protocol.Occupy():
                return self._occupy(client, request)
            case protocol.Describe():
                return self._describe(client, request.pids, request.waiting_pids)
            case protocol.SetControls():
                return protocol.Applied(controls=self._set(client, request))
            case protocol.Switch(on=on):
                self._check_admin(client, f"switched tuning {'on' if on else 'off'}")
                (self._steward.switch_on if on else self._steward.switch_off)()
            case protocol.SetPowerCap(cap_w=cap_w):
                self._check_admin(client, f"set the power cap to {f'{cap_w:g} W' if cap_w else 'that of ear.conf'}")
                self._steward.set_power_cap(cap_w)
        return self._status(client)

    def _user(self, client: Client) -> User:
        client.user = client.user or user_of(client.peer)
        return client.user

    def _grant(self, client: Client) -> Grant:
        return grant(self._station.config, self._station.node, self._user(client), client.wish)

    def _claim(self, client: Client, pids: list[int], waiting_pids: list[int]) -> Claim:
        now_s = self._station.clock()
        if not client.claim or (pids, waiting_pids) != client.claimed_pids or now_s - client.claimed_s > CLAIM_LIFE_S:
            gpus = self._station.hub.gpu_readings()
            client.claim = verified_claim(pids, waiting_pids, client.peer.uid, frozenset(client.named_gpus), gpus)
            client.claimed_pids, client.claimed_s = (pids, waiting_pids), now_s
            client.used_gpus |= cards_in_use(client.claim, gpus)
        return client.claim

    def _steerable_claim(self, client: Client, pids: list[int], waiting_pids: list[int]) -> Claim:
        """A slice of a GPU gives no say over its card, and a job that uses some cards leaves its others alone."""
        claim = self._claim(client, pids, waiting_pids)
        if not claim.pids:
            raise EarpyError("none of these processes is running")
        cards = claim.gpus & client.used_gpus if client.used_gpus else claim.gpus
        return claim._replace(gpus=frozenset(uuid for uuid in cards if not client.named_gpus.get(uuid)))

    def _read(self, client: Client) -> protocol.Reading:
        node, leased = self._station.sample(), self._steward.leased(client)
        if not client.job:
            return protocol.Reading(reading=node, leased=leased)
        account = self._station.accounts[client.job]
        if client.occupation and not client.is_launcher and not account.gpu_use.cards <= client.used_gpus:
            client.used_gpus, client.claim = client.used_gpus | account.gpu_use.cards, None
            cards = client.occupation.gpus | client.used_gpus  # which other jobs may no longer slow
            self._settle_in(client, client.job, client.occupation._replace(gpus=cards))
        return protocol.Reading(
            reading=account.reading,
            is_apportioned=account.is_apportioned,
            leased=leased,
            used_gpus=len(client.used_gpus),
        )

    def _occupy(self, client: Client, request: protocol.Occupy) -> protocol.Granted:
        key = JobKey(client.peer.uid, request.job)
        if client.job not in (None, key):
            raise EarpyError("a connection speaks for one job")
        client.named_gpus = visible_gpus(self._station.gpus, request.gpu_variables) or {}
        client.wish, client.claim = request.wish, None
        claim = self._claim(client, request.pids, [])
        client.job, client.is_launcher = key, request.is_launcher
        self._settle_in(client, key, claim)
        return protocol.Granted(grant=self._grant(client))

    def _settle_in(self, client: Client, key: JobKey, claim: Claim) -> None:
        client.occupation = claim
        self._station.sample()  # what went before is not charged by this claim
        self._station.accounts.join(key, client, claim, is_launcher=client.is_launcher)
        granted = self._grant(client)
        # Jobs that must run at the same fixed clock cannot slow each other.
        party = (granted.default_khz, granted.default_pstate) if granted.is_fixed else key
        # A launcher is not bound as its ranks are, so it only ends the idle setting.
        self._steward.occupy(client, party, NOTHING._replace(pids=claim.pids) if client.is_launcher else claim)

    def evict_if_gone(self, client: Client) -> None:
        """A connection may outlive the processes that it named, and must not go on holding their CPUs."""
        pids = client.occupation.pids if client.occupation else ()
        if client.job and pids and not any(owner(pid) == client.peer.uid for pid in pids):
            self._settle_in(client, client.job, NOTHING)

    def _steering_grant(self, client: Client) -> Grant:
        granted = self._grant(client)
        if granted.may_tune or granted.is_fixed:
            return granted
        if self._station.config.mode == "benchmarking":
            raise EarpyError("the site is in benchmarking mode, in which jobs keep its fixed settings")
        raise EarpyError(
            f"uid {client.peer.uid} is not authorized to set clocks. "
            "An admin can add the user to AuthorizedUsers or AuthorizedGroups in ear.conf."
        )

    def _describe(self, client: Client, pids: list[int], waiting_pids: list[int]) -> protocol.Offer:
        granted, claim = self._steering_grant(client), self._steerable_claim(client, pids, waiting_pids)
        offer = make_offer(self._steward, client, claim, granted, uses_gpus=bool(client.used_gpus))
        if any(name in offer.steps for name in GPU_FIELDS):
            self._station.gpu_tuners.add(client)
        return offer

    def _set(self, client: Client, request: protocol.SetControls) -> Controls:
        controls = request.controls
        if controls == Controls():
            return self._steward.take(client, client.claim or NOTHING, controls)
        for name, value in msgspec.structs.asdict(controls).items():
            if value is not None and value <= 0:
                raise EarpyError(f"{name} must be above 0, not {value}")
        self._steering_grant(client)
        claim = self._steerable_claim(client, request.pids, request.waiting_pids)
        self._check_allowed(client, controls)
        return self._steward.take(client, claim, controls)

    def _check_allowed(self, client: Client, controls: Controls) -> None:
        if not self._steering_grant(client).may_tune:
            fixed_khz = self._describe(client, *client.claimed_pids).default_khz
            if controls != Controls(cpu_khz=fixed_khz):
                raise EarpyError(f"this job may only run at its fixed setting, {fixed_khz} kHz")

    def _check_admin(self, client: Client, deed: str) -> None:
        if not is_admin(self._user(client), self._station.config):
            raise EarpyError(f"uid {client.peer.uid} is not root or one of ear.conf's AdminUsers")
        log.warning("%s %s", client, deed)

    def _status(self, client: Client) -> protocol.Status:
        station = self._station
        station.sample()
        reading, accounts = station.accounts.since_start(), station.accounts
        return protocol.Status(
            mode=station.config.mode,
            is_off=self._steward.is_off,
            power_cap_w=self._steward.power_cap_w,
            reading=reading,
            jobs_j=accounts.jobs_j,
            idle_j=reading.total_j - accounts.jobs_j,
            jobs=accounts.summaries(None if is_admin(self._user(client), station.config) else client.peer.uid),
            telemetry=station.hub.telemetry(),
            findings=station.findings(),
        )
