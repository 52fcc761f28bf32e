"""Labeling the images of one split from their paths. A layout with two plausible readings is rejected."""

import os
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ...errors import UserError, format_items
from ..records import Record, normalize_label
from .patterns import NamePattern
from .scan import iter_images, strip_image_suffix

_CAMERA = r"_c(?:am(?:era)?_?)?0*(?P<camera>\d+)(?:s\d+|(?=[\W_])|$)"
_CAMERA_FIELD = re.compile(_CAMERA, re.IGNORECASE)
_STANDARD_NAME = re.compile(rf"(?P<identity>.+?){_CAMERA}", re.IGNORECASE)
_LEADING_CAMERA = re.compile(r"cam(?:era)?[_ -]?0*(?P<camera>\d+)(?:[\W_]|$)", re.IGNORECASE)
_CAMERA_DIRECTORY = re.compile(r"cam(?:era)?(?:[_ -]?0*(?P<number>\d+)|[_ -](?P<name>.+))", re.IGNORECASE)
_SESSION_FIELD = re.compile(
    r"(?<![a-z\d])(?:(?:d|(?:day|session|week|seq|clip)[_ -]?)\d+|(?:19|20)\d\d[_.-]?[01]\d[_.-]?[0-3]\d"
    r"|(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\d+|mon|tue|wed|thu|fri|sat|sun"
    r"|(?:mon|tues|wednes|thurs|fri|satur|sun)day|morning|noon|afternoon|evening|night)(?![a-z\d])",
    re.IGNORECASE,
)
_COPY_NAME = re.compile(
    r"(?:copy (?:\(\d+\) )?of )?(.+?)(?:(?: - | | \(|_)(?:copy|kopie|copie|copia)\b[ (\d)]*)*", re.I
)
_MIN_CAMERA_FRACTION = 0.1  # A smaller fraction of names with a camera is coincidence.
_MAX_GROUP_COUNT = 20  # More directories than this are unlikely to be cameras or categories.
_OPTION = "dg.data.name_patterns (--name-pattern)"


def label_images(directory: Path, patterns: Sequence[NamePattern]) -> list[Record]:
    """Return a record for each image below `directory`, from the first of `patterns` that matches or from the layout.

    Raises:
        UserError: If there are no images, or their labels are missing or ambiguous.
    """
    paths = list(iter_images(directory))
    if not paths:
        raise UserError(f"{directory} contains no images. Check the path.")
    names = get_relative_names(directory, paths)
    if pattern := select_pattern(patterns, paths, names):
        records = [Record(path, **fields) for path, fields in zip(paths, pattern.parse_names(names))]
    elif all("/" not in name for name in names):
        records = _label_flat_files(paths, names)
    else:
        records = _label_nested_files(directory, paths, [name.split("/") for name in names])
    return [record for record in records if record.identity != "-1"]  # Market-1501's label for junk images.


def get_relative_names(directory: Path, paths: Sequence[str]) -> list[str]:
    """Return the names that patterns match: `paths` below `directory`, normalized and without the image suffix."""
    prefix = os.path.join(directory, "")
    return [normalize_label(strip_image_suffix(path.removeprefix(prefix))).replace(os.sep, "/") for path in paths]


def parse_cameras(names: Sequence[str]) -> Sequence[str | None]:
    """Return each image's camera if directories such as `cam1` or the file names give one for all of `names`."""
    components = [name.split("/") for name in names]
    for depth in range(min(map(len, components)) - 1):
        if cameras := _parse_camera_directories(components, depth):
            return cameras
    cameras = [_parse_file_camera(parts[-1]) for parts in components]
    return cameras if all(cameras) else [None] * len(names)


def parse_file_identity(name: str) -> str | None:
    """Return the identity in a file name such as `0001_c2_x`, if it has that form and is not a junk image's."""
    match = _STANDARD_NAME.match(name)
    return match["identity"] if match and match["identity"] != "-1" else None


def select_pattern(patterns: Sequence[NamePattern], paths: Sequence[str], names: Sequence[str]) -> NamePattern | None:
    """Return the first of `patterns` that matches all `names`, or raise a `UserError` if one matches only some."""
    mismatches = [[path for path, name in zip(paths, names) if not pattern.is_match(name)] for pattern in patterns]
    if [] in mismatches:
        return patterns[mismatches.index([])]
    if mismatches and len(unmatched := min(mismatches, key=len)) < len(paths):
        raise UserError(f"These names do not match {_OPTION} as the others do. Rename them:{format_items(unmatched)}")
    return None


def _label_flat_files(paths: Sequence[str], names: Sequence[str]) -> list[Record]:
    matches = [_STANDARD_NAME.match(name) for name in names]
    if unmatched := [path for path, match in zip(paths, matches) if not match]:
        raise UserError(
            f"Cannot determine the identity of these images. Put each identity in a subdirectory, or set {_OPTION}, "
            f"such as '{{identity}}_{{camera}}_*':{format_items(unmatched)}"
        )
    if name := next((name for name in names if len(_CAMERA_FIELD.findall(name)) > 1), None):
        first, second, *_ = _CAMERA_FIELD.findall(name)
        raise UserError(
            f"The camera of '{name}' can be {first} or {second}. Set {_OPTION}, such as '{{identity}}_cam{{camera}}'."
        )
    records = [Record(path, **match.groupdict()) for path, match in zip(paths, matches) if match]
    _check_identity_fields({record.identity or "" for record in records})
    return records


