"""Sparse neighbor graphs over a site's embeddings. Memory is linear in the number of images."""

import math
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from ..evaluation.rerank import NEIGHBOR_COUNT, average_neighbor_rows, build_adjacency_matrix, expand_neighbors
from ..evaluation.similarity import Similarity

_SEARCH_WIDTH = 384  # Neighbors are searched in this many principal components.
_PCA_SAMPLE_COUNT = 6000
_MAX_EXACT_COUNT = 30_000  # On a CPU, larger sites use an inverted file.
_CANDIDATE_COUNT = 64
_SAME_CAMERA_QUOTA = 5  # Further neighbors from an image's own camera rank behind those from other cameras.
_SAME_CAMERA_PENALTY = 0.1  # In squared distance.
_DUPLICATE_DISTANCE_RATIO = 0.08  # The squared distance of near-identical frames, relative to a distant pair's.
_CHUNK_SIZE = 20_000


class Graph(NamedTuple):
    """Undirected edges between `size` images, each listed once, with their distances."""

    first: np.ndarray
    second: np.ndarray
    distances: np.ndarray
    size: int

    def select_edges(self, mask: np.ndarray) -> "Graph":
        """Return the graph of the edges where `mask` is true."""
        return Graph(self.first[mask], self.second[mask], self.distances[mask], self.size)


def compute_group_means(embeddings: Tensor, groups: Tensor) -> Tensor:
    """Return the mean [G, D] of `embeddings` [N, D] for each index in `groups` [N], or zeros for an unused one."""
    counts = groups.bincount()
    sums = embeddings.new_zeros(len(counts), embeddings.shape[1]).index_add_(0, groups, embeddings)
    return sums / counts.clamp_min(1)[:, None]


def compute_principal_axes(embeddings: Tensor, count: int) -> Tensor:
    """Return up to `count` orthonormal axes [D, count] along which a sample of `embeddings` [N, D] varies most."""
    if embeddings.shape[1] <= count:
        return torch.eye(embeddings.shape[1])
    sample = embeddings[:: max(1, len(embeddings) // max(_PCA_SAMPLE_COUNT, 2 * count))]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return torch.pca_lowrank(sample, min(count, len(sample)), niter=1)[2]


def build_jaccard_graph(
    embeddings: Tensor, cameras: Tensor, weight: Tensor | None = None, device: str | torch.device = "cpu"
) -> Graph:
    """Return the k-reciprocal Jaccard distances between neighbors, after each camera's mean is subtracted.

    Args:
        embeddings: [N, D], with N of 2 or more.
        cameras: The camera index [N] of each.
        weight: A matrix [E, D] that transforms the embeddings first.
        device: As in `search_neighbors`.
    """
    if weight is None:
        transform = compute_principal_axes(embeddings, _SEARCH_WIDTH)
    else:
        sample = embeddings[:: max(1, len(embeddings) // _PCA_SAMPLE_COUNT)]
        transform = weight.T @ compute_principal_axes(sample @ weight.T, _SEARCH_WIDTH)
    points = embeddings @ transform
    points = F.normalize(points - compute_group_means(points, cameras)[cameras])
    distances, candidates = search_neighbors(points, _CANDIDATE_COUNT, device)
    is_same_camera = cameras.numpy()[candidates] == cameras.numpy()[:, None]
    is_over_quota = is_same_camera & (is_same_camera.cumsum(1) > _SAME_CAMERA_QUOTA)
    order = np.lexsort((distances + _SAME_CAMERA_PENALTY * is_same_camera, is_over_quota | np.isinf(distances)))
    nearest = np.take_along_axis(candidates, order[:, :NEIGHBOR_COUNT], 1)
    return compute_jaccard_distances(np.column_stack([np.arange(len(points)), nearest]))


def compute_jaccard_distances(neighbors: np.ndarray) -> Graph:
    """Return the Jaccard distance of each pair in `neighbors` [N, k + 1], whose rows start with their own index."""
    members = expand_neighbors(neighbors).astype(bool).astype(np.float32)
    weights = average_neighbor_rows(sparse.diags_array(1 / members.sum(1)) @ members, neighbors).tocsr()
    weights.sort_indices()
    adjacency = build_adjacency_matrix(neighbors)
    first, second = sparse.triu(adjacency + adjacency.T, 1).nonzero()
    chunks = [slice(start, start + _CHUNK_SIZE) for start in range(0, len(first), _CHUNK_SIZE)]
    overlaps = np.concatenate([weights[first[chunk]].minimum(weights[second[chunk]]).sum(1) for chunk in chunks])
    return Graph(first, second, 1 - overlaps / (2 - overlaps), len(neighbors))


def build_duplicate_graph(embeddings: Tensor, cameras: Tensor, device: str | torch.device = "cpu") -> Graph:
    """Return edges between near-identical images of one camera, such as consecutive frames of a static person."""
    points = embeddings @ compute_principal_axes(embeddings, _SEARCH_WIDTH)
    distances, candidates = search_neighbors(points, NEIGHBOR_COUNT, device)
    distant_pair = np.quantile((points - points.roll(1, 0)).square().sum(1).numpy(), 0.99)
    is_duplicate = distances <= _DUPLICATE_DISTANCE_RATIO * distant_pair
    first, columns = (is_duplicate & (cameras.numpy()[candidates] == cameras.numpy()[:, None])).nonzero()
    return Graph(first, candidates[first, columns], distances[first, columns], len(points))


def search_neighbors(points: Tensor, count: int, device: str | torch.device = "cpu") -> tuple[np.ndarray, np.ndarray]:
    """Return the squared distances and indices [N, min(count, N - 1)] of each point's nearest other points.

    If `device` is a CUDA GPU, the search runs there and is exact. Where the CPU's inverted file finds too few, the
    distance is infinite and the index is the point's own.
    """
    if torch.device(device).type == "cuda":
        return _search_exhaustively(points.to(device), count)
    import faiss  # Deferred, since it is slow to import.

    rows, own_indices = points.contiguous().numpy(), np.arange(len(points))[:, None]
    if len(rows) <= _MAX_EXACT_COUNT:
        index = faiss.IndexFlatL2(rows.shape[1])
    else:
        index = faiss.index_factory(rows.shape[1], f"IVF{math.isqrt(len(rows))},Flat")
        index.nprobe, index.cp.niter = 16, 5
        index.train(rows)
    index.add(rows)
    distances, indices = index.search(rows, min(count + 1, len(rows)))
    order = (indices == own_indices).argsort(1, stable=True)[:, :-1]  # Among equal points, any can come first.
    distances, indices = np.take_along_axis(distances, order, 1), np.take_along_axis(indices, order, 1)
    return np.where(indices < 0, np.inf, distances), np.where(indices < 0, own_indices, indices)


def _search_exhaustively(points: Tensor, count: int) -> tuple[np.ndarray, np.ndarray]:
    results = []
    for first_index, block in Similarity(points, "euclidean").iter_blocks(points):
        block.diagonal(first_index).fill_(-torch.inf)
        results.append(block.topk(min(count, len(points) - 1)))
    similarities, indices = (torch.cat(blocks).cpu() for blocks in zip(*results))
    return similarities.neg().clamp_min(0).numpy(), indices.numpy()
