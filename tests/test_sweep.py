"""Sweeps as people save them."""

import gzip
from statistics import mean

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from earpy.core.errors import EarpyError
from earpy.core.signature import Setting
from earpy.formats.saved_table import MOST_BYTES
from earpy.kit.apps import Point
from earpy.kit.sweep import MOST_SETTINGS, load_sweep, read_sweep
from tests.node_support import INTEROP

HEADER = "machine,app,cpu_mhz,time_s,power_w\n"
PLAIN = HEADER + "node,solver,2400,100,1250.5\nnode,solver,1800,104.25,1000\n"
POINTS = {Setting(cpu_khz=2_400_000): Point(100, 1250.5), Setting(cpu_khz=1_800_000): Point(104.25, 1000)}
quick = settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


@pytest.fixture
def saved(tmp_path):
    def save(content, name="sweep.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        PLAIN.replace(",", " | "),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace(",", ";").replace(".", ",").replace("1250", "1.250").replace("1000", "1.000"),
        PLAIN.replace("1250.5", '"1,250.5"').replace("1000", "1 000"),
        "Clock sweep, spring\n\n" + PLAIN.replace("\n", "\n,,,,\n\n") + "# the end\n",
        PLAIN.replace(HEADER, "Machine, App, CPU MHz, Time (s), Power [W],\n"),
        PLAIN + PLAIN,
    ],
)
def test_every_spelling_reads_the_same(saved, text):
    (app,) = read_sweep(saved(text))
    assert (app.machine, app.name, app.points) == ("node", "solver", POINTS)
    assert app.default == Setting(cpu_khz=2_400_000)


def test_gzip(saved):
    assert read_sweep(saved(gzip.compress(PLAIN.encode()), "sweep.csv.gz"))[0].points == POINTS


def test_repeats_take_the_median_and_an_outlier_is_noted(saved):
    apps, notes = load_sweep(saved(PLAIN + "node,solver,2400,99,1240\nnode,solver,2400,900,5000\n"))
    assert apps[0].points == POINTS
    assert "repeats differ by more than 25%: solver" in notes[0]


def test_rows_without_a_measurement_are_left_out_and_noted(saved):
    apps, notes = load_sweep(saved(PLAIN + "node,solver,1200,,800\nnode,solver,1000,130,N/A\n"))
    assert apps[0].points == POINTS
    assert notes[0].endswith("a time or a power: 4, 5")


def test_a_slip_in_a_name_is_noted(saved):
    apps, notes = load_sweep(saved(PLAIN + "node,Solver.,1200,130,800\n"))
    assert len(apps) == 2
    assert notes[-1].endswith("almost alike: solver and Solver.")


def test_runs_on_other_machines_or_thread_counts_are_not_repeats(saved):
    text = "machine,app,threads,cpu_mhz,time_s,power_w\na,007,1,2000,9,50\na,007,8,2000,2,90\nb,007,8,2000,3,70\n"
    names = [(app.machine, app.name) for app in read_sweep(saved(text))]
    assert names == [("a", "007 (threads=1)"), ("a", "007 (threads=8)"), ("b", "007")]


def test_each_app_has_its_own_knobs_and_a_cap_belongs_to_the_device_that_was_swept(saved):
    text = "app,cpu_mhz,gpu_mhz,mem_mhz,cap_w,time_s,power_w\na,2000,,,90,1,1\nb,,,,250,1,1\nc,2000,900,800,250,1,1\n"
    assert [app.default for app in read_sweep(saved(text))] == [
        Setting(cpu_khz=2_000_000, package_limit_w=90),
        Setting(gpu_limit_w=250),
        Setting(cpu_khz=2_000_000, gpu_mhz=900, gpu_memory_mhz=800, gpu_limit_w=250),
    ]


