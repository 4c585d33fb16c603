"""Opens the files once on this computer, and makes their inputs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from edgeopt.benchmarking.devices.base import Model
from edgeopt.benchmarking.devices.jobs import opened_from, order_for
from edgeopt.benchmarking.devices.local import run_locally
from edgeopt.benchmarking.feeds import make_feeds
from edgeopt.benchmarking.results import Candidate
from edgeopt.benchmarking.settings import Settings
from edgeopt.data.card import card_beside
from edgeopt.data.matching import matched
from edgeopt.errors import EdgeoptError
from edgeopt.exporting.reading import screen_exported
from edgeopt.runtimes.base import Spec
from edgeopt.runtimes.compiled import library_of

_FORMATS = {"LiteRT": "tflite", "ONNX Runtime": "onnx", "C": "c"}


def prepare(candidates: Sequence[Candidate], settings: Settings, scratch: Path) -> list[Model]:
    orders = [_order(c, scratch / f"{at}.library") for at, c in enumerate(candidates)]
    found = run_locally({"task": "inspect", "models": orders}, settings)["models"]
    models = []
    feeds: dict[str, tuple[list[np.ndarray], Path]] = {}  # shared where the inputs are alike
    for candidate, facts in zip(candidates, found, strict=True):
        specs = [Spec(name, tuple(shape), np.dtype(kind)) for name, shape, kind in facts["inputs"]]
        card = None if settings.data is None else card_beside(Path(candidate.path))
        key = repr((specs, facts["quantization"], card))
        if key not in feeds:
            try:
                data = matched(settings.data, card, settings.target)
                stacks = make_feeds(specs, facts["quantization"], data)
            except EdgeoptError as error:
                raise type(error)(f"no inputs for {candidate.name}: {error}") from error
            feeds[key] = stacks, scratch / f"{len(feeds)}.npz"
            np.savez(feeds[key][1], *stacks)
        library, ours = facts["options"].get("library"), candidate.opener == Candidate.opener
        size = Path(library).stat().st_size if library else None
        models.append(
            Model(
                label=candidate.name,
                path=Path(candidate.path),
                format=_FORMATS.get(facts["runtime"], "other") if ours else "other",
                inputs=specs,
                feeds=feeds[key][0],
                feeds_file=feeds[key][1],
                opener=candidate.opener,
                options=facts["options"],
                on_host=opened_from(facts)._replace(size_bytes=size),
            )
        )
    return models


def with_outputs(models: Sequence[Model], settings: Settings) -> list[Model]:
    """Adds this computer's outputs, for another's to be compared with."""
    orders = [order_for(model, model.on_host.runtime) for model in models]
    found = run_locally({"task": "inspect", "models": orders}, settings)["models"]
    return [
        replace(model, on_host=model.on_host._replace(outputs=opened_from(facts).outputs))
        for model, facts in zip(models, found, strict=True)
    ]


def _order(candidate: Candidate, library: Path) -> dict[str, Any]:
    """A C file is compiled here, once, and not by every worker."""
    path, options = Path(candidate.path), {}
    screen_exported(path)
    if path.suffix in (".c", ".h"):
        library.write_bytes(library_of(path))
        options["library"] = str(library)
    return {
        "label": candidate.name,
        "path": str(path),
        "opener": candidate.opener,
        "options": options,
    }
