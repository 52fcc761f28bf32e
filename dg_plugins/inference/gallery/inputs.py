"""The images or embeddings that `Gallery.add` and `Gallery.search` take, with their labels."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...data.audit import compute_digests
from ...data.readers.observations import Observation, read_observations
from ...data.timestamps import parse_time_values
from ...errors import UserError
from ..embedder import Embedder
from .database import Entry
from .labels import format_label, is_scalar

_LABEL_NAMES = tuple(name for name in Observation._fields[1:] if name in Entry._fields)


class Inputs(NamedTuple):
    """Paths, images or embeddings in `items`, and the labels of each in `entries`, with paths as they were given."""

    items: Sequence[Any] | np.ndarray
    entries: list[Entry]

    def embed_items(self, indices: Sequence[int], load_embedder: Callable[[], Embedder]) -> np.ndarray:
        """Return the embeddings of the items at `indices`. `load_embedder` is called only if they are images."""
        if isinstance(self.items, np.ndarray):
            return self.items if len(indices) == len(self.items) else self.items[list(indices)]
        return load_embedder()([self.items[index] for index in indices])


def read_inputs(images: Any, width: int, labels: Mapping[str, Any], name_patterns: Sequence[str] = ()) -> Inputs:
    """List `images` and their labels. No image is opened.

    Args:
        images: As in `Gallery.add`.
        width: The embedding dimension D.
        labels: By name, one value for all images or one value for each. They override those of files.
        name_patterns: As in `read_observations`.

    Raises:
        UserError: A path or an embedding is invalid, or `labels` has the wrong number of values.
    """
    is_single = is_scalar(images) or getattr(images, "ndim", 0) in (1, 2, 3)
    items: Any = images if _is_embedding(images) else [images] if is_single else list(images)
    if _is_embedding(items) or (items and all(map(_is_embedding, items))):
        items = _normalize_embeddings(items, width)
        entries = [Entry()] * len(items)
    else:
        items, entries = _expand_sources(items, name_patterns)
    columns = {name: _broadcast_label(name, value, len(entries)) for name, value in labels.items() if value is not None}
    entries = [
        entry._replace(**{name: column[index] for name, column in columns.items()})  # type: ignore[arg-type]
        for index, entry in enumerate(entries)
    ]
    return Inputs(items, entries)


def build_entries(inputs: Inputs, time_format: str = "") -> list[Entry]:
    """Return the entries to store, with absolute paths, digests and parsed times.

    Raises:
        UserError: An image or a time is invalid, or an entry has neither a path nor a label.
    """
    times = parse_time_values(dict.fromkeys(entry.time for entry in inputs.entries if entry.time), time_format)
    digests, entries = compute_digests(entry.path for entry in inputs.entries if entry.path), []
    for entry in inputs.entries:
        if entry.path:
            entry = entry._replace(path=os.path.abspath(entry.path), digest=digests[entry.path])
        if entry.time and (time := times[entry.time]):
            entry = entry._replace(time_scale=time.scale, time_value=time.value)
        if not (entry.path or entry.identity or entry.camera or entry.tracklet or entry.time_scale):
            raise UserError(
                "An entry without a file or a label could never be removed. Pass its identity, camera or time."
            )
        entries.append(entry)
    return entries


def _is_embedding(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind == "f" and item.ndim in (1, 2)


def _normalize_embeddings(items: Any, width: int) -> np.ndarray:
    for shape in {items.shape} if isinstance(items, np.ndarray) else {item.shape for item in items}:
        if shape[-1] != width:
            raise UserError(
                f"A float array of shape {shape} is not an embedding of this index's model, which has {width} "
                f"dimensions. Pass [N, {width}] embeddings, or uint8 images."
            )
    embeddings = np.array(items if isinstance(items, np.ndarray) else np.vstack(items), np.float32, order="C", ndmin=2)
    norms = np.sqrt(np.einsum("ij,ij->i", embeddings, embeddings))
    if len(invalid_rows := np.flatnonzero(~np.isfinite(norms) | (norms == 0))):
        raise UserError(f"The embedding in row {invalid_rows[0]} is zero or not finite. Discard that row.")
    embeddings /= norms[:, None]
    return embeddings


def _expand_sources(sources: Sequence[Any], name_patterns: Sequence[str]) -> tuple[list[Any], list[Entry]]:
    """Replace each path with its images, each once. Labels from several sources are combined."""
    items: dict[object, tuple[Any, Entry]] = {}
    for index, source in enumerate(sources):
        if not isinstance(source, str | os.PathLike):
            items[index] = source, Entry()
            continue
        if not os.fspath(source):
            raise UserError("A path is empty. Specify an image file, a directory or a CSV file.")
        for path, *values in read_observations(Path(source).expanduser(), name_patterns):
            labels = {
                name: value if name == "frame" else format_label(value)
                for name, value in zip(_LABEL_NAMES, values)
                if value is not None
            }
            path = f"./{path}" if os.fspath(source).startswith("./") and not os.path.isabs(path) else path  # As typed.
            path, entry = items.get(key := os.path.abspath(path), (path, Entry(path)))
            items[key] = path, entry._replace(**labels)  # type: ignore[arg-type]
    return [item for item, _ in items.values()], [entry for _, entry in items.values()]


def _broadcast_label(name: str, value: Any, count: int) -> Sequence[str | int | None]:
    labels = [format_label(value)] * count if is_scalar(value) else list(map(format_label, value))
    if len(labels) != count:
        raise UserError(
            f"{name} has {len(labels)} values for {count} distinct images. Pass one value, or one for each."
        )
    if name != "frame":
        return labels
    if invalid_labels := [label for label in labels if label and not label.isdecimal()]:
        raise UserError(f"frame is '{invalid_labels[0]}'. Pass a whole number of 0 or more.")
    return [None if label is None else int(label) for label in labels]
