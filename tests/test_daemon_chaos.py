"""Random jobs, whose notices are delayed and repeated while the daemon is frozen, stopped and killed."""

import random
from collections import Counter

import pytest

from earpy.core.entries import NodePower
from earpy.core.protocol import JobBegan, JobEnded, StepBegan, StepEnded
from tests import office_support
from tests.office_support import EPOCH_S, job, leave_in_inbox

make_site, site = office_support.make_site, office_support.site


def notices_of_jobs(chance):
    """Two jobs run at a time, each on half of the node. Returns each notice with the time at which it arrives."""
    arrivals = []
    for half in range(2):
        time_s = EPOCH_S + 2
        for number in range(half, 8, 2):
            cores, began_s = [2 * half, 2 * half + 1], time_s + chance.uniform(0, 2)
            each = job(number, cores=cores, attempt=0, started_s=int(began_s), is_vouched=True)
            step_s, stepped_s, time_s = (began_s + after_s for after_s in sorted(chance.uniform(0, 9) for _ in "123"))
            for notice in (
                JobBegan(job=each, time_s=began_s),
                StepBegan(job=each, time_s=step_s, step="0"),
                StepEnded(job=each, time_s=stepped_s, step="0"),
                JobEnded(job=each, time_s=time_s),
            ):
                copies = chance.choice([1, 1, 2] if isinstance(notice, JobEnded) else [0, 1, 1, 1, 2])
                arrivals += [(notice.time_s + chance.choice([0, 0, 0, 0.5, 4]), notice) for _ in range(copies)]
    return sorted(arrivals, key=lambda arrival: arrival[0])


@pytest.mark.parametrize("seed", range(4))
def test_each_job_has_one_record_and_no_joule_is_in_two(site, seed, caplog):
    chance, site.answers = random.Random(seed), {number: {} for number in "01234567"}  # says that they still run
    arrivals, state = notices_of_jobs(chance), "up"
    while arrivals or state != "up":
        site.run(0.5, 0.5) if state == "up" else site.node.advance(0.5)
        while arrivals and arrivals[0][0] <= site.now_s:
            notice = arrivals.pop(0)[1]
            site.ask(notice) if state == "up" else leave_in_inbox(site.config, notice)
        if state == "up" and chance.random() < 0.08:
            state = chance.choice(["frozen", "stop", "kill"])
            getattr(site, state, tuple)()
        elif state != "up" and chance.random() < 0.3:
            site.start() if state != "frozen" else site.run(0.5, 0.5)
            state = "up"
    site.run(3)
    site.stop()
    usages = {usage.run.id: usage for usage in site.usages()}
    assert Counter(usage.run.id for usage in site.usages()) == dict.fromkeys("01234567", 1)
    for step in site.usages("0"):
        whole = usages[step.run.id]
        assert whole.started_s - 0.06 <= step.started_s <= step.ended_s <= whole.ended_s
        assert (step.energy.total_j or 0) <= (whole.energy.total_j or 0) + 0.01
    for usage in usages.values():
        assert not usage.is_cut_short
        assert (usage.energy.total_j or 0) <= (usage.energy.covered_s + 0.06) * site.watts
    meter_j = sum(period.energy.total_j or 0 for period in site.entries(NodePower))
    assert 0 < sum(usage.energy.total_j or 0 for usage in usages.values()) <= meter_j + 0.01
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
