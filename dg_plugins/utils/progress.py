"""Progress bars on standard error."""

import sys
from collections.abc import Iterable

from tqdm import tqdm

from .sharding import is_main_process


def track_progress[Item](items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """Iterate over `items`. In the main process, a progress bar titled `label` appears after 2 seconds."""
    refresh_seconds = 0.2 if sys.stderr.isatty() else 10
    return tqdm(items, label, total, leave=False, delay=2, mininterval=refresh_seconds, disable=not is_main_process())
