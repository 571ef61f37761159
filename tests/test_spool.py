"""The spool and the daemon's outbox, with torn files, full disks and slow disks."""

import errno
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from earpy.config.loader import load_config
from earpy.core.entries import AnyEntry, Event, LoopSample, NodeUsage
from earpy.core.errors import EarpyError
from earpy.dataplane import outbox as outbox_module
from earpy.dataplane.courier import Courier
from earpy.dataplane.outbox import Outbox
from earpy.dataplane.spool import DAMAGED, FRAMING_BYTES, Spool
from tests.bus_support import loop, usage, write_config
from tests.node_support import wait_for

LINES = st.lists(st.binary(min_size=1, max_size=30).map(lambda text: text.hex().encode()), min_size=1, max_size=12)


def opened(path, segment_bytes=100):
    spool = Spool(Path(path, "spool"), segment_bytes)
    spool.open()
    return closing(spool)


def waiting(spool):
    position, found = 0, []
    while position < spool.end:
        lines, position = spool.read(position)
        found += lines.split(b"\n")[:-1]
    return found


@given(st.lists(st.one_of(LINES, st.sampled_from(["deliver", "restart"])), max_size=20))
def test_what_was_not_released_is_read_once_and_in_order(steps):
    with tempfile.TemporaryDirectory() as folder:
        spool, expected = opened(folder).thing, []
        for step in steps:
            if step == "restart":
                spool.close()
                spool = opened(folder).thing
            elif step == "deliver":
                lines, position = spool.read(0)
                spool.release(position)
                del expected[: lines.count(b"\n")]
            else:
                spool.append(step)
                expected += step
            assert waiting(spool) == expected
            assert spool.waiting_bytes == sum(len(line) + FRAMING_BYTES for line in expected)
        spool.close()


@given(LINES, st.data())
def test_damage_costs_at_most_two_entries_and_invents_none(lines, data):
    with tempfile.TemporaryDirectory() as folder:
        with opened(folder) as spool:
            spool.append(lines)
        (path,) = spool.path.iterdir()
        text = bytearray(path.read_bytes())
        place = data.draw(st.integers(0, len(text) - 1))
        is_torn = data.draw(st.booleans())
        text[place] ^= data.draw(st.integers(1, 255))
        path.write_bytes(text[:place] if is_torn else text)
        with opened(folder) as spool:
            spool.append([b"later"])
            *good, last = [line for line in waiting(spool) if not line.startswith(DAMAGED)]
        assert last == b"later"
        if is_torn:
            assert good == lines[: text[:place].count(b"\n")]
        else:
            assert set(good) <= set(lines) and len(lines) > len(good) >= len(lines) - 2


def test_a_power_cut_that_loses_delivered_entries_hides_no_later_one(tmp_path):
    with opened(tmp_path) as spool:
        spool.append([b"first", b"second"])
        spool.release(spool.end)
    next(spool.path.glob("*.v1")).write_bytes(b"")
    with opened(tmp_path) as spool:
        spool.append([b"third"])
        assert waiting(spool) == [b"third"]


@pytest.mark.parametrize("remove", [shutil.rmtree, lambda folder: next(folder.glob("*.v1")).unlink()])
def test_a_spool_that_was_removed_takes_later_entries(tmp_path, remove):
    with opened(tmp_path) as spool:
        spool.append([b"removed"])
        remove(spool.path)
        spool.append([b"later"])
        assert waiting(spool) == [b"later"]
        with pytest.raises(EarpyError, match="another daemon"):
            opened(tmp_path)
    with opened(tmp_path) as spool:
        assert (waiting(spool), spool.waiting_bytes) == ([b"later"], len(b"later") + FRAMING_BYTES)


def fill_disk(monkeypatch, room_bytes):
    write = os.pwrite

    def pwrite(descriptor, text, offset):
        nonlocal room_bytes
        if not room_bytes:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written = write(descriptor, text[:room_bytes], offset)
        room_bytes -= written
        return written

    monkeypatch.setattr(os, "pwrite", pwrite)


def test_a_line_torn_by_a_full_disk_hides_nothing_in_the_next_segment(tmp_path, monkeypatch):
    with opened(tmp_path, segment_bytes=10) as spool:
        fill_disk(monkeypatch, 40)
        with pytest.raises(OSError, match="No space"):
            spool.append([b"whole", b"torn" * 20])
        monkeypatch.undo()
        spool.append([b"next"])
    with opened(tmp_path) as spool:
        assert waiting(spool) == [b"whole", b"next"]


