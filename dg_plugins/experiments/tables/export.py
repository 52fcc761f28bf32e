"""From the paths of sweeps and runs to a formatted table: `dg-reid table`."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import UserError, format_items
from ...utils.files import write_atomically
from ...utils.outputs import check_output_paths
from .comparison import Table, build_tables
from .formats import FORMATTERS, is_table_file
from .inputs import find_score_file, read_rows

_FORMATS_BY_SUFFIX = {".csv": "csv", ".md": "markdown", ".tex": "latex"}


def read_tables(paths: Sequence[Path], reference: str | None) -> list[Table]:
    """Return the tables of the sweeps and runs at `paths`, or raise a `UserError` if one is invalid."""
    files = list(map(find_score_file, paths))
    try:
        return build_tables(read_rows(files), reference)
    except (KeyError, TypeError) as error:
        raise UserError(
            f"One of these files has a missing or invalid entry ({error}). Restore it:{format_items(files)}"
        ) from error


def write_tables(tables: Sequence[Table], metrics: Sequence[str], output_paths: Sequence[Path]) -> None:
    """Write `tables` to each of `output_paths`, in the format of its suffix.

    Raises:
        UserError: A suffix is unknown, or a file must not be overwritten. Nothing is written then.
    """
    for path in output_paths:
        if path.suffix.lower() not in _FORMATS_BY_SUFFIX:
            raise UserError(f"Cannot write {path}. Specify a file name that ends in {', '.join(_FORMATS_BY_SUFFIX)}.")
    check_output_paths(dict.fromkeys(output_paths, is_table_file))
    for path in output_paths:
        write_atomically(path, FORMATTERS[_FORMATS_BY_SUFFIX[path.suffix.lower()]](tables, metrics).encode())
