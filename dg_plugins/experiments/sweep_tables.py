"""The compact tables that `dg-reid sweep` prints."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..evaluation.summary import format_table
from .tables.comparison import Column, Table, build_tables
from .tables.formats import format_score, get_column_title


def format_tables(summary: Sequence[Mapping[str, Any]]) -> str:
    """Return one table per config directory, each followed by its best row by validation and its failed runs.

    Scores are percentages, averaged over seeds. The validation score and the mean rank-1 also have their sample
    standard deviation. The targets of a leave-one-out sweep are its folds.

    Args:
        summary: The content of sweep.json.
    """
    return "\n\n".join(map(_format_sweep_table, build_tables(summary)))


def _format_sweep_table(table: Table) -> str:
    header = [table.title, "seeds", *map(get_column_title, table.validation_columns), *table.targets, "rank-1", "mAP"]
    lines = [
        [
            row.display_label,
            row.seed_count,
            *(format_score(row, column, " +-") for column in table.validation_columns),
            *(format_score(row, Column("target", target, "rank1"), None) for target in table.targets),
            format_score(row, Column("mean", "", "rank1"), " +-"),
            format_score(row, Column("mean", "", "mAP"), None),
        ]
        for row in table.rows
    ]
    return "\n".join([format_table([header, *lines]), *table.notes])
