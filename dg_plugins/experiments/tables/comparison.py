"""The statistics of a table: means over seeds, paired differences, and the best row by validation."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ...errors import UserError, check_choice
from ...evaluation.summary import METRICS

CONFIDENCE_LEVEL = 0.95
SeedScores = Mapping[int | None, float]  # The seed is None for a model that does not record one.


class Column(NamedTuple):
    """One score of each row."""

    role: str  # `validation`, `target`, or `mean` for the mean over the targets.
    target: str  # Empty unless `role` is `target`.
    metric: str


class Difference(NamedTuple):
    """A row's score minus the reference row's."""

    mean: float
    interval: tuple[float, float] | None  # None with fewer than two seeds in common.
    pair_count: int  # The number of seeds that `interval` is computed from.


class Row(NamedTuple):
    """The runs of one config."""

    table: str
    label: str
    scores: dict[Column, dict[int | None, float]]
    test_sizes: dict[str, Any]  # Each target's numbers of splits, queries and gallery images, or None if unknown.
    validation_sets: tuple[str, ...]
    is_reranked: bool
    notes: list[str]

    @property
    def display_label(self) -> str:
        """The label, marked if the scores are re-ranked."""
        return self.label + " (re-ranked)" * self.is_reranked

    @property
    def seed_count(self) -> int:
        """The number of seeds whose runs all finished."""
        return max((len(scores) for column, scores in self.scores.items() if column.role != "target"), default=0)


class Table(NamedTuple):
    """Rows that are compared with each other."""

    title: str
    rows: list[Row]
    reference: Row
    targets: list[str]
    validation_columns: list[Column]
    best_row: Row | None
    notes: list[str]


def build_tables(summary: Sequence[Mapping[str, Any]], reference: str | None = None) -> list[Table]:
    """Group the rows of `summary`, which has the schema of sweep.json, by their table.

    Args:
        summary: The rows.
        reference: The label of the reference row, which may be in another table. Default: each table's first row.

    Raises:
        UserError: `reference` is unknown or ambiguous.
    """
    all_rows = [_build_row(entry) for entry in summary]
    if reference is not None:
        check_choice("reference row", reference := reference.removesuffix(" (re-ranked)"), {r.label for r in all_rows})
    tables = []
    for title in dict.fromkeys(row.table for row in all_rows):
        rows = [row for row in all_rows if row.table == title]
        candidates = rows[:1] if reference is None else [row for row in all_rows if row.label == reference]
        candidates = [row for row in candidates if row.table == title] or candidates
        if len(candidates) > 1:
            raise UserError(f"Several rows are named '{reference}'. Choose another --reference, or pass fewer inputs.")
        targets = list(dict.fromkeys(target for row in rows for target in row.test_sizes))
        columns = list(dict.fromkeys(column for row in rows for column in row.scores if column.role == "validation"))
        best_row, notes = _select_best_row(rows, columns)
        notes += [note for row in rows for note in row.notes]
        tables.append(Table(title, rows, candidates[0], targets, columns, best_row, notes))
    return tables


def compute_mean_and_std(scores: SeedScores) -> tuple[float, float | None]:
    """Return the mean over the seeds and, if there are several, the sample standard deviation."""
    values = list(scores.values())
    return float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else None


def compute_difference(scores: SeedScores, reference_scores: SeedScores) -> Difference:
    """Return the mean difference over the common seeds, with Student's t interval, or else that of the means."""
    from scipy import stats

    differences = [score - reference_scores[seed] for seed, score in scores.items() if seed in reference_scores]
    if len(differences) < 2:
        return Difference(compute_mean_and_std(scores)[0] - compute_mean_and_std(reference_scores)[0], None, 0)
    mean = float(np.mean(differences))
    margin = float(stats.t.ppf((1 + CONFIDENCE_LEVEL) / 2, len(differences) - 1) * stats.sem(differences))
    return Difference(mean, (mean - margin, mean + margin), len(differences))


def compare_rows(row: Row, reference: Row, column: Column) -> Difference | None:
    """Return the difference in `column`, or None if `row` is `reference` or their scores are not for the same data."""
    if row is reference or column not in row.scores or column not in reference.scores:
        return None
    if column.role == "validation":
        is_comparable = row.validation_sets == reference.validation_sets
    else:
        targets = [column.target] if column.target else {*row.test_sizes, *reference.test_sizes}
        sizes = [(row.test_sizes.get(target, ()), reference.test_sizes.get(target, ())) for target in targets]
        is_comparable = all(() not in pair and (None in pair or pair[0] == pair[1]) for pair in sizes)
    return compute_difference(row.scores[column], reference.scores[column]) if is_comparable else None


def _build_row(entry: Mapping[str, Any]) -> Row:
    """A seed has one run or, in a leave-one-out sweep, one per fold. Its mean requires all of them."""
    label, finished = entry["row"], [run for run in entry["runs"] if "error" not in run]
    scores: dict[Column, dict[int | None, float]] = {}
    test_sizes = {}
    for run in finished:
        for target, rank1 in run["targets"].items():
            target_scores = run.get("target_scores", {}).get(target, {"rank1": rank1})
            test_sizes[target] = target_scores.get("sizes")
            for metric in filter(target_scores.__contains__, METRICS):
                scores.setdefault(Column("target", target, metric), {})[run["seed"]] = target_scores[metric]
    for seed in dict.fromkeys(run["seed"] for run in finished):
        runs = [run for run in finished if run["seed"] == seed]
        if len(runs) < len({run.get("fold") for run in entry["runs"]}):
            continue
        for metric in runs[0]["mean"]:
            mean = float(np.mean([run["mean"][metric] for run in runs]))
            scores.setdefault(Column("mean", "", metric), {})[seed] = mean
        if "validation" in runs[0]:
            mean = float(np.mean([run["validation"]["score"] for run in runs]))
            scores.setdefault(Column("validation", "", runs[0]["validation"]["metric"]), {})[seed] = mean

    if not all(0 <= score <= 1 for seed_scores in scores.values() for score in seed_scores.values()):
        raise UserError(f"The row '{label}' has a score that is not a fraction from 0 to 1. Restore its file.")

    notes = [f"{label} failed in {run['folder']}: {run['error']}" for run in entry["runs"] if "error" in run]
    for run in finished:
        if legacy_settings := run.get("legacy_settings"):
            values = ", ".join(f"{key} {value}" for key, value in legacy_settings.items())
            notes.append(f"{label}, seed {run['seed']}, keeps from an earlier release's files: {values}")
    validation_sets = sorted({name for run in finished for name in run.get("validation", {}).get("data_sets", ())})
    is_reranked = any(run.get("reranked") for run in finished)
    return Row(entry["table"], label, scores, test_sizes, tuple(validation_sets), is_reranked, notes)


def _select_best_row(rows: Sequence[Row], columns: Sequence[Column]) -> tuple[Row | None, list[str]]:
    """Return the row with the highest validation score, the first on a tie, and a note. Targets are never read."""
    candidates = [row for row in rows if any(column in row.scores for column in columns)]
    if len(candidates) < 2:
        return None, []
    if len(columns) > 1 or len({row.validation_sets for row in candidates}) > 1:
        return None, ["No best row is named, since the rows differ in their validation data or metric."]
    best_row = max(candidates, key=lambda row: compute_mean_and_std(row.scores[columns[0]])[0])
    data_sets = ", ".join(best_row.validation_sets)
    return best_row, [f"Best row by validation {columns[0].metric} on {data_sets}: {best_row.label}"]
