"""Verdicts and the stopping rule, on simulated processes."""

from itertools import count

import numpy as np
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.benchmarking.devices.base import Process
from edgeopt.benchmarking.protocol import Load
from edgeopt.benchmarking.sampling import FEWEST_PROCESSES, USUAL_PROCESSES, Samples, gather
from edgeopt.benchmarking.statistics import compare, typical

TIMES = st.floats(0.1, 1e6)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(TIMES, TIMES), min_size=4, max_size=12))
def test_a_ratio_is_the_quotient_of_the_times_and_inverts_when_they_swap(pairs):
    a, b = zip(*pairs, strict=True)
    forward, backward = compare(a, b), compare(b, a)
    assert forward.ratio == pytest.approx(typical(a) / typical(b))
    assert forward.ratio_ci[0] <= forward.ratio <= forward.ratio_ci[1]
    assert forward.ratio_ci[0] * backward.ratio_ci[1] == pytest.approx(1)
    assert compare(a, a) == (1, (1, 1), "same")


def test_the_interval_is_scipys_paired_t_interval():
    a, b = np.random.default_rng(0).uniform(10, 12, (2, 9))
    expected = scipy.stats.ttest_rel(np.log(a), np.log(b)).confidence_interval()
    assert compare(a, b).ratio_ci == pytest.approx(np.exp(expected))


@pytest.mark.parametrize(
    ("ratios", "verdict"),
    [
        ([1.019, 1.0191] * 5, "same"),
        ([0.981, 0.9811] * 5, "same"),
        ([1.021, 1.0211] * 5, "slower"),
        ([0.979, 0.9791] * 5, "faster"),
        ([0.95, 1.2] * 5, "same"),
    ],
)
def test_a_verdict_needs_the_whole_interval_beyond_the_margin(ratios, verdict):
    assert compare(ratios, [1] * 10).verdict == verdict


def simulate(ratio, placement, seed, max_seconds=20):
    """Processes of a second each, with a speed common to both models and a luck for each."""
    generator = np.random.default_rng(seed)

    def run_process(_):
        times = generator.uniform(1, 2) * generator.lognormal(0, placement, 2) * [1, ratio]
        return Process([[Load(0, 0, True, [time], [time])] for time in times], {})

    return gather(run_process, Samples(2), [(1, 0)], max_seconds, lambda *_: None, count().__next__)


@pytest.mark.parametrize(("ratio", "verdict"), [(1, "same"), (1.1, "slower")])
def test_verdicts_and_coverage_hold_under_drift_and_placement_luck(ratio, verdict):
    found = [compare(*simulate(ratio, 0.03, seed).process_us[::-1]) for seed in range(300)]
    assert np.mean([one.verdict == verdict for one in found]) >= 0.99
    assert np.mean([one.ratio_ci[0] <= ratio <= one.ratio_ci[1] for one in found]) >= 0.92


def test_sampling_goes_on_only_while_an_interval_is_wide_and_time_is_left():
    assert simulate(1, 0.001, 0).processes == USUAL_PROCESSES
    assert simulate(5, 0.1, 0).processes == USUAL_PROCESSES
    assert simulate(1, 0.1, 0).processes == 20
    assert simulate(1, 0.1, 0, max_seconds=0.5).processes == FEWEST_PROCESSES
