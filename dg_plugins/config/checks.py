"""Validation of config values, before any work starts."""

from typing import Any

from yacs.config import CfgNode

from ..errors import UserError, check_choice
from .host_keys import UNSUPPORTED_KEYS
from .keys import KEYS
from .loading import Settings, flatten_config


def check_config(cfg: CfgNode) -> None:
    """Raise a `UserError` if a value is unsupported, out of range, or inconsistent with another."""
    for name, value in get_changed_settings(cfg).items():
        if name in UNSUPPORTED_KEYS:
            raise UserError(f"{name} is not supported: {UNSUPPORTED_KEYS[name]}. Remove it from the config.")
        if value == [] and (KEYS[name].choices or KEYS[name].minimum is not None) and name != "test.ranks":
            raise UserError(f"{name} is empty. Give it at least one entry.")
        for item in value if isinstance(value, list) else [value]:
            _check_value(name, item)
    for name in ("norm_mean", "norm_std"):
        if len(cfg.data[name]) != 3:
            raise UserError(f"data.{name} needs three numbers, for red, green and blue.")
    if cfg.sgd.nesterov and (cfg.sgd.dampening or not cfg.sgd.momentum):
        raise UserError("sgd.nesterov needs sgd.momentum above 0 and sgd.dampening 0.")
    if cfg.loss.name == "triplet" and not cfg.loss.triplet.weight_x:
        if not cfg.loss.triplet.weight_t:
            raise UserError("loss.triplet.weight_t and weight_x are both 0. Raise one of them.")
        if cfg.train.fixbase_epoch:
            raise UserError("train.fixbase_epoch trains only the classifier, so set loss.triplet.weight_x above 0.")


def get_changed_settings(cfg: CfgNode, prefix: str = "") -> Settings:
    """Return the declared settings under `prefix` that differ from their defaults."""
    return {
        name: value
        for name, value in flatten_config(cfg).items()
        if name.startswith(prefix) and name in KEYS and value != KEYS[name].default
    }


def _check_value(name: str, value: Any) -> None:
    minimum, maximum, choices = KEYS[name].minimum, KEYS[name].maximum, KEYS[name].choices
    if choices:
        check_choice(name, value, choices)
    if (minimum is not None and value < minimum) or (maximum is not None and value > maximum):
        bounds = f"between {minimum} and {maximum}"
        if minimum is None or maximum is None:
            bounds = f"at least {minimum}" if maximum is None else f"at most {maximum}"
        raise UserError(f"{name} must be {bounds}, but is {value}.")
