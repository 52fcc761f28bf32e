"""Loading of config files and command-line overrides.

Values remain strings until their key is known, and are then converted to the type of its default. `1e-3` is therefore
a float for a float key, and `007` a string for a string key.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from yacs.config import CfgNode

from ..errors import UserError, make_unknown_name_error
from ..utils.files import StrPath, read_text
from .defaults import get_default_config
from .host_keys import HOST_KEY_NAMES
from .provenance import get_provenance

Settings = dict[str, Any]  # Values by dotted key.

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# The configs are inside the package in a wheel, and beside it in a checkout.
CONFIG_DIRECTORY = (
    _PACKAGE_DIRECTORY / "configs"
    if (_PACKAGE_DIRECTORY / "configs").is_dir()
    else _PACKAGE_DIRECTORY.parent / "configs"
)
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
_TYPE_NAMES = {bool: "True or False", int: "an integer", float: "a number, such as 0.5", str: "a single string"}
_MAX_KEY_LENGTH = 200  # Bounds the recursion on a YAML alias that refers to its own mapping.


def load_config(file: StrPath | None = None, overrides: Sequence[Any] = ()) -> CfgNode:
    """Return the default config, updated from `file` and then from `overrides`.

    Training rejects a key that has no effect if `overrides` or the user's own `file` sets it. Keys from a `_BASE_`, a
    shipped config or a run's saved `config.yaml` are inherited, and are accepted.

    Args:
        file: The path of a YAML file, or the name of a shipped config such as `DG/demo`.
        overrides: Alternating dotted keys and values: `["train.lr", 0.01, ...]`.

    Raises:
        UserError: The file is missing or invalid, a key is unknown, or a value has the wrong type.
    """
    override_settings = read_settings(None, overrides)
    path = find_config(file) if file else None
    base_settings, own_settings = _read_config_file(path) if path else ({}, {})
    file_settings = base_settings | own_settings
    cfg = apply_settings(get_default_config(), file_settings | override_settings)
    provenance = get_provenance(cfg)
    provenance.file_settings, provenance.override_keys = file_settings, set(override_settings)
    provenance.redefined_keys = (base_settings.keys() & own_settings) | (file_settings.keys() & override_settings)
    is_saved_config = own_settings.keys() >= HOST_KEY_NAMES
    if path and not is_saved_config and not path.is_relative_to(CONFIG_DIRECTORY.resolve()):
        provenance.file_keys = set(own_settings)
    return cfg


def read_settings(file: StrPath | None = None, overrides: Sequence[Any] = ()) -> Settings:
    """Return the unconverted settings of `file`, its bases and `overrides`, without defaults; see `load_config`."""
    if len(overrides) % 2:
        raise UserError(
            f"Overrides must be KEY VALUE pairs, but got: {' '.join(map(str, overrides))}. "
            'Write a list as one argument: data.sources "[market1501, cuhk03]"'
        )
    base_settings, own_settings = _read_config_file(find_config(file)) if file else ({}, {})
    return base_settings | own_settings | dict(zip(overrides[::2], overrides[1::2]))


def find_config(name: StrPath, base_directory: Path = Path()) -> Path:
    """Resolve `name` as a path relative to `base_directory`, or else as a shipped config.

    Raises:
        UserError: No such file or shipped config exists.
    """
    for path in (
        base_directory / Path(name).expanduser(),
        CONFIG_DIRECTORY / name,
        CONFIG_DIRECTORY / f"{name}.yml",
        CONFIG_DIRECTORY / ".." / name,
    ):
        if path.is_file():
            return path.resolve()
    shipped_names = [
        path.relative_to(CONFIG_DIRECTORY).with_suffix("").as_posix() for path in CONFIG_DIRECTORY.rglob("*.yml")
    ]
    raise make_unknown_name_error("config", str(name), shipped_names, "No file has that path either.")


def apply_settings(cfg: CfgNode, settings: Mapping[str, Any]) -> CfgNode:
    """Convert `settings` to the types of their defaults, write them to `cfg` in place, and return `cfg`.

    Raises:
        UserError: A key is unknown, or a value has the wrong type.
    """
    defaults = flatten_config(get_default_config())
    for key, value in settings.items():
        if key not in defaults:
            if value == "" and any(known_key.startswith(f"{key}.") for known_key in defaults):
                continue  # An empty section, such as one whose keys are all commented out.
            raise make_unknown_name_error("config key", key, defaults, "A plugin's keys need its --plugin.")
        *sections, leaf = key.split(".")
        node = cfg
        for section in sections:
            node = node[section]
        node[leaf] = _convert_value(key, value, defaults[key])
        get_provenance(cfg).applied_settings[key] = copy.copy(node[leaf])
    return cfg


def flatten_config(node: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return the leaves of `node` by dotted key, with `prefix` prepended to each key."""
    settings = {}
    for key, value in node.items():
        is_section = isinstance(value, Mapping)
        settings.update(flatten_config(value, f"{prefix}{key}.") if is_section else {prefix + key: value})
    return settings


