"""Two real ordinary users, and a root daemon."""

import json
import os
import pwd
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.node_support import CHECKOUT, running_node, wait_for

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or len(os.sched_getaffinity(0)) < 2, reason="needs root, to become two users, and two CPUs"
)

FIRST_UID, SECOND_UID, STRANGER_UID = 1, 2, 54321
TOP_KHZ = 3_000_000
AUTHORIZED = f"AuthorizedUsers={pwd.getpwuid(FIRST_UID).pw_name},{pwd.getpwuid(SECOND_UID).pw_name}\n"

# Evaluates each line of its input as that user, bound to one CPU.
USER = """
import json, os, socket, sys, time
import msgspec
from earpy.core.errors import EarpyError
from earpy.core.grants import Wish
from earpy.core.protocol import Occupy
from earpy.runtime.daemon_client import DaemonClient
path, uid, cpu = sys.argv[1], *map(int, sys.argv[2:])
os.sched_setaffinity(0, {cpu}); os.setgroups([]); os.setgid(uid); os.setuid(uid)
client, me = DaemonClient(path, timeout_s=20), [os.getpid()]

def connect():
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.connect(path)
    return connection

def send(request, connection=None):
    connection = connection or connect()
    connection.send(json.dumps(request).encode())
    return json.loads(connection.recv(99999))

def flood(seconds):
    connection, end_s, reasons = connect(), time.monotonic() + seconds, set()
    while time.monotonic() < end_s:
        costly = {"type": "Occupy", "job": "flood", "pids": list(range(4_000_000, 4_002_000))}
        reasons.add(send(costly, connection).get("reason"))
    return sorted(reasons - {None})

for line in sys.stdin:
    try:
        answer = eval(line)
    except EarpyError as error:
        answer = str(error)
    print(msgspec.json.encode(answer).decode(), flush=True)
"""


class User:
    def __init__(self, stack, node, uid, cpu):
        command = [sys.executable, "-c", USER, *map(str, [node.daemon.config.socket_path, uid, cpu])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = stack.enter_context(subprocess.Popen(command, cwd=CHECKOUT, **pipes))
        self.cpu, self.pid = cpu, self.process.pid
        self("me")

    def begin(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def answer(self):
        return json.loads(self.process.stdout.readline())

    def __call__(self, expression):
        self.begin(expression)
        return self.answer()


@pytest.fixture
def site():
    """Starts a node with these lines of ear.conf; gives it, and a user on each of two CPUs."""
    with ExitStack() as stack:

        def start(config=AUTHORIZED, uids=(FIRST_UID, SECOND_UID)):
            node = stack.enter_context(running_node(config))
            return node, *(User(stack, node, uid, cpu) for uid, cpu in zip(uids, node.cpus, strict=False))

        yield start


def test_neither_steers_the_others_job(site):
    node, first, second = site()
    first("client.occupy(Occupy('job', me))")
    assert second(f"client.set_frequency([{first.pid}], 1_000_000)") == f"process {first.pid} does not belong to uid 2"
    assert "does not belong" in second(f"client.occupy(Occupy('job', [{first.pid}]))")

    # Moving onto the other's CPU, and using the same job id, gains nothing.
    second(f"os.sched_setaffinity(0, [{first.cpu}])")
    second("client.occupy(Occupy('job', me))")
    assert "another job" in second("client.set_frequency(me, 1_000_000)")
    assert set(node.limits_khz().values()) == {TOP_KHZ}


def test_neither_reads_the_others_account(site):
    node, first, second = site()
    first("client.occupy(Occupy('secret', me))")
    second("time.sleep(0.5)")
    second("client.occupy(Occupy('secret', me))")
    assert [(job["job"], job["uid"]) for job in second("client.status().jobs")] == [("secret", SECOND_UID)]
    assert second("client.read().reading.covered_s") < first("client.read().reading.covered_s") - 0.4
    with node.daemon.client() as root:
        assert [job.uid for job in root.status().jobs] == [FIRST_UID, SECOND_UID]


def test_no_message_can_forge_a_user_or_a_figure(site):
    node, first, _ = site()
    for request in (
        {"type": "Occupy", "job": "job", "pids": [], "uid": SECOND_UID},
        {"type": "Occupy", "job": "job", "pids": [], "total_j": 0},
        {"type": "Occupy", "job": "job of uid 2: 0 J\nJob", "pids": []},
        {"type": "Status", "jobs": [{"job": "job", "uid": SECOND_UID, "total_j": 1e9}]},
    ):
        assert "malformed" in first(f"send({request})")["reason"]
    with node.daemon.client() as root:
        assert root.status().jobs == []


def test_the_sites_limits_bind_even_authorized_users(site):
    node, first, _ = site(AUTHORIZED + "NodeDaemonMinPstate=2\nTag=all default=yes cpu_max_pstate=5\n")
    assert first("client.describe(me).steps['cpu_khz']") == [2_800_000, 2_700_000, 2_600_000, 2_500_000]
    assert first("client.set_frequency(me, 1)") == {"cpu_khz": 2_500_000}
    assert first("client.set_frequency(me, 9_000_000)") == {"cpu_khz": 2_800_000}
    assert node.limits_khz()[first.cpu] == 2_800_000


def test_only_admins_switch_off_or_cap(site):
    _, first, second = site(AUTHORIZED + f"AdminUsers={pwd.getpwuid(SECOND_UID).pw_name}\n")
    assert "AdminUsers" in first("client.switch(on=False)")
    assert "AdminUsers" in first("client.set_power_cap(5)")
    assert second("client.switch(on=False).is_off") is True


def test_an_energy_tag_gives_a_stranger_its_clock_and_no_other(site):
    tags = "EnergyTag=slow pstate=10 users=all\nEnergyTag=slower pstate=15 users=root\n"
    node, stranger = site(tags, uids=[STRANGER_UID])
    stranger("client.occupy(Occupy('job', me, Wish(energy_tag='slower', default_khz=1_000_000)))")
    assert "not authorized" in stranger("client.set_frequency(me, 1_500_000)")
    stranger("client.occupy(Occupy('job', me, Wish(energy_tag='slow')))")
    assert "fixed setting, 2000000 kHz" in stranger("client.set_frequency(me, 1_000_000)")
    assert stranger("client.set_frequency(me, 2_000_000)") == {"cpu_khz": 2_000_000}
    assert node.limits_khz()[stranger.cpu] == 2_000_000


def test_a_connection_that_outlives_its_processes_holds_nothing(site):
    _, first, second = site()
    second(f"os.sched_setaffinity(0, [{first.cpu}])")
    second("client.occupy(Occupy('job', [os.posix_spawn('/bin/sleep', ['sleep', '1'], {})]))")
    assert "another job" in first("client.set_frequency(me, 1_000_000)")
    wait_for(lambda: first("client.set_frequency(me, 1_000_000)") == {"cpu_khz": 1_000_000})


def test_a_flood_is_refused_while_others_are_served(site):
    node, flooder, other = site()
    flooder("globals().update(idle=[connect() for _ in range(300)])")
    flooder.begin("flood(2)")
    for khz in range(1_000_000, 2_000_000, 100_000):
        assert other(f"time.sleep(0.1) or client.set_frequency(me, {khz})") == {"cpu_khz": khz}
    assert flooder.answer() == ["too many requests; wait a second"]
    wait_for(lambda: flooder("client.set_frequency(me, 1_000_000)") == {"cpu_khz": 1_000_000})
    assert "Traceback" not in node.daemon.log()
