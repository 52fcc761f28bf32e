"""Additional label columns of the sources' CSV files, which config keys name."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ..config import Config, flatten_config
from ..config.keys import KEYS
from ..errors import UserError, make_unknown_name_error
from .readers.csv_table import read_table, resolve_row_path
from .records import normalize_label
from .resolution import Entry

RECORD_LABELS = ("camera", "time", "domain")  # Every kind of data set supplies these through `Record`.
_REQUIRED_COLUMNS = ("path", "identity")

Columns = dict[str, dict[str, str]]  # By column name as configured, then by image path.


def read_configured_columns(entry: Entry, paths: Collection[str], cfg: Config) -> Columns:
    """Return the labels of the images `paths` of the source `entry`, for each key with `Key.names_columns`.

    Raises:
        UserError: If the source is not a CSV file with such a column, or a label is empty or contradictory.
    """
    return {
        column: read_column(entry, column, paths, name)
        for name, value in flatten_config(cfg).items()
        if name in KEYS and KEYS[name].names_columns
        for column in value
        if column not in RECORD_LABELS and all(item.is_satisfied(cfg) for item in KEYS[name].requirements)
    }


def read_column(entry: Entry, typed_column: str, paths: Collection[str], key: str) -> dict[str, str]:
    """Return the label of each of `paths` in a column of the CSV file `entry`. `key` is for error messages."""
    column = typed_column.strip().lower()
    if column in _REQUIRED_COLUMNS:
        raise UserError(f"{key} cannot include {column}. Name a label that different identities share, such as camera.")
    if not (isinstance(entry, Path) and entry.is_file()):
        advice = f"Any other label must be a CSV column, and the source {entry} is not a CSV file."
        raise make_unknown_name_error(key, typed_column, RECORD_LABELS, advice)
    _check_column_exists(entry, column, key, read_table(entry, _REQUIRED_COLUMNS).header)
    labels: dict[str, str] = {}
    for line, row in read_table(entry, _REQUIRED_COLUMNS, [column]).rows:
        if (path := resolve_row_path(entry, row.get("path", ""))) not in paths:
            continue
        if not (label := normalize_label(row.get(column, ""))):
            raise UserError(f"{entry}, line {line}: the {column} is empty, and {key} needs it. Fill it in.")
        if labels.setdefault(path, label) != label:
            raise UserError(f"{entry}, line {line}: an earlier row gives {row['path']} another {column}. Keep one.")
    return labels


def _check_column_exists(file: Path, column: str, key: str, header: Sequence[str]) -> None:
    columns = {name.lower() for name in header if name}.difference(_REQUIRED_COLUMNS)
    if column not in columns:
        raise make_unknown_name_error(key, column, columns.union(RECORD_LABELS), f"{file} has no such column.")
