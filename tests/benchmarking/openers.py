"""Runtimes from outside the package, as a script would plug them in."""

import os
import signal
import time

import numpy as np

from edgeopt.runtimes.base import Runner, Spec


class Native(Runner):
    """Has its own timed loop, which reports the seconds written in its file."""

    runtime, version = "native", "1"

    def __init__(self, path, threads):
        print("a runtime's chatter")
        self.inputs = self.outputs = [Spec("x", (None, 2), np.dtype("float32"))]
        self.seconds = float(path.read_text())

    def _invoke(self, arrays):
        return list(arrays)

    def timer(self, feeds):
        return self

    def loop(self, calls):
        return calls * self.seconds

    def singles(self, calls):
        return [self.seconds * (9 if call % 20 == 19 else 1) for call in range(calls)]


def crash(path, threads):
    os.kill(os.getpid(), signal.SIGKILL)


def interrupt_the_host(path, threads):
    path.write_text(str(os.getpid()))
    os.kill(os.getppid(), signal.SIGINT)
    time.sleep(60)
