import os
import tempfile

import keras
import numpy as np
import pytest
from hypothesis import given, settings

import edgeopt
from edgeopt.exporting.registry import TARGETS
from tests.networks import inputs_for, predict
from tests.random_graphs import live_model, recipes

GRAPHS = int(os.environ.get("EDGEOPT_RANDOM_GRAPHS", "80"))


@pytest.mark.filterwarnings("ignore:You are using a softmax")
@settings(derandomize=True, deadline=None, max_examples=GRAPHS, database=None)
@given(recipes)
def test_every_format_agrees_with_keras(recipe):
    keras.backend.clear_session(free_memory=False)
    model = live_model(*recipe)
    arrays = inputs_for(model, count=5)
    expected = predict(model, arrays)
    with tempfile.TemporaryDirectory() as folder:
        # Export raises unless its own strict check passes; the looser one below is independent.
        result = edgeopt.export(model, folder, formats=list(TARGETS), fuse=recipe[0] % 8 != 7)
        assert not result.carried
        for file in result.files:
            for ours, theirs in zip(edgeopt.load(file.path).run(arrays), expected, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=2e-3 * max(np.abs(theirs).max(), 1))
