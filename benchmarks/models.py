"""The models that the benchmarks share. Those that we make are kept under build/."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import edgeopt
from benchmarks.common import ROOT, WORK
from edgeopt.runtimes.base import FREE_DIMENSION

_FEWEST_SAMPLES = 12  # int8 needs some to calibrate on and some to judge
TRAINED = ("after", "before", "selu")
DENSE = (*TRAINED, "tiny", "tiny_ad01")
CONV = ("tiny_resnet8", "bhuman_players", "tiny_vww_96", "bhuman_robot_detector")
APPLICATIONS = ("MobileNetV3Small", "MobileNetV2", "EfficientNetB0", "DenseNet121", "ResNet50V2")
# Widths from input to output, where 8x49 is 49 layers of 8, and the activation.
SHAPES = (
    "11-8x49-3-elu",
    "23-37-19-1-relu",
    "45-129x6-7-selu",
    "301-77-203-55-13-tanh",
    "63-511-63-leaky_relu",
    "120-53x30-5-elu",
    "1001-999-17-elu",
    "2048-31-2-sigmoid",
    "33-15-15-15-swish",
    "513-2048-2047-101-elu",
)


def source(name: str) -> Path:
    if name not in (*TRAINED, *APPLICATIONS, "tiny") and not name[0].isdigit():
        return _published(name)
    path = WORK / "models" / f"{name}.keras"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    if name in TRAINED:
        edgeopt.train(ROOT / "models" / f"{name}.toml", output=path)
    elif name == "tiny":
        x = np.random.default_rng(0).standard_normal((2000, 16))
        edgeopt.train(data=(x, x[:, :4].argmax(1)), hidden="64,64", bn="after", output=path)
    elif name in APPLICATIONS:
        from tests.networks import application

        application(name, size=224).save(path)
    else:
        _save_shape(name, path)
    return path


def seeded_samples(path: Path) -> np.ndarray:
    """Inputs of the size and spread that the model's stored statistics expect."""
    from edgeopt.exporting.registry import open_source
    from edgeopt.exporting.samples import choose_samples

    graph = open_source(path).graph
    (tensor,), (samples,) = graph.inputs.values(), choose_samples(graph, None)
    return np.resize(samples, (max(len(samples), _FEWEST_SAMPLES), *sample_shape(tensor.shape)))


def sample_shape(shape: Sequence[int | None]) -> tuple[int, ...]:
    return tuple(size or FREE_DIMENSION for size in shape[1:])


def _published(name: str) -> Path:
    if "EDGEOPT_TEST_MODELS" not in os.environ:
        sys.exit("Set EDGEOPT_TEST_MODELS to the folder of published models.")
    return next(Path(os.environ["EDGEOPT_TEST_MODELS"]).glob(f"{name}.*"))


def _save_shape(name: str, path: Path) -> None:
    from keras import layers

    from edgeopt.training.recipe import Recipe
    from tests.networks import network

    inputs, *hidden, outputs, activation = name.split("-")
    stack = []
    for width in Recipe(hidden=",".join(hidden)).hidden:
        stack += [layers.Dense(width), layers.BatchNormalization(), layers.Activation(activation)]
    network((int(inputs),), [*stack, layers.Dense(int(outputs))]).save(path)
