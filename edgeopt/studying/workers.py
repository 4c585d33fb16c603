"""Where trials run: in this process, in local ones, or on a Dask cluster."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from typing import Any

from edgeopt.errors import EdgeoptError, UsageError, explained

_USUAL_MOST_JOBS = 8  # each process holds a TensorFlow and a copy of the data
_CLUSTER_WAIT_SECONDS = 20
_ONE_THREAD = dict.fromkeys(
    ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"),
    "1",
)


@dataclass(frozen=True)
class Workers:
    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and not (isinstance(self.jobs, int) and self.jobs >= 1):
            raise UsageError(f"--jobs must be a whole number from 1, not {self.jobs!r}.")
        if self.scheduler and self.jobs:
            raise UsageError("--jobs counts local processes; give it or --scheduler, not both.")
        if self.scheduler and not find_spec("distributed"):
            raise EdgeoptError("--scheduler needs Dask; run `pip install 'dask[distributed]'`.")

    def run[Result](
        self, function: Callable[..., Result], shared: Any, calls: Sequence[tuple[Any, ...]]
    ) -> Generator[tuple[int, Result]]:
        """Each `function(shared, *call)` with its place in `calls`, as it finishes.

        Nothing is left running once the iterator is exhausted or closed.
        """
        from joblib import cpu_count

        jobs = min(self.jobs or min(cpu_count(), _USUAL_MOST_JOBS), len(calls))
        if self.scheduler and calls:
            yield from _on_cluster(self.scheduler, function, shared, calls)
        elif jobs > 1:
            yield from _in_processes(jobs, function, shared, calls)
        else:
            yield from enumerate(function(shared, *call) for call in calls)


def _in_processes[Result](
    jobs: int, function: Callable[..., Result], shared: Any, calls: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, Result]]:
    # TensorFlow does not survive a fork, and multiprocessing's spawn would run the caller's script
    # again. Loky starts fresh interpreters without doing so.
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    pool = ProcessPoolExecutor(jobs, initializer=_serve, initargs=(os.getpid(),), env=_ONE_THREAD)
    waiting = enumerate(calls)
    running: dict[Future[Result], int] = {}
    try:
        # None is queued ahead: loky trips over queued calls when it is shut down early.
        while True:
            for place, call in islice(waiting, jobs - len(running)):
                running[pool.submit(function, shared, *call)] = place
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
    except BrokenProcessPool as error:
        raise EdgeoptError(
            "a training process was killed, perhaps for lack of memory; finished trials are kept, "
            "so run the study again with fewer --jobs."
        ) from error
    finally:
        pool.shutdown(kill_workers=True)


def _serve(parent: int) -> None:
    """Keeps a worker off the study's stdout, and ends it if the study is killed."""

    def watch() -> None:
        if sys.platform == "win32" and (study := multiprocessing.parent_process()):
            study.join()  # there, an orphan keeps its parent's ID
        else:
            while os.getppid() == parent:
                time.sleep(0.5)
        os._exit(1)

    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the study stops its workers itself
    threading.Thread(target=watch, daemon=True).start()


def _on_cluster[Result](
    address: str, function: Callable[..., Result], shared: Any, calls: Sequence[tuple[Any, ...]]
) -> Iterator[tuple[int, Result]]:
    import distributed

    way_out = "give the address that `dask scheduler` prints, such as tcp://HOST:8786"
    with explained(f"no Dask scheduler answers at {address}", way_out, OSError, ValueError):
        client = distributed.Client(address, timeout=_CLUSTER_WAIT_SECONDS, set_as_default=False)
    with client:
        with explained(
            "the Dask cluster has no workers", f"start some with `dask worker {address}`"
        ):
            client.wait_for_workers(1, timeout=_CLUSTER_WAIT_SECONDS)
        (sent,) = client.scatter([shared], hash=False)
        places = {
            client.submit(function, sent, *call, pure=False): at for at, call in enumerate(calls)
        }
        way_out = (
            "check that each worker has this version of edgeopt and enough memory. "
            "Finished trials are kept"
        )
        for future in distributed.as_completed(places, loop=client.loop):
            with explained("a trial failed on the cluster", way_out):
                result = future.result()
            yield places.pop(future), result
