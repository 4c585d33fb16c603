"""Generated C under other compilers, sanitizers and emulated processors."""

import os
import subprocess
import tempfile

import keras
import pytest
from hypothesis import given, settings
from keras import layers as L

import edgeopt
from edgeopt.codegen.isa import PROCESSORS
from edgeopt.graph import SELU_SCALE
from tests.c_programs import (
    SANITIZERS,
    STRICT,
    need,
    need_sanitizers,
    on_aarch64,
    on_cortex_m4,
    self_test_program,
    succeed,
)
from tests.networks import network
from tests.random_graphs import live_model, recipes

GRAPHS = int(os.environ.get("EDGEOPT_RANDOM_GRAPHS", "80")) // 2


def _branches(x):
    sums = L.Add()([x, L.SeparableConv2D(20, 3, padding="same", activation="swish")(x)])
    wider = L.UpSampling2D(interpolation="bilinear")(L.MaxPooling2D()(x))
    return L.Concatenate()(
        [sums, wider, L.Conv2DTranspose(3, 3, padding="same", activation="tanh")(x)]
    )


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """One model with every kind of kernel, generated for each processor."""
    convolutions = [L.BatchNormalization(), L.Conv2D(20, 3, 2, "same", activation="elu"), _branches]
    head = [
        L.AveragePooling2D(2),
        L.ReLU(),
        L.Flatten(),
        L.Dense(70, "selu"),
        L.Dense(10, "softmax"),
    ]
    model, folder = network((12, 8, 3), convolutions + head), tmp_path_factory.mktemp("c")
    options = {"formats": "c", "name": "net", "self_test": True}
    return {t: edgeopt.export(model, folder / t, target=t, **options)["c"].path for t in PROCESSORS}


@pytest.mark.parametrize("target", PROCESSORS)
@pytest.mark.parametrize(
    "compiler",
    [
        "gcc -O2 -std=c99",
        "clang -O2",
        "clang -O3 -march=native",
        "g++ -O1 -march=native",
        "gcc -Ofast -march=native",
    ],
)
def test_any_target_is_right_and_free_of_warnings_with_any_compiler(models, target, compiler):
    succeed(self_test_program(models[target], *compiler.split(), *STRICT))


@pytest.mark.parametrize("target", ["neon", "avx512"])
def test_aarch64_gives_the_same_answers(models, target):
    succeed(*on_aarch64(models[target]))


@pytest.mark.parametrize("target", ["cortex-m", "neon"])
def test_a_cortex_m4_passes_the_self_test(models, target):
    succeed(*on_cortex_m4(models[target]))


def test_the_self_test_fails_when_the_model_is_wrong(models, tmp_path):
    for file in models["cortex-m"].parent.glob("*.c"):
        (tmp_path / file.name).write_text(file.read_text().replace(f"{SELU_SCALE}f", "1.06f"))
    assert subprocess.run(on_cortex_m4(tmp_path / "net.c"), timeout=60).returncode == 1


@pytest.fixture(scope="module")
def sanitizers():
    need_sanitizers("clang")


@pytest.mark.usefixtures("sanitizers")
@pytest.mark.filterwarnings("ignore:You are using a softmax")
@settings(derandomize=True, deadline=None, max_examples=GRAPHS, database=None)
@given(recipes)
def test_random_graphs_under_the_sanitizers(recipe):
    keras.backend.clear_session(free_memory=False)
    target = list(PROCESSORS)[recipe[0] % len(PROCESSORS)]
    with tempfile.TemporaryDirectory() as folder:
        options = {"formats": "c", "name": "net", "target": target, "self_test": True}
        model = edgeopt.export(live_model(*recipe), folder, **options)["c"].path
        succeed(self_test_program(model, "clang", "-O0", *STRICT, *SANITIZERS))


@pytest.mark.parametrize("target", PROCESSORS)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_strict_c99_with_no_library(models, target, compiler, tmp_path):
    need(compiler, "nm")
    own = succeed(compiler, "-print-file-name=include").strip()
    flags = ["-std=c99", "-pedantic-errors", "-ffreestanding", "-nostdinc", "-isystem", own]
    flags += ["-O2", "-fno-stack-protector", *STRICT]
    succeed(compiler, *flags, "-c", models[target], "-o", tmp_path / "net.o")
    assert not succeed("nm", "--undefined-only", tmp_path / "net.o")


@pytest.mark.parametrize("core", ["cortex-m0plus", "cortex-m4"])
@pytest.mark.parametrize("level", ["-O0", "-Og", "-Os", "-O2"])
def test_a_microcontroller_needs_little_stack_and_no_library(models, core, level, tmp_path):
    need("arm-none-eabi-gcc")
    flags = [f"-mcpu={core}", "-mthumb", level, "-ffreestanding", "-nostdlib", "-Wl,-e,net_run"]
    flags += ["-Wstack-usage=1024", *STRICT]
    succeed("arm-none-eabi-gcc", *flags, models["cortex-m"], "-lgcc", "-o", tmp_path / "net.elf")
