"""Published models, Keras applications and fourteen structures: ours beside the stock route's."""

import sys

import edgeopt
from benchmarks.common import APPLICATIONS, WORK, Targets, convert, header, row, source, stock
from tests.networks import network
from tests.structures import STRUCTURES

PUBLISHED = (
    "tiny_ad01",
    "tiny_resnet8",
    "tiny_vww_96",
    "bhuman_players",
    "bhuman_robot_detector",
    "mmsplice_exon_prime3",
)


def structures(targets: Targets) -> None:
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
        text = f"14 structures, {kind}, 2 ops: {left['ours', kind]} (stock {left['stock', kind]})"
        targets.expect(left["ours", kind] == 2, text)


def main() -> None:
    targets, worst = Targets(), (0.0, "")
    header("model", "format", "stock µs", "ours µs", "speed-up (95%)", "BN ops, stock", "ours")
    for name in sys.argv[1:] or (*PUBLISHED, *APPLICATIONS):
        for file in edgeopt.export(source(name), WORK / "ours", formats="tflite,onnx").files:
            if peer := stock(source(name), file.format):
                theirs, ours = edgeopt.bench([peer, file.path]).results
                low, high = (1 / bound for bound in reversed(ours.ratio_ci))
                times = f"{theirs.median_us:,.1f}", f"{ours.median_us:,.1f}"
                left = theirs.executed.bn_ops_in_file, ours.executed.bn_ops_in_file
                row(
                    name,
                    file.format,
                    *times,
                    f"{1 / ours.ratio:.2f} ({low:.2f} to {high:.2f})",
                    *left,
                )
                worst = max(worst, (ours.ratio, file.path.name))
    targets.expect(
        worst[0] <= 1.03, f"none over 1.03 of the stock time: {worst[0]:.3f}, {worst[1]}"
    )
    if not sys.argv[1:]:
        structures(targets)
    targets.finish()


if __name__ == "__main__":
    main()
