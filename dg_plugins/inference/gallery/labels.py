"""Normalizing the labels, times and paths that callers pass as arguments."""

import os
from collections.abc import Iterable
from datetime import date
from numbers import Real
from typing import Any

import numpy as np

from ...data.records import normalize_label
from ...data.timestamps import TimeValue, parse_time_bound
from ...errors import UserError

Label = str | int
Labels = Label | Iterable[Label] | None
Time = str | float | date


def is_scalar(value: object) -> bool:
    """Return whether `value` is one label or path, and not a collection of them."""
    return isinstance(value, str | bytes) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0


def format_label(value: Any) -> str | None:
    """Return a label or a time as text, or None if it is None, empty or NaN. The number 7.0 becomes "7"."""
    value = value.item() if hasattr(value, "item") and not hasattr(value, "astype") else value  # A torch scalar.
    if value is None or value != value:
        return None
    if isinstance(value, Real):
        return np.format_float_positional(value, trim="-") if isinstance(value, float | np.floating) else str(value)
    if not isinstance(value, str | date | np.datetime64):
        raise UserError(f"A label is a string or a number, but got {value!r}.")
    return normalize_label(str(value).encode(errors="backslashreplace").decode()) or None


def list_labels(name: str, values: Any) -> list[str]:
    """Return the argument `name`, which is None, a label or several, as a list."""
    if values is None:
        return []
    labels = [format_label(value) for value in ([values] if is_scalar(values) else values)]
    if not labels or None in labels:
        raise UserError(f"{name} is empty or has an empty label. Specify a label, or omit it.")
    return list(filter(None, labels))


def list_paths(paths: Any) -> list[str]:
    """Return None, a path or several as a list."""
    if paths is None:
        return []
    names = list(map(os.fsdecode, [paths] if is_scalar(paths) else paths))
    if not names or "" in names:
        raise UserError("path is empty. Specify an image file or a directory, or omit it.")
    return names


def parse_bound(time: Time | None) -> TimeValue | None:
    """Return the value of the argument `after` or `before`, or raise a `UserError` if it is not a time."""
    return None if time is None else parse_time_bound(format_label(time) or "")
