"""Consistent snapshots of an index that other processes change. Reading never writes to the index."""

import contextlib
import functools
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import UserError
from . import format1, shards
from .database import DATABASE_NAME, connect_database, create_tables, select_entries, translate_errors
from .manifest import INDEX_FORMAT, MANIFEST_NAME, Manifest, read_manifest
from .shards import Shard
from .vector_search import FaissIndex


class LoadedShard:
    """One revision of a shard. Its file and its entries' labels are loaded on first use.

    Attributes:
        entry_ids: int64 [N], the entry of each row.
        mask: bool [N], the rows that have an entry, or None if all do.
    """

    def __init__(self, entry_ids: np.ndarray, load_index: Callable[[], FaissIndex]) -> None:
        self.entry_ids, self.load_index = entry_ids, functools.cache(load_index)
        self.mask = entry_ids != format1.OBSOLETE_ID if format1.OBSOLETE_ID in entry_ids else None
        self._columns: dict[str, Any] = {}

    def load_codes(self, connection: sqlite3.Connection, expression: str) -> tuple[np.ndarray, dict[Any, int]]:
        """Return an integer code for each row's value of an SQL `expression`, and the code of each value."""
        if expression not in self._columns:
            codes: dict[Any, int] = {}
            rows = select_entries(connection, expression, self.entry_ids.tolist())
            row_codes = np.fromiter((codes.setdefault(value, len(codes)) for (value,) in rows), np.int32)
            self._columns[expression] = row_codes, codes
        return self._columns[expression]

    def load_numbers(self, connection: sqlite3.Connection, expression: str) -> np.ndarray:
        """Return each row's value of a numeric SQL `expression`, with NaN for NULL."""
        if expression not in self._columns:
            rows = select_entries(connection, expression, self.entry_ids.tolist())
            self._columns[expression] = np.array([value for (value,) in rows], float)
        return self._columns[expression]


class Snapshot(NamedTuple):
    """The state of an index within one read transaction."""

    manifest: Manifest
    connection: sqlite3.Connection
    shards: dict[Shard, LoadedShard]

    @property
    def recall(self) -> float:
        """The recall of the 10 nearest neighbors, as measured when each shard was built. 1 for an exact index."""
        missed_count = sum((1 - shard.recall) * shard.row_count for shard in self.shards)
        return 1 - missed_count / max(1, sum(shard.row_count for shard in self.shards))


class IndexReader:
    """Opens snapshots of the index in `directory`. Shards stay loaded while they are unchanged. It is thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._manifest_path, self._database_path = directory / MANIFEST_NAME, directory / DATABASE_NAME
        self._connection: sqlite3.Connection | None = None
        self._connection_key: object = None
        self._close_connection: Callable[[], object] = lambda: None
        self._lock = threading.RLock()
        self._manifest_status: object = None
        self._manifest: Manifest = {}
        self._format1_snapshot: Snapshot | None = None
        self._shards: dict[Shard, LoadedShard] = {}

    @contextlib.contextmanager
    def open_snapshot(self) -> Iterator[Snapshot]:
        """Yield the latest committed state. A writer's commit waits for the end of the block.

        Raises:
            UserError: The directory is not an index, has a later format, or is corrupt.
        """
        with self._lock:
            self._refresh_manifest()
            if self._format1_snapshot:
                yield self._format1_snapshot
                return
            with translate_errors(self._database_path), self._refresh_connection() as connection:
                connection.execute("BEGIN")
                self._shards = {
                    shard: self._shards.get(shard) or self._load_shard(connection, shard)
                    for shard in shards.list_shards(connection)
                }
                yield Snapshot(self._manifest, connection, self._shards)

    def _refresh_connection(self) -> sqlite3.Connection:
        """Return the last connection, or a new one after a fork or any change to the file, such as its replacement."""
        key = os.getpid(), _stat_file(self._database_path)
        if self._connection is None or key != self._connection_key:
            self._close_connection()
            self._connection = None
            self._connection, self._connection_key = connect_database(self._database_path), key
            self._close_connection = weakref.finalize(self, self._connection.close)
        return self._connection

    def _load_shard(self, connection: sqlite3.Connection, shard: Shard) -> LoadedShard:
        path = shards.get_shard_path(self.directory, shard.number)
        return LoadedShard(shards.read_entry_ids(connection, shard), lambda: shards.read_index(path, shard.crc32))

    def _refresh_manifest(self) -> None:
        status = _stat_file(self._manifest_path)
        if status and status == self._manifest_status:
            return
        manifest = read_manifest(self.directory)
        try:
            snapshot = self._load_format1(manifest) if manifest["format_version"] < INDEX_FORMAT else None
        except (UserError, FileNotFoundError):
            if _stat_file(self._manifest_path) == status:
                raise
            return self._refresh_manifest()  # A concurrent migration deleted the shards.
        self._manifest, self._manifest_status, self._format1_snapshot = manifest, status, snapshot

    def _load_format1(self, manifest: Manifest) -> Snapshot:
        """Return a snapshot whose database is in memory."""
        create_tables(connection := sqlite3.connect(":memory:", check_same_thread=False))
        weakref.finalize(self, connection.close)
        loaded_shards = {}
        for number, (index, ids, recall) in enumerate(format1.import_entries(self.directory, manifest, connection)):
            manifest["model"]["width"] = index.d
            shard = shards.insert_shard(connection, number, index, ids, recall, crc32=0)
            loaded_shards[shard] = LoadedShard(ids, lambda index=index: index)  # type: ignore[misc]
        return Snapshot(manifest, connection, loaded_shards)


def _stat_file(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
