"""The division of a site into images to adapt on and images to judge on."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .clustering import OUTLIER, find_clusters, limit_group_sizes, merge_groups
from .neighbors import Graph, build_duplicate_graph, build_jaccard_graph

MIN_IMAGE_COUNT = 100
_MAX_TRACKLET_SIZE = 8
_HELD_OUT_FRACTION = 0.3
_MAX_HELD_OUT_COUNT = 800
_MAX_HELD_OUT_GROUP_SIZE = 40
_HELD_OUT_TRACKLET_SIZE = 2  # More images of a tracklet would not be independent evidence.


class Partition(NamedTuple):
    """Indices into a site's images. Images in neither set are redundant frames.

    Attributes:
        trained: The images that the projection and fine-tuning use.
        held_out: The images that models are judged on.
        tracklets: The tracklet index of every image. Near-identical frames count as one tracklet.
    """

    trained: Tensor
    held_out: Tensor
    tracklets: Tensor


def partition_site(
    embed: Callable[[np.ndarray], Tensor], cameras: Tensor, tracklets: np.ndarray, device: str | torch.device = "cpu"
) -> tuple[Partition, Tensor, Tensor] | None:
    """Return the partition and the embeddings of its two sets, or None if the site is too small.

    Images that are likely to show one individual stay together, so that held-out images have matches among themselves
    and show other individuals than the trained ones.

    Args:
        embed: Returns the unit-length embeddings of the images at some indices.
        cameras: The camera index [N] of each image.
        tracklets: The tracklet index [N] of each image, in an order that is unrelated to what the images show.
        device: Where neighbors are searched.
    """
    indices = limit_group_sizes(tracklets, _MAX_TRACKLET_SIZE).nonzero()[0]
    if len(indices) < MIN_IMAGE_COUNT:
        return None
    embeddings, tracklets = embed(indices), tracklets.copy()
    tracklets[indices] = merge_groups(tracklets[indices], build_duplicate_graph(embeddings, cameras[indices], device))
    is_retained = limit_group_sizes(tracklets[indices], _MAX_TRACKLET_SIZE)
    indices, embeddings = indices[is_retained], embeddings[is_retained]

    if len(indices) < MIN_IMAGE_COUNT:
        return None
    graph = build_jaccard_graph(embeddings, cameras[indices], device=device)
    clusters = find_clusters(graph, tracklets[indices])
    is_grouped = (clusters != OUTLIER) & (np.bincount(clusters + 1)[clusters + 1] <= _MAX_HELD_OUT_GROUP_SIZE)
    groups = np.where(is_grouped, clusters, len(indices) + tracklets[indices])
    groups = merge_groups(groups, _select_mutual_pairs(graph, cameras[indices].numpy()))

    is_judged = limit_group_sizes(tracklets[indices], _HELD_OUT_TRACKLET_SIZE)
    count = min(_MAX_HELD_OUT_COUNT, _HELD_OUT_FRACTION * int(is_judged.sum()))
    order = np.random.default_rng(0).permutation(np.unique(groups))
    is_held_out = np.isin(groups, order[np.bincount(groups, is_judged)[order].cumsum() <= count])
    if (is_held_out & is_judged).sum() < _HELD_OUT_FRACTION * MIN_IMAGE_COUNT / 2:
        return None
    trained, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out & is_judged)
    partition = Partition(*map(torch.from_numpy, (indices[trained], indices[held_out], tracklets)))
    return partition, embeddings[torch.from_numpy(trained)], embeddings[torch.from_numpy(held_out)]


def _select_mutual_pairs(graph: Graph, cameras: np.ndarray) -> Graph:
    """Return the edges that are the shortest of both their images. With several cameras, only edges between them."""
    graph = graph.select_edges((cameras[graph.first] != cameras[graph.second]) | (cameras == cameras[0]).all())
    ranks, shortest = graph.distances.argsort(stable=True).argsort(), np.full(graph.size, len(graph.first))
    for endpoints in (graph.first, graph.second):
        np.minimum.at(shortest, endpoints, ranks)
    return graph.select_edges((shortest[graph.first] == ranks) & (shortest[graph.second] == ranks))
