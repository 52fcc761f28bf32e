"""The report's table of scores, and its Markdown form."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...evaluation.summary import METRIC_TITLES, is_reranked
from ..tables.markup import format_markdown_grid

_METRICS = ("rank1", "rank5", "rank10", "mAP", "mAP_trapezoid", "mINP")
HEADER = ("run", "model", "target", *(METRIC_TITLES[metric] for metric in _METRICS))


def format_run_label(name: str, results: Mapping[str, Any]) -> str:
    """Return the label for the scores in `results["targets"]`: `name`, marked if they are re-ranked."""
    return f"{name} (re-ranked)" if is_reranked(results) else name


def iter_score_rows(name: str, results: Mapping[str, Any]) -> Iterator[list[str]]:
    """Yield the cells under `HEADER` for each variant of the scores in a results.json, per target and for the mean."""
    variants = {
        name: results.get("without_reranking"),
        format_run_label(name, results): results,
        format_run_label(f"{name}, camera-centered", results): results.get("camera_centred"),
    }
    for label, variant in variants.items():
        if variant:
            mean_row = [("mean", variant["mean"])] if len(variant["targets"]) > 1 else []
            for target, scores in [*variant["targets"].items(), *mean_row]:
                cells = [f"{100 * scores[metric]:.1f}" for metric in _METRICS]
                cells[0] += f" ± {100 * scores['std']['rank1']:.1f}" if scores.get("splits", 1) > 1 else ""
                yield [label, results["model_name"], target, *cells]


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as a Markdown table under `HEADER`, with Markdown and HTML syntax in the cells escaped."""
    return format_markdown_grid(HEADER, rows, 3)


def is_markdown_table(path: Path) -> bool:
    """Return whether `path` contains a table of `format_markdown_table`, and no other text."""
    text = path.read_text(encoding="utf-8")
    return text.startswith(format_markdown_table([])) and all(line.startswith("|") for line in text.splitlines())
