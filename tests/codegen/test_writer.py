import os
import re
import shutil

import keras
import numpy as np
import pytest
from keras import layers as L

import edgeopt
from edgeopt.errors import EdgeoptError, UnsupportedError, UsageError
from edgeopt.runtimes import compiler
from tests.c_programs import SANITIZERS, STRICT, need, need_sanitizers, succeed
from tests.networks import exported, inputs_for, network, predict, real_model


def in_c(model, folder, **options):
    return exported(model, folder, formats="c", **options)["c"]


@pytest.mark.parametrize("target", ["avx512", "avx2", "cortex-m"])
def test_odd_widths_zeros_and_every_batch_size(target, tmp_path):
    widths = [L.Dense(n, "relu") for n in (467, 65, 130, 15, 3, 70)]
    model = network((131,), [*widths, L.Dense(7, "softmax")])
    runner = edgeopt.load(in_c(model, tmp_path, target=target).path)
    x = np.maximum(inputs_for(model, count=120)[0], 0)
    (expected,) = predict(model, [x])
    for count in (1, 7, 8, 13, 48, 53, 120):
        np.testing.assert_allclose(runner(x[:count]), expected[:count], atol=1e-5)


@pytest.mark.parametrize("name", ["elu", "selu", "tanh", "sigmoid", "swish"])
def test_activations_are_accurate_near_zero_and_far_out(name, tmp_path):
    runner = edgeopt.load(in_c(network((20,), [L.Activation(name)]), tmp_path).path)
    sizes = np.r_[np.geomspace(1e-30, 80, 9990), np.geomspace(100, 1e37, 10)]
    x = np.r_[sizes, -sizes].astype(np.float32).astype(float)
    negative = np.expm1(np.minimum(x, 0))
    with np.errstate(over="ignore"):
        sigmoid = 1 / (1 + np.exp(-x))
    expected = {
        "elu": np.maximum(x, 0) + negative,
        "selu": 1.0507009873554805 * (np.maximum(x, 0) + 1.6732632423543772 * negative),
        "tanh": np.tanh(x),
        "sigmoid": sigmoid,
        "swish": x * sigmoid,
    }[name]
    np.testing.assert_allclose(runner(x.reshape(-1, 20)).ravel(), expected, rtol=6e-7, atol=1e-37)


@pytest.mark.parametrize("target", ["avx512", "generic", "cortex-m"])
def test_nan_in_gives_nan_out(target, tmp_path):
    names = ["relu", "relu6", "elu", "selu", "tanh", "sigmoid", "swish", "hard_swish", "softmax"]

    def heads(x):
        pools = [L.MaxPooling1D(4)(x), L.GlobalMaxPooling1D()(x), L.Dense(80)(L.Flatten()(x))]
        return [*pools, L.LeakyReLU()(x), *(L.Activation(name)(x) for name in names)]

    runner = edgeopt.load(in_c(network((4, 16), heads), tmp_path, target=target).path)
    one_nan_each = np.where(np.eye(64), np.nan, 0).reshape(64, 4, 16)
    for batch in (one_nan_each, *one_nan_each[::7, None]):
        for output in runner(batch):
            assert np.isnan(output.reshape(len(batch), -1)).any(axis=1).all()


def test_two_models_serve_many_threads_from_cpp(tmp_path):
    need_sanitizers("gcc")
    need("g++")
    objects = []
    for name, width in ("first", 3), ("second", 5):
        model = network((70,), [L.Dense(90, "elu"), L.Dense(width)])
        path = in_c(model, tmp_path, name=name).path
        succeed("gcc", "-O2", *STRICT, *SANITIZERS, "-c", path, "-o", path.with_suffix(".o"))
        objects.append(path.with_suffix(".o"))
    (tmp_path / "app.cpp").write_text("""
        #include <cmath>
        #include <cstdlib>
        #include <thread>
        #include <vector>
        #include "first.h"
        #include "second.h"
        static void work(int count) {
          alignas(64) char one[FIRST_WORKSPACE_BYTES], two[SECOND_WORKSPACE_BYTES];
          std::vector<float> x(1 + count * FIRST_INPUT_SIZE), y(1 + count * FIRST_OUTPUT_SIZE);
          for (size_t i = 0; i < x.size(); i++) x[i] = std::sin(float(i * count));
          first_run_batch(&x[1], &y[1], count, one);
          for (int row = 0; row < count; row++) {
            float alone[FIRST_OUTPUT_SIZE], other[SECOND_OUTPUT_SIZE];
            first_run(&x[1 + row * FIRST_INPUT_SIZE], alone, one);
            second_run(&x[1], other, two);
            if (!(std::fabs(alone[2] - y[3 + row * FIRST_OUTPUT_SIZE]) < 1e-5f)) std::abort();
          }
        }
        int main() {
          std::vector<std::thread> threads;
          for (int count : {1, 9, 50, 107}) threads.emplace_back(work, count);
          for (auto &thread : threads) thread.join();
        }
    """)
    program = tmp_path / "app"
    succeed("g++", *STRICT, *SANITIZERS, "-pthread", tmp_path / "app.cpp", *objects, "-o", program)
    succeed(program)


