"""Keras models with real statistics, and checks on their exports that do not use our verifier."""

import os
from pathlib import Path

import keras
import numpy as np
import pytest

import edgeopt
from edgeopt.formats.keras.internals import functional_form
from edgeopt.formats.keras.keras2.layers import MultiAxisBatchNormalization

BATCH_NORMS = (keras.layers.BatchNormalization, MultiAxisBatchNormalization)


def inputs_for(model, count=16, seed=1, free=12):
    generator = np.random.default_rng(seed)
    shapes = [(count, *(size or free for size in each.shape[1:])) for each in model.inputs]
    return [generator.standard_normal(shape).astype(np.float32) for shape in shapes]


def predict(model, arrays):
    structure = functional_form(model).input
    results = model(keras.tree.pack_sequence_as(structure, arrays), training=False)
    return [np.asarray(result) for result in keras.tree.flatten(results)]


def settle(model, arrays=None, *, signs=(-1, 1), seed=0):
    """Random biases, slopes, gammas and betas, then BN statistics measured by a forward pass."""
    generator = np.random.default_rng(seed)
    for weight in model.weights:
        if weight.name == "gamma":
            size = generator.uniform(0.5, 1.5, weight.shape)
            weight.assign(size * generator.choice(signs, weight.shape))
        elif weight.name in ("beta", "bias", "alpha"):
            weight.assign(generator.normal(0, 0.4, weight.shape))
    norms = [layer for layer in model._flatten_layers() if isinstance(layer, BATCH_NORMS)]
    for layer in norms:
        vars(layer)["call"] = _measuring(layer)
    predict(model, arrays or inputs_for(model, 32, seed))
    for layer in norms:
        del vars(layer)["call"]
    return model


def _measuring(layer):
    call = layer.call

    def measure(tensor, *args, **kwargs):
        values = np.asarray(tensor, np.float64)
        others = tuple(np.delete(np.arange(values.ndim), layer.axis))
        layer.moving_mean.assign(values.mean(others).reshape(layer.moving_mean.shape))
        layer.moving_variance.assign(values.var(others).reshape(layer.moving_variance.shape))
        return call(tensor, *args, **kwargs)

    return measure


def network(shape, build, **settling):
    """`build` maps an input tensor to the outputs, or is a list of layers."""
    keras.utils.set_random_seed(0)
    tensor = start = keras.Input(shape, name="x")
    for step in build if isinstance(build, list) else [build]:
        tensor = step(tensor)
    return settle(keras.Model(start, tensor), **settling)


def exported(model, folder, arrays=None, tolerance=2e-4, **options):
    """Exports, then checks every file on inputs that the export did not see."""
    result = edgeopt.export(model, folder, **{"formats": "tflite,onnx"} | options)
    arrays = arrays or inputs_for(model)
    expected = predict(model, arrays)
    for file in result.files:
        assert file.verified
        for ours, theirs in zip(edgeopt.load(file.path).run(arrays), expected, strict=True):
            assert ours.dtype == theirs.dtype
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * np.ptp(theirs))
    return result


def affine_ops(file):
    """Multiplies and adds with a constant in a TFLite or ONNX file, as (multiplies, adds)."""
    if file.format == "tflite":
        from edgeopt.formats.tflite.listing import list_tflite

        kinds = [layer.kind for layer in list_tflite(file.path) if layer.parameters]
        return kinds.count("MUL") + kinds.count("DIV"), kinds.count("ADD") + kinds.count("SUB")
    import onnx

    graph = onnx.load(file.path).graph
    constants = {each.name for each in graph.initializer}
    products = {node.output[0] for node in graph.node if node.op_type == "MatMul"}
    kinds = [n.op_type for n in graph.node if constants & {*n.input} and n.input[0] not in products]
    norms = kinds.count("BatchNormalization")
    return kinds.count("Mul") + norms, kinds.count("Add") + kinds.count("Sub") + norms


def ops_left(result):
    """The same count for every file."""
    (count,) = {affine_ops(file) for file in result.files if file.format in ("tflite", "onnx")}
    return count


def real_model(name):
    if "EDGEOPT_TEST_MODELS" not in os.environ:
        pytest.skip("EDGEOPT_TEST_MODELS does not name a folder of published models")
    return Path(os.environ["EDGEOPT_TEST_MODELS"], name)


def application(name, size=64, **options):
    keras.utils.set_random_seed(0)
    model = getattr(keras.applications, name)(weights=None, input_shape=(size, size, 3), **options)
    pixels = 60 * inputs_for(model, count=8)[0] + 128
    return settle(model, [pixels], signs=[1])
