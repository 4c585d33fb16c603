import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import edgeopt
from edgeopt.training import checkpoint, fitting

X = np.random.default_rng(0).normal(size=(200, 4))
DATA = X, X[:, 0] > 0
# Everything that carries state from one epoch to the next.
SETTINGS = {
    "hidden": "8",
    "activation": "rrelu",
    "dropout": 0.2,
    "schedule": "cosine",
    "bn_momentum": 0.9,
    "early_stopping": 3,
    "epochs": 4,
}


@pytest.fixture
def interrupted(tmp_path, monkeypatch):
    epoch = fitting._Run.epoch

    def interrupt_the_third(run, validation):
        epoch(run, validation)
        if len(run.history) == 3:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoint.Checkpoint, "due", True)
        patch.setattr(fitting._Run, "epoch", interrupt_the_third)
        edgeopt.train(data=DATA, output=tmp_path / "m.keras", **SETTINGS)
    assert not (tmp_path / "m.keras").exists()
    return tmp_path / "m.keras"


def test_a_resumed_run_gives_the_uninterrupted_model(interrupted):
    resumed = edgeopt.train(data=DATA, output=interrupted, **SETTINGS)
    whole = edgeopt.train(data=DATA, **SETTINGS)
    assert (resumed.resumed_after, resumed.epoch_losses) == (2, whole.epoch_losses)
    assert all(
        map(np.array_equal, resumed.model.get_weights(), whole.model.get_weights(), strict=True)
    )
    assert list(interrupted.parent.iterdir()) == [interrupted]


@pytest.mark.parametrize("change", ["data", "recipe", "damage"])
def test_any_change_starts_afresh(interrupted, change):
    if change == "damage":
        state = checkpoint.resume_folder(interrupted) / "state.npz"
        state.write_bytes(state.read_bytes()[:-50])
    data, rate = (X + (change == "data"), DATA[1]), 0.002 if change == "recipe" else None
    result = edgeopt.train(data=data, output=interrupted, lr=rate, **SETTINGS)
    assert result.resumed_after == 0
    assert any("Started afresh" in note for note in result.notes)
    assert list(interrupted.parent.iterdir()) == [interrupted]


def test_ctrl_c_says_how_to_carry_on(tmp_path):
    output = tmp_path / "m.keras"
    with subprocess.Popen(
        [sys.executable, "-m", "edgeopt", "train", "--epochs", "5000", "-o", output],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as run:
        while run.poll() is None and not (checkpoint.resume_folder(output) / "state.npz").exists():
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert "same command again to resume" in run.communicate()[1]
    assert (run.returncode, output.exists()) == (1, False)
