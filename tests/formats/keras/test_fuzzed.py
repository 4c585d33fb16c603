"""Damaged copies of the fixtures are exported rightly or refused clearly."""

import os

from tools.fuzz_models import fuzz


def test_no_damage_gives_a_traceback_a_crash_a_hang_or_a_wrong_result(tmp_path):
    outcomes = dict(fuzz("keras", range(int(os.environ.get("EDGEOPT_FUZZ_CASES", 30))), tmp_path))
    assert not {seed: outcome for seed, outcome in outcomes.items() if outcome.is_fault}
    assert {outcome.kind for outcome in outcomes.values()} == {"exported", "refused"}
