"""The options, and the environment that the tasks get."""

import pytest

from earpy.schedulers.building import SHIM
from tests.step_support import user_rows

SHOW = 'echo "$LD_PRELOAD|$EAR_POWER_POLICY|$EAR_POWER_POLICY_TH"'


@pytest.mark.parametrize(
    "options",
    [
        ["--ear-policy=monitoring", "--ear-policy-th=0.1"],
        ["-o", "ear-policy=monitoring", "-o", "ear-policy-th=0.1"],
        ["--setattr=ear-policy=monitoring", "--setattr=system.ear-policy-th=0.1"],
        ["--env=EAR_POWER_POLICY=monitoring", "--env=SLURM_EAR_POWER_POLICY_TH=0.1"],
        ["--env=EAR_POWER_POLICY=a", "--setattr=ear-policy=b", "-oear-policy=monitoring", "-oear-policy-th=.1"],
    ],
)
def test_each_way_to_give_an_option_reaches_the_tasks(site, options):
    assert site.run(*options, script=SHOW)[1] == f"{SHIM}|monitoring|0.1\n"


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--ear=maybe", "ear: expected on or off"),
        ("-oear.policy=x", "ear: expected on or off"),
        ("--ear-policy-th=5", "5% is 0.05"),
        ("--setattr=ear-cpufreq=2.4", "2.4 GHz is 2400000"),
        ("-oear-tag=[]", "ear-tag: expected"),
        ("--ear-user-db=" + "x" * 50_000, "ear-user-db: expected"),
        ("-oear-polcy=x", "unknown ear- option; there are ear ear-policy"),
    ],
    ids=lambda text: text[:24],
)
def test_a_malformed_option_is_rejected_at_submission(site, option, cause):
    done = site.flux.run("submit", option, "true")
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr


def test_a_malformed_variable_is_ignored_with_one_warning(site):
    printed, complaints = site.finish(site.submit("-N2", "--env=EAR_FREQUENCY=fast", "echo", "done"))
    assert printed == "done\ndone\n"
    assert complaints.count("EAR_FREQUENCY is ignored") == 1


def test_the_users_preload_is_kept_and_off_leaves_it_alone(site):
    preload = "--env=LD_PRELOAD=libm.so.6"
    assert site.run(preload, script=SHOW)[1] == f"{SHIM}:libm.so.6||\n"
    job, printed = site.run(preload, "--ear=off", script=SHOW)
    assert printed == "libm.so.6||\n"
    assert site.record(job)["energy"]["total_j"] is not None


def test_with_the_default_off_only_an_option_turns_the_runtime_on(site):
    script = site.folder / "plugins/shell/lua.d/earpy.lua"
    text = script.read_text()
    script.write_text(text.replace('default = "on"', 'default = "off"'))
    try:
        cases = ("--env=EAR_VERBOSE=0", "-oear", "--ear=ON", "--ear-verbose=0", "-oear=false")
        preloads = [site.run(option, script="echo $LD_PRELOAD")[1].strip() for option in cases]
    finally:
        script.write_text(text)
    assert preloads == ["", str(SHIM), str(SHIM), str(SHIM), ""]


def test_nested_jobs_inherit_the_options_even_with_an_empty_environment(site):
    """The one variable stands in for installing into Flux's own folders."""
    inner = f"flux run --env=-* --env=FLUX_SHELL_RC_PATH {{}} /bin/sh -c '{SHOW}'"
    lines = [inner.format(option) for option in ("", "--ear-policy-th=0.2")]
    lines += [f"flux run --ear=off sh -c '{SHOW}'", f"flux run --ear-policy-th=7 sh -c '{SHOW}'"]
    printed, complaints = site.finish(site.batch("# flux: --ear-policy=monitoring\n" + "\n".join(lines), "-n1"))
    usual = f"{SHIM}|monitoring|"
    assert printed.splitlines() == [usual, f"{usual}0.2", "|monitoring|", usual]
    assert "an option is ignored: ear-policy-th: expected" in complaints
    lines = [inner.format(option) for option in ("", "--ear=on")]
    assert site.finish(site.batch("\n".join(lines), "-n1", "--ear=off"))[0].splitlines() == ["||", f"{SHIM}||"]


def test_verbose_prints_a_summary_and_user_db_writes_files(site):
    job = site.submit("--requires=host:n2", "--ear-verbose=1", "--ear-user-db=kept", "sleep", "0.5")
    printed, summary = site.finish(job)
    decimal = site.flux.check("job", "id", "--to=dec", job)
    assert (printed, f"]: earpy: job {decimal}, step 0, on n2" in summary) == ("", True)
    rows = user_rows(site.folder / "home/kept")
    assert [(row["JOBID"], row["NODENAME"], row["JOBNAME"]) for row in rows] == [(decimal, "n2", "sleep")]


def test_output_and_status_are_the_programs(site):
    done = site.flux.run("run", "-n2", "sh", "-c", "read line; echo $line; echo no >&2; exit 7", input="yes\n")
    assert (done.returncode, done.stdout, done.stderr.count("no\n")) == (7, "yes\nyes\n", 2)
