from yacs.config import CfgNode as Config

from .defaults import add_dg_config, get_default_config
from .keys import Affects, Key
from .loading import Settings, apply_settings, dump_config, find_config, flatten_config, load_config, read_settings

__all__ = [
    "Affects",
    "Config",
    "Key",
    "Settings",
    "add_dg_config",
    "apply_settings",
    "dump_config",
    "find_config",
    "flatten_config",
    "get_default_config",
    "load_config",
    "read_settings",
]