def test_no_state_no_heap_and_the_reported_memory(tmp_path):
    need("gcc", "nm")
    model = network((64,), [*(L.Dense(64, "selu") for _ in range(9)), L.Softmax()])
    file = in_c(model, tmp_path, target="cortex-m", name="net")
    succeed("gcc", "-O2", "-fno-stack-protector", "-c", file.path, "-o", tmp_path / "net.o")
    kinds = re.findall(r" (\w) (\S+)$", succeed("nm", tmp_path / "net.o"), re.MULTILINE)
    assert {name for kind, name in kinds if kind not in "rt"} == {"net_run", "net_run_batch"}
    assert file.memory == {"flash_bytes": 4 * model.count_params(), "ram_bytes": 2 * 64 * 4}
    assert "#define NET_WORKSPACE_BYTES 512\n" in file.companions[0].path.read_text()


def test_users_names_stay_text(tmp_path):
    name = 'a "b" *) ??( exp_x7(\\\n#error é'
    inputs = [keras.Input((3,), name=name), keras.Input((3,), name="int")]
    model = keras.Model(inputs, L.Dense(2, name="* main")(L.Add(name="-")(inputs)))
    file = in_c(model, tmp_path, name='-2 "fast" *', self_test=True)
    assert [spec.name for spec in edgeopt.load(file.path).inputs] == [name, "int"]
    for path in file.paths:
        flags = ["-std=c99", "-pedantic", *STRICT, "-c", "-o", tmp_path / "any.o"]
        succeed(*compiler.compiler(), *flags, path.copy(tmp_path / "any.c"))  # zig chokes on quotes


def test_integer_inputs(tmp_path):
    x = keras.Input((4, 4, 3), dtype="uint8")
    model = keras.Model(x, L.Conv2D(2, 3, padding="same")(L.Rescaling(1 / 255, -0.5)(x)))
    pixels = np.random.default_rng(0).integers(0, 256, (8, 4, 4, 3), np.uint8)
    file = exported(model, tmp_path, [pixels], formats="c")["c"]
    assert "const uint8_t *input" in file.companions[0].path.read_text()


def test_the_self_test_holds_none_of_the_users_data(tmp_path):
    data = np.random.default_rng(0).integers(1000, 2000, (20, 3)) + 0.4375
    file = in_c(network((3,), [L.Dense(2)]), tmp_path, data=data, self_test=True)
    assert ".4375f" not in file.companions[1].path.read_text()


@pytest.mark.parametrize(
    "name",
    [
        "tiny_ad01.h5",
        "tiny_resnet8.h5",
        "tiny_vww_96.h5",
        "bhuman_players.h5",
        "bhuman_robot_detector.onnx",
    ],
)
def test_published_models(name, tmp_path):
    assert edgeopt.export(real_model(name), tmp_path, formats="c")["c"].verified


def test_what_c_cannot_take_is_named(tmp_path):
    with pytest.raises(UnsupportedError, match="LSTM 'memory'"):
        edgeopt.export(network((3, 2), [L.LSTM(2, name="memory")]), tmp_path, formats="c")
    with pytest.raises(UnsupportedError, match="--input-shape"):
        edgeopt.export(network((None, 2), [L.Dense(2)]), tmp_path, formats="c")
    with pytest.raises(UsageError, match="avx2"):
        edgeopt.export("any.keras", tmp_path, formats="c", target="z80")
    with pytest.raises(UsageError, match="--format c"):
        edgeopt.export("any.keras", tmp_path, target="neon")


def test_a_missing_header_or_a_cut_file_is_named(tmp_path):
    path = in_c(network((3,), [L.Dense(2)]), tmp_path).path
    path.write_text(path.read_text()[:-60])
    with pytest.raises(EdgeoptError, match="truncated"):
        edgeopt.load(path)
    path.with_suffix(".h").unlink()
    with pytest.raises(EdgeoptError, match=r"\.h does not exist"):
        edgeopt.load(path)


def test_ziglang_stands_in_for_a_missing_compiler(tmp_path, monkeypatch):
    model, which = network((3,), [L.Dense(2, "elu")]), shutil.which
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(shutil, "which", lambda name: which(name) if os.sep in name else None)
    assert "ziglang" in compiler.compiler()
    assert in_c(model, tmp_path).verified
    monkeypatch.setattr(compiler, "find_spec", lambda _: None)
    with pytest.raises(UnsupportedError, match="pip install ziglang"):
        edgeopt.export(model, tmp_path, formats="c")
