"""The BN ops left in fourteen small structures: ours beside the stock route's."""

import edgeopt
from benchmarks.common import WORK, Targets
from benchmarks.stock import convert
from tests.networks import network
from tests.structures import STRUCTURES


def main() -> None:
    targets = Targets()
    left = dict.fromkeys(
        [(who, kind) for who in ("stock", "ours") for kind in ("tflite", "onnx")], 0
    )
    for shape, layers, _ in STRUCTURES.values():
        model = network(shape, layers(), signs=[1])
        for file in edgeopt.export(model, WORK / "structures", name="ours").files:
            convert(model, file.path.with_stem("stock"))
            for who in ("stock", "ours"):
                executed = edgeopt.load(file.path.with_stem(who)).executed()
                left[who, file.format] += executed.bn_ops_in_file
    for kind in ("tflite", "onnx"):
        text = (
            f"14 structures keep 2 ops in {kind}: {left['ours', kind]}, stock {left['stock', kind]}"
        )
        targets.expect(left["ours", kind] == 2, text)
    targets.finish()


if __name__ == "__main__":
    main()
