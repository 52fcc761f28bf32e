"""faiss inner-product indexes over L2-normalized embeddings: exact, or approximate with a measured recall.

An embedding's faiss id is its row. An approximate index is an IVF index with an 8-bit code for each component of
the difference between an embedding and its list's centroid.
"""

import math
from collections.abc import Iterable
from typing import Any

import faiss
import numpy as np
from faiss.contrib import ivf_tools

from .recall import tune_probe_count

MIN_APPROXIMATE_COUNT = 10_000  # Exact search of fewer embeddings takes about a millisecond.
_TRAINING_POINTS_PER_LIST, _TRAINING_ITERATIONS = 50, 10
_RANGE_STEP_COUNT, _CODE_STEP_COUNT = 32, 255

FaissIndex = Any


def build_index(embeddings: np.ndarray, approximate: bool) -> tuple[FaissIndex, float]:
    """Return an index of `embeddings`, float32 [N, D], and its recall of the 10 nearest neighbors.

    The index is exact unless `approximate` is set and N is at least `MIN_APPROXIMATE_COUNT`.
    """
    if approximate and len(embeddings) >= MIN_APPROXIMATE_COUNT:
        return _build_ivf_index(embeddings)
    index = faiss.IndexFlatIP(embeddings.shape[1])
    index.add(embeddings)
    return index, 1.0


def filter_rows(index: FaissIndex, is_kept: np.ndarray) -> tuple[FaissIndex, float]:
    """Return an index of only the rows in the mask `is_kept`, and its recall relative to their stored embeddings.

    An approximate index is clustered again, since a centroid can be the mean of one removed identity.
    """
    embeddings = decode_embeddings(index)[is_kept]
    if not is_approximate(index) or len(embeddings) < MIN_APPROXIMATE_COUNT:
        return build_index(embeddings, approximate=False)
    return _build_ivf_index(embeddings, faiss.vector_to_array(index.sq.trained).reshape(2, -1))


def decode_embeddings(index: FaissIndex) -> np.ndarray:
    """Return the stored embeddings, float32 [N, D]."""
    return index.reconstruct_n(0, index.ntotal)


def is_approximate(index: FaissIndex) -> bool:
    """Return whether `index` is an IVF index."""
    return isinstance(index, faiss.IndexIVF)


def search_index(
    index: FaissIndex, queries: np.ndarray, top_k: int, mask: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the similarities and rows, each [Q, K], of the nearest embeddings to each of `queries`.

    Args:
        index: The index.
        queries: float32 [Q, D].
        top_k: K, unless there are fewer candidates.
        mask: bool [N], the candidate rows. By default, all.
    """
    candidate_count = index.ntotal if mask is None else np.count_nonzero(mask)
    if not (top_k := min(top_k, int(candidate_count))):
        return np.empty((len(queries), 0), np.float32), np.empty((len(queries), 0), np.int64)
    parameters = faiss.SearchParametersIVF() if is_approximate(index) else faiss.SearchParameters()
    if mask is not None:
        bitmap = np.packbits(mask, bitorder="little")
        parameters.sel = selector = faiss.IDSelectorBitmap(len(bitmap), faiss.swig_ptr(bitmap))  # noqa: F841
    if is_approximate(index):  # As many candidates are compared as without a mask, which preserves the recall.
        parameters.nprobe = min(index.nlist, math.ceil(index.nprobe * index.ntotal / candidate_count))
    similarities, rows = index.search(queries, top_k, params=parameters)
    if is_approximate(index) and (is_incomplete := rows[:, -1] < 0).any():  # The probed lists had too few candidates.
        parameters.nprobe = index.nlist
        similarities[is_incomplete], rows[is_incomplete] = index.search(
            queries[is_incomplete], top_k, params=parameters
        )
    return similarities, rows


def _build_ivf_index(embeddings: np.ndarray, ranges: np.ndarray | None = None) -> tuple[FaissIndex, float]:
    """Build and tune an approximate index. `ranges` is an earlier result of `_fit_ranges`."""
    count, dimension = embeddings.shape
    options = {"niter": _TRAINING_ITERATIONS, "max_points_per_centroid": _TRAINING_POINTS_PER_LIST}
    kmeans = faiss.Kmeans(dimension, round(math.sqrt(count)), spherical=True, **options)
    kmeans.train(embeddings)
    list_numbers, assignments = np.unique(kmeans.assign(embeddings)[1], return_inverse=True)
    centroids = kmeans.centroids[list_numbers]
    if ranges is None:
        list_rows = np.split(assignments.argsort(), np.bincount(assignments).cumsum()[:-1])
        ranges = _fit_ranges(embeddings[rows] - centroid for rows, centroid in zip(list_rows, centroids))
    # With centroids on the codes' grid, decoded embeddings are encoded again without further rounding.
    code_steps = ranges[1] / _CODE_STEP_COUNT
    quantizer, _ = build_index((centroids / code_steps).round() * code_steps, approximate=False)
    index = faiss.IndexIVFScalarQuantizer(
        quantizer, dimension, len(centroids), faiss.ScalarQuantizer.QT_8bit, faiss.METRIC_INNER_PRODUCT
    )
    faiss.copy_array_to_vector(ranges.ravel(), index.sq.trained)
    index.is_trained = True
    ivf_tools.add_preassigned(index, embeddings, assignments)
    return index, tune_probe_count(index, embeddings, assignments)


def _fit_ranges(residual_blocks: Iterable[np.ndarray]) -> np.ndarray:
    """Return each component's minimum and width. They are rounded outward, so they retain no embedding's values."""
    extremes = np.concatenate([(block.min(0), block.max(0)) for block in residual_blocks])
    step = max(float(np.ptp(extremes, 0).mean()) / _RANGE_STEP_COUNT, 1e-6)
    low, high = np.floor(extremes.min(0) / step) - 1, np.ceil(extremes.max(0) / step) + 1
    return np.stack([low, high - low]) * step
