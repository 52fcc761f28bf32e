"""Atomic changes to an index.

A writer holds the directory's lock, writes new shard files, commits one transaction that lists them, and then deletes
the files that are no longer listed. Whatever an interrupted writer leaves is unlisted, so the next one deletes it.
"""

import contextlib
import itertools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from filelock import FileLock

from ...utils.files import write_json
from . import format1, shards, vector_search
from .database import DATABASE_NAME, Entry, open_database, write_entries
from .manifest import INDEX_FORMAT, MANIFEST_NAME, Manifest, read_manifest
from .shards import Shard
from .vector_search import FaissIndex

_MAX_MERGED_BYTES = 2**27  # Of embeddings, which bounds the time that a small addition spends on merging.


class IndexWriter:
    """The operations within one transaction on the index in `directory`."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self.directory, self.connection = directory, connection

    def append_entries(self, entries: Sequence[Entry], embeddings: np.ndarray, approximate: bool) -> None:
        """Store new `entries` in one shard. It absorbs small exact shards, so that their number stays logarithmic."""
        (first_id,) = self.connection.execute("SELECT coalesce(max(id), 0) + 1 FROM entries").fetchone()
        write_entries(self.connection, enumerate(entries, first_id))
        id_blocks, embedding_blocks, recall = [first_id + np.arange(len(entries))], [embeddings], 1.0
        row_count, max_row_count = len(entries), _MAX_MERGED_BYTES // embeddings[0].nbytes
        for shard in sorted(shards.list_shards(self.connection), key=lambda shard: shard.row_count):
            if not shard.is_approximate and shard.row_count <= min(2 * row_count, max_row_count):
                id_blocks.append(shards.read_entry_ids(self.connection, shard))
                embedding_blocks.append(vector_search.decode_embeddings(self._read_index(shard)))
                row_count, recall = row_count + shard.row_count, min(recall, shard.recall)
                shards.delete_shard(self.connection, shard)
        if len(embedding_blocks) > 1:
            embeddings = np.concatenate(embedding_blocks)
        index, measured_recall = vector_search.build_index(embeddings, approximate)
        self.add_shard(index, np.concatenate(id_blocks), min(recall, measured_recall))

    def update_entries(self, entries: dict[int, Entry]) -> None:
        """Overwrite the labels of `entries`, by id."""
        write_entries(self.connection, entries.items())
        for shard, _, _ in self._find_rows(list(entries)):
            self.connection.execute("UPDATE shards SET revision = randomblob(8) WHERE number = ?", [shard.number])

    def delete_entries(self, entry_ids: Sequence[int]) -> None:
        """Delete entries, and replace each shard that has any of them with one that has none."""
        self.connection.executemany("DELETE FROM entries WHERE id = ?", zip(entry_ids))
        for shard, shard_ids, is_deleted in self._find_rows(entry_ids):
            shards.delete_shard(self.connection, shard)
            if not is_deleted.all():
                index, recall = vector_search.filter_rows(self._read_index(shard), ~is_deleted)
                self.add_shard(index, shard_ids[~is_deleted], min(recall, shard.recall))

    def add_shard(self, index: FaissIndex, entry_ids: np.ndarray, recall: float) -> None:
        """Write `index` under a number that no shard or file has, and list it."""
        (first_number,) = self.connection.execute("SELECT coalesce(max(number), 0) + 1 FROM shards").fetchone()
        for number in itertools.count(first_number):
            if not os.path.lexists(path := shards.get_shard_path(self.directory, number)):
                shards.insert_shard(self.connection, number, index, entry_ids, recall, shards.write_index(path, index))
                return

    def _find_rows(self, entry_ids: Sequence[int]) -> Iterator[tuple[Shard, np.ndarray, np.ndarray]]:
        """Yield each shard that has any of `entry_ids`, its ids, and the mask of those rows."""
        ids = np.array(entry_ids, np.int64)
        for shard in shards.list_shards(self.connection) if len(ids) else ():
            shard_ids = shards.read_entry_ids(self.connection, shard)
            if (mask := np.isin(shard_ids, ids)).any():
                yield shard, shard_ids, mask

    def _read_index(self, shard: Shard) -> FaissIndex:
        return shards.read_index(shards.get_shard_path(self.directory, shard.number), shard.crc32)


def lock_index(directory: Path) -> FileLock:
    """Return the lock that a writer holds."""
    return FileLock(directory / ".lock")


@contextlib.contextmanager
def open_transaction(directory: Path, create: bool = False) -> Iterator[IndexWriter]:
    """Commit the block's operations together, or none if it raises. The caller holds `lock_index`.

    Args:
        directory: The index.
        create: Whether to start from an empty database. It takes effect once the caller writes a manifest.
    """
    if create:
        for name in (f"{DATABASE_NAME}-journal", DATABASE_NAME):
            (directory / name).unlink(missing_ok=True)
    try:
        with open_database(directory, create) as connection:
            # Without spilling, readers are blocked only during the commit.
            connection.executescript("PRAGMA secure_delete = ON; PRAGMA cache_spill = OFF; BEGIN IMMEDIATE")
            yield IndexWriter(directory, connection)
            _sync_directory(directory)
            connection.execute("COMMIT")
    finally:
        if not create:
            delete_unlisted_files(directory)


def delete_unlisted_files(directory: Path) -> None:
    """Delete replaced shards, and the shards and temporary files of interrupted writers. Users' files are kept."""
    _sync_directory(directory)
    with open_database(directory) as connection:
        listed_paths = {shards.get_shard_path(directory, shard.number) for shard in shards.list_shards(connection)}
    for path in set(directory.glob(shards.SHARD_PATTERN)) - listed_paths:
        if path.is_file() and is_own_shard_file(path):
            path.unlink()
    for path in directory.glob(f".{shards.SHARD_PATTERN}.partial"):
        path.unlink()


def is_own_shard_file(path: Path) -> bool:
    """Return whether `path` is a file of a shard, of either format."""
    return format1.is_entry_file(path) if path.suffix == ".json" else shards.is_shard_file(path)


def upgrade_index(directory: Path) -> Manifest:
    """Migrate the index if it has format 1, and return its manifest. The caller holds `lock_index`."""
    manifest = read_manifest(directory)
    if manifest["format_version"] < INDEX_FORMAT:
        with open_transaction(directory, create=True) as writer:
            for index, entry_ids, old_recall in format1.import_entries(directory, manifest, writer.connection):
                manifest["model"]["width"] = index.d
                if (is_current := entry_ids != format1.OBSOLETE_ID).any():
                    embeddings = vector_search.decode_embeddings(index)[is_current]
                    new_index, recall = vector_search.build_index(embeddings, vector_search.is_approximate(index))
                    writer.add_shard(new_index, entry_ids[is_current], min(recall, old_recall))
        del manifest["parts"]
        manifest["format_version"] = INDEX_FORMAT
        write_json(directory / MANIFEST_NAME, manifest)
    delete_unlisted_files(directory)
    return manifest


def _sync_directory(directory: Path) -> None:
    """Make earlier renames durable, so that a power failure cannot undo them and keep a later commit or deletion."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
