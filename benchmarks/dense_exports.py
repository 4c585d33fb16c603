"""Dense networks trained on Fashion-MNIST: our TFLite and ONNX files beside the stock route's."""

import edgeopt
from benchmarks.common import TRAINED, WORK, Targets, geometric_mean, header, row, source, stock
from edgeopt.data.loading import load_data


def main() -> None:
    targets, speedups = Targets(), {}
    fashion = load_data("fashion-mnist")

    def accuracy(path) -> float:
        return (edgeopt.load(path)(fashion.x_test).argmax(1) == fashion.y_test).mean()

    header("model", "format", "stock µs", "ours µs", "speed-up (95%)", "BN ops, stock", "ours")
    for name in (*TRAINED, "tiny"):
        data = fashion if name in TRAINED else None
        for file in edgeopt.export(source(name), WORK / "ours", data=data).files:
            peer = stock(source(name), file.format)
            theirs, ours = edgeopt.bench([peer, file.path], data=data).results
            speedups[name, file.format] = speedup = 1 / ours.ratio
            low, high = (1 / bound for bound in reversed(ours.ratio_ci))
            times = f"{theirs.median_us:.1f}", f"{ours.median_us:.1f}"
            left = theirs.executed.bn_ops_run, ours.executed.bn_ops_in_file
            row(name, file.format, *times, f"{speedup:.2f} ({low:.2f} to {high:.2f})", *left)
            if name in TRAINED:
                before, after = accuracy(source(name)), accuracy(file.path)
                text = (
                    f"{file.path.name}: {left[1]} BN ops, {after:.2%} against {before:.2%} in Keras"
                )
                targets.expect(before == after and not left[1], text)
            if file.format == "tflite":
                whole = (ours.executed.partitions, ours.executed.outside_delegate) == (1, [])
                text = f"{file.path.name}: {ours.executed.partitions} partition, `{ours.verdict}`"
                targets.expect(whole and ours.verdict != "slower", text)
    selu = speedups["selu", "tflite"]
    targets.expect(selu >= 1.3, f"selu in TFLite at least 1.3x: {selu:.2f}x")
    onnx = geometric_mean(speedups[name, "onnx"] for name in ("after", "before", "tiny"))
    targets.expect(onnx >= 1.2, f"after, before and tiny in ONNX at least 1.2x: {onnx:.2f}x")
    targets.finish()


if __name__ == "__main__":
    main()
