"""Data sets, their selection for a run, and data loading."""

from typing import TYPE_CHECKING

from ..utils.imports import build_lazy_getattr
from .records import Dataset, Record, Split

if TYPE_CHECKING:
    from .manager import DataManager
    from .selection import Selection, select_data

__all__ = ["DataManager", "Dataset", "Record", "Selection", "Split", "select_data"]
__getattr__ = build_lazy_getattr(
    __name__, {"DataManager": ".manager", "Selection": ".selection", "select_data": ".selection"}
)
