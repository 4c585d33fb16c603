"""This computer as a device: it runs a job in a fresh worker process and returns the answer."""

import json
import os
import subprocess
import sys
from typing import Any

from edgeopt.errors import EdgeoptError, brief


def run_job(job: dict[str, Any]) -> dict[str, Any]:
    done = _run_worker(json.dumps(job))
    answer: dict[str, Any] = {"model": "the models"}
    for line in done.stdout.splitlines(keepends=True):
        if line.startswith("{") and line.endswith("}\n"):
            answer.update(json.loads(line))
    if "result" in answer:
        return answer["result"]
    if "refusal" in answer:
        raise EdgeoptError(answer["refusal"])
    if "failure" in answer:
        raise EdgeoptError(
            f"cannot run {answer['model']}: {answer['failure']}"
            + (" (if it needs particular inputs, pass --data)" if job["task"] == "time" else "")
        )
    ending = f"signal {-done.returncode}" if done.returncode < 0 else f"exit code {done.returncode}"
    last_words = "".join(f"; {brief(Exception(line))}" for line in done.stderr.splitlines()[-1:])
    raise EdgeoptError(
        f"the runtime crashed on {answer['model']} ({ending}{last_words}); "
        "the file may be damaged, or too large for the memory."
    )


def _run_worker(job: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-P", "-m", "edgeopt.benchmarking.worker"]
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),  # where the caller's openers live
        "OPENBLAS_NUM_THREADS": "1",  # or importing NumPy starts threads that spin
    }
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, errors="replace", env=environment
    ) as worker:
        try:
            output, log = worker.communicate(job)
        finally:  # on Ctrl-C, `subprocess.run` would not wait for the worker to be gone
            worker.kill()
            worker.wait()
    return subprocess.CompletedProcess(command, worker.returncode, output, log)
