"""Finding the image files below a directory."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ...errors import UserError
from ...utils.files import StrPath
from ..images import UNSUPPORTED_SUFFIXES

_SUPPORTED_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".pjpeg", ".png", ".apng", ".bmp", ".webp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".avif"),
)
SUFFIXES = (*_SUPPORTED_SUFFIXES, *UNSUPPORTED_SUFFIXES)  # Unsupported images are reported instead of skipped.
_SYSTEM_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories of `directory` in name order, without hidden and system ones."""
    return [Path(entry.path) for entry in _list_entries(directory) if entry.is_dir()]


def iter_images(directory: StrPath, ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield every image below `directory` in name order. Symbolic links are followed, except those to `ancestors`."""
    real_path = os.path.realpath(directory)
    if real_path not in ancestors:
        for entry in _list_entries(directory):
            if entry.is_dir():
                yield from iter_images(entry.path, (*ancestors, real_path))
            elif entry.name.lower().endswith(SUFFIXES):
                yield entry.path


def find_images(inputs: Iterable[StrPath]) -> list[str]:
    """Return the files in `inputs` and the images below its directories, without duplicates.

    Raises:
        UserError: If an input does not exist, or is a directory without images.
    """
    paths: list[str] = []
    for path in map(os.path.expanduser, inputs):
        if not os.path.exists(path):
            raise UserError(f"{path} does not exist. Give image files, or directories that contain some.")
        if not (images := list(iter_images(path)) if os.path.isdir(path) else [path]):
            raise UserError(f"{path} contains no images. The supported suffixes are: {' '.join(_SUPPORTED_SUFFIXES)}")
        paths += images
    return list({os.path.abspath(path): path for path in paths}.values())


def strip_image_suffix(path: str) -> str:
    """Remove every image suffix from the end of `path`, as in `a.jpg.jpg`."""
    while path.lower().endswith(SUFFIXES):
        path = path[: path.rindex(".")]
    return path


def _list_entries(directory: StrPath) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            visible_entries = [entry for entry in entries if not entry.name.startswith(_SYSTEM_PREFIXES)]
    except OSError as error:
        raise UserError(f"Cannot list the directory {directory}: {error.strerror}.") from error
    return sorted(visible_entries, key=lambda entry: entry.name)
