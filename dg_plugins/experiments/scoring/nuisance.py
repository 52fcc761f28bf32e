"""The nuisance probe for any model: `dg-reid probe`."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...data.columns import RECORD_LABELS, read_column
from ...data.records import Record
from ...data.resolution import Entry, resolve_config_entries
from ...data.selection import get_test_records
from ...errors import UserError, import_extra
from ...evaluation.evaluator import embed_records
from ...evaluation.probe import MIN_CLASS_IDENTITIES, fit_probe, select_probe_rows
from ...inference.third_party_onnx import OnnxPreprocessing
from ...utils.files import StrPath
from .models import Model, load_any_model, prepare_evaluation


def probe_model(
    model: Model,
    targets: StrPath | Sequence[StrPath],
    label: str = "camera",
    *,
    root: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "cpu",
    model_name: str | None = None,
    size: tuple[int, int] | None = None,
    preprocessing: OnnxPreprocessing | None = None,
) -> dict[str, Any]:
    """Measure how well a linear classifier predicts `label` from the embeddings of each target's test images.

    The classifier is cross-validated over disjoint identities, none of which the model was trained on.

    Args:
        model: As in `evaluate_model`, like the keyword arguments.
        targets: Data set names, directories or CSV files.
        label: `camera`, `time`, `domain`, or any column of a CSV target. Each distinct value is a class.

    Returns:
        `label`, `notes`, and for each of `targets`: `balanced_accuracy` (the mean recall over the classes), its `std`
        over the folds and its `chance` level; `accuracy` and the `majority` class's frequency; the `recall` of each
        class; and the numbers of `images` and `identities`.

    Raises:
        UserError: The model or a target is invalid, or a target has fewer than two classes with enough identities.
    """
    import_extra("sklearn", "report")
    loaded = load_any_model(model, device, model_name, size, preprocessing)
    embed, cfg, selection = prepare_evaluation(loaded, targets, root, settings or {})
    problems, notes = {}, selection.notes
    for entry, (name, target) in zip(resolve_config_entries(cfg, training=False).targets, selection.targets.items()):
        records = get_test_records(target)
        labels = _read_labels(entry, records, label.strip().lower())
        rows = select_probe_rows(labels, [record.identity for record in records])
        if len({labels[row] for row in rows}) < 2:
            raise UserError(
                f"{name} has fewer than two values of '{label}' that each occur with {MIN_CLASS_IDENTITIES} or more "
                "identities. Choose another label, or add a CSV column that groups its values into classes."
            )
        if len(rows) < len(records):
            notes.append(
                f"{name}: {len(records) - len(rows)} images are not probed: distractors, those without a {label}, and "
                f"those of classes with fewer than {MIN_CLASS_IDENTITIES} identities"
            )
        problems[name] = [records[row] for row in rows], [labels[row] for row in rows]
    scores = {
        name: fit_probe(embed_records(embed, records).numpy(), labels, [record.identity for record in records])
        for name, (records, labels) in problems.items()
    }
    return {"model_name": loaded.name, "label": label, "targets": scores, "notes": notes}


def _read_labels(entry: Entry, records: Sequence[Record], column: str) -> list[str | None]:
    """Return each record's value of the lowercase `column`, or None if it has none."""
    if column in RECORD_LABELS:
        return [getattr(record, column) for record in records]
    labels = read_column(entry, column, {record.path for record in records}, "--label")
    return [labels[record.path] for record in records]
