"""What every command shares: its flags, --json, exit codes and a quiet terminal."""

import functools
import io
import json
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import reduce
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from edgeopt.errors import EdgeoptError, UsageError, brief, printable
from edgeopt.files import NoRoomError, lack_of_room

if TYPE_CHECKING:
    from rich.console import RenderableType


Decorator = Callable[[Any], Any]


class Outcome(NamedTuple):
    """A command's result, for programs and for people."""

    data: dict[str, Any]
    view: RenderableType
    failure: str | None = None  # exits with 1, after the result is shown


def option(flags: str, metavar: str | None, text: str, **more: Any) -> Decorator:
    """One without a `metavar` takes no value."""
    kind: dict[str, Any] = {"metavar": metavar} if metavar else {"is_flag": True}
    return click.option(*flags.split(), help=text, **kind, **more)


def together(*options: Decorator) -> Decorator:
    """One decorator for them all, which lists them in the order given."""
    return lambda command: reduce(lambda inner, each: each(inner), reversed(options), command)


def output_options(text: str, default: str | None = None, metavar: str = "DIR") -> Decorator:
    given: dict[str, Any] = {"default": default} if default else {"required": True}
    return together(
        option("-o --output", metavar, text, type=Path, **given),
        option("--force", None, "Replace files that are read-only, edited, or not edgeopt's own."),
    )


keras_options = together(
    option("--custom-objects", "MODULE", "A module or .py file with your own layers."),
    option("--trust", None, "Let the file run its own code (Lambda layers)."),
    option("--upsampling", "nearest|bilinear", "A file of TensorFlow 1.13 or 1.14 does not say."),
)


def shell(command: Callable[..., Outcome]) -> Callable[..., None]:
    """Turns a function that returns an `Outcome` into the body of a click command."""

    @option("--json as_json", None, "Print one JSON object and nothing else.")
    @option("--verbose", None, "Show library logs and tracebacks.")
    @functools.wraps(command)
    def run(as_json: bool, verbose: bool, **options: Any) -> None:
        os.environ["KERAS_BACKEND"] = "tensorflow"
        try:
            with _tidy_on_sigterm(), redirect_stdout(sys.stderr) if verbose else _silenced():
                outcome = command(**options)
        except Exception as error:
            if verbose:
                raise
            raise _for_click(error) from error
        try:
            _show(outcome, as_json)
        except OSError as error:
            if not (cause := lack_of_room(error)):
                raise
            with suppress(OSError):  # or Python would try the rest again as it exits
                sys.stdout.close()
            message = f"cannot print the result: {cause.lower()}; send it elsewhere."
            raise click.ClickException(message) from error
        if outcome.failure:
            raise click.ClickException(printable(outcome.failure))

    return run


def _show(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(outcome.data, indent=2, allow_nan=False))
        return
    from rich.console import Console

    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe is not UTF-8
        sys.stdout.reconfigure(errors="backslashreplace")
    # Users' layer and file names stay text, and piped tables are not squeezed.
    width = None if sys.stdout.isatty() else 160
    Console(markup=False, emoji=False, highlight=False, width=width).print(outcome.view)


def _for_click(error: Exception) -> click.ClickException:
    if not isinstance(error, EdgeoptError) and (cause := lack_of_room(error)):
        error = NoRoomError(cause)
    if isinstance(error, EdgeoptError):
        message = str(error)
    elif isinstance(error, OSError):
        message = brief(error)
    else:
        bug = f"unexpected {type(error).__name__}: {brief(error)}"
        message = f"{bug}. This is a bug in edgeopt; please report it, with what --verbose shows."
    failure = click.UsageError if isinstance(error, UsageError) else click.ClickException
    return failure(printable(message))


@contextmanager
def _tidy_on_sigterm() -> Iterator[None]:
    """Unwinds, so that scratch files are removed and devices closed. A second signal kills."""

    def leave(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        sys.exit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, leave))
        yield


@contextmanager
def _silenced() -> Iterator[None]:
    """Native code logs straight to descriptor 2, so only `sys.stderr` keeps the terminal."""
    with ExitStack() as stack:
        void = stack.enter_context(Path(os.devnull).open("w", encoding="utf-8", errors="replace"))
        terminal = stack.enter_context(
            os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace")
        )
        os.dup2(void.fileno(), 2)
        stack.callback(os.dup2, terminal.fileno(), 2)
        stack.enter_context(redirect_stderr(terminal))
        stack.enter_context(redirect_stdout(void))
        stack.enter_context(warnings.catch_warnings())
        warnings.showwarning = lambda *_, **__: None
        logging.disable(logging.CRITICAL)
        stack.callback(logging.disable, logging.NOTSET)
        yield
