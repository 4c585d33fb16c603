"""Compares a written file, run by its real runtime, with the source run by its own framework.

An output may stray by 1e-4 of its channel's variation across inputs, plus rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from edgeopt.errors import EdgeoptError, VerificationError
from edgeopt.exporting.samples import choose_samples
from edgeopt.formats.source import Source
from edgeopt.graph import Graph, Names, Node
from edgeopt.graph.ops import Activation, Opaque, Softmax
from edgeopt.quantization.gate import Quality
from edgeopt.runtimes.base import Run, Runner
from edgeopt.runtimes.batching import run_all

SHARE_OF_VARIATION = 1e-4
# Two float32 kernels for one function differ by a few units in the last place.
_ROUNDING_STEPS = 8
# Two float32 runs each err by about the source's measured error, which few samples understate.
_NOISE_FACTOR = 4
_ENOUGH_DRAWS = 32
# Below this, a wrong layer could hide in the rounding.
_SIGNAL_OVER_NOISE = 100


@dataclass(frozen=True)
class Expectation:
    """One output of the source, with what each element may differ by."""

    values: np.ndarray
    variation: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(
        cls, values: np.ndarray, *, squashed: bool, precise: np.ndarray | None = None
    ) -> Expectation:
        """`squashed` marks values from an exponential, which runtimes round relative to 1.

        With `precise`, the float64 run, that is the truth and `values` shows the source's noise.
        """
        values = np.atleast_1d(values)
        step = np.finfo(values.dtype).eps if values.dtype.kind == "f" else 0.0
        truth = (values if precise is None else precise.reshape(values.shape)).astype(float)
        noise = _ROUNDING_STEPS * step * (_per_channel(np.abs(truth)) + squashed)
        if precise is not None:
            noise = noise + _NOISE_FACTOR * _source_noise(values, truth)
        return cls(truth, _per_channel(np.ptp(truth, axis=0, keepdims=True)), noise)

    @property
    def allowed(self) -> np.ndarray:
        return SHARE_OF_VARIATION * self.variation + self.noise + np.finfo(np.float32).tiny

    @property
    def informative(self) -> bool:
        """Whether the input moves the output enough for agreement to mean something."""
        return bool((self.variation > _SIGNAL_OVER_NOISE * self.noise).any())

    def compare(self, actual: np.ndarray) -> tuple[float, float]:
        """The largest error, and the largest share of its allowance that an error takes."""
        errors = np.abs(np.atleast_1d(actual) - self.values)
        errors = np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        return float(errors.max()), float((errors / self.allowed).max())


def _source_noise(values: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The source's own error in each channel. One with few draws of it borrows from others."""
    errors = np.abs(values - truth)
    noise = _per_channel(errors)
    if errors.size < _ENOUGH_DRAWS * max(errors.shape[1:], default=1):
        noise = np.maximum(noise, np.median(noise))
    stuck = (values == np.median(values, axis=0)).mean(axis=0, keepdims=True) > 0.5
    return np.where(stuck, errors.max(), noise)  # constant, or mostly clipped


def _per_channel(sizes: np.ndarray) -> np.ndarray:
    """The largest size in each element's channel. Any axis may hold them; the strictest counts."""
    axes = range(sizes.ndim)
    maxima = (sizes.max(tuple(a for a in axes if a != axis), keepdims=True) for axis in axes[1:])
    return reduce(np.minimum, maxima, sizes.max(keepdims=True))


class Verdict(NamedTuple):
    """`allowance_used` is the worst error as a share of what is allowed, so at most 1."""

    max_error: float
    allowance_used: float
    unverified_outputs: list[str]
    notes: Sequence[str] = ()
    quality: Sequence[Quality] = ()  # this and the next are for int8 and fp16
    float_ops: list[str] | None = None


def _saturates(node: Node) -> bool:
    op = node.op
    return op.row.squashing if isinstance(op, Activation) else isinstance(op, Softmax)


