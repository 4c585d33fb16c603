"""Installs edgeopt outside the checkout, as a user would, and runs it there.

    python tools/check_install.py quick    the wheel, beside this environment's dependencies
    python tools/check_install.py wheel    the wheel, with the newest dependencies
    python tools/check_install.py git      the last commit by its git URL, likewise
    python tools/check_install.py lowest   the wheel and its extras, at the declared lower bounds

All but `quick` download about 1 GB, and run the demo.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import tomllib
from pathlib import Path
from zipfile import ZipFile

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
UV = (sys.executable, "-m", "uv")
USER_EXTRAS = ("c", "dask")
SMALL_MODEL = ROOT / "tests" / "fixtures" / "onnx" / "mlp.onnx"  # needs no TensorFlow


def run(*command: str | Path, cwd: Path | None = None) -> str:
    print("$", *command, flush=True)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        command, cwd=cwd, env=variables, capture_output=True, encoding="utf-8", errors="replace"
    )
    require(not done.returncode, f"{done.stdout}{done.stderr}exit code {done.returncode}")
    return done.stdout.strip()


def require(condition: bool, otherwise: str) -> None:
    if not condition:
        sys.exit(otherwise)


class Environment:
    """A fresh virtual environment, whose programs run in the folder that holds it."""

    def __init__(self, folder: Path, python: str) -> None:
        self.folder, self.home = folder, folder / "venv"
        run(*UV, "venv", "--no-project", "--python", python, self.home)
        self.programs = self.home / ("Scripts" if sys.platform == "win32" else "bin")

    def run(self, program: str, *arguments: str | Path) -> str:
        return run(self.programs / program, *arguments, cwd=self.folder)

    def pip(self, command: str, *arguments: str | Path) -> str:
        return run(*UV, "pip", command, "--python", self.home, *arguments)

    def borrow_dependencies(self) -> None:
        """A path file is not followed into others, so an editable edgeopt stays out of reach."""
        libraries = self.run("python", "-c", "import sysconfig as s; print(s.get_path('purelib'))")
        Path(libraries, "borrowed.pth").write_text(sysconfig.get_path("purelib"), encoding="utf-8")


def build_wheel(folder: Path) -> Path:
    """By way of the sdist, and from a copy: an earlier build's file list would hide a gap."""
    source = folder / "source"
    leftovers = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "edgeopt-*")
    shutil.copytree(ROOT, source, ignore=leftovers)
    files = [path for path in (source / "edgeopt").rglob("*") if path.is_file()]
    run(*UV, "build", "--python", sys.executable, "--out-dir", folder, source)
    (wheel,) = folder.glob("*.whl")
    with ZipFile(wheel) as archive:
        shipped = set(archive.namelist())
    wanted = {path.relative_to(source).as_posix() for path in files}
    wanted.add(f"edgeopt-{PROJECT['version']}.dist-info/licenses/LICENSE")
    require(wanted <= shipped, f"the wheel lacks {', '.join(sorted(wanted - shipped))}")
    return wheel


def lower_bounds() -> list[str]:
    extras = [each for extra in USER_EXTRAS for each in PROJECT["optional-dependencies"][extra]]
    return [each.replace(">=", "==") for each in (*PROJECT["dependencies"], *extras)]


def install(route: str, environment: Environment) -> None:
    if route == "git":
        environment.pip("install", f"git+{ROOT.as_uri()}")
        return
    wheel = build_wheel(environment.folder)
    if route == "quick":
        environment.pip("install", "--no-deps", wheel)
        environment.borrow_dependencies()
    else:
        environment.pip("install", wheel, *(lower_bounds() if route == "lowest" else []))


def check_commands(environment: Environment, *, demo: bool) -> None:
    where = environment.run("python", "-c", "import edgeopt; print(edgeopt.__file__)")
    require(Path(where).is_relative_to(environment.home), f"edgeopt was imported from {where}")
    version = environment.run("edgeopt", "--version")
    require(version.endswith(PROJECT["version"]), f"--version printed {version!r}")
    model = SMALL_MODEL
    if demo:
        environment.run("edgeopt", "demo", "-o", "demo")
        require((environment.folder / "demo" / "study.html").is_file(), "the demo wrote no page")
        model = Path("demo", "trained", "elu.keras")
    report = environment.run("edgeopt", "fuse-export", model, "-o", "c", "--format", "c", "--json")
    (file,) = json.loads(report)["files"]
    require(file["verified"], "the C export was not verified")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("route", choices=["quick", "wheel", "git", "lowest"])
    parser.add_argument("--python", default=sys.executable, help="the Python to install for")
    parser.add_argument("--keep", type=Path, help="a new folder to work in, and leave behind")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        environment = Environment((options.keep or Path(scratch)).resolve(), options.python)
        install(options.route, environment)
        if options.route != "quick":
            print(environment.pip("freeze"))
        check_commands(environment, demo=options.route != "quick")
    print(f"{options.route}: passed")


if __name__ == "__main__":
    main()
