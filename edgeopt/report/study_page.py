"""A study as one HTML page that needs no other file, no script and no network."""

import base64
import io
from collections import defaultdict

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from edgeopt.errors import printable
from edgeopt.report import study_words
from edgeopt.report.study_charts import draw_curves, draw_front
from edgeopt.studying.choice import MOST_ERROR_ADDED, MOST_POINTS_LOST, SIGNIFICANCE
from edgeopt.studying.results import Entry, StudyResult

_WIDE_INCHES, _NARROW_INCHES = 9.5, 4.3


def render_page(result: StudyResult) -> str:
    timed = [entry for entry in result.candidates if not entry.failure]
    families: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(timed, key=lambda entry: (entry.hidden, entry.activation, entry.bn)):
        families[f"{entry.hidden} {study_words.activation_name(entry.activation)}"].append(entry)
    environment = Environment(
        loader=PackageLoader("edgeopt.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"significant": study_words.significant, "printable": printable}
    return environment.get_template("study.html").render(
        study=result,
        timed=timed,
        words=study_words,
        wide_front=_as_address(draw_front(result, _WIDE_INCHES)),
        narrow_front=_as_address(draw_front(result, _NARROW_INCHES)),
        curves={name: _as_address(draw_curves(own, timed)) for name, own in families.items()},
        longest_us=max(max(entry.latency_us, entry.unfused_us or 0) for entry in timed),
        significance=SIGNIFICANCE,
        closeness=f"{100 * MOST_POINTS_LOST:g} points"
        if result.metric == "accuracy"
        else f"{MOST_ERROR_ADDED:.0%}",
    )


def _as_address(chart: Figure) -> str:
    image = io.BytesIO()
    chart.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