def test_counters_take_the_signatures_units(saved):
    (app,) = read_sweep(saved("app,cpu_mhz,time_s,power_w,CPI,GBS,TPI\na,2000,1,1,0.5,70,\na,2000,1,1,0.7,80,3\n"))
    assert app.counters[app.default] == {"cpi": 0.6, "memory_bytes_per_s": 75e9, "bytes_per_instruction": 3}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "header with the columns app, time_s, power_w"),
        (HEADER, "no row with both"),
        (PLAIN.replace("power_w", "energy_j"), "the column power_w"),
        (PLAIN.replace("cpu_mhz", "clock"), "line 2 has no setting"),
        (PLAIN.replace("machine", "time_s"), "two columns named time_s"),
        (PLAIN.replace("104.25", "slow"), "line 3: time_s is 'slow', which is not a number"),
        (PLAIN.replace("104.25", "inf"), "not a number"),
        (PLAIN.replace("104.25", "0"), "line 3: time_s is 0, which is not above 0"),
        (PLAIN.replace("1800", "1800000"), "too large for its unit"),
        (PLAIN.replace("1800", "1.8"), "looks like GHz"),
        (PLAIN.replace("104.25", "104,25"), "line 3 has 6 fields"),
        (PLAIN + "node,solver,12", "line 4 has 3 fields"),
        (PLAIN.replace("node,solver,1800", "node,,1800"), "line 3 names no app"),
        (HEADER + 'node,a,2400,100,"1,250"\n', "could mean two things"),
        ("app,cap_w,time_s,power_w\na,10.1,1,1\na,10.2,1,1\n", "lines 2 and 3 both round to GPU limit 10 W"),
        ("app,cap_w,gpu_mhz,time_s,power_w\na,100,,1,1\na,100,900,1,1\n", "gpu_mhz on only one of lines 2 and 3"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_mistakes_are_named(saved, content, message):
    with pytest.raises(EarpyError, match=f"sweep.csv: .*{message}"):
        read_sweep(saved(content))


def test_files_that_cannot_be_read_or_are_too_large(saved, tmp_path):
    many = HEADER + "".join(f"node,a,{1000 + step},1,1\n" for step in range(MOST_SETTINGS + 1))
    for path, message in [
        (tmp_path / "absent.csv", "No such file"),
        (tmp_path, "Is a directory"),
        (saved(gzip.compress(PLAIN.encode())[:30], "cut.csv.gz"), "ended before"),
        (saved(gzip.compress(b"\n" * (MOST_BYTES + 1), 1), "large.csv.gz"), "more than 16 MB"),
        (saved(many), "the most is 4096"),
    ]:
        with pytest.raises(EarpyError, match=message):
            read_sweep(path)


@quick
@given(st.dictionaries(st.integers(10, 9999), st.tuples(*[st.floats(1e-6, 1e9)] * 2), min_size=1, max_size=5))
def test_what_is_written_is_read(saved, table):
    rows = "".join(f"node,a,{mhz},{time_s!r},{power_w!r}\n" for mhz, (time_s, power_w) in table.items())
    assert read_sweep(saved(HEADER + rows))[0].points == {Setting(mhz * 1000): point for mhz, point in table.items()}


@quick
@given(st.integers(0, len(PLAIN)), st.integers(0, 6), st.text('0123456789.,;"e-\n\0 #', max_size=6))
def test_damage_gives_a_message_or_a_usable_sweep(saved, place, lost, junk):
    try:
        apps = read_sweep(saved(PLAIN[:place] + junk + PLAIN[place + lost :]))
    except EarpyError as error:
        assert "cannot read the sweep" in str(error)
    else:
        assert all(0 <= app.best_saving(0.05) < 1 for app in apps)


@pytest.mark.parametrize(
    ("name", "apps", "published"),
    [("cpu-sweeps/archer2", 8, 0.035), ("gpu-sweeps/titanx-ptx", 24, 0.082), ("gpu-sweeps/zeus", 218, 0.122)],
)
def test_public_sweeps_give_their_known_best_mix(name, apps, published):
    path = INTEROP.parent / name / "sweep-eval.csv"
    if not path.exists():
        pytest.skip("the public sweeps are not here")
    savings = [app.best_saving(0.05) for app in read_sweep(path)]
    assert (len(savings), mean(savings)) == (apps, pytest.approx(published, abs=0.0005))
