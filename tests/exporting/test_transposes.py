import pytest
from keras import layers as L

from tests.networks import exported, network


def _squeeze_excite(x):
    gate = L.Conv2D(4, 1, activation="sigmoid")(L.Reshape((1, 1, 4))(L.GlobalAveragePooling2D()(x)))
    return L.Multiply()([x, gate])


def _two_flattened(x):
    return L.Concatenate()([L.Flatten()(x), L.ELU()(L.Flatten()(L.Conv2D(3, 3)(x)))])


@pytest.mark.parametrize(
    ("shape", "layers", "transposes"),
    [
        ((8, 8, 3), lambda: [L.Conv2D(4, 3), L.PReLU(), L.MaxPooling2D(), L.Conv2D(2, 1)], 2),
        ((8, 8, 3), lambda: [L.Conv2D(4, 3), L.Flatten(), L.PReLU(), L.Dense(2)], 1),
        ((8, 8, 1), lambda: [L.Conv2D(4, 3), _two_flattened, L.Dense(2)], 0),
        ((8, 8, 1), lambda: [L.Conv2D(4, 3), _squeeze_excite, L.Dense(3), L.Conv2D(1, 3)], 0),
        ((5,), lambda: [L.Dense(48), L.Reshape((4, 4, 3)), L.PReLU(), L.Conv2DTranspose(1, 3)], 0),
        ((8, 8, 1), lambda: [L.Conv2D(4, 3), L.Reshape((36, 4)), L.Conv1D(1, 3)], 0),
        ((8, 4, 3), lambda: [L.Permute((2, 1, 3)), L.ELU(), L.Permute((2, 1, 3))], 0),
    ],
)
def test_only_the_ports_need_transposes(shape, layers, transposes, tmp_path):
    result = exported(network(shape, layers()), tmp_path)
    assert result["onnx"].ops.get("Transpose", 0) == transposes
    assert "TRANSPOSE" not in result["tflite"].ops


def test_a_global_pool_keeps_the_axes_that_a_reshape_would_put_back(tmp_path):
    result = exported(network((8, 8, 1), [L.Conv2D(4, 3), _squeeze_excite]), tmp_path)
    between = {"GlobalAveragePool", "Conv", "Sigmoid", "Mul"}
    assert set(result["onnx"].ops) - {"Transpose", "Reshape"} == between
    assert "RESHAPE" not in result["tflite"].ops
