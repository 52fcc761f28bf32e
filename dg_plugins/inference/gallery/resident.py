"""`Gallery`, the Python interface to an index."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.audit import compute_digests
from ...errors import UserError
from ...utils.files import StrPath
from ..calibration_file import Calibration
from ..embedder import Embedder
from ..loading import load
from .addition import add_entries, check_destination
from .database import count_entries
from .inputs import build_entries, read_inputs
from .labels import Labels, Time, list_labels, parse_bound
from .manifest import MANIFEST_NAME, Manifest, check_model, find_calibration, get_model_path, read_manifest
from .ranking import EntryFilter, Ranking, rank_entries
from .reader import IndexReader, Snapshot
from .removal import build_criteria, remove_entries
from .results import SearchResult, build_result, group_tracklets


class Gallery:
    """An index directory that stays loaded. Each call sees all changes that any process has completed before it.

    It can be shared between threads. `len(gallery)` is the number of entries.

    Args:
        directory: An index, as `dg-reid index` writes it.
        model: A model file, or an embedder from `load`. It creates an empty index if there is none. By default, the
            index's copy of its model is loaded when an image is first embedded.
        device: The device on which a model is loaded.
        calibration: A calibration file. True finds one as `dg-reid search` does, and False gives no verdicts.
        approximate: As `dg-reid index --approximate`, for additions.

    Raises:
        UserError: `directory` is not an index, is corrupt, or was built with another model than `model`.
    """

    def __init__(
        self,
        directory: StrPath,
        model: StrPath | Embedder | None = None,
        *,
        device: str = "cpu",
        calibration: StrPath | Calibration | bool = True,
        approximate: bool = False,
    ) -> None:
        self.directory = Path(directory).expanduser().absolute()
        self._embedder = model if model is None or isinstance(model, Embedder) else load(model, device)
        self._device, self._approximate = device, approximate
        if self._embedder and not (self.directory / MANIFEST_NAME).exists():
            check_destination(self.directory, self._embedder)
            add_entries(self.directory, [], np.asarray, self._embedder, approximate)
        self._reader = IndexReader(self.directory)
        with self._reader.open_snapshot() as snapshot:
            self._manifest = snapshot.manifest
        if self._embedder:
            check_model(self.directory, self._manifest, self._embedder.fingerprint, self._embedder.path)
        if not isinstance(calibration, bool | Calibration):
            calibration = find_calibration(self.directory, self._manifest, Path(calibration).expanduser())[0] or False
        self._calibration = calibration
        self._found_calibration: tuple[Manifest, Calibration | None] | None = None

    def __len__(self) -> int:
        with self._open_snapshot() as snapshot:
            return count_entries(snapshot.connection)

    def add(
        self,
        images: Any,
        *,
        identity: Labels = None,
        camera: Labels = None,
        tracklet: Labels = None,
        frame: int | Iterable[int] | None = None,
        time: Time | Iterable[Time] | None = None,
        name_patterns: Sequence[str] = (),
    ) -> int:
        """Add entries in one transaction, as `dg-reid index` does, and return how many were added.

        Args:
            images: One or more image files, directories, CSV files, PIL images or uint8 RGB arrays. Or the
                embeddings of the index's model, as a float array [N, D].
            identity, camera, tracklet, frame, time: One value for all images, or one for each. They override the
                labels of a CSV or of file names. A time is a datetime, a number or text.
            name_patterns: The formats of labels in file names, such as "{camera}/{tracklet}_*".

        Raises:
            UserError: An image or a label is invalid, or the index cannot be written. Nothing was added.
        """
        labels = {"identity": identity, "camera": camera, "tracklet": tracklet, "frame": frame, "time": time}
        inputs = read_inputs(images, self._manifest["model"]["width"], labels, name_patterns)

        def embed(indices: list[int]) -> np.ndarray:
            self._check_manifest(read_manifest(self.directory))
            return inputs.embed_items(indices, self.load_embedder)

        return add_entries(self.directory, build_entries(inputs), embed, approximate=self._approximate).added_count

    def search(
        self,
        images: Any,
        top_k: int = 5,
        *,
        group_by_identity: bool = False,
        as_tracklet: bool = False,
        camera: Labels = None,
        exclude_camera: Labels = None,
        other_cameras: bool = False,
        query_camera: Labels = None,
        after: Time | None = None,
        before: Time | None = None,
        name_patterns: Sequence[str] = (),
    ) -> list[SearchResult]:
        """Return one dict per query, as `dg-reid search --json` prints it.

        Args:
            images: The queries, in any form that `add` takes.
            top_k: The maximum number of matches per query.
            group_by_identity: Whether to return only the nearest entry of each identity.
            as_tracklet: Whether the images of one tracklet, and all images without a tracklet label, are one query.
            camera, exclude_camera: The cameras to search, and those to skip.
            other_cameras: Whether to skip each query's own camera.
            query_camera: The camera of all images or of each. By default, that of a CSV or of the file names.
            after, before: The range of times to search. `before` is exclusive. "30d" and "12h" count back from now.
            name_patterns: As in `add`.

        Raises:
            UserError: An argument is invalid, or the index is corrupt.
        """
        if not isinstance(top_k, int | np.integer) or top_k < 1:
            raise UserError(f"top_k is {top_k!r}. Pass an integer of 1 or more.")
        excluded_cameras = list_labels("exclude_camera", exclude_camera)
        entry_filter = EntryFilter(list_labels("camera", camera) or None, (), parse_bound(after), parse_bound(before))
        calibration = self._find_calibration()
        inputs = read_inputs(images, self._manifest["model"]["width"], {"camera": query_camera}, name_patterns)
        if other_cameras and (unlabeled := [entry for entry in inputs.entries if entry.camera is None]):
            raise UserError(
                f"The camera of {unlabeled[0].path or 'a query'} is unknown, so it cannot be excluded. Set "
                "query_camera (--query-camera), or pass a CSV with a `camera` column."
            )
        if paths := [entry.path for entry in inputs.entries if entry.path]:
            compute_digests(paths)  # Rejects unreadable files early.
        embeddings = inputs.embed_items(range(len(inputs.entries)), self.load_embedder)
        groups = group_tracklets(inputs.entries) if as_tracklet else [[index] for index in range(len(embeddings))]
        if as_tracklet and groups:
            # A tracklet's mean is not normalized: its inner product is then the mean similarity of its images.
            embeddings = np.stack([embeddings[group].mean(0) for group in groups])
        queries = [[inputs.entries[index] for index in group] for group in groups]
        # One search serves all queries that exclude the same cameras.
        batches: dict[frozenset[Any], list[int]] = {}
        for index, entries in enumerate(queries):
            own_cameras = [entry.camera for entry in entries if other_cameras]
            batches.setdefault(frozenset([*excluded_cameras, *own_cameras]), []).append(index)
        rankings: dict[int, Ranking] = {}
        with self._open_snapshot() as snapshot:
            for cameras, indices in batches.items():
                batch_filter = entry_filter._replace(excluded_cameras=cameras)
                batch_rankings = rank_entries(snapshot, embeddings[indices], top_k, batch_filter, group_by_identity)
                rankings.update(zip(indices, batch_rankings))
        return [build_result(entries, rankings[index], calibration) for index, entries in enumerate(queries)]

    def remove(
        self,
        *,
        identity: Labels = None,
        path: StrPath | Iterable[StrPath] | None = None,
        camera: Labels = None,
        tracklet: Labels = None,
        after: Time | None = None,
        before: Time | None = None,
        missing: bool = False,
    ) -> int:
        """Erase the entries that meet all given conditions, as `dg-reid remove` does, and return how many there were.

        Raises:
            UserError: No condition is given, one is invalid, or the index cannot be written.
        """
        criteria = build_criteria(identity, path, camera, tracklet, after, before, missing)
        removed_count = remove_entries(self.directory, criteria).removed_count
        with self._open_snapshot():  # Unmaps the deleted files.
            return removed_count

    def load_embedder(self) -> Embedder:
        """Return the index's model, which is loaded once."""
        if self._embedder is None:
            model, path = self._manifest["model"], get_model_path(self.directory, self._manifest)
            embedder = load(path, self._device, model["name"], tuple(model["size"]))
            if embedder.fingerprint != model["fingerprint"]:
                raise UserError(f"{path} was replaced by another model. Restore it, or rebuild the index.")
            self._embedder = embedder
        return self._embedder

    def _find_calibration(self) -> Calibration | None:
        """Return the calibration. The lookup is repeated when the manifest changes."""
        if self._calibration is not True:
            return self._calibration or None
        if self._found_calibration is None or self._found_calibration[0] is not self._manifest:
            self._found_calibration = self._manifest, find_calibration(self.directory, self._manifest)[0]
        return self._found_calibration[1]

    @contextlib.contextmanager
    def _open_snapshot(self) -> Iterator[Snapshot]:
        with self._reader.open_snapshot() as snapshot:
            self._check_manifest(snapshot.manifest)
            self._manifest = snapshot.manifest
            yield snapshot

    def _check_manifest(self, manifest: Manifest) -> None:
        if manifest["model"]["fingerprint"] != self._manifest["model"]["fingerprint"]:
            raise UserError(f"{self.directory} was rebuilt with another model. Open it again with Gallery().")
