"""The BN ops left in fourteen small structures: ours beside the stock route's."""

import edgeopt
from benchmarks.common import WORK, Targets, save_summary
from benchmarks.stock import convert
from tests.networks import network
from tests.structures import STRUCTURES


def main() -> None:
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
    report(left)


def report(left: dict[tuple[str, str], int]) -> None:
    targets = Targets()
    for kind, title in ("tflite", "TFLite"), ("onnx", "ONNX"):
        measured = f"edgeopt leaves {left['ours', kind]}, and the stock route {left['stock', kind]}"
        targets.expect(left["ours", kind] == 2, f"2 ops stay in {title} ({measured})")
    save_summary("structures", targets.summary())
    targets.finish()


if __name__ == "__main__":
    main()
