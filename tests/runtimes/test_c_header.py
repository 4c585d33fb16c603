import re

import numpy as np
import onnx

import edgeopt
from tests.data.damaging import damaged_bytes, damaged_json, faults
from tests.formats.onnx.models import model


def test_a_damaged_header_gives_the_right_answers_or_a_clear_error(tmp_path):
    onnx.save(model("h = MatMul(x, v) y = MatMul(h, w)", v=(4, 9), w=(9, 3)), tmp_path / "m.onnx")
    source, header = edgeopt.export(tmp_path / "m.onnx", tmp_path, formats="c")["c"].paths
    x, content = np.ones((5, 4), np.float32), header.read_bytes()
    expected, record = edgeopt.load(source)(x), re.search(rb"load: (.*) \*/", content)[1]

    def case(chance):
        edited = content.replace(record, damaged_json(record, chance))
        header.write_bytes(edited if chance.random() < 0.7 else damaged_bytes(content, chance))
        runner = edgeopt.load(source)
        np.testing.assert_array_equal(runner(x), expected, strict=True)
        assert isinstance(runner.executed().ops, list)

    assert not faults(case)
