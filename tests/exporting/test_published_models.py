from pathlib import Path

import numpy as np
import pytest

import edgeopt
from tests.formats.keras.test_legacy import squash
from tests.networks import affine_ops, application, ops_left, real_model

KERAS2 = Path(__file__).parents[1] / "fixtures" / "keras2"


@pytest.mark.parametrize(
    ("name", "most_ops"),
    [
        ("tiny_ad01.h5", 0),
        ("tiny_resnet8.h5", 0),
        ("tiny_vww_96.h5", 0),
        ("mmsplice_exon_prime3.h5", 0),
        ("bhuman_players.h5", 13),
        ("bhuman_robot_detector.onnx", 7),
    ],
)
def test_published_models(name, most_ops, tmp_path):
    result = edgeopt.export(real_model(name), tmp_path, formats="tflite,onnx")
    assert all(file.verified for file in result.files)
    assert sum(affine_ops(result["tflite"])) <= most_ops
    assert edgeopt.load(result["onnx"].path).executed().bn_ops_in_file <= most_ops


@pytest.mark.parametrize("name", ["DenseNet121", "ResNet50V2"])
def test_pre_activation_networks_keep_no_multiply(name, tmp_path):
    result = edgeopt.export(application(name, include_top=name == "DenseNet121"), tmp_path)
    assert all(file.verified for file in result.files)
    assert ops_left(result)[0] == 0


@pytest.mark.parametrize("name", ["MobileNetV2", "MobileNetV3Small", "EfficientNetB0"])
def test_mobile_networks_keep_no_bn(name, tmp_path):
    result = edgeopt.export(application(name), tmp_path)
    assert all(file.verified for file in result.files)
    assert {fold.outcome for fold in result.layers if fold.role == "batch_norm"} == {"folded"}
    assert ops_left(result) in ((0, 0), (0, 1))


@pytest.mark.parametrize("recording", sorted(KERAS2.glob("*.npz")), ids=lambda path: path.stem)
def test_exports_of_keras_2_files_give_what_keras_2_recorded(recording, tmp_path):
    source = next(p for p in sorted(KERAS2.glob(f"{recording.stem}[._]*")) if p != recording)
    with np.load(recording) as stored:
        inputs, outputs = ([stored[k] for k in sorted(stored) if k.startswith(s)] for s in "io")
    tolerance = 3e-3 if "mixed" in source.name else 1e-4  # recorded in float16
    for file in edgeopt.export(
        source, tmp_path, formats="tflite,onnx", custom_objects={"squash": squash}
    ).files:
        for ours, theirs in zip(edgeopt.load(file.path).run(inputs), outputs, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=tolerance * np.ptp(theirs))
