"""Rendering tables as text, CSV, Markdown and LaTeX. All scores are percentages."""

import csv
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ...evaluation.summary import METRIC_TITLES, format_table
from .comparison import CONFIDENCE_LEVEL, Column, Difference, Row, Table, compare_rows, compute_mean_and_std
from .markup import escape_latex, escape_markdown, escape_spreadsheet_cell, format_latex_grid, format_markdown_grid

_CSV_HEADER = (
    *("table", "row", "role", "target", "metric", "seeds", "mean", "std"),
    *("reference", "difference", "ci_low", "ci_high", "paired_seeds", "best_by_validation"),
)
_SIGNATURE_TEMPLATES = {"markdown": "<!-- dg-reid table {} -->\n\n", "latex": "% dg-reid table {}\n"}


def format_text(tables: Sequence[Table], metrics: Sequence[str]) -> str:
    """Return aligned tables for a terminal."""
    grids = (_build_grid(table, metrics) for table in tables)
    text = "\n".join("\n".join([format_table([header, *rows]), *notes, ""]) for header, rows, notes in grids)
    return text.replace(" ± ", " +-").replace("\N{MINUS SIGN}", "-")


def format_markdown(tables: Sequence[Table], metrics: Sequence[str]) -> str:
    """Return Markdown tables, each followed by its notes."""
    blocks = []
    for header, rows, notes in (_build_grid(table, metrics) for table in tables):
        blocks += [format_markdown_grid(header, rows, 1), *(f"Note: {escape_markdown(note)}\n" for note in notes)]
    return _add_signature("\n".join(blocks), "markdown")


def format_latex(tables: Sequence[Table], metrics: Sequence[str]) -> str:
    """Return `tabular` environments, each followed by its notes as comments."""
    blocks = [
        format_latex_grid(header, rows) + "".join(f"% {escape_latex(note)}\n" for note in notes)
        for header, rows, notes in (_build_grid(table, metrics) for table in tables)
    ]
    return _add_signature("\n".join(blocks), "latex")


def format_csv(tables: Sequence[Table], metrics: Sequence[str]) -> str:
    """Return one line per row, target and metric, with one number per cell."""
    writer = csv.writer(buffer := io.StringIO(), quoting=csv.QUOTE_STRINGS, lineterminator="\n")
    buffer.write(",".join(_CSV_HEADER) + "\n")
    for line in (line for table in tables for line in _iter_csv_lines(table, metrics)):
        writer.writerow(escape_spreadsheet_cell(cell) if isinstance(cell, str) else cell for cell in line)
    return buffer.getvalue()


FORMATTERS: dict[str, Callable[[Sequence[Table], Sequence[str]], str]] = {
    "text": format_text,
    "csv": format_csv,
    "markdown": format_markdown,
    "latex": format_latex,
}


def is_table_file(path: Path) -> bool:
    """Return whether `path` has the header of `format_csv`, or is unedited Markdown or LaTeX from this module."""
    text = path.read_text(encoding="utf-8")
    return text.startswith(",".join(_CSV_HEADER) + "\n") or any(
        text == _add_signature(text.split("\n", template.count("\n"))[-1], name)
        for name, template in _SIGNATURE_TEMPLATES.items()
    )


def format_score(row: Row, column: Column, separator: str | None = " ± ") -> str:
    """Return the mean over seeds and, unless `separator` is None or there is one seed, the standard deviation."""
    if column not in row.scores:
        return "-"
    mean, std = compute_mean_and_std(row.scores[column])
    return f"{100 * mean:.1f}" + (f"{separator}{100 * std:.1f}" if separator and std is not None else "")


def get_column_title(column: Column) -> str:
    """Return a heading such as `viper rank-1`, `mean mAP` or `validation mAP`."""
    return f"{column.target or column.role} {METRIC_TITLES[column.metric]}"


def _list_columns(table: Table, metrics: Sequence[str]) -> list[Column]:
    return [
        *table.validation_columns,
        *(Column("target", target, metric) for target in table.targets for metric in metrics),
        *(Column("mean", "", metric) for metric in metrics if table.targets),
    ]


def _build_grid(table: Table, metrics: Sequence[str]) -> tuple[list[str], list[list[str]], list[str]]:
    """Return the header, the rows and the notes, all unescaped. Differences are for the means over the targets."""
    columns = _list_columns(table, metrics)
    compared = [column for column in columns if column.role == "mean"] or table.validation_columns
    compared = compared if any(row is not table.reference for row in table.rows) else []
    columns = [column for column in columns if column.role != "mean" or len(table.targets) > 1]
    header = [table.title, "seeds", *map(get_column_title, columns)]
    header += [f"Δ {METRIC_TITLES[column.metric]}" for column in compared]
    rows, notes = [], ["Percentages: the mean over seeds, and its sample standard deviation if there are several."]
    if compared:
        notes.append(
            f"Δ is the difference from {table.reference.label}, with its {CONFIDENCE_LEVEL:.0%} confidence interval "
            "if two or more seeds can be paired."
        )
    for row in table.rows:
        differences = [compare_rows(row, table.reference, column) for column in compared]
        cells = [*(format_score(row, column) for column in columns), *map(_format_difference, differences)]
        rows.append([row.display_label, str(row.seed_count), *cells])
        if not compared or row is table.reference or not (row.seed_count and table.reference.seed_count):
            continue
        if (difference := differences[0]) is None:
            notes.append(f"{row.label} has no Δ, since its test data differs from the reference row's.")
        elif 0 < difference.pair_count < max(row.seed_count, table.reference.seed_count):
            notes.append(f"Δ of {row.label} uses the {difference.pair_count} seeds that the reference row has too.")
    return header, rows, notes + table.notes


def _format_difference(difference: Difference | None) -> str:
    if difference is None:
        return "-"
    mean, *bounds = (f"{100 * value:+z.1f}" for value in (difference.mean, *(difference.interval or ())))
    return (f"{mean} [{', '.join(bounds)}]" if bounds else mean).replace("-", "\N{MINUS SIGN}")


def _iter_csv_lines(table: Table, metrics: Sequence[str]) -> Iterator[list[object]]:
    def to_percentage(value: float | None) -> float | None:
        return None if value is None else round(100 * value, 4)

    for row in table.rows:
        for column in filter(row.scores.__contains__, _list_columns(table, metrics)):
            change, interval, pair_count = compare_rows(row, table.reference, column) or (None, None, None)
            yield [
                *(table.title, row.display_label, *column, len(row.scores[column])),
                *map(to_percentage, compute_mean_and_std(row.scores[column])),
                table.reference.display_label,
                *map(to_percentage, (change, *(interval or (None, None)))),
                pair_count,
                None if table.best_row is None else row is table.best_row,
            ]


def _add_signature(text: str, format_name: str) -> str:
    """Prepend a comment with the digest of `text`, by which an edited file is protected from being overwritten."""
    return _SIGNATURE_TEMPLATES[format_name].format(hashlib.sha256(text.encode()).hexdigest()[:8]) + text
