"""A plan is plain data, so these read it. Only the last test compiles anything."""

from dataclasses import dataclass

import numpy as np
import pytest

from edgeopt.codegen import selection
from edgeopt.codegen.interface import Interface
from edgeopt.codegen.isa import PROCESSORS
from edgeopt.codegen.kernels.depthwise import Depthwise
from edgeopt.codegen.kernels.epilogue import Activate, Binary, MultiplyAdd
from edgeopt.codegen.kernels.gemm import Gemm
from edgeopt.codegen.kernels.loops import Kernel
from edgeopt.codegen.plan import Planner, batch_rows
from edgeopt.graph import ops
from tests.graphs import batch_norm, conv, dense, graph_of, run, values

RELU, ELU, AVX2 = ops.Activation("relu"), ops.Activation("elu"), PROCESSORS["avx2"]


def plan(graph, processor=AVX2):
    return Planner(Interface(graph, "m", {}, None), processor).plan(rows=1)


def kernels(graph, processor=AVX2):
    return [kernel for layer, _ in plan(graph, processor).calls for kernel in layer.kernels]


def test_elementwise_steps_become_the_epilogue():
    def build(add, x):
        return add(RELU, add(ops.Add(), x, add(batch_norm(8), add(dense(8, 8), x))))

    (gemm,) = kernels(graph_of([8], build))
    assert [type(stage) for stage in gemm.epilogue] == [MultiplyAdd, Binary, Activate]


@pytest.mark.parametrize(
    "build",
    [
        lambda add, x: (y := add(dense(8, 8), x), add(RELU, y)),
        lambda add, x: add(ops.Multiply(), add(dense(8, 1), x), x),  # the result is broadcast
        lambda add, x: add(RELU, add(ops.Softmax(1), x)),
    ],
)
def test_what_cannot_be_an_epilogue_is_a_kernel_of_its_own(build):
    first, second = kernels(graph_of([8], build))
    assert (first.epilogue, type(second)) == ([], Depthwise)


def test_reshapes_and_joins_copy_nothing():
    def build(add, x):
        joined = add(ops.Concat(3), add(conv(2, 4), x), add(conv(2, 3), x))
        return add(dense(28, 2), add(ops.Reshape((28,)), joined))

    graph = graph_of((4, 4, 2), build)
    assert [type(kernel) for kernel in kernels(graph)] == [Gemm] * 3
    assert [buffer.size for buffer in plan(graph).buffers.values()] == [4 * 28]


@pytest.mark.parametrize(("before", "algorithm"), [(RELU, "skip_zeros"), (ELU, "split_sums")])
def test_zeros_are_looked_for_only_where_they_are_likely(before, algorithm):
    _, gemm = kernels(graph_of([128], [before, dense(128, 64)]))
    assert [each.algorithm for each in gemm.microkernels] == [algorithm]


@pytest.mark.parametrize("processor", PROCESSORS.values(), ids=PROCESSORS)
def test_a_tile_fits_the_registers(processor):
    (gemm,) = kernels(graph_of((16, 16, 8), [conv(8, 40)]), processor)
    for each in gemm.microkernels:
        assert 1 < np.prod(each.tiling.tile) * len(each.panel.pieces) <= processor.registers - 2


def test_samples_go_through_together_only_for_dense_layers():
    network = graph_of([64], [dense(64, 64)])
    assert [batch_rows(network, AVX2, 256, most) for most in (None, 16, 4)] == [48, 16, 1]
    assert batch_rows(graph_of((8, 8, 3), [conv(3, 4)]), AVX2, 256, None) == 1


@dataclass(frozen=True)
class ReversingThroughScratch(Kernel):
    def emit(self, code):
        code.line("float *const row = (float *)scratch;")
        code.line("for (int i = 0; i < 16; i++) row[i] = source[15 - i];")
        code.line("for (int i = 0; i < 16; i++) result[i] = row[i];")


def test_a_kernel_gets_the_scratch_that_it_asks_for(monkeypatch):
    def reversing(source, output, epilogue, width):
        return ReversingThroughScratch(source, output, epilogue, scratch_bytes=64)

    monkeypatch.setattr(selection, "Softmax", reversing)
    layer = dense(16, 16)
    graph, x = graph_of([16], [layer, ops.Softmax(1), layer]), values(11, 16)
    assert (64, 1, 1) in plan(graph).buffers.values()
    kernel, bias = layer.weights.kernel(), layer.weights.bias
    expected = (x @ kernel + bias)[:, ::-1] @ kernel + bias
    np.testing.assert_allclose(run(graph, x, "c")[0], expected, atol=1e-4)