def _check_identity_fields(identities: Collection[str]) -> None:
    """Reject names in which the text before the camera seems to include a date, a session or an image index."""
    fields = {identity: re.split("[_ ]", identity) for identity in sorted(identities)}
    common_fields = set.intersection(*map(set, fields.values()))
    readings: dict[str, str] = {}
    for identity, tokens in fields.items():
        tokens = [token for token in tokens if token not in common_fields] or tokens
        numbered_tokens = [token for token in tokens if re.search(r"\d", token)]
        if (reduced := _SESSION_FIELD.sub("", identity).strip("_ -")) in ("", identity):
            reduced = numbered_tokens[0] if len(numbered_tokens) > 1 or tokens[0].isdecimal() else identity
        if (other := readings.setdefault(reduced, identity)) != identity:
            raise UserError(
                f"The file names starting with '{other}' and '{identity}' can be two identities, or the one identity "
                f"'{reduced}'. Set {_OPTION}: '{{identity}}_c{{camera}}_*' for two, or a pattern with * or {{time}} "
                "for the other field, such as '{identity}_*_cam{camera}', for one."
            )


def _label_nested_files(directory: Path, paths: Sequence[str], components: Sequence[Sequence[str]]) -> list[Record]:
    if top_level := [path for path, names in zip(paths, components) if len(names) == 1]:
        raise UserError(
            f"These images are beside the identity directories. Move each into one:{format_items(top_level)}"
        )
    identities = [names[0] for names in components]
    outer_cameras, inner_cameras = (_parse_camera_directories(components, depth) for depth in (0, 1))
    if outer_cameras and all(len(names) == 3 for names in components):
        identities, cameras = [names[1] for names in components], outer_cameras
    elif outer_cameras:
        raise _make_layout_error(directory, components[0], "cameras", "{camera}/{identity}_*")
    elif inner_cameras:
        cameras = inner_cameras
    else:
        _check_identity_directories(directory, components)
        cameras = _parse_file_cameras(paths, [names[-1] for names in components])
    known_identities = set(identities)
    originals = {name: match[1] for name in known_identities if (match := _COPY_NAME.fullmatch(name))}
    originals = {name: original for name, original in originals.items() if original in known_identities}
    return [Record(path, originals.get(name, name), camera) for path, name, camera in zip(paths, identities, cameras)]


def _parse_camera_directories(components: Sequence[Sequence[str]], depth: int) -> Sequence[str | None]:
    """Return each image's camera if all directories at `depth` have names such as `cam1`, or else nothing."""
    matches = [_CAMERA_DIRECTORY.fullmatch(names[depth]) if len(names) > depth + 1 else None for names in components]
    return [match["number"] or match["name"] for match in matches if match] if all(matches) else []


def _check_identity_directories(directory: Path, components: Sequence[Sequence[str]]) -> None:
    """Raise a `UserError` if deeper directories or the file names can be the identities instead."""
    directory_count = len({names[0] for names in components})
    named = [(names, match["identity"]) for names in components if (match := _STANDARD_NAME.match(names[-1]))]
    image_counts = Counter(identity for _, identity in named)
    if sum(count > 1 for count in image_counts.values()) > directory_count:
        raise _make_layout_error(
            directory, named[0][0], f"groups of {len(image_counts)} identities", "{identity}_cam{camera}"
        )
    if not named and directory_count <= _MAX_GROUP_COUNT:
        prefix_counts = Counter(re.sub(r"[_ -]?[^_ -]*$", "", names[-1]) for names in components)
        prefixes = [text for text, count in prefix_counts.items() if count > 1 and not _SESSION_FIELD.search(text)]
        if len(prefixes) > 2 * directory_count:
            alternative = f"cameras or categories with {len(prefixes)} identities"
            raise _make_layout_error(directory, components[0], alternative, "{camera}/{identity}_*")
    sessions: dict[str, str] = {}
    for name, names in {names[0]: names for names in components}.items():
        if (reduced := _SESSION_FIELD.sub("", name).strip("_ -")) and sessions.setdefault(reduced, name) != name:
            raise _make_layout_error(directory, names, f"sessions of the identity '{reduced}'", "{identity}_{time}/*")
    is_confirmed = len(named) == len(components) and len(image_counts) == directory_count
    if 2 * len({names[0] for names in components if len(names) == 2}) < directory_count and not is_confirmed:
        example = next(names for names in components if len(names) > 2)
        raise _make_layout_error(directory, example, "cameras or categories", "{camera}/{identity}/*' or '{identity}/*")


def _parse_file_camera(file_name: str) -> str | None:
    match = _STANDARD_NAME.match(file_name) or _LEADING_CAMERA.match(file_name)
    return match["camera"] if match else None


def _parse_file_cameras(paths: Sequence[str], file_names: Sequence[str]) -> Sequence[str | None]:
    cameras = list(map(_parse_file_camera, file_names))
    unmatched = [path for path, camera in zip(paths, cameras) if camera is None]
    if not unmatched:
        return cameras
    if len(paths) - len(unmatched) >= _MIN_CAMERA_FRACTION * len(paths):
        raise UserError(
            f"{len(paths) - len(unmatched)} file names have a camera, but these have none. Rename them, or ignore all "
            f"cameras by setting {_OPTION} to '{{identity}}/*':{format_items(unmatched)}"
        )
    return [None] * len(paths)


def _make_layout_error(directory: Path, example: Sequence[str], alternative: str, pattern: str) -> UserError:
    identity_pattern = "/".join(["{identity}", *"*" * (len(example) - 1)])
    return UserError(
        f"The subdirectories of {directory}, as in '{'/'.join(example)}', can be identities or {alternative}. Set "
        f"{_OPTION}: '{identity_pattern}' for the first, or a pattern such as '{pattern}' for the second."
    )
