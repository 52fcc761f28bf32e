"""Rejection of config keys that the user set and that no component of the run reads."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from ..config import Config, apply_settings, flatten_config, get_default_config
from ..config.keys import KEYS
from ..config.provenance import get_provenance
from ..errors import UserError, format_items
from ..modeling.spec import ModelSpec
from ..registry import LOSS_REGISTRY
from .selection import select_engine

_COMPONENT_HOST_KEYS = ("loss.name", "data.sources", "data.targets")


def check_unused_keys(*configs: Config, stored_settings: Mapping[str, Any] | None = None) -> None:
    """Reject explicitly set keys that have no effect on training.

    Args:
        configs: One run's config, or those of a sweep. A key is accepted if any of them uses it.
        stored_settings: The settings of the run being resumed. A key that keeps its stored value is accepted.

    Raises:
        UserError: A key has no effect. The message gives the setting that each such key requires.
    """
    unused_keys = [_find_unused_keys(cfg) for cfg in configs]
    problems = {
        key: f"{key} has no effect without {requirements[key]}"
        for cfg, requirements in zip(configs, unused_keys)
        for key, value in iter_explicit_settings(cfg)
        if all(key in keys for keys in unused_keys) and (stored_settings or {}).get(key) != value
    }
    if problems:
        raise UserError(f"Remove these keys, or enable what they configure:{format_items(problems.values())}")


def iter_explicit_settings(cfg: Config) -> Iterator[tuple[str, Any]]:
    """Yield the settings from overrides, Python assignments and the top-level file that request some behavior."""
    provenance, defaults = get_provenance(cfg), flatten_config(get_default_config())
    # A file's key is no mistake if the file also enables its consumer, and an override then disables that.
    file_keys = provenance.file_keys - provenance.override_keys
    if file_keys and provenance.override_keys:
        file_settings = {key: value for key, value in provenance.file_settings.items() if key in defaults}
        with contextlib.suppress(UserError):  # The file may be valid only together with the overrides.
            file_keys &= _find_unused_keys(apply_settings(get_default_config(), file_settings)).keys()
    for key, value in flatten_config(cfg).items():
        if key not in KEYS:
            continue
        is_assigned = value != provenance.applied_settings.get(key, defaults[key])
        if value == "none" or not (is_assigned or key in file_keys or key in provenance.override_keys):
            continue
        is_reset = is_assigned or key in provenance.redefined_keys
        applies_to_default = any(requirement.applies_to_default for requirement in KEYS[key].requirements)
        if value != defaults[key] or (value and applies_to_default and not is_reset):
            yield key, value


def _find_unused_keys(cfg: Config) -> dict[str, str]:
    """Return the keys that `cfg` does not use, each with the first requirement that it does not satisfy."""
    spec, (engine_name, engine_class) = ModelSpec.from_config(cfg), select_engine(cfg)
    unused_keys = {} if spec and spec.neck else {"dg.model.neck_stage": "dg.model.neck or a model name with a neck"}
    is_satisfied = functools.cache(lambda predicate: predicate(cfg))
    for name, key in KEYS.items():
        if unsatisfied := [item.description for item in key.requirements if not is_satisfied(item.is_satisfied)]:
            unused_keys[name] = unsatisfied[0]

    components = {engine_name, *(spec.components if spec else ())}
    for name, value in flatten_config(cfg).items():
        if name not in unused_keys and (name.startswith("dg.") or name in _COMPONENT_HOST_KEYS):
            components.update(item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str))
    if not engine_class.__module__.startswith("dg_plugins."):  # A plugin's engine may call any registered loss.
        components.update(LOSS_REGISTRY)
    for name, key in KEYS.items():
        if key.component and key.component not in components:
            is_loss = key.component in LOSS_REGISTRY
            unused_keys.setdefault(
                name, f"{key.component} in dg.train.losses" if is_loss else f"selecting {key.component}"
            )
    return unused_keys
