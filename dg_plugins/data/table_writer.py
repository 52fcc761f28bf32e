"""Writing CSV files."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path

from ..utils.files import write_atomically


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a comma-separated UTF-8 file atomically."""
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    writer.writerow(header)
    writer.writerows(rows)
    write_atomically(path, buffer.getvalue().encode())
