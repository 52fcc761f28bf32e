"""An `.npz` file of embeddings, used in place of the model that computed them."""

import filecmp
import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import UserError, format_items

_FORMAT_ADVICE = (
    "Write it with `dg-reid embed`, or with numpy.savez(file, embeddings=float_array_N_by_D, paths=list_of_N_strings)."
)


class StoredEmbeddings:
    """An embedding function that looks images up by path.

    A stored path denotes the file that it names from the working directory. A relative one also denotes every image
    whose path ends with it, so it can start at the data root, and the longest such path applies.

    Args:
        path: A file with the arrays `embeddings` [N, D] and `paths` [N], and optionally `trained_on`.

    Attributes:
        trained_on: The digests of the model's training images, if the file records them.

    Raises:
        UserError: The file is missing or malformed.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._embeddings, stored_paths, self.trained_on = _read_arrays(path)
        self._rows_by_real_path: dict[str, list[int]] = defaultdict(list)
        self._rows_by_suffix: dict[tuple[str, ...], list[int]] = defaultdict(list)
        self._images_by_row: dict[int, str] = {}
        self._example_path = stored_paths[0]
        for row, stored_path in enumerate(stored_paths):
            self._rows_by_real_path[os.path.realpath(stored_path)].append(row)
            self._rows_by_suffix[_split_path(stored_path)].append(row)

    def __call__(self, image_paths: Sequence[str]) -> np.ndarray:
        """Return the embeddings [N, D] of `image_paths`, or raise a `UserError` if one is absent or ambiguous."""
        rows = [self._find_row(image_path) for image_path in image_paths]
        if missing := [image_path for image_path, row in zip(image_paths, rows) if row is None]:
            raise UserError(
                f"{self.path} has no embedding for {len(missing)} of {len(image_paths)} test images. Embed all of "
                "them, and store paths that are valid on this machine or relative to the data root (its first path is "
                f"'{self._example_path}'):{format_items(missing, 3)}"
            )
        return self._embeddings[np.array(rows)]

    def _find_row(self, image_path: str) -> int | None:
        parts = _split_path(image_path)
        suffixes = (parts[start:] for start in range(len(parts)))
        rows = self._rows_by_real_path.get(os.path.realpath(image_path)) or next(
            filter(None, map(self._rows_by_suffix.get, suffixes)), None
        )
        if not rows:
            return None
        first, *others = self._embeddings[rows]
        has_equal_rows = all(np.linalg.norm(other - first) <= 1e-3 * np.linalg.norm(first) for other in others)
        first_image = self._images_by_row.setdefault(rows[0], image_path)
        if not has_equal_rows or (first_image != image_path and not filecmp.cmp(first_image, image_path, False)):
            raise UserError(
                f"The path of {image_path} in {self.path} is ambiguous: it has several embeddings, or also denotes "
                "another image. Store each image once, with its path relative to the data root."
            )
        return rows[0]


def _read_arrays(path: Path) -> tuple[np.ndarray, list[str], list[int]]:
    if not path.is_file():
        raise UserError(f"There is no embeddings file {path}. {_FORMAT_ADVICE}")
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            embeddings, paths, trained_on = arrays["embeddings"], arrays["paths"], arrays.get("trained_on", np.empty(0))
    except Exception as error:  # Corrupt files raise many exception types.
        raise UserError(
            f"{path} is corrupt, lacks the array `embeddings` or `paths`, or holds Python objects, which are not safe "
            f"to load. {_FORMAT_ADVICE}"
        ) from error
    has_valid_types = embeddings.dtype.kind in "fiu" and paths.dtype.kind in "US"
    if not (has_valid_types and embeddings.ndim == 2 and embeddings.size and paths.shape == embeddings.shape[:1]):
        raise UserError(
            f"{path} has `embeddings` of {embeddings.dtype} {list(embeddings.shape)} and `paths` of {paths.dtype} "
            f"{list(paths.shape)}. {_FORMAT_ADVICE}"
        )
    return embeddings.astype(np.float32, copy=False), list(map(os.fsdecode, paths.tolist())), trained_on.tolist()


def _split_path(path: str) -> tuple[str, ...]:
    """Return the components of `path`, without leading `..`. An absolute path starts with an empty component."""
    normalized = os.path.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))
    return tuple(part for part in normalized.split(os.sep) if part != "..")
