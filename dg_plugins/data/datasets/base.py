"""Shared code of the benchmark loaders: directory discovery under the data root, and label parsing."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...config import Config
from ...errors import UserError, format_items
from ...registry import DATASET_REGISTRY
from ...utils.files import read_text
from ..readers.scan import iter_images, list_subdirectories
from ..records import Dataset, Record

Reader = Callable[[Path, Config], Dataset]
TRIAL_COUNT = 10
_MAX_SEARCH_DEPTH = 3

BENCHMARKS: dict[str, "Benchmark"] = {}


@dataclass(frozen=True)
class Benchmark:
    """A public data set. Calling it with a config loads it from `data.root`."""

    name: str
    read: Reader  # Receives the directory that matches one of `layouts`.
    directory: str  # The conventional path relative to the data root.
    layouts: Sequence[str]  # Each lists, separated by spaces, the paths that the directory must contain.
    home: str
    prefixes: tuple[str, ...] = ()  # Other prefixes of the top directory name, in lowercase alphanumerics.
    published: Mapping[str, int] = field(default_factory=dict)  # The published image count of each subset.
    url: str = ""  # Set only if the authors offer a public download.

    def find_directory(self, root: Path) -> Path | None:
        """Search `root` breadth-first for a directory that matches one of `layouts`."""
        prefixes = (_normalize_name(self.directory.split("/")[0]), *self.prefixes)
        children = list_subdirectories(root) if root.is_dir() else []
        candidates = [path for path in children if _normalize_name(path.name).startswith(prefixes)]
        # Only Market-1501 may be a root of any name, since DukeMTMC-reID has the same layout.
        if _normalize_name(root.name).startswith(prefixes) or (self.name == "market1501" and self._has_layout(root)):
            candidates.append(root)
        for _ in range(_MAX_SEARCH_DEPTH):
            if matches := [path for path in candidates if self._has_layout(path)]:
                return matches[0]
            candidates = [child for path in candidates for child in list_subdirectories(path)]
        return None

    def __call__(self, cfg: Config) -> Dataset:
        root = get_data_root(cfg)
        if (directory := self.find_directory(root)) is None:
            raise UserError(self.format_missing_message(root))
        return self.read(directory, cfg)

    def format_missing_message(self, root: Path) -> str:
        """Return the accepted layouts and the home page."""
        tree = "".join(f"\n        {name}" for name in self.layouts[0].split())
        alternatives = "".join(f"\n      or containing: {', '.join(layout.split())}" for layout in self.layouts[1:])
        fetch_command = f"\n    Or run: dg-reid fetch {self.name} --root {root}" if self.url else ""
        expected = f"{root / self.directory}/{tree}{alternatives}"
        return f"{self.name} is missing. Expected:\n    {expected}\n    Get it: {self.home}{fetch_command}"

    def _has_layout(self, directory: Path) -> bool:
        return any(all((directory / name).exists() for name in layout.split()) for layout in self.layouts)


def register_benchmark(name: str, **metadata: Any) -> Callable[[Reader], Reader]:
    """Return a decorator that registers a reader as `name`. `metadata` sets the other fields of `Benchmark`."""

    def register_reader(read: Reader) -> Reader:
        BENCHMARKS[name] = DATASET_REGISTRY.register(name)(Benchmark(name, read, **metadata))
        return read

    return register_reader


def get_data_root(cfg: Config) -> Path:
    """Return `data.root` as an absolute path."""
    return Path(os.path.abspath(os.path.expanduser(cfg.data.root)))


def read_named_images(directory: Path, pattern: str) -> list[Record]:
    """Label the images under `directory` with the named groups of `pattern`, matched at the start of each file name.

    Raises:
        UserError: There are no images, or a file name does not match.
    """
    regex = re.compile(pattern)
    matches = {path: regex.match(os.path.basename(path)) for path in iter_images(directory)}
    if not matches:
        raise UserError(f"{directory} contains no images. Extract the data set again.")
    if unmatched := [path for path, match in matches.items() if not match]:
        raise UserError(f"These files do not follow the data set's naming scheme. Move them:{format_items(unmatched)}")
    return [Record(path, **match.groupdict()) for path, match in matches.items() if match]


def read_image_list(file: Path) -> Iterator[list[str]]:
    """Yield `[image, identity]` for each non-empty line of `file`."""
    for line_number, line in enumerate(read_text(file).splitlines(), 1):
        if len(fields := line.split()) == 2:
            yield fields
        elif fields:
            raise UserError(
                f"{file}, line {line_number}: expected an image and an identity. Restore the data set's original list."
            )


def read_mat(file: Path) -> dict[str, Any]:
    """Return the variables of a MATLAB file."""
    from scipy.io import loadmat  # Deferred, since it is slow to import.

    try:
        return loadmat(str(file))
    except Exception as error:  # SciPy raises many exception types on corrupt files.
        raise UserError(f"Cannot read {file}: {error}. Download it again.") from error


def get_cache_key(file: Path) -> str:
    """Return a key that changes with the file's path, size or modification time."""
    return f"{file} {file.stat().st_size} {file.stat().st_mtime_ns}"


def _normalize_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())
