"""Aggregation of scores over splits and targets, in the schema of results.json, and their text formats."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.records import Dataset

if TYPE_CHECKING:
    from .metrics import Scores

_RANKS = (1, 5, 10, 20)
_PRECISION_METRICS = ("mAP", "mAP_trapezoid", "mINP")
_COUNT_KEYS = ("splits", "queries", "gallery", "skipped")
METRICS = (*(f"rank{rank}" for rank in _RANKS), *_PRECISION_METRICS)
METRIC_TITLES = {name: name.replace("rank", "rank-") for name in METRICS} | {"mAP_trapezoid": "trapezoid mAP"}


def summarize_splits(split_scores: Sequence["Scores"], target: Dataset) -> dict[str, Any]:
    """Return `targets.NAME` of results.json: the mean and standard deviation of the scores of `target`'s splits."""
    values = np.array(
        [
            [*(scores.cmc[rank - 1] for rank in _RANKS), *(getattr(scores, name) for name in _PRECISION_METRICS)]
            for scores in split_scores
        ]
    )
    return {
        **dict(zip(METRICS, values.mean(0).tolist())),
        "std": dict(zip(METRICS, values.std(0).tolist())),
        "splits": len(split_scores),
        "queries": len(target.splits[0].query),
        "gallery": len(target.splits[0].gallery),
        "skipped": split_scores[0].skipped,
        "note": target.note,
        "cmc": np.mean([scores.cmc for scores in split_scores], 0).tolist(),
    }


def compute_target_mean(targets: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Return the unweighted mean of each of `METRICS` over `targets`, or an empty dict if there are none."""
    return {name: float(np.mean([scores[name] for scores in targets.values()])) for name in METRICS} if targets else {}


def is_reranked(results: Mapping[str, Any]) -> bool:
    """Return whether the `targets` and `mean` of a results.json are re-ranked scores."""
    return "without_reranking" in results or bool(results.get("config", {}).get("test.rerank"))


def format_table(rows: Sequence[Sequence[object]]) -> str:
    """Return a text table with the first column left-aligned and the others right-aligned."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = ("  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells)
    return "\n".join(line.rstrip() for line in lines)


def format_scores(results: Mapping[str, Any], ranks: Sequence[int]) -> str:
    """Return one table of percentages per variant in `results`, each under a title unless it is the default one."""
    reranked = is_reranked(results)
    centering_title = "With each camera's mean removed, which uses the targets' unlabeled images"
    variants = {
        "Without re-ranking:\n": results.get("without_reranking"),
        "With k-reciprocal re-ranking:\n" if reranked else "": results,
        f"{centering_title}{', and with re-ranking' if reranked else ''}:\n": results.get("camera_centred"),
    }
    return "\n".join(title + _format_score_table(variant, ranks) for title, variant in variants.items() if variant)


def format_host_log(results: Mapping[str, Any], ranks: Sequence[int]) -> str:
    """Return the scores in torchreid's log format. Its `parse_test_res.py` reads the last block, which is the mean."""
    variants = {"": results.get("without_reranking"), " (re-ranked)" if is_reranked(results) else "": results}
    return "".join(
        f"##### Evaluating {name}{label} #####\n** Results **\nmAP: {scores['mAP']:.1%}\nCMC curve\n"
        + "".join(f"Rank-{rank:<3}: {scores['cmc'][rank - 1]:.1%}\n" for rank in sorted({*ranks, *_RANKS}))
        for label, variant in variants.items()
        if variant
        for name, scores in _list_score_rows(variant)
    )


def _format_score_table(results: Mapping[str, Any], ranks: Sequence[int]) -> str:
    rows = [["target", *(f"rank-{rank}" for rank in ranks), "mAP", "trapezoid", "mINP", *_COUNT_KEYS]]
    for name, scores in _list_score_rows(results):
        deviation = f" +-{100 * scores['std']['rank1']:.1f}" if scores.get("splits", 1) > 1 else ""
        cmc = [f"{100 * scores['cmc'][rank - 1]:.1f}{deviation if rank == 1 else ''}" for rank in ranks]
        precisions = [f"{100 * scores[key]:.1f}" for key in _PRECISION_METRICS]
        rows.append([name, *cmc, *precisions, *(scores.get(key, "") for key in _COUNT_KEYS)])
    return format_table(rows)


def _list_score_rows(results: Mapping[str, Any]) -> list[tuple[str, Mapping[str, Any]]]:
    """Return each target's name and scores, followed by the mean if there are several targets."""
    rows = list(results["targets"].items())
    if len(rows) > 1:
        rows.append(("mean", results["mean"] | {"cmc": np.mean([scores["cmc"] for _, scores in rows], 0)}))
    return rows
