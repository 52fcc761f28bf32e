"""The subcommand registry, and the arguments that several subcommands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Argument = tuple[tuple[str, ...], dict[str, Any]]
Handler = Callable[[argparse.Namespace], None]


class Command(NamedTuple):
    """A subcommand's handler, one-line summary and argument definitions. See `register_command`."""

    run: Handler
    summary: str
    arguments: tuple[Argument, ...]
    imports_package: bool


COMMANDS: dict[str, Command] = {}


def define_argument(*names: str, **options: Any) -> Argument:
    """Return an argument definition. The parameters are those of `ArgumentParser.add_argument`."""
    return names, options


def register_command(summary: str, *arguments: Argument, imports_package: bool = True) -> Callable[[Handler], Handler]:
    """Return a decorator that registers a handler named `run_<name>` or `run_<name>_command` as subcommand `<name>`.

    Args:
        summary: One line for the help.
        arguments: The results of `define_argument`.
        imports_package: Whether all components are registered before the handler runs, which takes seconds. If False,
            the code that needs them calls `import_package`.
    """

    def register_handler(handler: Handler) -> Handler:
        name = handler.__name__.removeprefix("run_").removesuffix("_command")
        COMMANDS[name] = Command(handler, summary, arguments, imports_package)
        return handler

    return register_handler


def parse_path(text: str) -> Path:
    """Return `text` as a path, with `~` expanded."""
    return Path(text).expanduser()


def parse_positive_int(text: str) -> int:
    """Return `text` as an integer, or raise `ArgumentTypeError` unless it is at least 1."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer of 1 or more, but got '{text}'")
    return int(text)


JSON = define_argument("--json", action="store_true", help="print JSON")
OVERRIDES = define_argument("overrides", nargs="*", metavar="KEY VALUE", help="settings that override the config file")
ROOT = define_argument("--root", metavar="DIR", help="the data root (default: reid-data)")
DATA_OPTIONS = (
    ROOT,
    define_argument(
        "--name-pattern", action="append", help="the format of labels in file names, such as '{identity}_{camera}_*'"
    ),
    define_argument("--config-file", help="read the root, the name patterns and plugins' keys from this config"),
)


def get_data_overrides(args: argparse.Namespace) -> list[Any]:
    """Return the `KEY, VALUE, ...` overrides for the `DATA_OPTIONS` that are set in `args`."""
    settings = {"data.root": args.root, "dg.data.name_patterns": args.name_pattern}
    return [item for key, value in settings.items() if value for item in (key, value)]
