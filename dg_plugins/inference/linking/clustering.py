"""Agglomerative clustering of tracklets on a sparse graph, under the constraint that none overlap in time."""

import heapq

import numpy as np

from .appearance import Appearance
from .odds import Candidates, compute_log_ratios
from .timeline import Timeline


def merge_tracklets(
    appearance: Appearance, weights: np.ndarray, timeline: Timeline, candidates: Candidates
) -> np.ndarray:
    """Merge the two clusters with the highest odds of one identity, for as long as those odds exceed 1.

    The odds combine the clusters' weighted mean appearance score with the highest prior of a pair between them.

    Args:
        appearance: The features of N tracklets.
        weights: [N], each tracklet's weight in its cluster's mean.
        timeline: Their frame ranges.
        candidates: The pairs through which clusters can merge.

    Returns:
        int [N], the lowest tracklet index in each tracklet's cluster.
    """
    features, weights = appearance.features.copy(), weights.astype(float)
    members = {index: np.array([index]) for index in range(len(features))}
    versions = [0] * len(features)  # A queue entry is stale once one of its clusters has changed.
    edges: list[dict[int, int]] = [{} for _ in features]  # By neighbor, the candidate with the highest prior.
    queue: list[tuple[float, int, int, int, int]] = []

    def add_edge(first: int, second: int, candidate: int) -> None:
        if candidates.log_priors[candidate] >= candidates.log_priors[edges[first].get(second, candidate)]:
            edges[first][second] = edges[second][first] = candidate

    def enqueue_edges(cluster: int, neighbors: list[int]) -> None:
        indices = [edges[cluster][neighbor] for neighbor in neighbors]
        scores = features[neighbors] @ (features[cluster] * appearance.weights)
        log_odds = candidates.log_priors[indices] + compute_log_ratios(scores, candidates.parameters[indices])
        for position in np.flatnonzero(log_odds > 0):
            first, second = sorted((cluster, neighbors[position]))
            heapq.heappush(queue, (-log_odds[position], first, second, versions[first], versions[second]))

    for candidate, pair in enumerate(candidates.pairs):
        add_edge(int(pair[0]), int(pair[1]), candidate)
    for cluster in members:
        enqueue_edges(cluster, [neighbor for neighbor in edges[cluster] if neighbor > cluster])
    while queue:
        _, kept, merged, *entry_versions = heapq.heappop(queue)
        if entry_versions != [versions[kept], versions[merged]]:
            continue
        if timeline.compute_overlaps(members[kept], members[merged]).any():
            continue
        features[kept] = np.average(features[[kept, merged]], 0, weights[[kept, merged]])
        weights[kept] += weights[merged]
        members[kept] = np.r_[members[kept], members.pop(merged)]
        versions[kept] += 1
        versions[merged] += 1
        for neighbor, candidate in edges[merged].items():
            del edges[neighbor][merged]
            if neighbor != kept:
                add_edge(kept, neighbor, candidate)
        edges[merged].clear()
        enqueue_edges(kept, list(edges[kept]))
    labels = np.empty(len(features), int)
    for cluster, indices in members.items():
        labels[indices] = cluster
    return labels
