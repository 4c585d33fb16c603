"""Every model, format and precision against the fastest of LiteRT, ONNX Runtime and OpenVINO.

Name models to time only those again; the others keep their last figures.
"""

import sys
from collections.abc import Iterable, Iterator
from statistics import geometric_mean

from benchmarks.chart import Panel, save_chart
from benchmarks.common import Targets, header, row, save_summary, table
from benchmarks.models import APPLICATIONS, CONV, DENSE, SHAPES, TRAINED
from benchmarks.races import FORMATS, ON_NOISE, RUNTIMES, Race, race

MODELS = (*DENSE, *CONV, "mmsplice_exon_prime3", *APPLICATIONS)
NOISY = tuple(name + ON_NOISE for name in TRAINED)
GROUPS = {
    "Dense": DENSE,
    "Dense, on noise": (*NOISY, *DENSE[len(TRAINED) :]),
    "other Dense shapes": SHAPES,
    "small convolutional": CONV,
    "MMSplice": ("mmsplice_exon_prime3",),
    "Keras applications": APPLICATIONS,
}
TITLES = {"c": "C", "avx2": "C for AVX2", "tflite": "TFLite", "onnx": "ONNX"}
BN_TITLES = ("stock TFLite", "edgeopt TFLite", "stock ONNX", "edgeopt ONNX")
Races = dict[str, Race]


def peer_time(each: Race) -> str:
    time = each.net_us(each.fastest_peer)
    return f"{time:,.0f}" if time >= 100 else f"{time:.3g}"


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
        cells = [cell(each, format) for format in formats]
        row(name, each.fastest_peer, peer_time(each), *cells, *[each.limit] * limits)
    print("\n" + without_openvino(races))


def without_openvino(races: Races) -> str:
    refused = [f"`{name}`" for name, each in races.items() if "OpenVINO" not in each.timings]
    if not refused:
        return ""
    return f"OpenVINO could not compile the stock file of {', '.join(refused)}."


def bn_ops(each: Race) -> list[int | None]:
    """In the order of BN_TITLES; None where there is no stock file."""
    found = (each.timings.get(who) for pair in RUNTIMES.items() for who in pair[::-1])
    return [timing.executed.bn_ops_in_file if timing else None for timing in found]


def bn_rows(races: Races, names: Iterable[str]) -> list[list[object]]:
    return [
        [f"`{name}`", *("no file" if count is None else count for count in bn_ops(races[name]))]
        for name in names
    ]


def judge_c(targets: Targets, floats: Races) -> None:
    def gain(each: Race) -> float:
        """Where there is no stock TFLite file, ours stands in as a peer."""
        stand_in = [] if "LiteRT" in each.timings else ["tflite"]
        return min(map(each.net_us, (each.fastest_peer, *stand_in))) / each.net_us("c")

    def expect(group: str, mean: float, least: float) -> None:
        gains = [gain(floats[name]) for name in GROUPS[group]]
        wanted = [f"{mean}x on average"] if mean else []
        if least:
            wanted.append(f"{least}x at worst")
        measured = f"{geometric_mean(gains):.2f}x, and {min(gains):.2f}x at worst"
        met = geometric_mean(gains) >= mean and min(gains) >= least
        text = f'C reaches {" and ".join(wanted)} in the group "{group}" ({measured})'
        targets.expect(met, text, quiet=True)

    expect("Dense", 2.5, 0)
    expect("Dense, on noise", 1.7, 1.1)
    expect("small convolutional", 1.3, 0.95)
    expect("other Dense shapes", 0, 1)


def judge_floats(targets: Targets, floats: Races) -> None:
    selu = floats["selu"].over_stock("tflite")
    targets.expect(selu >= 1.3, f"`selu` in TFLite is 1.3x as fast as the stock file ({selu:.2f}x)")
    onnx = geometric_mean(floats[name].over_stock("onnx") for name in ("after", "before", "tiny"))
    text = f"`after`, `before` and `tiny` in ONNX are 1.2x as fast as the stock files ({onnx:.2f}x)"
    targets.expect(onnx >= 1.2, text)
    worst, where = max(
        (1 / gain, f"`{name}` in {TITLES[format]}")
        for name in MODELS
        for format in RUNTIMES
        if (gain := floats[name].over_stock(format))
    )
    text = f"no charted file takes over 1.03 times the stock time ({where} takes {worst:.3f})"
    targets.expect(worst <= 1.03, text)
    left = sum(floats[n].timings[f].executed.bn_ops_in_file for n in TRAINED for f in RUNTIMES)
    targets.expect(
        not left, f"`after`, `before` and `selu` keep no BN op ({left} left)", quiet=True
    )
    whole = all(
        (ours.executed.partitions, ours.executed.outside_delegate) == (1, [])
        and ours.against(floats[name].timings["LiteRT"]).verdict != "slower"
        for name in (*TRAINED, "tiny")
        for ours in [floats[name].timings["tflite"]]
    )
    text = (
        "`after`, `before`, `selu` and `tiny` in TFLite are one XNNPACK partition each, "
        "and not `slower` than the stock file"
    )
    targets.expect(whole, text)


