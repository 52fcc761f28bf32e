"""Reading images whose labels are all optional, as `adapt`, `index` and `link` take them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import UserError
from ..records import MISSING_IDENTITIES, MISSING_MARKERS, Split, deduplicate_records, normalize_label
from .csv_table import read_table, resolve_row_path
from .directory import read_directory
from .layouts import get_relative_names, parse_cameras, parse_file_identity, select_pattern
from .patterns import NamePattern
from .scan import find_images

CROP_LIST_NAME = "crops.csv"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class Observation(NamedTuple):
    """One image, with the labels that are known. A tracklet and a frame number are scoped to camera and video."""

    path: str
    identity: str | None = None
    camera: str | None = None
    tracklet: str | None = None
    frame: int | None = None
    time: str | None = None
    video: str | None = None


def read_observations(source: Path, patterns: Sequence[str] = ()) -> list[Observation]:
    """Return each image of `source` once. No image is opened.

    Args:
        source: A CSV file, an image, or a directory. A directory with a `crops.csv` stands for that file.
        patterns: Name patterns for a directory, in which `{identity}` is optional and `{tracklet}` is allowed. Without
            one that matches, the labels are those that the layout gives unambiguously.

    Raises:
        UserError: If `source` is missing, malformed or has no images, or only some names match a pattern.
    """
    if (source / CROP_LIST_NAME).is_file():
        source /= CROP_LIST_NAME
    if source.is_file() and source.suffix.lower() in _TABLE_SUFFIXES:
        return _read_observation_table(source)
    paths, directory = find_images([source]), source if source.is_dir() else source.parent
    names = get_relative_names(directory, paths)
    name_patterns = [
        NamePattern(text, ("identity", "camera", "tracklet", "time"), required_field=None) for text in patterns
    ]
    if pattern := select_pattern(name_patterns, paths, names):
        return [Observation(path, **fields) for path, fields in zip(paths, pattern.parse_names(names))]  # type: ignore[arg-type]
    identities = _read_identities(source) if source.is_dir() else {paths[0]: parse_file_identity(names[0])}
    return [Observation(path, identities.get(path), camera) for path, camera in zip(paths, parse_cameras(names))]


def _read_identities(directory: Path) -> dict[str, str | None]:
    """Return the identities by path, or none if the layout has no unambiguous ones."""
    try:
        images = read_directory(directory, ())[0]
    except UserError:
        return {}
    return {
        record.path: record.identity
        for record in deduplicate_records(*(images if isinstance(images, Split) else [images]))
    }


def _read_observation_table(file: Path) -> list[Observation]:
    observations: dict[str, tuple[int, Observation]] = {}
    for line, row in read_table(file, ["path"], Observation._fields).rows:
        if not row.get("path"):
            raise UserError(f"{file}, line {line}: the path is empty. Fill it in, or remove the row.")
        identity, camera, tracklet, frame, time, video = (
            _parse_label(row.get(column, ""), MISSING_IDENTITIES if column == "identity" else MISSING_MARKERS)
            for column in Observation._fields[1:]
        )
        if frame is not None and not frame.isdecimal():
            raise UserError(f"{file}, line {line}: the frame is '{frame}'. Write a whole number of 0 or more.")
        path = resolve_row_path(file, row["path"])
        observation = Observation(path, identity, camera, tracklet, None if frame is None else int(frame), time, video)
        if observations.setdefault(path, (line, observation))[1] != observation:
            raise UserError(
                f"{file}: lines {observations[path][0]} and {line} label {row['path']} differently. Keep one."
            )
    return [observation for _, observation in observations.values()]


def _parse_label(cell: str, missing_markers: Sequence[str]) -> str | None:
    label = re.sub(r"^(\d+)\.0$", r"\1", normalize_label(cell))  # pandas writes integers so if a column has gaps.
    return label if label and label.lower() not in missing_markers else None
