"""The manual's examples run as they stand, and its links and names lead somewhere."""

import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests import commands

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.M | re.S)


def wording(text):
    """The lines, without the figures, verdicts and rules that differ from run to run."""
    lines = re.sub(r"\d+(\.\d+)?(e-\d+)?|faster|slower|same|[─ ]+", "", text).splitlines()
    return [line for line in lines if line]


def test_the_readmes_session_prints_what_it_shows(tmp_path):
    (session,) = blocks("README.md", "console")
    calls = re.findall(r"^\$ edgeopt (.*)\n((?:(?!\$ ).*\n)*)", session, re.M)
    assert len(calls) == session.count("$ ") == 3
    for arguments, shown in calls:
        done = commands.run(*shlex.split(arguments), cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        printed = iter(wording(done.stdout))
        assert all(line in printed for line in wording(shown)), done.stdout


def test_the_readmes_make_targets_exist():
    (script,) = blocks("README.md", "sh")
    targets = re.findall(r"^make (\S+)", script, re.M)
    assert targets == ["demo", "test"]  # tests/test_demo.py runs what the first one does
    done = subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, capture_output=True, text=True)
    assert "edgeopt demo" in done.stdout and "pytest" in done.stdout


def test_the_python_example_classifies_its_data(tmp_path):
    (example,) = blocks("docs/python.md", "python")
    script = example + "assert (scores.argmax(1) == y).mean() > 0.9 and len(timed.results) == 2"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_python_names_resolve(page):
    text = page.read_text("utf-8")
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles}
    for name in set(re.findall(r"`(edgeopt(?:\.\w+)+)", text)) - {"edgeopt.json"}:
        pkgutil.resolve_name(name)
