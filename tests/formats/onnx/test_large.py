"""A deep model, and a published one."""

import edgeopt
from edgeopt.formats.onnx.source import OnnxSource
from tests.formats.onnx.models import bn, model, statistics
from tests.networks import real_model


def test_two_thousand_layers_need_no_recursion():
    steps = (f"a{n} = MatMul(t{n}, w) t{n + 1} = {bn(f'a{n}')}" for n in range(1000))
    body = f"t0 = Relu(x) {' '.join(steps)} y = Relu(t1000)"
    graph = OnnxSource(model(body, opset=11, w=(4, 4), **statistics())).graph
    assert len(list(graph)) == 2002 and not graph.carried()


def test_the_robot_detector_keeps_at_most_one_add_for_each_padded_conv(tmp_path):
    result = edgeopt.export(real_model("bhuman_robot_detector.onnx"), tmp_path)
    assert not result.skipped and all(file.verified for file in result.files)
    assert len(result.layers) == 8
    assert result["tflite"].ops["ADD"] <= 7
    assert not {"MUL", "TRANSPOSE"} & set(result["tflite"].ops)
