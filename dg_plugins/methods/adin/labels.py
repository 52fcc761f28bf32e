"""The `nuisance` label column: the camera, the time bin, the domain, CSV columns, or their combination."""

from collections.abc import Mapping, Sequence

from ...config import Config
from ...data.columns import RECORD_LABELS, Columns
from ...data.labels import LabelTable, Sample
from ...data.timestamps import compute_time_bins
from ...errors import UserError, format_items, make_unknown_name_error


def add_nuisance_labels(table: LabelTable, cfg: Config, csv_columns: Mapping[str, Columns]) -> None:
    """Add the column `nuisance` to `table`. Labels other than the domain are scoped to their source.

    Args:
        table: The training images.
        cfg: Provides `dg.adin.nuisance`.
        csv_columns: The additional labels of each source.

    Raises:
        UserError: If `dg.adin.nuisance` is empty, or a label in it is missing, ambiguous or not categorical.
    """
    if not cfg.dg.adin.nuisance:
        raise UserError("dg.adin.nuisance is empty. Give it at least one entry.")
    labels = {
        source: iter(
            _compute_labels(
                source,
                [sample for sample in table.samples if sample.source == source],
                cfg,
                csv_columns.get(source, {}),
            )
        )
        for source in dict.fromkeys(sample.source for sample in table.samples)
    }
    table.add_column("nuisance", (next(labels[sample.source]) for sample in table.samples))


def format_nuisance_classes(table: LabelTable) -> str:
    """Return a log line with each nuisance class and its image count."""
    image_counts = table.labels["nuisance"].bincount().tolist()
    classes = [f"{'/'.join(label)} ({count})" for label, count in zip(table.classes["nuisance"], image_counts)]
    return f"{len(classes)} nuisance classes, with image counts: {', '.join(classes)}"


def _compute_labels(source: str, samples: Sequence[Sample], cfg: Config, csv_columns: Columns) -> list[tuple[str, ...]]:
    kinds = cfg.dg.adin.nuisance
    columns = [[sample.domain for sample in samples]] if "domain" in kinds else []
    if set(kinds) != {"domain"}:
        columns.append([source] * len(samples))
    if "camera" in kinds:
        columns.append([sample.record.camera or "single camera" for sample in samples])
    if "time" in kinds:
        if paths := [sample.record.path for sample in samples if sample.record.time is None]:
            raise UserError(
                f"dg.adin.nuisance includes time, but {len(paths)} images of {source} have no time label. Add a time "
                f"column or a {{time}} field in dg.data.name_patterns, or remove time:{format_items(paths, 3)}"
            )
        times = [sample.record.time or "" for sample in samples]
        columns.append(compute_time_bins(times, cfg.dg.adin.time_bins, cfg.dg.data.time_format))
    columns += [_get_csv_labels(source, samples, kind, csv_columns) for kind in kinds if kind not in RECORD_LABELS]
    return list(zip(*columns))


def _get_csv_labels(source: str, samples: Sequence[Sample], column: str, csv_columns: Columns) -> list[str]:
    if column not in csv_columns:
        raise make_unknown_name_error("dg.adin.nuisance", column, RECORD_LABELS, "CSV columns need dg-reid train.")
    labels = [csv_columns[column][sample.record.path] for sample in samples]
    if (class_count := len(set(labels))) > max(1, len(labels) // 2):
        raise UserError(
            f"The column {column} of {source} has {class_count} values for {len(labels)} images, and dg.adin.nuisance "
            "makes each value a class. Group the values into a few categories, or name the column time to bin it."
        )
    return labels
