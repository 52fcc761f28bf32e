"""Reading a CSV file of images and labels."""

from collections.abc import Mapping
from pathlib import Path

from ...errors import UserError
from ..records import MISSING_IDENTITIES, MISSING_MARKERS, Record, Split, get_identities, normalize_label
from .csv_table import read_table, resolve_row_path
from .split_names import GALLERY_NAMES, QUERY_NAMES, TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES

_COLUMNS = ("path", "identity", "camera", "time", "domain", "split")
_SPLITS = {
    name: names[0]
    for names in (TRAIN_NAMES, QUERY_NAMES, GALLERY_NAMES, TEST_NAMES, VALIDATION_NAMES)
    for name in names
}


def read_csv(file: Path) -> tuple[Split | list[Record], str]:
    """Return a `Split` if `file` has a `split` column, or else all its images, and a note on the unused rows.

    Raises:
        UserError: If the file is malformed, or a label is missing or contradictory.
    """
    rows = read_table(file, ["path", "identity"], _COLUMNS).rows
    row_count = len(rows)
    if any(row.get("split") for _, row in rows):
        rows = [(line, row) for line, row in rows if row.get("split")]
    required_columns = {column for _, row in rows for column in _COLUMNS if row.get(column)} | {"path", "identity"}
    subsets: dict[str, dict[str, Record]] = {name: {} for name in _SPLITS.values()}
    first_rows: dict[str, tuple[int, Record]] = {}
    for line, row in rows:
        if empty_columns := [column for column in required_columns if not row.get(column)]:
            raise UserError(f"{file}, line {line}: the {min(empty_columns)} is empty. Fill it in, or remove the row.")
        if (split := (row.get("split") or "train").lower()) not in _SPLITS:
            raise UserError(f"{file}, line {line}: the split is '{split}'. Use one of: {', '.join(subsets)}.")
        if row.get("camera", "").lower() in MISSING_MARKERS:
            raise UserError(f"{file}, line {line}: the camera is '{row['camera']}'. Fill it in, or remove the row.")
        if row["identity"].lower() in MISSING_IDENTITIES:
            raise UserError(
                f"{file}, line {line}: all rows with the identity '{row['identity']}' would count as one individual. "
                "Remove them, leave their split blank, or give each individual its own label."
            )
        path = resolve_row_path(file, row["path"])
        record = Record(path, *(normalize_label(row.get(column, "")) or None for column in _COLUMNS[1:5]))
        if first_rows.setdefault(path, (line, record))[1] != record:
            raise UserError(
                f"{file}: lines {first_rows[path][0]} and {line} label {row['path']} differently. Keep one."
            )
        subsets[_SPLITS[split]][path] = record
    images, note = _assemble_split(subsets)
    blank_note = f"{row_count - len(rows)} rows with a blank split are not used" if row_count > len(rows) else ""
    return images, "; ".join(filter(None, [blank_note, note]))


def _assemble_split(subsets: Mapping[str, dict[str, Record]]) -> tuple[Split | list[Record], str]:
    """`val` is the validation list if it has training identities, and otherwise the test split if there is no other."""
    train, validation = list(subsets["train"].values()), list(subsets["val"].values())
    query, gallery = (list((subsets[name] | subsets["test"]).values()) for name in ("query", "gallery"))
    is_validation_list = get_identities(validation) <= get_identities(train)
    if not (query or gallery or is_validation_list):
        return Split(train, validation, validation) if train else validation, ""
    if (query or gallery) and is_validation_list:
        return Split(train, query, gallery, validation), ""
    note = f"{len(validation)} val rows are not used" if validation else ""
    return Split(train, query, gallery) if query or gallery else train, note
