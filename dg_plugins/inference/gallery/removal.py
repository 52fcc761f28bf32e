"""Erasing entries from every file of an index. This needs neither the model nor the images."""

import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...data.timestamps import TimeValue
from ...errors import UserError
from ...utils.files import StrPath
from .database import check_time_scale, count_entries, open_database
from .labels import Labels, Time, list_labels, list_paths, parse_bound
from .manifest import read_manifest
from .writer import lock_index, open_transaction, upgrade_index


class RemovalCriteria(NamedTuple):
    """The conditions that an entry must all meet to be removed. Within a sequence, any value meets the condition.

    Attributes:
        identities: Identity labels.
        paths: Image files, or directories that contain them.
        cameras: Camera labels.
        tracklets: Tracklet labels, of `cameras` or else of entries without a camera.
        after: The earliest time, inclusive.
        before: The latest time, exclusive.
        missing: Whether the entry's image file must no longer exist.
    """

    identities: Sequence[str] = ()
    paths: Sequence[str] = ()
    cameras: Sequence[str] = ()
    tracklets: Sequence[str] = ()
    after: TimeValue | None = None
    before: TimeValue | None = None
    missing: bool = False


class RemovalResult(NamedTuple):
    """The outcome of `remove_entries`. The entries in `incomparable_count` were kept for lack of a comparable time."""

    removed_count: int
    remaining_count: int
    incomparable_count: int


def build_criteria(
    identity: Labels,
    path: StrPath | Iterable[StrPath] | None,
    camera: Labels,
    tracklet: Labels,
    after: Time | None,
    before: Time | None,
    missing: bool,
) -> RemovalCriteria:
    """Return the criteria for the arguments of `Gallery.remove`, or raise a `UserError` if one is empty or invalid."""
    return RemovalCriteria(
        list_labels("identity", identity),
        list_paths(path),
        list_labels("camera", camera),
        list_labels("tracklet", tracklet),
        parse_bound(after),
        parse_bound(before),
        missing,
    )


def remove_entries(directory: Path, criteria: RemovalCriteria) -> RemovalResult:
    """Erase the embeddings and labels of the entries that meet `criteria`, and any bytes of earlier removals.

    Raises:
        UserError: `criteria` is empty or cannot apply to the entries, or the index is corrupt or cannot be written.
    """
    if not any(criteria):
        raise UserError(
            "Specify what to remove: --identity, --path, --camera, --tracklet, --after, --before or --missing."
        )
    read_manifest(directory)
    with lock_index(directory):
        upgrade_index(directory)
        with open_transaction(directory) as writer:
            entry_ids, incomparable_count = _select_entry_ids(writer.connection, criteria)
            writer.delete_entries(entry_ids)
        with open_database(directory) as connection:
            # secure_delete misses the copies of rows that page splits left behind, so the file is rebuilt.
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY; VACUUM")
            return RemovalResult(len(entry_ids), count_entries(connection), incomparable_count)


def _select_entry_ids(connection: sqlite3.Connection, criteria: RemovalCriteria) -> tuple[list[int], int]:
    """Return the ids that meet `criteria`, and the number of entries that are excluded only by their time scale."""
    bounds = [bound for bound in (criteria.after, criteria.before) if bound]
    for bound in bounds:
        check_time_scale(connection, bound)
    conditions: list[str] = ["camera ISNULL" if criteria.tracklets and not criteria.cameras else "1"]
    parameters: list[Any] = []
    for column, labels in zip(
        ("identity", "camera", "tracklet"), (criteria.identities, criteria.cameras, criteria.tracklets)
    ):
        if labels:
            conditions.append(f"{column} IN (SELECT value FROM json_each(?))")
            parameters.append(json.dumps(list(labels)))
    rows = connection.execute(
        f"SELECT id, path, time_scale, time_value FROM entries WHERE {' AND '.join(conditions)}", parameters
    ).fetchall()
    if criteria.paths:
        paths = {
            os.fsencode(resolve(os.path.expanduser(path)))
            for path in criteria.paths
            for resolve in (os.path.abspath, os.path.realpath)
        }
        prefixes = tuple(os.path.join(path, b"") for path in paths if not os.path.isfile(path))
        rows = [row for row in rows if row[1] and (row[1] in paths or row[1].startswith(prefixes))]
    if criteria.missing:
        rows = [row for row in rows if row[1] and _is_missing(row[1])]
        if not any(criteria._replace(missing=False)):
            _check_storage_is_mounted(connection, [row[1] for row in rows])
    comparable_rows = [row for row in rows if all(row[2] == bound.scale for bound in bounds)]
    entry_ids = [
        entry_id
        for entry_id, _, _, time in comparable_rows
        if not (criteria.after and time < criteria.after.value)
        and not (criteria.before and time >= criteria.before.value)
    ]
    return entry_ids, len(rows) - len(comparable_rows)


def _is_missing(path: bytes) -> bool:
    """Return whether `path` does not exist. Unlike in `os.path.exists`, a denied permission raises."""
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    return False


def _check_storage_is_mounted(connection: sqlite3.Connection, missing_paths: Sequence[bytes]) -> None:
    """Raise a `UserError` if the directory of every image is missing, as after moving or unmounting all of them."""
    directories = set(map(os.path.dirname, missing_paths))
    (file_count,) = connection.execute("SELECT count(path) FROM entries").fetchone()
    if directories and len(missing_paths) == file_count and all(map(_is_missing, directories)):
        common_directory = os.fsdecode(os.path.commonpath(list(directories)))
        raise UserError(
            f"All {file_count} images of the index are missing, along with their directories, so nothing was removed. "
            f"Mount or restore them. To remove them all, add: --path {common_directory}"
        )