class Verifier:
    """A final softmax, sigmoid or tanh can hide wrong values, so its input is compared too.

    Those are the taps, as are the inputs of all activations ahead of an output that barely moves.
    A file has no outputs but the source's, so taps are read from a twin of it, written from the
    same folded graph in the same way.
    """

    def __init__(self, source: Source, data: object, allow_unverified: bool = False) -> None:
        self.source, graph = source, source.graph
        self._seeded, self._allow_unverified = data is None, allow_unverified
        self.samples = choose_samples(graph, data)
        tails = {name: graph.tail([tensor]) for name, tensor in graph.outputs.items()}
        self._taps_of = {
            name: [node.name for node in tail if _saturates(node) and source.can_tap(node.name)]
            for name, tail in tails.items()
        }
        self._run_source()
        still = self._still_outputs(self._in_float32)
        for name in still:
            nodes = graph.upstream([graph.outputs[name]])
            inner = (node.name for node in nodes if isinstance(node.op, Activation))
            self._taps_of[name] += filter(source.can_tap, inner)
        if still:
            self._run_source()
        unverified = self._unverified(self._in_float32)
        self.notes = [
            f"Output '{name}' barely moves with the input, so the values ahead of each activation "
            "were compared too."
            for name in still
            if name not in unverified
        ]

    def _run_source(self) -> None:
        source, graph = self.source, self.source.graph
        self.taps = list(dict.fromkeys(tap for taps in self._taps_of.values() for tap in taps))
        self._labels = [f"output '{name}'" for name in graph.outputs]
        self._labels += [f"the values ahead of '{tap}'" for tap in self.taps]
        compared = [*graph.outputs.values(), *(graph[tap].input for tap in self.taps)]
        self._squashed = [
            any(isinstance(n.op, Activation) and n.op.row.absolute_error for n in graph.tail([t]))
            or bool(t.producer and isinstance(t.producer.op, Opaque))
            for t in compared
        ]
        self.source_values = self._run_all(source.open(self.taps))
        for label, values in zip(self._labels, self.source_values, strict=True):
            if not values.size:
                raise EdgeoptError(f"the source gives no values in {label}; remove that output.")
            if not np.isfinite(values).all():
                advice = "give --data with real inputs" if self._seeded else "check it and the data"
                raise EdgeoptError(
                    f"the source model itself gives NaN or infinity in {label}; {advice}."
                )
        pairs = zip(self.source_values, self._squashed, strict=True)
        self._in_float32 = [Expectation.of(values, squashed=squashed) for values, squashed in pairs]

    def _still_outputs(self, expected: list[Expectation]) -> list[str]:
        """Those for which agreeing proves nothing: no tap moves, or a dead layer hides the rest."""
        graph = self.source.graph
        taps = dict(zip(self.taps, expected[len(graph.outputs) :], strict=True))

        def shows(names: list[str]) -> bool:
            rectified = (taps[name] for name in names if graph[name].op.rectifies)
            alive = all(each.values.max() > 0 for each in rectified)
            return alive and any(taps[name].informative for name in names)

        pairs = zip(self._taps_of.items(), expected, strict=False)
        return [name for (name, own), output in pairs if not (output.informative or shows(own))]

    def _unverified(self, expected: list[Expectation]) -> list[str]:
        names = self._still_outputs(expected)
        if names and not self._allow_unverified:
            advice = (
                "Give --data with real inputs" if self._seeded else "Check the model and --data"
            )
            raise VerificationError(
                f"nothing was written: output '{names[0]}' barely moves with the input, so a wrong "
                f"file would agree too. {advice}, or add --allow-unverified to write it anyway."
            )
        return names

    def with_taps(self) -> Graph:
        """The source's graph with the taps as further outputs. No fold changes those."""
        graph = self.source.graph.rewritten()
        names = Names([*graph.inputs, *graph.outputs])
        graph.outputs |= {names.fresh("tap"): graph[tap].input for tap in self.taps}
        return graph

    def without_taps(self, tapped: Graph) -> Graph:
        graph = tapped.rewritten()
        graph.outputs = {name: graph.outputs[name] for name in self.source.graph.outputs}
        return graph.rewritten()

    def run(self, runner: Runner) -> list[np.ndarray]:
        return self._run_all(runner.run)

    def check(self, what: str, actual: list[np.ndarray]) -> Verdict:
        """Raises `VerificationError` unless the outputs, and the taps after them, all agree."""
        outputs = len(self.source.graph.outputs)
        for label, ours, theirs in zip(self._labels, actual, self.source_values, strict=True):
            if ours.shape != theirs.shape:
                raise VerificationError(
                    f"{what} was not written: {label} has shape {ours.shape}, not {theirs.shape}."
                )
        expected = self._expected(actual)
        errors = [each.compare(values) for each, values in zip(expected, actual, strict=True)]
        for label, (error, share) in zip(self._labels, errors, strict=True):
            if share > 1:
                raise VerificationError(
                    f"{what} was not written: it differs from the source in {label} by up to "
                    f"{error:.3g}, {share:.3g} times what is allowed. Try --no-fuse or another "
                    "--format, and please report this model."
                )
        unverified = self._unverified(expected)
        return Verdict(max(e for e, _ in errors[:outputs]), max(s for _, s in errors), unverified)

    def known_answers(self, runner: Runner) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The inputs and the source's outputs for them; and the error allowed in each output."""
        actual = self.run(runner)
        expected = self._expected(actual)[: len(actual)]
        samples = [*self.samples, *(each.values for each in expected)]
        # Twice the usual: another processor rounds differently again.
        allowed = [np.broadcast_to(2 * each.allowed, each.values.shape)[0] for each in expected]
        return samples, allowed

    def _expected(self, actual: list[np.ndarray]) -> list[Expectation]:
        pairs = zip(self._in_float32, actual, strict=False)
        close = all(each.compare(values)[1] <= 1 for each, values in pairs)
        return self._in_float32 if close else self._in_float64 or self._in_float32

    def _run_all(self, run: Run) -> list[np.ndarray]:
        return run_all(self.source.graph, self.samples, run)

    @cached_property
    def _in_float64(self) -> list[Expectation] | None:
        """Decides where the source's own rounding may be the larger error."""
        try:
            precise = self._run_all(self.source.open(self.taps, precise=True))
        except EdgeoptError:  # the framework lacks a float64 kernel, so the float32 verdict stands
            return None
        triples = zip(self.source_values, self._squashed, precise, strict=True)
        expected = [Expectation.of(v, squashed=squashed, precise=p) for v, squashed, p in triples]
        # A probability is as noisy as its logits, though only the few unsaturated ones show it.
        graph = self.source.graph
        ahead = dict(zip(self.taps, expected[len(graph.outputs) :], strict=True))
        for index, tensor in enumerate(graph.outputs.values()):
            last = tensor.producer
            if last and _saturates(last) and (logits := ahead.get(last.name)):
                noise = np.maximum(expected[index].noise, logits.noise / 4)
                expected[index] = replace(expected[index], noise=noise)
        return expected
