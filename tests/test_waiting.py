"""Which ranks are taken to wait."""

from hypothesis import given
from hypothesis import strategies as st

from earpy.runtime.waiting import WaitingRanks

SPAN_S = 2.0


class Ranks:
    def __init__(self):
        self.judge, self.seconds = WaitingRanks(), {}

    def run(self, mpi_shares, spans=1, is_slowed=False):
        """Returns the verdict after each span. A rank's id is its place in the list."""
        verdicts = []
        for _ in range(spans):
            before = [self.seconds.get(pid, (0.0, 0.0)) for pid in range(len(mpi_shares))]
            self.seconds = {
                pid: (mpi_s + mpi_shares[pid] * SPAN_S, active_s + SPAN_S)
                for pid, (mpi_s, active_s) in enumerate(before)
            }
            verdicts.append(self.judge.update(self.seconds, is_slowed))
        return verdicts


def test_ranks_that_keep_waiting_beside_a_busy_one_are_found():
    assert Ranks().run([0.05, 0.6, 0.1, 0.9], 4) == [[], [], [1, 3], [1, 3]]


@given(st.floats(0, 1), st.lists(st.lists(st.floats(-0.09, 0.09), min_size=4, max_size=4), max_size=20))
def test_a_balanced_node_has_none_however_long_it_waits_for_others(share, scatter):
    ranks = Ranks()
    assert not any(ranks.run([share + error for error in errors])[0] for errors in scatter)


def test_a_load_that_wanders_marks_nobody():
    ranks = Ranks()
    assert not any(ranks.run([0.0, 0.7] if span % 2 else [0.7, 0.0])[0] for span in range(10))


@given(st.lists(st.tuples(st.booleans(), st.floats(0, 1), st.floats(0, 1)), max_size=30))
def test_slowing_them_never_flips_the_verdict(spans):
    ranks, was_slowed = Ranks(), False
    ranks.run([0.0, 0.6], 3)
    for is_slowed, *shares in spans:
        assert ranks.run(shares if is_slowed or was_slowed else [0.0, 0.6], is_slowed=is_slowed) == [[1]]
        was_slowed = is_slowed


def test_the_verdict_follows_a_lasting_change_and_not_a_small_one():
    ranks = Ranks()
    ranks.run([0.0, 0.35], 3)
    assert ranks.run([0.0, 0.2], 5)[-1] == [1]
    assert ranks.run([0.6, 0.0], 2) == [[1], [0]]
    assert ranks.run([0.0, 0.0], 2) == [[0], []]


def test_ranks_that_have_gone_are_forgotten():
    ranks = Ranks()
    assert ranks.run([0.7, 0.0, 0.7], 3)[-1] == [0, 2]
    assert ranks.run([0.7, 0.0], is_slowed=True) == [[0]]
    assert ranks.run([0.7], is_slowed=True) == [[]]
    assert ranks.run([]) == [[]]
