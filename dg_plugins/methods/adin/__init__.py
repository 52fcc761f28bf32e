"""ADIN: "Calibrated Domain-Invariant Learning for Highly Generalizable Large Scale Re-Identification" (Yuan et al.).

docs/methods.md lists the differences from its supplement's Algorithm 1.
"""

from . import keys
from .engine import ADINEngine

__all__ = ["ADINEngine", "keys"]
