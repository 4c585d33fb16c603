import numpy as np
import pytest
from scipy import stats

from edgeopt.errors import UsageError
from edgeopt.studying.choice import chance_of_no_loss, choose
from edgeopt.studying.results import Budget, Cost, Entry

FOLDS = np.array([0.90, 0.95, 0.80, 0.85, 0.92])
WOBBLE = np.array([0.004, -0.004, 0.002, -0.002, 0])


def entry(name, scores, us, flash=1000):
    return Entry(name, "relu", "none", "8", fold_scores=list(scores), cost=Cost(us, flash, 64))


def chosen(*entries, metric="accuracy", **limits):
    return choose(
        entries, metric, Budget(**limits), lambda a, b: a.latency_us < 0.98 * b.latency_us
    )


def test_the_p_value_is_a_paired_t_test_with_the_variance_corrected():
    losses = WOBBLE + 0.003
    t = stats.ttest_1samp(losses, 0).statistic / np.sqrt(1 + 5 / 4)
    assert chance_of_no_loss(losses) == pytest.approx(stats.t.sf(t, 4))
    assert (chance_of_no_loss([0, 0, 0]), chance_of_no_loss([0.5, 0.5])) == (1, 0)


def test_the_faster_wins_only_where_the_folds_cannot_tell_them_apart():
    best = entry("best", FOLDS, 10)
    # Far less than the folds differ among themselves, but lost in every one.
    worse = entry("worse", FOLDS - 0.012 + WOBBLE, 1)
    as_good = entry("as good", FOLDS - 0.001 + WOBBLE, 5)
    choice = chosen(worse, best, as_good)
    assert (choice.leader.name, choice.recommended.name) == ("best", "as good")
    assert chosen(worse, best).recommended.name == "best"


def test_neither_an_erratic_candidate_nor_noise_in_the_timing_wins():
    erratic = entry("erratic", FOLDS - [0, 0, 0, 0, 0.5], 1)
    barely_faster = entry("barely", FOLDS - 0.001 + WOBBLE, 9.9)
    assert chosen(entry("best", FOLDS, 10), erratic, barely_faster).recommended.name == "best"


def test_a_candidate_is_not_chosen_over_a_better_and_faster_one_that_lost():
    lost, noisy = entry("lost", FOLDS - 0.01, 1), entry("noisy", FOLDS - 0.014 + 8 * WOBBLE, 2)
    best = entry("best", FOLDS, 10)
    assert chosen(best, noisy).recommended.name == "noisy"
    assert chosen(best, lost, noisy).recommended.name == "best"


def test_a_lower_error_is_better():
    choice = chosen(entry("low", FOLDS, 10), entry("high", FOLDS + 1, 1), metric="rmse")
    assert choice.recommended.name == "low"


def test_budgets_and_the_pareto_front():
    entries = [
        entry("large", FOLDS, 10, flash=9000),
        entry("beaten", FOLDS - 0.1, 12, flash=3000),
        entry("small", FOLDS - 0.2, 2, flash=4000),
        Entry("failed", "relu", "none", "8", failure="it diverged"),
    ]
    assert [e.name for e in chosen(*entries).entries if e.pareto] == ["large", "small"]
    assert chosen(*entries, latency_us=9).recommended.name == "small"
    assert chosen(*entries, flash_bytes=4000).recommended.name == "beaten"
    unmet = chosen(*entries, latency_us=8, flash_bytes=1000)
    assert (unmet.recommended, unmet.nearest.name) == (None, "beaten")
    assert chosen(*entries, ram_bytes=63).recommended is None


def test_sizes_take_units():
    assert Budget.of(2, "64KiB", "1.5 kB") == Budget(2, 65536, 1500)
    for wrong in (0, None, None), (float("nan"), None, None), (None, "lots", None), (None, None, 0):
        with pytest.raises(UsageError, match="--budget-"):
            Budget.of(*wrong)
