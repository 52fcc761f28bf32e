"""`entries.sqlite`, which lists an index's entries and shards. A change to the index is one transaction in it.

It uses a rollback journal, since a write-ahead log retains deleted rows and needs write access for reading. A reader's
transaction therefore delays a commit, so the shards that it lists are not deleted while it opens them.
"""

import contextlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...data.timestamps import TimeValue
from ...errors import UserError

DATABASE_NAME = "entries.sqlite"
_LOCK_TIMEOUT_SECONDS = 3600
_APPLICATION_ID = b"DGRI"  # Stored at offset 68 of the file.
_SCHEMA = f"""
BEGIN;
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
CREATE TABLE entries (
    id INTEGER PRIMARY KEY, path BLOB UNIQUE, digest INTEGER,
    identity TEXT, camera TEXT, tracklet TEXT, frame INTEGER, time TEXT, time_scale TEXT, time_value REAL
);
CREATE TABLE shards (
    number INTEGER PRIMARY KEY, revision BLOB, count INTEGER, is_approximate INTEGER, recall REAL, crc32 INTEGER
);
CREATE TABLE shard_rows (number INTEGER PRIMARY KEY, entry_ids BLOB);
COMMIT;
"""
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Entry(NamedTuple):
    """A row of the table `entries`, without its id. An entry that was not added from a file has no path or digest."""

    path: str | None = None
    digest: int | None = None
    identity: str | None = None
    camera: str | None = None
    tracklet: str | None = None
    frame: int | None = None
    time: str | None = None
    time_scale: str | None = None
    time_value: float | None = None


ENTRY_COLUMNS = ", ".join(Entry._fields)


@contextlib.contextmanager
def open_database(directory: Path, create: bool = False) -> Iterator[sqlite3.Connection]:
    """Connect to the database of an index. An open transaction is rolled back on exit.

    Raises:
        UserError: The database is missing or corrupt, or cannot be written.
    """
    path = directory / DATABASE_NAME
    with translate_errors(path, create), contextlib.closing(connect_database(path, create)) as connection:
        if create:
            create_tables(connection)
        yield connection


def connect_database(path: Path, create: bool = False) -> sqlite3.Connection:
    """Return a connection in autocommit mode. Threads can use it one at a time."""
    uri = f"{path.absolute().as_uri()}?mode={'rwc' if create else 'rw'}"  # `rw` also opens a read-only file.
    return sqlite3.connect(uri, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)


@contextlib.contextmanager
def translate_errors(path: Path, create: bool = False) -> Iterator[None]:
    """Raise the block's SQLite errors as a `UserError`. `create` is whether the database `path` may not exist yet."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_CODES or not (create or path.is_file()):
            raise UserError(f"{path} is missing or corrupt ({error}). Restore it, or rebuild the index.") from error
        raise UserError(
            f"Cannot access {path}: {error}. Check the free disk space and the permissions, and run the command again."
        ) from error


def create_tables(connection: sqlite3.Connection) -> None:
    """Create the schema in an empty database."""
    connection.executescript(_SCHEMA)


def is_database_file(path: Path) -> bool:
    """Return whether `path` is the database of an index."""
    with path.open("rb") as file:
        return file.read(72)[68:] == _APPLICATION_ID


def write_entries(connection: sqlite3.Connection, entries: Iterable[tuple[int, Entry]]) -> None:
    """Insert or overwrite each (id, entry). Paths are stored as bytes, since they need not be valid UTF-8."""
    connection.executemany(
        f"REPLACE INTO entries (id, {ENTRY_COLUMNS}) VALUES (?{', ?' * len(Entry._fields)})",
        ((entry_id, entry.path and os.fsencode(entry.path), *entry[1:]) for entry_id, entry in entries),
    )


def decode_entry(row: Sequence[Any]) -> Entry:
    """Return the entry for a row of `ENTRY_COLUMNS`."""
    return Entry(row[0] and os.fsdecode(row[0]), *row[1:])


def select_entries(connection: sqlite3.Connection, columns: str, entry_ids: Sequence[int]) -> sqlite3.Cursor:
    """Return the SQL expressions `columns` for each of `entry_ids` in order. They are NULL for an unknown id."""
    return connection.execute(
        f"SELECT {columns} FROM (SELECT key, value FROM json_each(?)) LEFT JOIN entries ON id = value",
        [json.dumps(entry_ids)],
    )


def count_entries(connection: sqlite3.Connection) -> int:
    """Return the number of entries."""
    return connection.execute("SELECT count(*) FROM entries").fetchone()[0]


def count_labels(connection: sqlite3.Connection) -> dict[str, int]:
    """Return the number of entries that have each label."""
    names = ("identity", "camera", "tracklet", "time")
    return dict(zip(names, connection.execute(f"SELECT count({'), count('.join(names)}) FROM entries").fetchone()))


def list_cameras(connection: sqlite3.Connection) -> list[str]:
    """Return the distinct camera labels."""
    return [camera for (camera,) in connection.execute("SELECT DISTINCT camera FROM entries WHERE camera NOTNULL")]


def iter_paths(connection: sqlite3.Connection) -> Iterator[str]:
    """Yield the path of each entry that has one."""
    return (os.fsdecode(path) for (path,) in connection.execute("SELECT path FROM entries WHERE path NOTNULL"))


def check_time_scale(connection: sqlite3.Connection, bound: TimeValue) -> None:
    """Raise a `UserError` if there are entries, but none has a time that is comparable with `bound`."""
    has_entries, is_comparable = connection.execute(
        "SELECT EXISTS (SELECT 1 FROM entries), EXISTS (SELECT 1 FROM entries WHERE time_scale = ?)", [bound.scale]
    ).fetchone()
    if is_comparable or not has_entries:
        return
    if example := connection.execute("SELECT time FROM entries WHERE time_scale NOTNULL").fetchone():
        raise UserError(
            f"The given time is a {bound.scale}, but the entries have times such as '{example[0]}'. Write it like that."
        )
    raise UserError(
        "No entry of the index has a date, a time of day or a number as its time. Run `dg-reid index` again with a CSV "
        "that has a `time` column, or with {time} in --name-pattern."
    )
