"""The standard comparison: four activations, with BatchNorm unfused and fused, on each runtime."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgeopt.benchmarking.devices import connected
from edgeopt.benchmarking.devices.base import Device
from edgeopt.benchmarking.devices.local import LocalDevice
from edgeopt.benchmarking.measure import measure
from edgeopt.benchmarking.results import BenchResult, Candidate, CutShort, Settings, Variant
from edgeopt.data.card import matched
from edgeopt.data.loading import load_data
from edgeopt.errors import EdgeoptError
from edgeopt.exporting.pipeline import export
from edgeopt.progress import progress_bar
from edgeopt.training.recipe import ACTIVATIONS, Recipe, format_hidden

FORMATS = ("tflite", "onnx", "c")
RANDOM_FEATURES = 784
CLASSES = 10
SAMPLES = 256


class Form(NamedTuple):
    format: str
    activation: str
    fused: bool


def standard_comparison(hidden: str | Sequence[int] | None, settings: Settings) -> BenchResult:
    """On untrained networks: the time depends on the shapes, and on little else."""
    recipe = Recipe().overridden({"hidden": hidden})
    generator = np.random.default_rng(0)
    if settings.data is None:
        x = generator.standard_normal((SAMPLES, RANDOM_FEATURES), np.float32)
    else:
        x = load_data(matched(settings.data, None, settings.target)).x_train
        x = x[generator.permutation(len(x))[:SAMPLES]].astype(np.float32)
    with connected(settings) as device, tempfile.TemporaryDirectory(prefix="edgeopt-") as scratch:
        files = export_forms(
            lambda activation: _network(replace(recipe, activation=activation), x),
            Path(scratch),
            x,
            "Building and exporting",
            settings.progress,
            device,
        )
        return compare_forms(files, recipe, settings, device=device)


def export_forms(
    make_model: Callable[[str], Any],
    folder: Path,
    data: Any,
    title: str,
    progress: bool,
    device: Device | None = None,
    *,
    force: bool = False,
) -> dict[Form, Path]:
    """Every form of the model that `make_model(activation)` gives, in the order of the results."""
    files: dict[Form, Path] = {}
    device = device or LocalDevice(Settings())
    formats = [format for format in FORMATS if not device.formats()[format]]
    if not formats:
        raise EdgeoptError(
            f"{device.settings.device} runs no format. {' '.join(_left_out(device))}"
        )
    options: dict[str, Any] = {"formats": formats, "data": data, "force": force}
    if "c" in formats:
        options["target"] = device.c_target()
    with progress_bar(title, len(ACTIVATIONS), enabled=progress) as advance:
        for activation in ACTIVATIONS:
            advance(0, activation)
            model = make_model(activation)
            for fused in False, True:
                done = export(model, folder, fuse=fused, name=activation, **options)
                files |= {Form(file.format, activation, fused): file.path for file in done.files}
            advance(1, "")
    return dict(sorted(files.items(), key=lambda item: formats.index(item[0].format)))


def compare_forms(
    files: Mapping[Form, Path],
    recipe: Recipe,
    settings: Settings,
    accuracy: Callable[[Path], float] | None = None,
    device: Device | None = None,
) -> BenchResult:
    place = {form: index for index, form in enumerate(files)}
    unfused = {i: place[form._replace(fused=False)] for form, i in place.items() if form.fused}
    relu = {
        i: place[form._replace(activation="relu")]
        for form, i in place.items()
        if form.activation != "relu"
    }
    candidates = [Candidate(path, path.name) for path in files.values()]

    def arranged(result: BenchResult) -> BenchResult:
        timings = []
        for form, i in place.items():
            timing = result.results[i]
            if not form.fused and timing.executed and not timing.executed.bn_ops_run:
                raise EdgeoptError(
                    f"no BatchNorm is left running in {timing.model} on {timing.runtime} "
                    f"{result.versions[timing.runtime]}, so it is no baseline; try another version."
                )
            variant = Variant(
                activation=form.activation,
                fused=form.fused,
                accuracy=accuracy(files[form]) if accuracy else None,
                fusing=timing.against(result.results[unfused[i]]) if i in unfused else None,
                activation_cost=timing.against(result.results[relu[i]]) if i in relu else None,
            )
            timings.append(replace(timing, variant=variant))
        (shape,) = timings[0].input_shapes.values()
        network = f"{'x'.join(map(str, shape[1:]))} inputs, hidden {format_hidden(recipe.hidden)}"
        notes = [*_left_out(device or LocalDevice(settings)), *result.notes]
        return replace(result, results=timings, network=network, notes=notes)

    try:
        return arranged(measure(candidates, settings, [*unfused.items(), *relu.items()], device))
    except CutShort as cut:
        cut.result = arranged(cut.result)
        raise


def _left_out(device: Device) -> list[str]:
    reasons = device.formats().items()
    return [f"No {format}: {reason.rstrip('.')}." for format, reason in reasons if reason]


def _network(recipe: Recipe, x: np.ndarray) -> Any:
    """A fresh BatchNorm is nearly the identity, which an optimiser may drop: make each one real."""
    import keras

    from edgeopt.training.network import build_network

    model = build_network(recipe, x, CLASSES)
    generator = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.gamma.assign(generator.uniform(0.8, 1.2, layer.gamma.shape))
            layer.beta.assign(generator.normal(0, 0.1, layer.beta.shape))
            layer.momentum = 0.0  # so that one pass sets its statistics
    model(x, training=True)
    return model