def judge_integers(targets: Targets, integers: Races) -> None:
    def over_stock(each: Race) -> float:
        return each.net_us("LiteRT") / each.net_us("tflite")

    selu = over_stock(integers["selu"])
    text = f"int8 `selu` in TFLite is 4x as fast as the stock file ({selu:.1f}x)"
    targets.expect(selu >= 4, text)
    worst, name = max(
        (1 / over_stock(each), name) for name, each in integers.items() if "LiteRT" in each.timings
    )
    text = f"no int8 TFLite file takes over 1.03 times the stock time (`{name}` takes {worst:.3f})"
    targets.expect(worst <= 1.03, text)
    gain = geometric_mean(
        min(each.net_us("LiteRT"), each.net_us("tflite")) / each.net_us("c")
        for each in map(integers.get, DENSE)
    )
    text = f"int8 C on the Dense models is 1.3x as fast as the faster TFLite file ({gain:.2f}x)"
    targets.expect(gain >= 1.3, text)


def over_fastest(races: Races, format: str) -> dict[str, float]:
    return {
        name: each.over_fastest(format) for name, each in races.items() if format in each.timings
    }


def summary_rows(races: Races) -> Iterator[list[str]]:
    """Each group's speed-ups: over the fastest peer, then over the stock file in its runtime."""

    def cell(gains: Iterable[float | None]) -> str:
        known = [gain for gain in gains if gain]
        if len(known) > 1:
            return f"{geometric_mean(known):.2f} ({min(known):.2f})"
        return f"{known[0]:.2f}" if known else ""

    for group, names in GROUPS.items():
        if all(name in races for name in names):
            members = {name: races[name] for name in names}
            cells = [cell(over_fastest(members, format).values()) for format in TITLES]
            cells += [cell(races[name].over_stock(format) for name in names) for format in RUNTIMES]
            yield [group, *cells]


def summary_table(rows: Iterable[list[str]]) -> str:
    """Leaves out a column that is empty, such as AVX2's on a processor without AVX-512."""
    titles = ["models", *TITLES.values(), *(f"{TITLES[each]}, same runtime" for each in RUNTIMES)]
    columns = [column for column in zip(titles, *rows, strict=True) if any(column[1:])]
    kept_titles, *kept_rows = zip(*columns, strict=True)
    return table(kept_titles, kept_rows)


def losses(races: Races, precision: str) -> Iterator[str]:
    for format, title in TITLES.items():
        gains = over_fastest(races, format)
        if slower := [name for name, gain in gains.items() if round(gain, 2) < 1]:
            worst = min(slower, key=gains.__getitem__)
            yield (
                f"{precision} {title} is behind the fastest peer in {len(slower)} of {len(gains)} "
                f"cases, at worst on `{worst}` ({gains[worst]:.2f})"
            )


def speed_chart(races: Races, precision: str) -> str:
    series = {
        TITLES[format]: [races[name].over_fastest(format) for name in MODELS]
        for format in ("c", "tflite", "onnx")
    }
    rows = [f"{name}\n{races[name].fastest_peer}: {peer_time(races[name])} µs" for name in MODELS]
    panel = Panel("speed-up over the fastest peer (under 1 is a loss)", series, ratios=True)
    title = f"Speed of edgeopt's {precision} exports at batch 1, on one x86-64 core"
    return save_chart(f"speed_{precision}", title, rows, panel)


def summarise_floats(floats: Races, targets: Targets) -> None:
    save_summary(
        "latency.float32",
        summary_table(summary_rows(floats)),
        speed_chart(floats, "float32"),
        without_openvino(floats),
        targets.summary(losses(floats, "float32")),
    )


def summarise_quantized(races: dict[str, Races], targets: Targets) -> None:
    rows, behind, notes = [], [], []
    for precision in "int8", "fp16":
        rows += [[f"{precision} {group}", *rest] for group, *rest in summary_rows(races[precision])]
        behind += losses(races[precision], precision)
        if note := without_openvino(races[precision]):
            notes.append(f"In {precision}, {note}")
    chart = speed_chart(races["int8"], "int8")
    save_summary("latency.quantized", summary_table(rows), chart, *notes, targets.summary(behind))


def summarise_bn(floats: Races) -> None:
    counts = {name: ops for name in MODELS if any(ops := bn_ops(floats[name]))}
    series = dict(zip(BN_TITLES, zip(*counts.values(), strict=True), strict=True))
    panel = Panel("BN ops in the file (fewer is better)", series, "{}")
    save_summary(
        "latency.bn",
        table(("model", *BN_TITLES), bn_rows(floats, counts)),
        f"The other {len(MODELS) - len(counts)} models keep none by either route.",
        save_chart("bn_ops", "BatchNorm ops left after export", list(counts), panel),
    )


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
    print("\n" + table(("model", *BN_TITLES), bn_rows(races["float32"], MODELS)))
    print("\n### Targets")
    floats, integers = Targets(), Targets()
    judge_c(floats, races["float32"])
    judge_floats(floats, races["float32"])
    judge_integers(integers, races["int8"])
    summarise_floats(races["float32"], floats)
    summarise_quantized(races, integers)
    summarise_bn(races["float32"])
    Targets(floats.lines + integers.lines).finish()


if __name__ == "__main__":
    main(sys.argv[1:])