def dump_config(cfg: CfgNode) -> str:
    """Serialize `cfg` as YAML that `load_config` reads."""
    return cfg.dump(default_flow_style=None, allow_unicode=True, sort_keys=False)


def _read_config_file(path: Path, descendants: tuple[Path, ...] = ()) -> tuple[Settings, Settings]:
    """Return the settings that `path` inherits through `_BASE_`, and those that it sets itself."""
    if path in descendants:
        raise UserError(f"{path} inherits from itself. Remove one _BASE_.")
    try:
        document = yaml.compose(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not valid YAML. Indent with spaces and quote patterns.\n{error}") from error
    if not isinstance(document, yaml.MappingNode):
        raise UserError(f"{path} contains no settings. A config has lines such as 'train.lr: 0.01'.")
    own_settings: Settings = {}
    for key, value in _iter_leaves(document, "", path):
        if key in own_settings:
            raise UserError(f"{path} sets {key} twice. Remove one occurrence.")
        own_settings[key] = value
    bases = own_settings.pop("_BASE_", [])
    base_settings: Settings = {}
    for base in [bases] if isinstance(bases, str) else bases:
        for settings in _read_config_file(find_config(base, path.parent), (*descendants, path)):
            base_settings |= settings
    return base_settings, own_settings


def _iter_leaves(mapping: yaml.MappingNode, prefix: str, path: Path) -> Iterator[tuple[str, Any]]:
    for name, node in mapping.value:
        key = f"{prefix}{name.value}"
        if isinstance(node, yaml.MappingNode) and len(key) < _MAX_KEY_LENGTH:
            yield from _iter_leaves(node, f"{key}.", path)
        elif isinstance(node, yaml.ScalarNode):
            yield key, "" if node.style is None and node.value in ("null", "~") else node.value
        elif all(isinstance(item, yaml.ScalarNode) for item in node.value):
            yield key, [item.value for item in node.value]
        else:
            line_number = node.start_mark.line + 1
            raise UserError(
                f"{path}, line {line_number}: {key} must be a flat list. Quote strings that contain braces."
            )


def _convert_value(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, list | tuple):
        return [_convert_value(key, item, default[0] if default else "") for item in _parse_list(key, value)]
    try:
        if isinstance(value, list | tuple | dict):
            raise ValueError
        if isinstance(default, bool):
            return _BOOLEANS[str(value).strip().lower()]
        converted = type(default)(str(value))
        if isinstance(converted, float) and not math.isfinite(converted):
            raise ValueError
        return converted
    except (KeyError, ValueError):
        raise UserError(f"{key} takes {_TYPE_NAMES[type(default)]}, but got {value!r}.") from None


def _parse_list(key: str, value: Any) -> Sequence[Any]:
    if isinstance(value, list | tuple):
        return value
    text = str(value).strip()
    if text[:1] + text[-1:] not in ("[]", "()"):
        return [text] if text else []
    try:
        return yaml.load(f"[{text[1:-1]}]", yaml.BaseLoader)
    except yaml.YAMLError:
        raise UserError(f"{key} takes a list such as ['a', 'b'], but got {text}. Quote each item.") from None
