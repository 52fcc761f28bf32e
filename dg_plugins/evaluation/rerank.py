"""k-reciprocal re-ranking (Zhong et al., CVPR 2017) with torchreid's constants and results, on sparse matrices.

Distances and Jaccard overlaps are computed on the embeddings' device. The neighbor sets, whose size is linear in the
number of images, are built with SciPy.
"""

import itertools
from collections.abc import Iterator

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from ..utils import sharding
from ..utils.progress import track_progress
from .similarity import Similarity

NEIGHBOR_COUNT = 20  # k1
_K2, _LAMBDA = 6, 0.3
_JACCARD_ENTRIES = 2**19  # The overlaps and shared neighbors that are processed at once.


def iter_reranked_blocks(query: Tensor, gallery: Tensor, metric: str, sharded: bool) -> Iterator[tuple[int, Tensor]]:
    """Yield blocks as `Similarity.iter_blocks` does, of the negated re-ranked distance plus a constant."""
    embeddings = torch.cat([query, gallery])
    if metric == "cosine":  # At unit norm the two distances differ by a factor, which cancels below.
        F.normalize(embeddings, out=embeddings)
    neighbors, max_distances = _find_neighbors(embeddings, sharded)
    weights = _compute_weights(embeddings, expand_neighbors(neighbors), max_distances)
    weights = average_neighbor_rows(weights, neighbors)
    jaccard = _JaccardSimilarity(weights[: len(query)].tocsr(), weights[len(query) :].tocsc(), embeddings.device)
    del weights
    scales = max_distances.to(embeddings.device)[:, None]
    similarity = Similarity(embeddings[len(query) :], "euclidean")
    for first_index, block in similarity.iter_blocks(embeddings[: len(query)], sharded):
        block.div_(scales[first_index : first_index + len(block)]).square_().mul_(-_LAMBDA)
        jaccard.add_to_block(block, first_index)
        yield first_index, block


