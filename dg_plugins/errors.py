"""The exception for invalid input, and helpers for its messages."""

import difflib
import importlib
from collections.abc import Collection, Iterable
from types import ModuleType


class UserError(ValueError):
    """Invalid input. The message names the cause and the remedy; commands print it and exit with status 2."""


def make_unknown_name_error(kind: str, name: str, valid: Iterable[str], advice: str = "") -> UserError:
    """Return the error for an unknown `name`, which suggests the most similar valid one.

    Args:
        kind: What the name denotes, such as "model".
        name: The unknown name.
        valid: The valid names.
        advice: A sentence to append.
    """
    names = sorted(valid)
    nearest = max(names, key=lambda choice: difflib.SequenceMatcher(None, name.lower(), choice.lower()).ratio())
    choices = f" The choices are: {', '.join(names)}." if len(names) <= 12 else ""
    return UserError(f"Unknown {kind} '{name}'. Did you mean '{nearest}'?{choices} {advice}".rstrip())


def check_choice(kind: str, name: str, valid: Collection[str]) -> None:
    """Raise the `UserError` of `make_unknown_name_error` unless `name` is in `valid`."""
    if name not in valid:
        raise make_unknown_name_error(kind, name, valid)


def format_items(items: Collection[object], limit: int = 10) -> str:
    """Return the first `limit` items on indented lines, and the count of the rest, to append to a message."""
    lines = [f"\n  {item}" for item, _ in zip(items, range(limit))]
    return "".join(lines) + (f"\n  ... and {len(items) - limit} more" if len(items) > limit else "")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import and return an optional dependency, or raise a `UserError` that names the `extra` providing it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f"{error.name} is required but not installed. In a clone of dg_plugins, run: pip install '.[{extra}]'"
        ) from error
