"""The quantizers on their own, in a runtime that they know nothing of."""

from dataclasses import replace

import numpy as np
import pytest

from edgeopt.graph import HIGHEST, QuantParams, ops
from edgeopt.quantization.calibration import measure
from edgeopt.quantization.quantizer import Fp16Quantizer, Int8Quantizer, Quantization
from tests.graphs import dense, graph_of, kinds, run, values

SAMPLES, ELU = [3 * values(300, 4)], ops.Activation("elu")
NETWORK = graph_of([4], [dense(4, 8), ELU, dense(8, 3), ops.Activation("sigmoid")])


def in_tflite(graph):
    return lambda arrays: run(graph, *arrays, "tflite")


def int8(native=lambda node: True, io="float", keep_float=()):
    quantizer = Int8Quantizer(
        NETWORK, Quantization("int8", io, 1, keep_float), in_tflite, SAMPLES, False
    )
    return quantizer.quantized(native, HIGHEST)


def test_a_range_covers_the_values_but_not_where_the_activation_is_flat():
    ranges, means = measure(NETWORK, SAMPLES, in_tflite)
    low, high = ranges[x := NETWORK.inputs["x"]]
    assert low <= SAMPLES[0].min() < SAMPLES[0].max() <= high
    np.testing.assert_allclose(means[x], SAMPLES[0].mean(axis=0), atol=1e-6)
    assert -5 <= ranges[NETWORK["elu"].input][0] < 0 < 10 < ranges[NETWORK["elu"].input][1]


def test_values_convert_only_where_float_meets_int8():
    assert kinds(int8()) == ["Quantize", "Dense", "elu", "Dense", "sigmoid", "Dequantize"]
    assert kinds(int8(io="int8")) == kinds(NETWORK)
    without_elu = kinds(int8(lambda node: node.op is not ELU))
    assert without_elu[:5] == ["Quantize", "Dense", "Dequantize", "elu", "Quantize"]
    assert kinds(int8(keep_float=["Dense"]))[:3] == ["Dense", "elu", "Quantize"]


def test_a_sigmoid_has_the_scale_that_tflite_demands():
    assert int8()["sigmoid"].output.quant == QuantParams(1 / 256, -128)


@pytest.mark.parametrize(("scale", "fits"), [(1, True), (1e6, False), (1e-7, False)])
def test_fp16_takes_only_weights_that_it_can_hold(scale, fits):
    weights = replace(dense(4, 2).weights, output_scale=np.array([1, scale]))
    quantizer = Fp16Quantizer(
        graph_of([4], [ops.Dense(weights)]), Quantization("fp16", "float", 1, ()), in_tflite
    )
    assert quantizer.quantized(bool, HIGHEST)["Dense"].op.weights.fp16 == fits
