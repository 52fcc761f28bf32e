"""The `dg-reid` command. Each module in this package registers its subcommand on import.

A handler imports its dependencies when it runs, so that help and usage errors need no torch.
"""

import argparse
import errno
import importlib
import os
import pkgutil
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..errors import UserError, check_choice
from ..plugins import load_plugins
from ..startup import import_package
from ..utils.runtime import configure_allocator
from ..utils.terminal import escape_control_characters, sanitize_output
from ..version import __version__
from .commands import COMMANDS

__all__ = ["main"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

_STORAGE_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Escape `message`, which quotes arguments. Parsing precedes `sanitize_output`, so help keeps its colors."""
        super().error(escape_control_characters(message))


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a subcommand.

    Args:
        arguments: The command line without the program name. Defaults to `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 2 for invalid input or an operating system error, 130 after SIGINT.
    """
    name, *command_arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if name in ("-h", "--help", "--version"):
            listing = "".join(f"\n  {key:<10} {command.summary}" for key, command in sorted(COMMANDS.items()))
            with sanitize_output():
                print(__version__ if name == "--version" else f"usage: dg-reid COMMAND [--help] ...\n{listing}")
            return 0
        args = _parse_arguments(name, command_arguments)
        with sanitize_output():
            if COMMANDS[name].imports_package:
                import_package()
            load_plugins(args.plugin)
            configure_allocator()
            COMMANDS[name].run(args)
        return 0
    except (UserError, OSError) as error:
        with sanitize_output():
            print(f"error: {_format_error(error)}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        with sanitize_output():
            print("Interrupted." + (" Continue with --resume." if name in ("train", "adapt") else ""), file=sys.stderr)
        return 130
    finally:
        _discard_unwritable_output()


def _parse_arguments(name: str, arguments: Sequence[str]) -> argparse.Namespace:
    check_choice("command", name, COMMANDS)
    command = COMMANDS[name]
    parser = _ArgumentParser(f"dg-reid {name}", description=command.summary, allow_abbrev=False)
    parser.add_argument(
        "--plugin", action="append", default=[], metavar="FILE_OR_MODULE", help="import this to register components"
    )
    for names, options in command.arguments:
        parser.add_argument(*names, **options)
    has_remainder = any(options.get("nargs") == argparse.REMAINDER for _, options in command.arguments)
    return parser.parse_args(arguments) if has_remainder else parser.parse_intermixed_args(arguments)


def _format_error(error: UserError | OSError) -> str:
    if isinstance(error, UserError):
        return str(error)
    if error.errno in _STORAGE_ERROR_CODES:
        return f"{error}. Free disk space, or write to another file system."
    if error.filename is not None:
        return f"{error}. Check the path and its permissions."
    return f"{type(error).__name__}: {error}"


def _discard_unwritable_output() -> None:
    """Redirect a broken standard stream to the null device, or the flush at exit would set the exit status to 120."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "wb") as null_device:
                os.dup2(null_device.fileno(), stream.fileno())
