"""Requests to a real daemon. One daemon serves all of these tests."""

import grp
import json
import os
import pwd
import socket
import subprocess
import sys
import time
from contextlib import suppress
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpy.core.controls import Controls
from earpy.core.protocol import LEASE_TIMEOUT_S
from earpy.hardware.cpufreq import current_khz
from earpy.runtime.daemon_client import RequestRefused
from tests.node_support import CHECKOUT, running_node, wait_for

ME = [os.getpid()]
TOP_KHZ = 3_000_000

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become a second user")
needs_two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")

AS_USER = """
import os, sys
from earpy.core.errors import EarpyError
from earpy.runtime.daemon_client import DaemonClient
path, uid, gid, pid = sys.argv[1], *map(int, sys.argv[2:])
os.setgroups([]); os.setgid(gid); os.setuid(uid)
client = DaemonClient(path)
try:
    print(client.read().reading.quality, client.set_frequency([pid or os.getpid()], 2_000_000).cpu_khz)
except EarpyError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def shared_node():
    with running_node(f"AuthorizedUsers={pwd.getpwuid(1).pw_name}\nAuthorizedGroups={grp.getgrgid(2).gr_name}") as node:
        yield node
        assert "Traceback" not in node.daemon.log()


@pytest.fixture
def node(shared_node):
    yield shared_node
    wait_for(lambda: limits(shared_node) == {TOP_KHZ})


@pytest.fixture
def client(node):
    with node.daemon.client() as client:
        yield client


@pytest.fixture
def job():
    children = []

    def start(cpu):
        children.append(subprocess.Popen(["sleep", "120"]))
        os.sched_setaffinity(children[-1].pid, {cpu})
        return children[-1]

    yield start
    for child in children:
        child.kill()
        child.wait()


def limits(node):
    return set(node.limits_khz().values())


def connect(node):
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    connection.settimeout(20)
    connection.connect(str(node.daemon.config.socket_path))
    return connection


def as_user(node, uid, gid, pid=0):
    command = [sys.executable, "-c", AS_USER, *map(str, [node.daemon.config.socket_path, uid, gid, pid])]
    return subprocess.check_output(command, cwd=CHECKOUT, text=True).strip()


def test_readings_are_labelled_and_no_finer_than_20_ms(client):
    readings = {}
    while len(readings) < 6:
        reading = client.read().reading
        readings[reading.time_s] = reading
    assert all(later - earlier >= 0.02 for earlier, later in pairwise(readings))
    reading = wait_for(lambda: (reading := client.read().reading).total_j and reading)
    assert reading.quality == "simulated"


def test_looking_writes_nothing(node, client):
    files = list(node.sysfs_root.glob("devices/system/cpu/cpufreq/*/scaling_m*"))
    written_ns = [file.stat().st_mtime_ns for file in files]
    offer = client.describe(ME)
    assert (offer.found["cpu_khz"], offer.steps["cpu_khz"]) == (TOP_KHZ, tuple(range(TOP_KHZ, 999_999, -100_000)))
    assert client.set_frequency(ME, None).cpu_khz is None
    assert [file.stat().st_mtime_ns for file in files] == written_ns


def test_a_lease_is_taken_changed_and_given_back(node, client):
    assert client.set_frequency(ME, 2_050_000).cpu_khz == 2_000_000
    assert (limits(node), client.read().leased.cpu_khz, client.describe(ME).found["cpu_khz"]) == ({2e6}, 2e6, TOP_KHZ)
    wait_for(lambda: client.read() and current_khz(node.sysfs_root, node.cpus) == 2_000_000)
    assert client.set_frequency(ME, 5).cpu_khz == 1_000_000
    client.set_frequency([], None)
    assert (limits(node), client.read().leased.cpu_khz) == ({TOP_KHZ}, None)


@needs_two_cpus
def test_the_first_lease_wins_until_its_connection_closes(node, client, job):
    first_cpu, second_cpu = node.cpus[:2]
    with node.daemon.client() as first:
        first.set_frequency([job(first_cpu).pid], 2_000_000)
        with pytest.raises(RequestRefused, match="another job"):
            client.set_frequency([job(first_cpu).pid], 1_000_000)
        client.set_frequency(ME, 1_500_000)
        assert (node.limits_khz()[first_cpu], node.limits_khz()[second_cpu]) == (2e6, 1.5e6)
    client.set_frequency([job(first_cpu).pid], 1_000_000)
    assert (node.limits_khz()[first_cpu], node.limits_khz()[second_cpu]) == (1e6, TOP_KHZ)


def test_a_lease_ends_with_its_last_process(node, client, job):
    first, last = job(node.cpus[0]), job(node.cpus[0])
    first.kill()
    first.wait()
    client.set_frequency([first.pid, last.pid], 2_000_000)
    last.kill()  # and it stays a zombie
    wait_for(lambda: client.read().leased.cpu_khz is None)
    assert limits(node) == {TOP_KHZ}
    with pytest.raises(RequestRefused, match="none of these processes"):
        client.describe([last.pid])


@needs_two_cpus
def test_silence_ends_a_lease_and_any_request_renews_one(node, client, job):
    with node.daemon.client() as silent:
        client.set_frequency([job(node.cpus[0]).pid], 2_000_000)
        started_s = time.monotonic()
        silent.set_frequency([job(node.cpus[1]).pid], 1_000_000)
        wait_for(lambda: client.read() and node.limits_khz()[node.cpus[1]] == TOP_KHZ)
        assert time.monotonic() - started_s >= LEASE_TIMEOUT_S
        assert (silent.read().leased.cpu_khz, client.read().leased.cpu_khz) == (None, 2_000_000)


def test_bad_requests_are_refused_and_the_connection_lives(node):
    def change(cpu_khz=2_000_000, **fields):
        return json.dumps({"type": "SetControls", "pids": ME, "controls": {"cpu_khz": cpu_khz}} | fields).encode()

    packets = [
        (b"", "malformed"),
        (b"\xff\x00", "malformed"),
        (b'{"type": "\xff"}', "malformed"),
        (b'{"type": "Applied", "cpu_khz": 1}', "malformed"),
        (b'{"type": "Read", "x":' + b"[" * 30_000, "malformed"),
        (b'{"type": "Read"}' + b" " * 100_000, "at most"),
        (change(version=99), "version"),
        (change(cpu_khz="fast"), "malformed"),
        (change(cpu_khz=-5), "must be above 0"),
        (change(pids=[0]), "not a process id"),
        (change(pids=[2**62]), "not a process id"),
        (change(pids=[]), "none of these"),
        (change(pids=[1] * 5000), "at most"),
    ]
    with connect(node) as connection:
        for packet, reason in packets:
            connection.send(packet)
            assert reason in json.loads(connection.recv(4096))["reason"]
    assert limits(node) == {TOP_KHZ}


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9) | st.sampled_from(ME),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=5,
)
NUMBERS = st.integers(-2, 2**70) | st.none()
WELL_FORMED = st.one_of(
    st.fixed_dictionaries(
        {
            "type": st.just("SetControls"),
            "pids": st.just(ME),
            "controls": st.dictionaries(st.sampled_from(Controls.__struct_fields__), NUMBERS),
        }
    ),
    st.fixed_dictionaries(
        {
            "type": st.just("Occupy"),
            "job": st.just("job"),
            "pids": st.just(ME),
            "gpu_variables": st.dictionaries(st.just("CUDA_VISIBLE_DEVICES"), st.text()),
            "wish": st.fixed_dictionaries(
                {"default_khz": NUMBERS, "energy_tag": st.none() | st.text(), "policy": st.none() | st.text()}
            ),
        }
    ),
    st.just({"type": "Describe", "pids": ME}),
    st.sampled_from([{"type": "Read"}, {"type": "Report"}]),
)
SPOILT = st.builds(
    dict.__or__,
    WELL_FORMED,
    st.dictionaries(st.sampled_from(["type", "pids", "job", "controls", "wish", "uid"]), VALUES),
)
PACKETS = st.binary(min_size=1, max_size=99) | (WELL_FORMED | SPOILT).map(lambda request: json.dumps(request).encode())


@settings(max_examples=200)
@given(packets=st.lists(PACKETS, max_size=5))
def test_any_packet_gets_an_answer_and_harms_nothing(shared_node, packets):
    with connect(shared_node) as connection:
        for packet in packets:
            connection.send(packet)
            assert "failed on this request" not in json.loads(connection.recv(131072)).get("reason", "")
    wait_for(lambda: limits(shared_node) == {TOP_KHZ})


def test_a_client_that_never_reads_blocks_nobody(node, client):
    with connect(node), connect(node) as deaf:
        with suppress(ConnectionError):
            while True:
                deaf.send(b'{"type": "Read"}')
        assert client.set_frequency(ME, 2_000_000).cpu_khz == 2_000_000


@needs_root
def test_only_authorized_users_steer_and_only_their_own_processes(node):
    assert "uid 54321 is not authorized" in as_user(node, 54321, 54321)
    assert as_user(node, 1, 54321) == "simulated 2000000"
    assert as_user(node, 54321, 2) == "simulated 2000000"
    assert as_user(node, 1, 1, pid=ME[0]) == f"process {ME[0]} does not belong to uid 1"


@needs_root
def test_other_users_cannot_reach_the_journal(node, client):
    client.set_frequency(ME, 2_000_000)
    state = node.daemon.config.tmp_dir / "earpy-state"
    assert (state.stat().st_mode & 0o777, (state / "journal.json").stat().st_mode & 0o777) == (0o700, 0o600)
