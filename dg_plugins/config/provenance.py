"""Tracking of which config keys the user set explicitly, as opposed to inheriting them."""

from dataclasses import dataclass, field
from typing import Any

from yacs.config import CfgNode


@dataclass
class Provenance:
    """The origin of a config's values. `CfgNode.clone` copies it, and `dump_config` omits it.

    Attributes:
        applied_settings: The values written by `apply_settings`. A value that differs from both this and the default
            was assigned in Python.
        file_settings: The unconverted settings of the config file and its bases.
        file_keys: The keys that the user's top-level file sets itself.
        override_keys: The keys set by overrides.
        redefined_keys: The keys that the top-level file or an override sets over an inherited value.
    """

    applied_settings: dict[str, Any] = field(default_factory=dict)
    file_settings: dict[str, Any] = field(default_factory=dict)
    file_keys: set[str] = field(default_factory=set)
    override_keys: set[str] = field(default_factory=set)
    redefined_keys: set[str] = field(default_factory=set)


def get_provenance(cfg: CfgNode) -> Provenance:
    """Return the mutable provenance of `cfg`, which is empty unless `cfg` was loaded by this package."""
    return vars(cfg).setdefault("provenance", Provenance())
