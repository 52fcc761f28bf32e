"""Choosing how many lists an IVF index probes, and measuring the recall that new queries get.

A stored embedding is too easy a query: its nearest neighbors are adjacent video frames, all in its own list. A real
query is another sighting or another subject, whose neighbors are spread over many lists. So each embedding of a sample
is searched as if the lists nearest to it, which hold its own tracklet, were not in the index. Other images of its
subject can remain in other lists, so the probed lists must also cover the neighbors that rank after those.
"""

from typing import Any

import numpy as np

_QUERY_COUNT, _NEIGHBOR_COUNT = 400, 10
_QUERY_BATCH_SIZE = 50
_MIN_HELD_OUT_LISTS, _MIN_HELD_OUT_ROWS = 3, 500
_MIN_SKIPPED_ROWS = 30  # Or a tenth of a list. These nearest rows may be the query's own subject.
_MIN_PROBE_COUNT = 16  # For tracklets that are longer than the held-out lists.
_TARGET_COVERAGE = 0.98  # Of the neighbors by the probed lists. Rounding to 8 bits lowers the recall further.


def tune_probe_count(index: Any, embeddings: np.ndarray, assignments: np.ndarray) -> float:
    """Set `index.nprobe`, and return a conservative estimate of the recall of the 10 nearest neighbors.

    Args:
        index: An IVF index of `embeddings`.
        embeddings: float32 [N, D], with N in the thousands or more.
        assignments: int64 [N], the list of each row.
    """
    queries = embeddings[np.random.default_rng(0).choice(len(embeddings), _QUERY_COUNT, replace=False)]
    centroid_similarities, list_numbers = index.quantizer.search(queries, index.nlist)
    held_out_count = max(_MIN_HELD_OUT_LISTS, round(_MIN_HELD_OUT_ROWS * index.nlist / len(embeddings)))
    held_out_count = min(held_out_count, index.nlist // 4)  # Duplicate embeddings can leave few lists.
    list_ranks = list_numbers.argsort(1) - held_out_count
    skipped_count = max(_MIN_SKIPPED_ROWS, len(embeddings) // (10 * index.nlist))
    nearest_rows = _find_nearest_rows(queries, embeddings, list_ranks < 0, assignments, skipped_count + _NEIGHBOR_COUNT)
    expected_rows, distant_rows = nearest_rows[:, :_NEIGHBOR_COUNT], nearest_rows[:, skipped_count:]
    distant_ranks = np.take_along_axis(list_ranks, assignments[distant_rows], 1)
    required_count = int(np.quantile(distant_ranks, _TARGET_COVERAGE)) + 1
    index.nprobe = min(max(required_count, _MIN_PROBE_COUNT), index.nlist - held_out_count)
    probed = slice(held_out_count, held_out_count + index.nprobe)
    retrieved_rows = index.search_preassigned(
        queries, _NEIGHBOR_COUNT, list_numbers[:, probed], centroid_similarities[:, probed]
    )[1]
    recall = (expected_rows[:, :, None] == retrieved_rows[:, None]).any(2).mean()
    return float(recall * (distant_ranks < index.nprobe).mean())


def _find_nearest_rows(
    queries: np.ndarray, embeddings: np.ndarray, is_held_out: np.ndarray, assignments: np.ndarray, count: int
) -> np.ndarray:
    """Return each query's `count` nearest rows in order, outside its lists in `is_held_out`, bool [Q, lists]."""
    blocks = []
    for offset in range(0, len(queries), _QUERY_BATCH_SIZE):
        batch = slice(offset, offset + _QUERY_BATCH_SIZE)
        distances = np.where(is_held_out[batch][:, assignments], np.inf, -queries[batch] @ embeddings.T)
        rows = distances.argpartition(count)[:, :count]
        blocks.append(np.take_along_axis(rows, np.take_along_axis(distances, rows, 1).argsort(), 1))
    return np.concatenate(blocks)
