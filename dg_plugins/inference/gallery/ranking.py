"""The nearest entries of a snapshot, filtered by camera and time, and optionally grouped by identity."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ...data.timestamps import TimeValue
from .database import ENTRY_COLUMNS, Entry, check_time_scale, decode_entry, select_entries
from .reader import LoadedShard, Snapshot
from .vector_search import search_index

# An entry's group is its identity, or else its tracklet, or else itself.
_GROUP = "coalesce('i' || identity, iif(tracklet NOTNULL, json_array(camera, tracklet), id))"
_CANDIDATES_PER_GROUP = 50


class EntryFilter(NamedTuple):
    """The conditions that a searched entry meets. None is no condition. `after` is inclusive, and `before` is not."""

    cameras: Collection[str] | None = None
    excluded_cameras: Collection[str] = ()
    after: TimeValue | None = None
    before: TimeValue | None = None


class Ranking(NamedTuple):
    """The result for one query.

    Attributes:
        matches: (entry, similarity) pairs, in descending order of similarity.
        candidate_count: The number of entries that passed the filter.
    """

    matches: list[tuple[Entry, float]]
    candidate_count: int


def rank_entries(
    snapshot: Snapshot, queries: np.ndarray, top_k: int, entry_filter: EntryFilter, group_by_identity: bool = False
) -> list[Ranking]:
    """Return the `top_k` nearest entries to each of `queries`, float32 [Q, D], by inner product.

    With `group_by_identity`, only the nearest entry of each identity counts.

    Raises:
        UserError: A shard is corrupt, or a time in `entry_filter` is not comparable with any entry's.
    """
    for bound in filter(None, (entry_filter.after, entry_filter.before)):
        check_time_scale(snapshot.connection, bound)
    candidates: list[list[tuple[float, int]]] = [[] for _ in queries]
    candidate_count = 0
    for shard in snapshot.shards.values():
        mask = _compute_mask(snapshot, shard, entry_filter)
        candidate_count += len(shard.entry_ids) if mask is None else int(np.count_nonzero(mask))
        if group_by_identity:
            results = _search_groups(shard, queries, top_k, mask, shard.load_codes(snapshot.connection, _GROUP)[0])
        else:
            results = list(zip(*search_index(shard.load_index(), queries, top_k, mask)))
        for query_candidates, (similarities, rows) in zip(candidates, results):
            query_candidates += zip((-similarities.clip(-1, 1)).tolist(), shard.entry_ids[rows].tolist())
    return [
        Ranking(_merge_candidates(snapshot, sorted(items), top_k, group_by_identity), candidate_count)
        for items in candidates
    ]


def _compute_mask(snapshot: Snapshot, shard: LoadedShard, entry_filter: EntryFilter) -> np.ndarray | None:
    """Return the rows of `shard` that pass `entry_filter`, or None for all."""
    cameras, excluded_cameras, after, before = entry_filter
    masks = [] if shard.mask is None else [shard.mask]
    if cameras is not None or excluded_cameras:
        row_codes, codes = shard.load_codes(snapshot.connection, "camera")
        is_allowed = [(cameras is None or camera in cameras) and camera not in excluded_cameras for camera in codes]
        masks.append(np.take(is_allowed, row_codes))
    for bound, compare in ((after, np.greater_equal), (before, np.less)):
        if bound:
            times = shard.load_numbers(snapshot.connection, f"iif(time_scale = '{bound.scale}', time_value, NULL)")
            masks.append(compare(times, bound.value))
    return np.logical_and.reduce(masks) if masks else None


def _search_groups(
    shard: LoadedShard, queries: np.ndarray, top_k: int, mask: np.ndarray | None, groups: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return per query the similarities and rows of the nearest entry in each of the `top_k` nearest `groups`."""
    results, limit = [], _CANDIDATES_PER_GROUP * top_k
    for query, similarities, rows in zip(queries, *search_index(shard.load_index(), queries, limit, mask)):
        has_more = len(rows) == limit
        while has_more and len(np.unique(groups[rows])) < top_k:  # Large groups filled the list, so skip them.
            remaining = ~np.isin(groups, groups[rows]) & (True if mask is None else mask)
            (more_similarities,), (more_rows,) = search_index(shard.load_index(), query[None], limit, remaining)
            similarities, rows = np.concatenate([similarities, more_similarities]), np.concatenate([rows, more_rows])
            has_more = len(more_rows) == limit
        first_indices = np.sort(np.unique(groups[rows], return_index=True)[1])[:top_k]
        results.append((similarities[first_indices], rows[first_indices]))
    return results


def _merge_candidates(
    snapshot: Snapshot, candidates: Sequence[tuple[float, int]], top_k: int, group_by_identity: bool
) -> list[tuple[Entry, float]]:
    """Return the first `top_k` of sorted (negated similarity, entry id) pairs, with one per group if requested."""
    entry_ids = [entry_id for _, entry_id in candidates[: None if group_by_identity else top_k]]
    rows = select_entries(snapshot.connection, f"{_GROUP if group_by_identity else 'id'}, {ENTRY_COLUMNS}", entry_ids)
    matches: dict[object, tuple[Entry, float]] = {}
    for (group, *columns), (negated_similarity, _) in zip(rows, candidates):
        matches.setdefault(group, (decode_entry(columns), -negated_similarity))
    return list(matches.values())[:top_k]
