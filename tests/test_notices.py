"""The C that schedulers' plugins share: whatever it is given, the daemon can read what it writes."""

import os
import subprocess
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from earpy.core.grants import Wish
from earpy.core.protocol import INBOX_NAME, VERSION, StepBegan
from earpy.daemon.service import MAX_REQUEST_BYTES
from earpy.schedulers.building import SHARED_SOURCES
from tests.support import compile_once

SOURCES = [SHARED_SOURCES / name for name in ("encoding.c", "message.c", "options.c")]


def send(tmp_dir, name="job", cores="0", **options):
    program = compile_once("cc", "send_notice.c", "-D_GNU_SOURCE", f"-I{SHARED_SOURCES}", *SOURCES)
    words = [word for key, value in options.items() for word in (key.replace("_", "-"), value)]
    return subprocess.run([program, tmp_dir, name, cores, *words], capture_output=True, text=True, umask=0o077)


def notice_of(*arguments, **options):
    """None if an option was refused."""
    with tempfile.TemporaryDirectory() as folder:
        done = send(f"{folder}/run", *arguments, **options)
        if done.returncode == 2:
            return None
        assert Path(folder, "run").stat().st_mode & 0o777 == 0o755  # users must reach the daemon's socket later
        (path,) = Path(folder, "run", INBOX_NAME).iterdir()
        assert path.stat().st_size <= MAX_REQUEST_BYTES
        return msgspec.json.decode(path.read_bytes(), type=StepBegan)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=100))
def test_a_name_arrives_as_it_is(name):
    notice = notice_of(name)
    assert (notice.version, notice.job.name, notice.job.uid) == (VERSION, name, 4_000_000_000)


@given(st.lists(st.integers(1, 255), min_size=1).map(bytes))
@example(b"\xed\xa0\x80 \xc0\xaf \xf4\x90\x80\x80 \xe2\x82")
def test_bytes_that_are_no_text_are_replaced(name):
    assert notice_of(name).job.name.replace("\ufffd", "") == name.decode(errors="replace").replace("\ufffd", "")


def test_the_largest_notice_fits_a_packet():
    notice = notice_of("\1" * 100_000, "0-4095", ear_policy='"' * 4000 + ".py")
    assert (len(notice.job.cores), set(notice.job.name)) == (4096, {"\1"})


@pytest.mark.parametrize(
    ("text", "cores"),
    [("0-2,8,10-11", [0, 1, 2, 8, 10, 11]), ("", []), *((bad, None) for bad in ("0,", "3-1", "1-", "0-99999", "a"))],
)
def test_a_list_of_cores_is_whole_or_unknown(text, cores):
    assert notice_of("job", text).job.cores == cores


@given(st.text("01.5-e ", max_size=5))
@example(".05")
@example("1.0")
@example("0.00")
def test_a_limit_is_refused_or_arrives_as_that_number(text):
    if notice := notice_of(ear_policy_th=text):
        assert 0 <= float(text) <= 1 and notice.wish.limit == (float(text) or None)
    else:
        assert text not in (".05", "1.0", "0.00")


def test_each_option_of_a_wish_arrives():
    notice = notice_of(ear_policy="min_time", ear_cpufreq="2400000", ear_tag="slow", ear_learning="0")
    assert notice.wish == Wish("min_time", None, 2_400_000, "slow", learning_pstate=0)


def test_the_inbox_is_bounded_and_is_no_link(tmp_path):
    inbox = tmp_path / "full" / INBOX_NAME
    inbox.mkdir(parents=True)
    assert send(inbox.parent).returncode == 0
    (first,) = inbox.iterdir()
    for number in range(9_999):
        os.link(first, inbox / str(number))
    assert "its inbox is full" in send(inbox.parent).stdout
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / INBOX_NAME).symlink_to("elsewhere")
    assert "cannot be written" in send(tmp_path).stdout
    assert not any((tmp_path / "elsewhere").iterdir())
