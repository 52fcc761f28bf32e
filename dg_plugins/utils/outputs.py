"""The check that precedes every write to a user-specified path.

A command never replaces one of its inputs, or a file that dg_plugins did not write as the same kind of output.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from ..errors import UserError, format_items
from .files import StrPath

# Returns whether dg_plugins wrote an existing, non-empty file as one kind of output. A parse error counts as False.
Recognizer = Callable[[Path], bool]


def check_output_paths(
    outputs: Mapping[Path, Recognizer], input_paths: Iterable[StrPath] = (), option: str = "-o"
) -> None:
    """Check that all `outputs` can be written without data loss. Creates nothing; call it before long-running work.

    Args:
        outputs: Every file that the command writes, with the recognizer for its kind. An empty file, as created by
            `mktemp`, is always replaceable.
        input_paths: The files that the command reads. They are compared by inode, which covers links and
            case-insensitive file systems.
        option: The flag or config key that sets the output path, for error messages.

    Raises:
        UserError: An output is an input, is an existing file that its recognizer rejects, or is not writable.
    """
    for directory in dict.fromkeys(path.parent for path in outputs):
        check_writable_directory(directory, option)
    if existing_outputs := {inode: path for path in outputs if (inode := _get_inode(path))}:
        for input_path in input_paths:
            if (inode := _get_inode(input_path)) in existing_outputs:
                raise UserError(
                    f"Cannot overwrite {existing_outputs[inode]}, which is an input of this command. "
                    f"Choose another {option}."
                )
    if foreign_paths := [path for path, recognizer in outputs.items() if not _is_replaceable(path, recognizer)]:
        raise UserError(
            "This command would overwrite files that dg_plugins did not write as this kind of output. "
            f"Move them, or choose another {option}:{format_items(foreign_paths)}"
        )


def check_writable_directory(directory: Path, option: str = "-o") -> None:
    """Raise a `UserError` that names `option` unless `directory` is writable or can be created."""
    path = directory.absolute()
    ancestor = next(parent for parent in (path, *path.parents) if os.path.lexists(parent))
    if not (ancestor.is_dir() and os.access(ancestor, os.W_OK | os.X_OK)):
        raise UserError(
            f"Cannot write to {directory}: {ancestor} is not a writable directory. Choose another {option}."
        )


def check_suffix(path: Path, suffix: str) -> None:
    """Raise a `UserError` unless the name of `path` ends in `suffix`, ignoring case."""
    if path.suffix.lower() != suffix:
        raise UserError(f"Cannot write {path}. Specify a file name that ends in {suffix}.")


def _get_inode(path: StrPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _is_replaceable(path: Path, recognizer: Recognizer) -> bool:
    if not os.path.lexists(path):
        return True
    try:
        return path.is_file() and (path.stat().st_size == 0 or recognizer(path))
    except Exception:  # Parsers raise many exception types on a file of another format.
        return False
