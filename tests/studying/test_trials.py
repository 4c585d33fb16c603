import json
import socket
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from distributed import LocalCluster

from edgeopt.errors import EdgeoptError
from edgeopt.studying import workers
from edgeopt.studying.trials import cross_validate
from edgeopt.studying.workers import Workers
from edgeopt.training.recipe import Recipe
from edgeopt.training.task import load_task

RECIPE = Recipe(hidden="8", bn="none", epochs=2)
TASK = load_task(RECIPE)
# With no `__main__` guard, as users write scripts.
SCRIPT = """
import edgeopt
edgeopt.study(output="out", activations="elu", bn="none", hidden="8", epochs=2, folds=8, jobs=2,
              format="onnx")
"""


def validated(store, recipe=RECIPE, task=TASK, folds=2, scheduler=None):
    where = Workers(scheduler=scheduler) if scheduler else Workers(jobs=1)
    return cross_validate([recipe], task, folds, store, where, progress=False)


def test_a_trial_is_reused_only_for_the_same_recipe_data_and_version(tmp_path):
    first, again = validated(tmp_path), validated(tmp_path)
    assert (first.run, again.run, again.by_recipe) == (2, 0, first.by_recipe)
    one, other = tmp_path.glob("*.json")
    one.write_text("{")
    other.write_text(json.dumps(json.loads(other.read_text()) | {"version": 99}))
    assert validated(tmp_path) == first
    first.models[RECIPE].unlink()
    assert validated(tmp_path).run == 1
    assert validated(tmp_path, replace(RECIPE, lr=0.002)).reused == 0
    doubled = TASK.train._replace(x=2 * TASK.train.x)
    assert validated(tmp_path, task=replace(TASK, train=doubled)).reused == 0


def test_a_killed_study_keeps_its_trials_and_leaves_no_process(tmp_path):
    import psutil

    (tmp_path / "script.py").write_text(SCRIPT)
    store = tmp_path / "out" / "trials"
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path) as study:
        while not list(store.glob("*.json")):
            assert study.poll() is None
            time.sleep(0.02)
        children = psutil.Process(study.pid).children()
        study.kill()

    def is_running(process):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    assert len(children) >= 2
    psutil.wait_procs(children, timeout=3)
    assert not any(map(is_running, children)) or not psutil.wait_procs(children, timeout=60)[1]
    finished = len(list(store.glob("*.json")))
    resumed = validated(store, folds=8)
    assert (resumed.reused, resumed.run) == (finished, 8 - finished)


def test_a_dask_cluster_gives_the_scores_of_a_local_run(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_port": 0}
    with LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, protocol="tcp", **options
    ) as cluster:
        remote = validated(tmp_path / "dask", scheduler=cluster.scheduler_address)
    local = validated(tmp_path / "local")
    for there, here in zip(remote.by_recipe[RECIPE], local.by_recipe[RECIPE], strict=True):
        assert np.allclose(there.validation_losses, here.validation_losses, rtol=1e-3)
    assert remote.models[RECIPE].is_file()


def test_a_scheduler_that_does_not_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "_CLUSTER_WAIT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with pytest.raises(EdgeoptError, match="no Dask scheduler answers"):
            validated(tmp_path, scheduler=f"tcp://127.0.0.1:{ours.getsockname()[1]}")
