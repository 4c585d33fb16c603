"""Every model, format and precision against the fastest of LiteRT, ONNX Runtime and OpenVINO.

Name models to time only those again; the others keep their last figures.
"""

import sys
from statistics import geometric_mean

from benchmarks.chart import draw_chart
from benchmarks.common import CHART, Targets, header, row
from benchmarks.models import APPLICATIONS, CONV, DENSE, SHAPES, TRAINED
from benchmarks.races import FORMATS, ON_NOISE, RUNTIMES, Race, race

MODELS = (*DENSE, *CONV, "mmsplice_exon_prime3", *APPLICATIONS)
NOISY = tuple(name + ON_NOISE for name in TRAINED)
TITLES = {"tflite": "TFLite", "onnx": "ONNX", "c": "C", "avx2": "C for AVX2"}
Races = dict[str, Race]


def speed_table(races: Races, formats: tuple[str, ...]) -> None:
    def cell(each: Race, format: str) -> str:
        if format not in each.timings:
            return ""
        stock = each.over_stock(format)
        return f"{each.over_fastest(format):.2f}" + (f" ({stock:.2f})" if stock else "")

    limits = any(each.limit for each in races.values())
    titles = [TITLES[format] for format in formats] + ["C of the limit"] * limits
    header("model", "fastest peer", "its µs", *titles)
    for name, each in races.items():
        peer, cells = each.fastest_peer, [cell(each, format) for format in formats]
        time = each.net_us(peer)
        shown = f"{time:,.0f}" if time >= 100 else f"{time:.3g}"
        row(name, peer, shown, *cells, *[each.limit] * limits)
    if refused := [f"`{name}`" for name, each in races.items() if "OpenVINO" not in each.timings]:
        print(f"\nOpenVINO could not compile the stock file of {', '.join(refused)}.")


def bn_table(races: Races) -> None:
    header("model", "TFLite, stock", "ours", "ONNX, stock", "ours")
    for name in MODELS:
        found = (races[name].timings.get(who) for pair in RUNTIMES.items() for who in pair[::-1])
        row(name, *(timing.executed.bn_ops_in_file if timing else "" for timing in found))


def judge_c(targets: Targets, floats: Races) -> None:
    def gain(each: Race) -> float:
        """Where there is no stock TFLite file, ours stands in as a peer."""
        stand_in = [] if "LiteRT" in each.timings else ["tflite"]
        return min(map(each.net_us, (each.fastest_peer, *stand_in))) / each.net_us("c")

    def expect(text: str, names: tuple[str, ...], mean: float, least: float) -> None:
        gains = [gain(floats[name]) for name in names]
        wanted = " and ".join([f"{mean}x"] * bool(mean) + [f"none under {least}x"] * bool(least))
        measured = f"{geometric_mean(gains):.2f}x, at worst {min(gains):.2f}x"
        met = geometric_mean(gains) >= mean and min(gains) >= least
        targets.expect(met, f"C on {text}, {wanted}: {measured}")

    expect("the five Dense models", DENSE, 2.5, 0)
    expect("the same on noise", (*NOISY, *DENSE[len(TRAINED) :]), 1.7, 1.1)
    expect("the four small convolutional models", CONV, 1.3, 0.95)
    expect("the ten further shapes", SHAPES, 0, 1)


def judge_floats(targets: Targets, floats: Races) -> None:
    selu = floats["selu"].over_stock("tflite")
    targets.expect(selu >= 1.3, f"`selu` in TFLite, 1.3x the stock file: {selu:.3f}x")
    onnx = geometric_mean(floats[name].over_stock("onnx") for name in ("after", "before", "tiny"))
    targets.expect(onnx >= 1.2, f"`after`, `before` and `tiny` in ONNX, 1.2x: {onnx:.2f}x")
    worst, where = max(
        (1 / gain, f"`{name}` in {TITLES[format]}")
        for name in MODELS
        for format in RUNTIMES
        if (gain := floats[name].over_stock(format))
    )
    targets.expect(
        worst <= 1.03, f"no float file over 1.03 of the stock time: {worst:.3f}, {where}"
    )
    left = sum(floats[n].timings[f].executed.bn_ops_in_file for n in TRAINED for f in RUNTIMES)
    targets.expect(not left, f"`after`, `before` and `selu` keep no BN op: {left}")
    whole = all(
        (ours.executed.partitions, ours.executed.outside_delegate) == (1, [])
        and ours.against(floats[name].timings["LiteRT"]).verdict != "slower"
        for name in (*TRAINED, "tiny")
        for ours in [floats[name].timings["tflite"]]
    )
    text = "those and `tiny` are one XNNPACK partition each, and not `slower` than the stock file"
    targets.expect(whole, text)


def judge_integers(targets: Targets, integers: Races) -> None:
    def over_stock(each: Race) -> float:
        return each.net_us("LiteRT") / each.net_us("tflite")

    selu = over_stock(integers["selu"])
    targets.expect(selu >= 4, f"int8 `selu` in TFLite, 4x the stock file: {selu:.1f}x")
    worst, name = max(
        (1 / over_stock(each), name) for name, each in integers.items() if "LiteRT" in each.timings
    )
    text = f"no int8 TFLite over 1.03 of the stock time: {worst:.3f}, `{name}`"
    targets.expect(worst <= 1.03, text)
    gain = geometric_mean(
        min(each.net_us("LiteRT"), each.net_us("tflite")) / each.net_us("c")
        for each in map(integers.get, DENSE)
    )
    text = f"int8 C on the Dense models, 1.3x the faster TFLite file: {gain:.2f}x"
    targets.expect(gain >= 1.3, text)


def main(again: list[str]) -> None:
    races = {}
    for precision in FORMATS:
        races[precision] = {}
        for name in (*MODELS, *NOISY, *SHAPES) if precision == "float32" else MODELS:
            print(name, precision, file=sys.stderr)
            races[precision][name] = race(name, precision, again=name in again or not again)
    for precision, formats in FORMATS.items():
        print(f"\n### {precision}")
        speed_table(races[precision], formats + ("avx2",) * (precision == "float32"))
    print("\n### BN ops left")
    bn_table(races["float32"])
    print("\n### Targets")
    draw_chart({name: races["float32"][name] for name in MODELS}, TITLES).savefig(CHART, dpi=110)
    targets = Targets()
    judge_c(targets, races["float32"])
    judge_floats(targets, races["float32"])
    judge_integers(targets, races["int8"])
    targets.finish()


if __name__ == "__main__":
    main(sys.argv[1:])