class _JaccardSimilarity:
    """The Jaccard similarities between the rows of two sparse matrices, [Q, N] and [G, N], whose rows sum to 1."""

    def __init__(
        self, query_weights: sparse.csr_array, gallery_weights: sparse.csc_array, device: torch.device
    ) -> None:
        self.query_weights, self.device = query_weights, device
        self.column_starts, self.column_sizes = gallery_weights.indptr, np.diff(gallery_weights.indptr)
        self.gallery_indices = torch.from_numpy(gallery_weights.indices).to(device)
        self.gallery_values = torch.from_numpy(gallery_weights.data).to(device)

    def add_to_block(self, block: Tensor, first_index: int) -> None:
        """Add the similarities of the queries from `first_index` on, times 1 - lambda, to `block` [B, G]."""
        weights = self.query_weights[first_index : first_index + len(block)]
        entry_counts = weights.astype(bool) @ self.column_sizes.astype(np.int64) + block.shape[1]
        starts = np.unique(entry_counts.cumsum() // _JACCARD_ENTRIES, return_index=True)[1].tolist()
        for start, stop in itertools.pairwise([*starts, len(block)]):
            overlaps = self._compute_overlaps(weights[start:stop].tocoo(), block.shape[1])
            unions = 2 - overlaps
            block[start:stop].copy_(overlaps.mul_(1 - _LAMBDA).div_(unions).add_(block[start:stop]))

    def _compute_overlaps(self, weights: sparse.coo_array, gallery_size: int) -> Tensor:
        """Return the sum of the elementwise minimum [B, G] of each row of `weights` [B, N] and each gallery row."""
        # Each entry of `weights` is paired with every gallery entry in its column.
        pair_counts = self.column_sizes[weights.col].astype(np.int64)
        first_offsets = self.column_starts[weights.col] - (pair_counts.cumsum() - pair_counts)
        counts, offsets, row_offsets, values = (
            torch.from_numpy(array).to(self.device)
            for array in (pair_counts, first_offsets, weights.row.astype(np.int64) * gallery_size, weights.data)
        )
        query_entries = torch.repeat_interleave(counts)
        gallery_entries = offsets.index_select(0, query_entries) + torch.arange(len(query_entries), device=self.device)
        minimums = values.index_select(0, query_entries).minimum(self.gallery_values.index_select(0, gallery_entries))
        indices = row_offsets.index_select(0, query_entries) + self.gallery_indices.index_select(0, gallery_entries)
        # In float64, the order of CUDA's atomic additions does not affect the float32 result.
        overlaps = torch.zeros(weights.shape[0] * gallery_size, dtype=torch.float64, device=self.device)
        return overlaps.scatter_add_(0, indices, minimums.double()).view(-1, gallery_size)


def _find_neighbors(embeddings: Tensor, sharded: bool) -> tuple[np.ndarray, Tensor]:
    """Return each embedding's nearest neighbors [N, k1 + 1], starting with itself, and its largest squared distance."""
    results = {}
    blocks = Similarity(embeddings, "euclidean").iter_blocks(embeddings, sharded)
    for first_index, block in track_progress(blocks, "Finding neighbors"):
        block_distances = -block.amin(1)
        block.diagonal(first_index).fill_(torch.inf)
        block_neighbors = block.topk(min(NEIGHBOR_COUNT + 1, len(embeddings))).indices
        results[first_index] = block_neighbors.cpu().numpy(), block_distances.cpu().numpy()
    neighbors, max_distances = zip(*(sharding.merge_shards(results) if sharded else results.values()))
    return np.concatenate(neighbors), torch.from_numpy(np.concatenate(max_distances)).clamp_min(1e-12)


def build_adjacency_matrix(neighbors: np.ndarray) -> sparse.csr_array:
    """Return the matrix [N, N] with a 1 for each entry of `neighbors` [N, K]."""
    row_count, neighbor_count = neighbors.shape
    entries = np.ones(neighbors.size, np.float32), neighbors.flatten(), np.arange(row_count + 1) * neighbor_count
    return sparse.csr_array(entries, shape=(row_count, row_count))


def average_neighbor_rows(weights: sparse.csr_array, neighbors: np.ndarray) -> sparse.csr_array:
    """Return the local query expansion of `weights` [N, N]: the mean of the rows of each row's nearest neighbors."""
    return build_adjacency_matrix(neighbors[:, :_K2]) @ weights / neighbors[:, :_K2].shape[1]


def expand_neighbors(neighbors: np.ndarray) -> sparse.csr_array:
    """Return the k-reciprocal sets, extended by each member's k/2-reciprocal set if over 2/3 of it is inside."""
    reciprocal, half_reciprocal = (
        matrix.multiply(matrix.T).tocsr()
        for matrix in map(build_adjacency_matrix, (neighbors, neighbors[:, : NEIGHBOR_COUNT // 2 + 1]))
    )
    accepted = (reciprocal @ half_reciprocal).multiply(reciprocal).tocsr()
    accepted.data = (3 * accepted.data > 2 * np.diff(half_reciprocal.indptr)[accepted.indices]).astype(np.float32)
    accepted.eliminate_zeros()
    return (reciprocal + accepted @ half_reciprocal).tocsr()


def _compute_weights(embeddings: Tensor, neighbor_sets: sparse.csr_array, max_distances: Tensor) -> sparse.csr_array:
    """Return the softmax of the negated, scaled squared distance over each row of `neighbor_sets`."""
    rows = torch.from_numpy(np.repeat(np.arange(len(embeddings)), np.diff(neighbor_sets.indptr)))
    first, second = rows.to(embeddings.device), torch.from_numpy(neighbor_sets.indices).to(embeddings.device)
    distances = embeddings.new_empty(len(rows))  # Small outputs allocated between the large gathers fragment the heap.
    for left, right, output in zip(first.split(256), second.split(256), distances.split(256)):
        differences = embeddings.index_select(0, left).sub_(embeddings.index_select(0, right))
        torch.linalg.vector_norm(differences, dim=1, out=output)
    weights = torch.exp(-(distances.cpu().square() / max_distances[rows]).square())
    weights /= torch.zeros(len(embeddings)).index_add_(0, rows, weights)[rows]
    return sparse.csr_array((weights.numpy(), neighbor_sets.indices, neighbor_sets.indptr), shape=neighbor_sets.shape)
