"""Runs the installed command as a user would."""

import json
import subprocess
import sys


def run(*arguments, cwd=None):
    command = [sys.executable, "-m", "edgeopt", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd, timeout=600)


def run_json(*arguments, cwd=None):
    done = run(*arguments, "--json", cwd=cwd)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def failure(*arguments, code=1, cwd=None):
    """The one-line message of a call that must fail."""
    done = run(*arguments, cwd=cwd)
    assert (done.returncode, done.stdout) == (code, ""), done.stderr
    assert "Traceback" not in done.stderr
    assert "unexpected" not in done.stderr
    *_, message = done.stderr.strip().splitlines()
    assert message.startswith("Error: ")
    return message
