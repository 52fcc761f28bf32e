"""DCCDN: "Domain-Class Correlation Decomposition for Generalizable Person Re-Identification" (Yang and Tian).

docs/methods.md lists the differences from the paper.
"""

from . import keys, neck
from .engine import DCCDNEngine

__all__ = ["DCCDNEngine", "keys", "neck"]
