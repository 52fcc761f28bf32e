"""The ranks of each query's true matches, from blocks of similarities on any device.

The gallery is never argsorted: each match's rank is derived from the number of negatives whose similarity is at least
as high. A tie therefore counts against the model.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..utils.progress import track_progress

_SORT_ENTRIES = 2**24  # `torch.sort` allocates about 10 times the size of its input on CUDA.

# From a query's index and the gallery indices [K] of its identity to a mask [K] of its true matches.
MatchFilter = Callable[[int, np.ndarray], np.ndarray]


def compute_match_ranks(
    blocks: Iterable[tuple[int, Tensor]], query_ids: np.ndarray, gallery_ids: np.ndarray, filter_matches: MatchFilter
) -> dict[int, np.ndarray]:
    """Return the ascending 1-based ranks of the true matches, by query index. `blocks` is modified in place."""
    identity_order = np.argsort(gallery_ids, kind="stable")
    starts, stops = (np.searchsorted(gallery_ids[identity_order], query_ids, side) for side in ("left", "right"))
    ranks = {}
    for first_index, block in track_progress(blocks, "Scoring"):
        query_indices = range(first_index, first_index + len(block))
        positives = [identity_order[starts[index] : stops[index]] for index in query_indices]
        offsets = np.concatenate([row * block.shape[1] + columns for row, columns in enumerate(positives)])
        entries = torch.from_numpy(offsets).to(block.device)
        similarities = np.split(block.take(entries).cpu().numpy(), np.cumsum([len(row) for row in positives[:-1]]))
        block.view(-1).index_fill_(0, entries, -torch.inf)
        thresholds = [
            np.sort(values[filter_matches(index, columns)])
            for index, columns, values in zip(query_indices, positives, similarities)
        ]
        count_entries = _count_with_numpy if block.is_cpu else _count_with_torch
        for index, negative_counts in zip(query_indices, count_entries(block, thresholds)):
            ranks[index] = negative_counts[::-1] + np.arange(1, len(negative_counts) + 1)
    return ranks


def _count_with_torch(block: Tensor, thresholds: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Return, for each row of `block`, the number of entries at or above each of the row's ascending `thresholds`."""
    counts: list[np.ndarray] = []
    for rows in block.split(max(1, _SORT_ENTRIES // block.shape[1])):
        row_thresholds = thresholds[len(counts) : len(counts) + len(rows)]
        padded = pad_sequence([torch.from_numpy(values) for values in row_thresholds], batch_first=True)
        lower_counts = torch.searchsorted(rows.sort().values, padded.to(block.device)).cpu().numpy()
        counts += [block.shape[1] - row[: len(values)] for row, values in zip(lower_counts, row_thresholds)]
    return counts


def _count_with_numpy(block: Tensor, thresholds: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The CPU kernel of `_count_with_torch`: NumPy sorts in place and with SIMD instructions, unlike `torch.sort`."""

    def count_row(row: np.ndarray, values: np.ndarray) -> np.ndarray:
        if not len(values):
            return np.empty(0, int)
        is_higher = row >= values[0]
        candidates = row[is_higher] if np.count_nonzero(is_higher) < len(row) // 8 else row
        candidates.sort()
        return len(candidates) - candidates.searchsorted(values)

    def count_rows(start: int) -> list[np.ndarray]:
        return list(map(count_row, block.numpy()[start : start + step], thresholds[start : start + step]))

    step = -(-len(block) // torch.get_num_threads())
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return [counts for rows in pool.map(count_rows, range(0, len(block), step)) for counts in rows]
