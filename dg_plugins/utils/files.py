"""Atomic writes, reading of text and JSON files, and the cache directory."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import UserError

StrPath = str | os.PathLike[str]


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Write `content` to `path`, creating its parents. After an interruption, `path` has the old or the new content.

    Raises:
        UserError: The write failed.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with temporary_path.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}. Free disk space, or choose another path.") from error
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write `content` to `path` atomically, as indented JSON."""
    write_atomically(path, (json.dumps(content, indent=1) + "\n").encode())


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file without its byte order mark, or raise a `UserError` if it is not UTF-8."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet: 'CSV UTF-8').") from error


def read_json(path: Path) -> Any:
    """Return the decoded content of a JSON file, or raise a `UserError` if it is invalid."""
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore or recreate it.") from error


def check_format(path: Path, version: object, max_version: int) -> None:
    """Raise a `UserError` unless `version`, the format version of the file at `path`, is at most `max_version`."""
    if not isinstance(version, int) or version > max_version:
        raise UserError(
            f"{path} has format {version}; this release reads up to format {max_version}. Upgrade dg_plugins."
        )


def get_cached_directory(name: str, key: str, populate: Callable[[Path], None]) -> Path:
    """Return a directory in the user's cache, creating it atomically on first use.

    Args:
        name: The prefix of the directory's name.
        key: The cache key.
        populate: Writes the content to the empty directory that it receives. Called once per `name` and `key`.
    """
    default_root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "dg_plugins"
    cache_root = Path(os.environ.get("DG_PLUGINS_CACHE") or default_root).absolute()
    directory = cache_root / f"{name}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:12]}"
    if not directory.is_dir():
        from filelock import FileLock  # Deferred, since it imports asyncio.

        cache_root.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{directory}.lock"):
            if not directory.is_dir():
                temporary_directory = Path(f"{directory}.partial")
                shutil.rmtree(temporary_directory, ignore_errors=True)
                temporary_directory.mkdir()
                populate(temporary_directory)
                temporary_directory.rename(directory)
    return directory
