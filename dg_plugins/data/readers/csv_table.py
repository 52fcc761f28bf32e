"""Parsing a CSV file of images into rows of text, with any common delimiter and an optional preamble."""

import csv
import difflib
import io
import itertools
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError, format_items
from ...utils.files import read_text
from .scan import SUFFIXES

# Other column names that suggest these labels, which would otherwise be ignored silently.
_SIMILAR_COLUMNS = {
    "camera": re.compile(r"camera|cctv|^sensor|(?<![a-z])cam(?:id|no|num|number|name|s)?(?![a-z])"),
    "time": re.compile(r"^timestamp$"),
    "domain": re.compile(r"domain"),
    "split": re.compile(r"split|subset|partition|^set$"),
    "tracklet": re.compile(r"^track(?:let)?[_ -]?(?:id|no|number)?$"),
    "frame": re.compile(r"^frame[_ -]?(?:id|no|number|index)$"),
    "identity": re.compile(r"^(?:pid|(?:person|vehicle|identity)[_ -]?id)$"),
}
_MAX_HEADER_LINE = 20


class Table(NamedTuple):
    """A CSV file's content.

    Attributes:
        header: The column names, as typed.
        rows: Each row's line number, and its stripped cells by lowercase column name. A short row lacks columns.
    """

    header: list[str]
    rows: list[tuple[int, dict[str, str]]]


def read_table(file: Path, required_columns: Sequence[str], label_columns: Collection[str] = ()) -> Table:
    """Read `file`, which must have at least one row.

    Args:
        file: The CSV file.
        required_columns: The lowercase names that identify the header.
        label_columns: The other columns that the caller reads. A likely misspelling of one is rejected.

    Raises:
        UserError: If the file is malformed or empty, or its header is missing or ambiguous.
    """
    try:
        table = _parse_table(file, required_columns, list(dict.fromkeys([*required_columns, *label_columns])))
    except csv.Error as error:
        raise UserError(f"{file} is not valid CSV ({error}). Look for a quotation mark that is not closed.") from error
    if not table.rows:
        raise UserError(f"{file} lists no images. Add one row for each below the header.")
    return table


def resolve_row_path(file: Path, cell: str) -> str:
    """Return the path that the `path` cell of a row of `file` names. A relative one starts at the file's directory."""
    return os.path.normpath(os.path.join(os.path.dirname(file), cell.replace("\\", "/")))


def _parse_table(file: Path, required_columns: Sequence[str], columns: Sequence[str]) -> Table:
    lines = io.StringIO(read_text(file)).readlines()
    for (header_line, line), delimiter in itertools.product(enumerate(lines[:_MAX_HEADER_LINE], 1), ",;\t|"):
        typed_header = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
        header = [cell.lower() for cell in typed_header]
        if set(required_columns) <= set(header):
            _check_header(file, header, columns)
            reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True)
            rows = [(header_line + reader.line_num, [cell.strip() for cell in row]) for row in reader]
            break
    else:
        raise UserError(
            f"{file} needs a header with the column{'s' * (len(required_columns) > 1)} "
            f"{' and '.join(required_columns)}, within its first {_MAX_HEADER_LINE} lines."
        )
    for first_line, (_, row) in zip([header_line + 1, *(line + 1 for line, _ in rows)], rows):
        cells = itertools.zip_longest(header, row, fillvalue="")
        if any(_has_unclosed_quote(cell, column in columns) for column, cell in cells):
            raise UserError(f"{file}, line {first_line}: a quotation mark is not closed. Close it, or remove it.")
    width = max(index for index, column in enumerate(header) if column) + 1
    if long_rows := [f"line {line}" for line, row in rows if any(row[width:])]:
        raise UserError(
            f"{file} has rows longer than its header. Quote cells that contain '{delimiter}':{format_items(long_rows)}"
        )
    rows = [(line, row) for line, row in rows if any(row) and [cell.lower() for cell in row] != header]
    return Table(typed_header[:width], [(line, dict(zip(header[:width], row))) for line, row in rows])


def _has_unclosed_quote(cell: str, is_label: bool) -> bool:
    """Return whether `cell` has absorbed later rows. Other columns may have line breaks without image paths."""
    continuation = cell.partition("\n")[2].lower()
    return bool(continuation) and (is_label or any(suffix in continuation for suffix in SUFFIXES))


def _check_header(file: Path, header: list[str], columns: Sequence[str]) -> None:
    absent_columns = [column for column in columns if column not in header]
    for column in header:
        if column in columns and header.count(column) > 1:
            raise UserError(f"{file} has two columns named {column}. Keep one.")
        similar = [name for name, regex in _SIMILAR_COLUMNS.items() if name in absent_columns and regex.search(column)]
        if similar := similar or difflib.get_close_matches(column, absent_columns, 1, 0.8):
            raise UserError(
                f"{file} has a column '{column}', which is not read. Name it '{similar[0]}' to use it, or give it an "
                "unrelated name to ignore it."
            )
