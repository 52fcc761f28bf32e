"""Shards: immutable faiss files, each with a row in the database that lists the entry id of every embedding."""

import mmap
import os
import sqlite3
import zlib
from pathlib import Path
from typing import NamedTuple

import faiss
import numpy as np

from ...errors import UserError
from ...utils.files import write_atomically
from .vector_search import FaissIndex, is_approximate

SHARD_PATTERN = "part-[0-9]*"
_SIGNATURES = (b"IxFI", b"IwSq")  # Of a serialized IndexFlatIP and IndexIVFScalarQuantizer.
_ID_DTYPE = "<i8"


class Shard(NamedTuple):
    """A row of the table `shards`.

    Attributes:
        number: The number in the file name.
        revision: Random bytes that change with the labels of the shard's entries. Readers cache by it.
        row_count: The number of embeddings.
        is_approximate: Whether the file is an IVF index.
        recall: The measured recall of the 10 nearest neighbors.
        crc32: The file's checksum.
    """

    number: int
    revision: bytes
    row_count: int
    is_approximate: bool
    recall: float
    crc32: int


def get_shard_path(directory: Path, number: int) -> Path:
    """Return the path of a shard's file."""
    return directory / f"part-{number:05d}.faiss"


def list_shards(connection: sqlite3.Connection) -> list[Shard]:
    """Return the shards of an index."""
    return list(map(Shard._make, connection.execute("SELECT * FROM shards")))


def read_entry_ids(connection: sqlite3.Connection, shard: Shard) -> np.ndarray:
    """Return the entry id of each row of `shard`."""
    (content,) = connection.execute("SELECT entry_ids FROM shard_rows WHERE number = ?", [shard.number]).fetchone()
    return np.frombuffer(content, _ID_DTYPE)


def insert_shard(
    connection: sqlite3.Connection, number: int, index: FaissIndex, entry_ids: np.ndarray, recall: float, crc32: int
) -> Shard:
    """List a shard in the database, and return it."""
    shard = Shard(number, os.urandom(8), index.ntotal, is_approximate(index), recall, crc32)
    connection.execute("INSERT INTO shards VALUES (?, ?, ?, ?, ?, ?)", shard)
    connection.execute("INSERT INTO shard_rows VALUES (?, ?)", [number, entry_ids.astype(_ID_DTYPE).tobytes()])
    return shard


def delete_shard(connection: sqlite3.Connection, shard: Shard) -> None:
    """Remove `shard` from the database. Its file remains."""
    for table in ("shards", "shard_rows"):
        connection.execute(f"DELETE FROM {table} WHERE number = ?", [shard.number])


def write_index(path: Path, index: FaissIndex) -> int:
    """Write `index` atomically, and return the file's checksum."""
    content = memoryview(faiss.serialize_index(index))
    write_atomically(path, content)
    return zlib.crc32(content)


def map_file(path: Path, crc32: int) -> mmap.mmap:
    """Map `path` into memory, or raise a `UserError` unless it has the checksum `crc32`."""
    if path.is_file() and path.stat().st_size:
        with path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if zlib.crc32(content) == crc32:
            return content
    raise UserError(f"{path} is missing or corrupt. Restore it, or rebuild the index.")


def read_index(path: Path, crc32: int) -> FaissIndex:
    """Return the read-only index in `path`. It is memory-mapped, so processes share it. Raises as `map_file` does."""
    content = np.frombuffer(map_file(path, crc32), np.uint8)
    index = faiss.read_index(faiss.ZeroCopyIOReader(faiss.swig_ptr(content), content.size))
    index.referenced_objects = [content]
    return index


def is_shard_file(path: Path) -> bool:
    """Return whether `path` has the name and the signature of a shard's file."""
    with path.open("rb") as file:
        return path.suffix == ".faiss" and file.read(4) in _SIGNATURES
