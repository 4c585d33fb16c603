"""The protocol, on a fake clock."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgeopt.benchmarking import protocol
from edgeopt.benchmarking.protocol import run_rounds, time_load, warm_up
from edgeopt.runtimes.base import PythonTimer


class FakeTimer:
    """Call number n takes `cost(n)` seconds, read on a clock that ticks every `tick`."""

    def __init__(self, cost, tick=0):
        self.cost, self.tick, self.calls, self.now = cost, tick, 0, 0.0

    def singles(self, calls):
        seconds = [self.cost(self.calls + n) for n in range(calls)]
        self.calls += calls
        self.now += sum(seconds)
        return seconds

    def loop(self, calls):
        seconds = sum(self.singles(calls))
        return seconds // self.tick * self.tick if self.tick else seconds


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.floats(-6.5, 0.5).map(lambda power: 10**power))
def test_any_steady_cost_is_recovered_in_loops_of_the_intended_length(cost):
    timer = FakeTimer(lambda n: cost)
    load = time_load(timer, 0.5)
    assert load.loop_means == pytest.approx([cost] * len(load.loop_means))
    assert (load.steady, load.load) == (True, 0.5)
    assert timer.now <= 2 * protocol.SAMPLING_SECONDS + 4 * cost
    calls, _ = warm_up(timer)
    assert abs(calls * cost - protocol.LOOP_SECONDS) <= cost


def test_the_first_call_and_a_slow_start_stay_out_of_the_samples():
    load = time_load(FakeTimer(lambda n: max(1e-5, 3e-5 - n * 1e-7) if n else 1e-2), 0)
    assert load.first_call == 1e-2
    assert load.loop_means == pytest.approx([1e-5] * protocol.LOOPS)


def test_a_model_that_never_settles_is_given_up_on_and_flagged():
    assert not time_load(FakeTimer(lambda n: 2e-3 * 0.96**n), 0).steady


def test_singles_show_the_slow_calls_that_loop_means_hide():
    load = time_load(FakeTimer(lambda n: 2e-5 if n % 50 == 49 else 1e-6), 0)
    assert max(load.singles) == 2e-5
    assert max(load.loop_means) < 2e-6


def test_a_call_shorter_than_a_clock_tick_is_still_measured():
    load = time_load(FakeTimer(lambda n: 1e-7, tick=1e-6), 0)
    assert load.loop_means[0] == pytest.approx(1e-7, rel=0.01)


def test_each_round_loads_every_model_once_in_a_new_order():
    opened = []

    def loader(index):
        return lambda: (opened.append(index), (FakeTimer(lambda n: 1e-4 * (index + 1)), 0))[1]

    loads = run_rounds([loader(index) for index in range(3)], 30, 0, count().__next__)
    rounds = [tuple(opened[start : start + 3]) for start in range(0, len(opened), 3)]
    assert len(rounds) == 30
    assert all(sorted(order) == [0, 1, 2] for order in rounds)
    assert len(set(rounds)) == 6
    assert [model[-1].first_call for model in loads] == pytest.approx([1e-4, 2e-4, 3e-4])


def test_inputs_go_on_rotating_from_one_loop_to_the_next():
    seen = []
    timer = PythonTimer(seen.append, "abc")
    timer.loop(2)
    assert len(timer.singles(3)) == 3
    assert "".join(seen) == "abcab"
