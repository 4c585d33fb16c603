"""A study in words: what `study` prints, and the wording that its page and its reason share."""

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from edgeopt.errors import printable
from edgeopt.report.bench_tables import ACTIVATION_NAMES, figure
from edgeopt.report.tables import closing_lines, table
from edgeopt.studying.choice import Choice
from edgeopt.studying.results import Budget, Cost, Entry, Shipment, StudyResult

FORMAT_NAMES = {"c": "C", "tflite": "TFLite", "onnx": "ONNX"}
METRIC_NAMES = {"accuracy": "Accuracy", "rmse": "RMSE"}
BN_NAMES = {"none": "no BN", "before": "BN before", "after": "BN after"}
_STYLES = {"chosen": "bold green", "nearest": "bold yellow", "over budget": "dim"}


def activation_name(activation: str) -> str:
    return {**ACTIVATION_NAMES, "prelu": "PReLU", "rrelu": "RReLU"}.get(activation, activation)


def title_of(entry: Entry) -> str:
    return f"{entry.hidden} {activation_name(entry.activation)}, {BN_NAMES[entry.bn]}"


def significant(value: float) -> str:
    """Three digits even below 1, where a small C model's microseconds are."""
    return figure(value) if value >= 1 else f"{value:#.3g}"


def score_words(score: float, metric: str) -> str:
    return f"{score:.1%}" if metric == "accuracy" else significant(score)


def deviation_words(entry: Entry, metric: str) -> str:
    if metric == "accuracy":
        return f"±{100 * entry.deviation:.1f}"
    return f"±{entry.deviation:,.{len(significant(entry.score).partition('.')[2])}f}"


def kilobytes(size: int | None) -> str:
    return "" if size is None else figure(size / 1000)


def amounts(of: Budget | Cost, budget: Budget) -> str:
    """Those of a budget's or a cost's three figures that `budget` limits."""
    words = (
        budget.latency_us and f"{significant(of.latency_us or 0)} µs",
        budget.flash_bytes and f"{of.flash_bytes:,} bytes of flash",
        budget.ram_bytes and f"{of.ram_bytes:,} bytes of RAM",
    )
    return " and ".join(each for each in words if isinstance(each, str))


def standing(entry: Entry, result: StudyResult) -> str:
    if entry.failure:
        return "failed"
    if entry == result.recommended:
        return "chosen"
    if not entry.within_budget:
        return "nearest" if entry == result.nearest else "over budget"
    if entry.p_value is None:
        return "best score"
    return "as good" if entry.tied else "worse"


def reason_for(choice: Choice, metric: str, budget: Budget, format: str) -> str:
    def scored(entry: Entry) -> str:
        score = score_words(entry.score, metric)
        score = f"{score} accuracy" if metric == "accuracy" else f"an RMSE of {score}"
        return f"{score} at {significant(entry.latency_us)} µs"

    limits, winner, leader = amounts(budget, budget), choice.recommended, choice.leader
    if not (winner and leader):
        assert choice.nearest and choice.nearest.cost
        return (
            f"No candidate fits {limits} as {FORMAT_NAMES[format]}. The nearest is "
            f"{title_of(choice.nearest)}, which takes {amounts(choice.nearest.cost, budget)}; "
            "raise the budget, or try smaller layers with --hidden."
        )
    opening = f"It has {scored(winner)} as {FORMAT_NAMES[format]}"
    within = f" within {limits}" if limits else ""
    if winner is leader:
        return f"{opening}: the best score{within}, and none that is as good is clearly faster."
    return (
        f"{opening}. The best score{within} is that of {title_of(leader)}, {scored(leader)}, but "
        f"the folds cannot tell the two apart (p = {winner.p_value:.2f}), so the faster is chosen."
    )


def retrained_words(shipment: Shipment, metric: str) -> str:
    scores = {"validation": shipment.validation_score, "test": shipment.test_score}
    words = (
        f"{score_words(s, metric)} on the {k} rows" for k, s in scores.items() if s is not None
    )
    return f"Trained again, its {'RMSE' if metric == 'rmse' else metric} is {' and '.join(words)}."


def size_words(format: str) -> str:
    if format == "c":
        return "Flash is the C file's constants, without its code; RAM is its working memory."
    return "Flash is the file's size, without the runtime."


def study_view(result: StudyResult) -> RenderableType:
    heading = (
        f"{len(result.candidates)} candidates on {printable(result.data)}: {result.folds} folds of "
        f"{result.rows:,} rows, fused and timed as {FORMAT_NAMES[result.format]}"
    )
    return Group(
        Text(f"\n{heading}", "bold"),
        _candidates(result),
        Text(f"\n* on the Pareto front. {size_words(result.format)}", "dim"),
        Text(f"{result.conditions}.", "dim"),
        *closing_lines(result.notes),
        _conclusion(result),
    )


def _conclusion(result: StudyResult) -> RenderableType:
    lines = [Text()]
    if result.recommended:
        lines.append(Text(f"Recommended: {title_of(result.recommended)}", "bold green"))
    lines.append(Text(result.reason, "" if result.recommended else "bold yellow"))
    if shipment := result.shipment:
        lines.append(Text(retrained_words(shipment, result.metric)))
        lines += closing_lines([], [shipment.model, shipment.recipe, *shipment.exports])
    return Group(*lines, Text(printable(f"Wrote the report: {result.page}"), "bold"))


def _candidates(result: StudyResult) -> Table:
    numbers = (METRIC_NAMES[result.metric], "", "µs", "Flash\nkB", "RAM\nkB")
    headers = ["Candidate", *(f">{header}" for header in numbers), "<Standing"]
    rows = table(headers, padding=0)
    for entry in result.candidates:
        place, cells = standing(entry, result), [""] * len(numbers)
        if cost := entry.cost:
            cells = [
                score_words(entry.score, result.metric),
                deviation_words(entry, result.metric),
                f" {significant(cost.latency_us)}",
                f" {kilobytes(cost.flash_bytes)}",
                f" {kilobytes(cost.ram_bytes) or '?'}",
            ]
        name = title_of(entry) + (" *" if entry.pareto else "")
        rows.add_row(name, *cells, place, style=_STYLES.get(place))
    return rows
