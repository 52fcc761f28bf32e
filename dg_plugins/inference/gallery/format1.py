"""Reading format 1, in which the manifest lists the shards and a JSON file beside each lists its paths and digests."""

import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...utils.files import read_json
from .database import Entry, write_entries
from .manifest import Manifest
from .shards import get_shard_path, map_file, read_index
from .vector_search import FaissIndex

OBSOLETE_ID = -1  # Of the row of an image that was modified and added again.


def import_entries(
    directory: Path, manifest: Manifest, connection: sqlite3.Connection
) -> Iterator[tuple[FaissIndex, np.ndarray, float]]:
    """Write the entries to the empty database `connection`, and yield each shard's index, entry ids and recall."""
    paths = [get_shard_path(directory, part["number"]) for part in manifest["parts"]]
    rows = [
        row
        for path, part in zip(paths, manifest["parts"])
        for row in json.loads(map_file(path.with_suffix(".json"), part["crc32"]["json"])[:])
    ]
    current_ids = list({path: entry_id for entry_id, (path, _) in enumerate(rows)}.values())
    write_entries(connection, ((entry_id, Entry(*rows[entry_id])) for entry_id in current_ids))
    entry_ids = np.full(len(rows), OBSOLETE_ID)
    entry_ids[current_ids] = current_ids
    shard_ids = np.split(entry_ids, np.cumsum([part["count"] for part in manifest["parts"]]))
    for path, part, ids in zip(paths, manifest["parts"], shard_ids):
        yield read_index(path, part["crc32"]["faiss"]), ids, part["recall"]


def is_entry_file(path: Path) -> bool:
    """Return whether `path` is the JSON file of a shard."""
    try:
        return {(os.path.isabs(image_path), type(digest)) for image_path, digest in read_json(path)} == {(True, int)}
    except (ValueError, TypeError):
        return False
