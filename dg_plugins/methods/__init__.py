"""The published methods. Each declares its config keys and registers its components."""

from . import bau, dsu, ibn, mixstyle
from .adin import ADINEngine
from .dccdn import DCCDNEngine

__all__ = ["ADINEngine", "DCCDNEngine", "bau", "dsu", "ibn", "mixstyle"]
