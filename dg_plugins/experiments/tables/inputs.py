"""Reading sweeps and runs as rows in the schema of sweep.json."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...config.keys import KEYS
from ...errors import UserError
from ...evaluation.summary import METRICS, is_reranked
from ...utils.files import check_format, read_json
from ..results import RESULTS_FORMAT
from ..resume import is_neutral_key

SUMMARY_NAME = "sweep.json"
_SEED_SUFFIX = re.compile(r"(?:[-_/ ]*seed[-_=]?|[-_/ ]+s?)\d+$")


def summarize_run(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the scores of a results.json as they are stored for a run in sweep.json."""
    return {
        "seed": results["config"].get("train.seed"),
        "mean": results["mean"],
        "targets": {name: scores["rank1"] for name, scores in results["targets"].items()},
        "target_scores": {
            name: {metric: scores[metric] for metric in METRICS}
            | {"sizes": [scores[key] for key in ("splits", "queries", "gallery")]}
            for name, scores in results["targets"].items()
        },
        "reranked": is_reranked(results),
        **summarize_validation(results),
    }


def summarize_validation(results: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `validation` entry of a run in sweep.json, or an empty dict if the run had no validation domain."""
    if not (validation := results.get("validation")):
        return {}
    metric = validation["metric"]
    return {
        "validation": {"metric": metric, "score": validation["mean"][metric], "data_sets": [*validation["targets"]]}
    }


def is_sweep_summary(content: Any) -> bool:
    """Return whether `content` is that of a sweep.json."""
    is_list = isinstance(content, list) and bool(content)
    return is_list and all(
        isinstance(row, dict) and [type(row.get(key)) for key in ("table", "row", "runs")] == [str, str, list]
        for row in content
    )


def find_score_file(path: Path) -> Path:
    """Return `path` if it is a file, or else the sweep.json or results.json in it."""
    if file := next(filter(Path.is_file, (path, path / SUMMARY_NAME, path / "results.json")), None):
        return file.resolve()
    raise UserError(f"{path} has no {SUMMARY_NAME} or results.json. Specify the directory of a finished sweep or run.")


def read_rows(files: Sequence[Path]) -> list[dict[str, Any]]:
    """Return the rows of the sweeps in `files`, followed by those of the runs.

    Runs that differ only in their seed form one row. They join the sweeps' table if there is exactly one.

    Raises:
        UserError: A file is neither a sweep.json nor a results.json.
    """
    paths = {
        file: file.parent if file.name in (SUMMARY_NAME, "results.json") else file.with_suffix("") for file in files
    }
    ancestor = os.path.commonpath([path.parent for path in paths.values()])
    sweeps, runs = {}, {}
    for file, path in paths.items():
        content, name = read_json(file), path.relative_to(ancestor).as_posix()
        if is_sweep_summary(content):
            sweeps[name] = content
        elif isinstance(content, dict) and {"format_version", "targets", "mean", "config"} <= content.keys():
            check_format(file, content["format_version"], RESULTS_FORMAT)
            runs[name] = content
        else:
            raise UserError(f"{file} was not written by a sweep or a run. Specify a {SUMMARY_NAME} or a results.json.")
    rows = [
        row | {"row": f"{name}: {row['row']}"} if len(sweeps) > 1 else row
        for name, summary in sweeps.items()
        for row in summary
    ]
    title = rows[0]["table"] if len({row["table"] for row in rows}) == 1 else "runs"
    groups = _group_runs(runs)
    labels = [_get_group_label(names) for names in groups]
    for names, label in zip(groups, labels):
        label = label if labels.count(label) == 1 else names[0]
        rows.append({"table": title, "row": label, "runs": [summarize_run(runs[name]) for name in names]})
    return rows


def _group_runs(runs: Mapping[str, Any]) -> list[list[str]]:
    """Return the names of the runs with equal settings and inputs, and distinct seeds."""
    groups: list[tuple[object, dict[int | None, str]]] = []
    for name, results in runs.items():
        settings = results["config"]
        seed, inputs = settings.get("train.seed"), results.get("fingerprints")
        changed_settings = {
            key: value
            for key, value in settings.items()
            if key != "train.seed" and not (key in KEYS and (is_neutral_key(key) or value == KEYS[key].default))
        }
        signature = changed_settings, inputs, [*results["targets"]]
        group = next((seeds for other, seeds in groups if other == signature and {seed, None}.isdisjoint(seeds)), None)
        if group is None or seed is None:
            groups.append((signature, group := {}))
        group[seed] = name
    return [list(seeds.values()) for _, seeds in groups]


def _get_group_label(names: Sequence[str]) -> str:
    """Return `baseline` for `baseline_seed1` and `baseline_seed2`, and otherwise the first name."""
    stems = {_SEED_SUFFIX.sub("", name) for name in names}
    return (stems.pop() if len(stems) == 1 < len(names) else "") or names[0]
