"""What `diagnose` prints."""

from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from edgeopt.errors import printable
from edgeopt.report.tables import closing_lines, facts, line, table
from edgeopt.training.diagnosis.results import Diagnosis, LayerHealth

_MOST_ROWS = 24


def verdict_words(kind: str) -> str:
    return kind.replace("_", " ").capitalize()


def diagnosis_view(result: Diagnosis) -> RenderableType:
    rows = f"rows of {result.data}" if result.data else "seeded inputs"
    heading = line(f"{result.model}, on {result.samples} {rows}", "bold")
    parts = [heading, _layers(result.layers), Text(), facts(_facts(result)), Text()]
    for finding in result.findings:
        verdict = (f"{verdict_words(finding.kind)}. ", "bold red")
        parts.append(Text.assemble(verdict, printable(finding.evidence)))
        parts.append(Text.assemble(("What to change: ", "bold"), printable(finding.advice), "\n"))
    if result.healthy:
        parts.append(Text.assemble(("Healthy. ", "bold green"), "No measurement shows a fault.\n"))
    return Group(*parts, *closing_lines(result.notes, result.files))


def _layers(layers: list[LayerHealth]) -> RenderableType:
    numbers = (">Units", ">Mean", ">Deviation", ">Gradient", ">Dead", ">Saturated")
    step, rows = -(-len(layers) // _MOST_ROWS) or 1, []
    for layer in layers[:-1:step] + layers[-1:]:
        sizes = layer.mean, layer.deviation, layer.gradient_norm
        shares = layer.dead, layer.saturated
        rows.append([layer.name, layer.activation or "", str(layer.units)])
        rows[-1] += ["" if size is None else f"{size:.3g}" for size in sizes]
        rows[-1] += ["" if share is None else f"{share:.0%}" for share in shares]
    caption = f"One layer in {step}; the chart and the JSON have all." if step > 1 else None
    return table(["Layer", "Activation", *numbers], rows, caption=caption)


def _facts(result: Diagnosis) -> Iterator[tuple[str, str]]:
    state = result.state
    start = f", from {result.start.loss:.3g} untrained" if result.start else ""
    yield "Loss", f"{state.loss:.3g}{start}; guessing costs {state.guessing_loss:.3g}"
    if fit := result.generalisation:
        errors = f"{fit.train_error:.1%} on training rows, {fit.held_out_error:.1%} held out"
        yield "Error", f"{errors} ({fit.measure})"
    if (jacobian := result.jacobian) and jacobian.rank:
        values = jacobian.singular_values
        span = f"singular values from {values[jacobian.rank - 1]:.3g} to {values[0]:.3g}"
        rank = f"rank {jacobian.rank} of {len(values)}"
        yield "Jacobian", f"{span}, a spread of {jacobian.spread:.3g}; {rank}"
    elif jacobian:
        yield "Jacobian", "zero: the output ignores the input"
    if hessian := result.hessian:
        limit = hessian.max_stable_lr
        stable = f"; plain SGD is stable below a learning rate of {limit:.3g}" if limit else ""
        yield "Hessian", f"top eigenvalue {hessian.top_eigenvalue:.3g}{stable}"
    if check := result.gradcheck:
        right = [weight.relative_error for weight in check.weights if weight.verdict == "right"]
        within = f", to within {max(right):.0e}" if right else ""
        undecided = sum(weight.verdict == "undecided" for weight in check.weights)
        rest = f"; {undecided} undecided" if undecided else ""
        yield "Gradcheck", f"{len(right)} of {len(check.weights)} weight arrays agree{within}{rest}"
