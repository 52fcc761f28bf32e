"""Pseudo-labels from a neighbor graph, and the grouping of images by tracklet."""

import numpy as np
from scipy import sparse

from .neighbors import Graph

OUTLIER = -1
_MIN_COUNT_FRACTION = 0.85


def find_clusters(graph: Graph, tracklets: np.ndarray, max_eps: float = 0.5, min_samples: int = 4) -> np.ndarray:
    """Return the result of `cluster_graph` for the largest radius up to `max_eps` at which few clusters have merged.

    Merging is detected by the cluster count, which falls far below its maximum over the radii.
    """
    radii = max_eps * np.array([1, 0.9, 0.8, 0.6, 0.4])
    candidates = [cluster_graph(graph, tracklets, eps, min_samples) for eps in radii]
    counts = np.array([labels.max() + 1 for labels in candidates])
    return candidates[np.argmax(counts >= _MIN_COUNT_FRACTION * counts.max())]


def cluster_graph(graph: Graph, tracklets: np.ndarray, eps: float, min_samples: int) -> np.ndarray:
    """Return DBSCAN's cluster index, or `OUTLIER`, for each image. The images of a tracklet share their label.

    Args:
        graph: The distances. Pairs without an edge are farther apart than `eps`.
        tracklets: The tracklet index [N] of each image. A tracklet of `min_samples` images is at least its own cluster.
        eps: The radius of a neighborhood.
        min_samples: The number of images in the neighborhood of a core image, including itself.
    """
    graph = graph.select_edges(graph.distances < eps)
    is_core = np.bincount(np.concatenate([graph.first, graph.second]), minlength=graph.size) + 1 >= min_samples
    is_core |= np.bincount(tracklets)[tracklets] >= min_samples
    is_core = np.bincount(tracklets, is_core)[tracklets] > 0
    labels = merge_groups(tracklets, graph.select_edges(is_core[graph.first] & is_core[graph.second]))

    # Every other tracklet joins its nearest core image, and does not connect two clusters.
    border = graph.select_edges(is_core[graph.first] != is_core[graph.second])
    cores, others = np.where(is_core[border.first], [border.first, border.second], [border.second, border.first])
    order = border.distances.argsort(stable=True)
    border_tracklets, nearest = np.unique(tracklets[others[order]], return_index=True)
    tracklet_labels = np.full(tracklets.max() + 1, OUTLIER)
    tracklet_labels[tracklets[is_core]] = labels[is_core]
    tracklet_labels[border_tracklets] = labels[cores[order[nearest]]]
    labels = tracklet_labels[tracklets]
    labels[labels != OUTLIER] = np.unique(labels[labels != OUTLIER], return_inverse=True)[1]
    return labels


def merge_groups(groups: np.ndarray, graph: Graph) -> np.ndarray:
    """Return a group index [N] for each image, after merging the `groups` [N] that an edge of `graph` connects."""
    edges = np.ones(len(graph.first), bool), (groups[graph.first], groups[graph.second])
    adjacency = sparse.coo_array(edges, shape=(groups.max() + 1,) * 2)
    return sparse.csgraph.connected_components(adjacency, directed=False)[1][groups].astype(np.int64)


def limit_group_sizes(groups: np.ndarray, limit: int) -> np.ndarray:
    """Return a mask of the first `limit` entries of each group in `groups` [N]."""
    order = groups.argsort(stable=True)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks < limit
