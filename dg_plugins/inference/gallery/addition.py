"""Creating an index, and adding entries to it."""

import copy
import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ...errors import UserError
from ...utils.files import read_json, write_json
from ...utils.outputs import Recognizer, check_output_paths
from ..model_file import list_model_paths
from . import shards
from .database import DATABASE_NAME, ENTRY_COLUMNS, Entry, decode_entry, is_database_file
from .manifest import (
    MANIFEST_NAME,
    MODEL_COPY_STEM,
    build_manifest,
    check_model,
    get_model_path,
    is_manifest,
    read_manifest,
    record_origin,
)
from .writer import delete_unlisted_files, is_own_shard_file, lock_index, open_transaction, upgrade_index

if TYPE_CHECKING:
    from ..embedder import Embedder

_OWN_FILE_PREFIXES = (".", "part-", f"{MODEL_COPY_STEM}.", DATABASE_NAME)
_MAX_SHARD_BYTES = 2**31  # Of embeddings, which bounds the memory use of a writer.


class AdditionResult(NamedTuple):
    """The number of entries that were embedded and stored, and of those of which only the labels changed."""

    added_count: int
    relabeled_count: int


def check_destination(directory: Path, embedder: "Embedder") -> None:
    """Raise a `UserError` unless `directory` is `embedder`'s index, is new or empty, or has an interrupted creation."""
    manifest_path = directory / MANIFEST_NAME
    check_output_paths({manifest_path: lambda path: is_manifest(read_json(path))})
    paths = list(directory.iterdir()) if directory.exists() else []  # Listed once: another process may be creating it.
    if manifest_path in paths:
        check_model(directory, read_manifest(directory), embedder.fingerprint, embedder.path)
    else:
        _check_leftover_files(directory, paths, embedder)


def add_entries(
    directory: Path,
    entries: Sequence[Entry],
    embed: Callable[[list[int]], np.ndarray],
    embedder: "Embedder | None" = None,
    approximate: bool = False,
) -> AdditionResult:
    """Add `entries` in one transaction.

    An entry with the path and digest of a stored one only updates the labels that it has. One with the same path and
    another digest replaces the stored one.

    Args:
        directory: An index or, with `embedder`, a new or empty directory.
        entries: Entries with distinct paths, or without paths.
        embed: Returns the embeddings, float32 [N, D], for N indices into `entries`.
        embedder: The model, which creates the index if there is none. Its path is recorded.
        approximate: Whether large shards are approximate. The setting persists for later additions.

    Raises:
        UserError: `directory` has other content or another model's index, or cannot be written.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with lock_index(directory):
        if embedder:
            check_destination(directory, embedder)
        new_model = None if (directory / MANIFEST_NAME).exists() else embedder
        manifest = build_manifest(new_model) if new_model else upgrade_index(directory)
        stored_manifest = copy.deepcopy(manifest)
        manifest["approximate"] |= approximate
        if embedder:
            record_origin(directory, manifest, embedder.path)
        with open_transaction(directory, create=new_model is not None) as writer:
            new_indices, relabeled_entries, replaced_ids = _compare_entries(writer.connection, entries)
            writer.update_entries(relabeled_entries)
            writer.delete_entries(replaced_ids)
            shard_size = _MAX_SHARD_BYTES // (4 * manifest["model"]["width"])
            for offset in range(0, len(new_indices), shard_size):
                indices = new_indices[offset : offset + shard_size]
                writer.append_entries([entries[index] for index in indices], embed(indices), manifest["approximate"])
            if not new_model and manifest != stored_manifest:
                write_json(directory / MANIFEST_NAME, manifest)
        if new_model:
            delete_unlisted_files(directory)
            new_model.get_model_file().write_copy(get_model_path(directory, manifest))
            write_json(directory / MANIFEST_NAME, manifest)
    return AdditionResult(len(new_indices), len(relabeled_entries))


def _compare_entries(
    connection: sqlite3.Connection, entries: Sequence[Entry]
) -> tuple[list[int], dict[int, Entry], list[int]]:
    """Return the indices of the `entries` to embed, the relabeled entries by id, and the ids of replaced entries."""
    new_indices, relabeled_entries = [], {}
    replaced_ids: list[int] = []
    for index, entry in enumerate(entries):
        query = f"SELECT id, {ENTRY_COLUMNS} FROM entries WHERE path = ?"
        row = entry.path and connection.execute(query, [os.fsencode(entry.path)]).fetchone()
        if not row or (stored := decode_entry(row[1:])).digest != entry.digest:
            new_indices.append(index)
            replaced_ids += row[:1] if row else []
            continue
        merged = Entry._make(old if new is None else new for old, new in zip(stored, entry))
        if entry.time is not None:
            merged = merged._replace(time_scale=entry.time_scale, time_value=entry.time_value)
        if merged != stored:
            relabeled_entries[row[0]] = merged
    return new_indices, relabeled_entries, replaced_ids


def _check_leftover_files(directory: Path, paths: Sequence[Path], embedder: "Embedder") -> None:
    if any(not path.name.startswith(_OWN_FILE_PREFIXES) for path in paths):
        raise UserError(f"{directory} is not an index, and is not empty. Set -o to a new or empty directory.")
    # The model is copied after the database is written, so a copy without a database is not from a creation.
    model_file, database_path = embedder.get_model_file(), directory / DATABASE_NAME
    recognizers: dict[Path, Recognizer] = dict.fromkeys(
        list_model_paths(get_model_path(directory, build_manifest(embedder))),
        lambda path: database_path.exists() or path.read_bytes() in (model_file.content, model_file.weights),
    )
    recognizers |= dict.fromkeys(directory.glob(shards.SHARD_PATTERN), is_own_shard_file)
    check_output_paths(recognizers | {database_path: is_database_file}, list_model_paths(embedder.path))
