"""The content of the report's section on each run. Figures are rendered later, once their paths are checked."""

import functools
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..run_directory import RunDirectory
from . import plots
from .ranked_lists import REPORT_SOFTWARE, Tile, draw_ranked_lists

_MIN_TSNE_POINTS = 5
_NO_SAMPLES_NOTE = "This run's samples.npz is missing, so its embeddings and ranked lists are not shown."
_OLD_SAMPLES_NOTE = (
    "This run's samples.npz is from an earlier release, and has no cameras or failures. To add them, report the "
    "output of: dg-reid evaluate MODEL TARGET... -o DIR"
)


class ReportFigure(NamedTuple):
    """A figure that is not rendered yet."""

    name: str  # The suffix of the file name's stem.
    description: str
    render_png: Callable[[], bytes]
    kind: str = "plot"  # Or `ranks` or `failures`, which have one row of images per entry.
    entries: Sequence[Mapping[str, Any]] = ()  # From samples.npz.


class RunSection(NamedTuple):
    """The template's data for one run."""

    name: str
    notes: Sequence[str]
    figures: Sequence[ReportFigure]
    camera_matrices: Mapping[str, Any]  # By target, as returned by `compute_camera_matrix`.


def build_run_section(name: str, prefix: str, directory: RunDirectory, results: Mapping[str, Any]) -> RunSection:
    """Return the section titled `name` for the run in `directory`. Its figures' names start with `prefix`."""
    figures = []
    if results.get("history"):
        render_png = functools.partial(plots.plot_training_curves, results)
        figures.append(ReportFigure(f"{prefix}-training", "Training curves", render_png))
    if not directory.samples.is_file():
        return RunSection(name, [*results["notes"], _NO_SAMPLES_NOTE], figures, {})
    with np.load(directory.samples) as file:
        samples = dict(file)
    rankings, failures, matrices = (
        json.loads(str(samples.get(key, "{}"))) for key in ("rankings", "failures", "camera_matrices")
    )
    figures += _iter_tsne_figures(prefix, samples)
    for target_number, target in enumerate(rankings, 1):
        for kind, title, entries, build_tiles in (
            ("ranks", "Ranked lists", rankings[target], _build_ranking_tiles),
            ("failures", "Worst failures", failures.get(target), _build_failure_tiles),
        ):
            if entries:
                rows = [build_tiles(row_number, entry) for row_number, entry in enumerate(entries, 1)]
                render_png = functools.partial(draw_ranked_lists, rows, REPORT_SOFTWARE)
                figures.append(
                    ReportFigure(f"{prefix}-{kind}{target_number}", f"{title}: {target}", render_png, kind, entries)
                )
    notes = results["notes"] if "failures" in samples else [*results["notes"], _OLD_SAMPLES_NOTE]
    return RunSection(name, notes, figures, {target: matrix for target, matrix in matrices.items() if matrix})


def _iter_tsne_figures(prefix: str, samples: Mapping[str, np.ndarray]) -> Iterator[ReportFigure]:
    if len(samples["vectors"]) < _MIN_TSNE_POINTS:
        return
    get_points = functools.cache(lambda: plots.project_embeddings(samples["vectors"].astype(np.float32)))
    domains = samples["domains"]
    yield ReportFigure(
        f"{prefix}-tsne", "Embeddings by domain (t-SNE)", lambda: plots.plot_domain_tsne(get_points(), domains)
    )
    if any(samples.get("cameras", ())):
        yield ReportFigure(
            f"{prefix}-tsne-cameras",
            "Embeddings by camera (t-SNE)",
            lambda: plots.plot_camera_tsne(get_points(), domains, samples["cameras"]),
        )


def _build_failure_tiles(row_number: int, failure: Mapping[str, Any]) -> list[Tile]:
    return [
        Tile(failure["query"][0], f"{row_number}. query"),
        Tile(failure["true_match"][0], f"rank {failure['rank']}", True),
        *(Tile(path, f"rank {rank}", False) for rank, (path, *_) in enumerate(failure["impostors"], 1)),
    ]


def _build_ranking_tiles(row_number: int, ranking: Mapping[str, Any]) -> list[Tile]:
    query_path, query_identity, *_ = ranking["query"]
    return [Tile(query_path, f"{row_number}. query")] + [
        Tile(path, "correct" if identity == query_identity else "incorrect", identity == query_identity)
        for path, identity, *_ in ranking["matches"]
    ]