def test_the_spool_is_private_and_leaves_other_versions_alone(tmp_path, caplog):
    with opened(tmp_path) as spool:
        spool.append([b"ours"])
        with pytest.raises(EarpyError, match="another daemon"):
            opened(tmp_path)
    assert {path.stat().st_mode & 0o077 for path in (spool.path, *spool.path.iterdir())} == {0}
    newer = spool.path / f"{0:020}.v2"
    newer.write_text("unknown\n")
    with opened(tmp_path) as spool:
        assert waiting(spool) == [b"ours"]
        spool.release(spool.end)
    assert newer.exists() and "another version" in caplog.text


@pytest.fixture
def outbox(tmp_path, monkeypatch):
    """Of 1 MB, and nothing empties it."""
    monkeypatch.setattr(Courier, "_keep_running", lambda self: None)
    monkeypatch.setattr(outbox_module, "UPKEEP_S", 0)
    monkeypatch.setattr(outbox_module, "WRITE_WAIT_S", 20)
    with closing(Outbox(load_config(write_config(tmp_path, "n1", "SpoolSizeMB=1")))) as outbox:
        yield outbox


def spooled(outbox, kind):
    outbox.attend()
    entries = [msgspec.json.decode(line, type=AnyEntry) for line in waiting(outbox._spool)]
    return [entry for entry in entries if isinstance(entry, kind)]


def test_a_full_spool_sheds_loops_before_job_records_and_says_so(outbox, caplog):
    assert outbox.put([loop(number) for number in range(8000)])
    assert outbox.put([usage(number) for number in range(1000)])
    kept_loops = len(spooled(outbox, LoopSample))
    assert 0 < kept_loops < 8000 and len(spooled(outbox, NodeUsage)) == 1000
    assert not outbox.put([usage(number) for number in range(1000, 2000)])
    finding = outbox.findings()[0]
    assert not finding.works and "it is full" in finding.detail and "it is full" in caplog.text
    assert sum(path.stat().st_size for path in outbox._spool.path.iterdir()) <= 2**20

    arrived = []

    def deliver():
        outbox.attend()
        lines, position = outbox._spool.read(0)
        arrived.extend(msgspec.json.Decoder(AnyEntry).decode_lines(lines))
        outbox._spool.release(position)
        return [entry for entry in arrived if isinstance(entry, Event)]

    (event,) = wait_for(deliver)
    assert sorted(entry.id for entry in arrived if isinstance(entry, NodeUsage)) == list(range(2000))
    assert (event.kind, event.value) == ("spool_full", 8000 - kept_loops)
    assert outbox.findings()[0].works


def test_a_spool_that_one_burst_filled_works_again_once_delivered(outbox):
    assert not outbox.put([usage(number) for number in range(5000)])
    outbox._spool.release(outbox._spool.end)
    assert outbox.put([usage(5000)]) and outbox.findings()[0].works


def test_job_records_outlast_a_full_disk(outbox, monkeypatch):
    with monkeypatch.context() as patch:
        fill_disk(patch, 50)
        assert not outbox.put([usage(1), loop(1)])
        assert "No space left" in outbox.findings()[0].detail
    (event,) = wait_for(lambda: spooled(outbox, Event))
    assert (spooled(outbox, NodeUsage), spooled(outbox, LoopSample), event.value) == ([usage(1)], [], 1)


def test_a_disk_that_hangs_does_not_hold_the_daemon(outbox, monkeypatch):
    thawed, write = threading.Event(), os.pwrite
    monkeypatch.setattr(os, "pwrite", lambda *arguments: thawed.wait() and write(*arguments))
    monkeypatch.setattr(outbox_module, "WRITE_WAIT_S", 0.01)
    assert not outbox.put([usage(1)]) and not outbox.put([usage(2)])
    assert "not answering" in outbox.findings()[0].detail
    thawed.set()
    wait_for(lambda: spooled(outbox, NodeUsage) == [usage(1), usage(2)])


def test_odd_entries_harm_no_others(outbox):
    assert not outbox.put([usage(1, name="x" * 2**18), usage(2, name="caf\udce9\n")])
    assert [entry.run.name for entry in spooled(outbox, NodeUsage)] == ["caf?\n"]


def test_an_unusable_state_dir_is_a_finding(tmp_path, monkeypatch):
    monkeypatch.setattr(Courier, "_keep_running", lambda self: None)
    (tmp_path / "file").touch()
    with closing(Outbox(load_config(write_config(tmp_path, "n1", f"StateDir={tmp_path}/file/state")))) as outbox:
        assert not outbox.put([usage(1)])
        wait_for(lambda: "Not a directory" in outbox.findings()[0].detail)


def test_the_daemon_and_the_commands_import_nothing_heavy():
    script = "import sys, earpy.dataplane.outbox, earpy.dataplane.client; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sqlalchemy", "numpy", "nats", "asyncio"}.intersection(modules)
