"""CMC, mAP and mINP."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import UserError, check_choice
from ..utils import sharding
from ..utils.devices import select_device
from .match_ranks import MatchFilter, compute_match_ranks
from .rerank import iter_reranked_blocks
from .similarity import Similarity, move_to_scoring_device

_COPY_TOLERANCE = 1e-5  # Relative to the query's norm. It covers the rounding that differs between batch sizes.


@dataclass(frozen=True)
class Scores:
    """Fractions in [0, 1], averaged over the queries that have a match."""

    cmc: np.ndarray  # cmc[k - 1] is the rank-k accuracy.
    mAP: float  # Non-interpolated, as in torchreid.
    mAP_trapezoid: float  # As in ADIN's code and VeRi's script.
    mINP: float
    skipped: int  # The number of queries with no match in the gallery.
    average_precisions: np.ndarray  # Per query; NaN if skipped.
    first_match_ranks: np.ndarray  # Per query, 1-based; 0 if skipped.


def evaluate(
    query: Any,
    gallery: Any,
    query_ids: Any,
    gallery_ids: Any,
    query_cams: Any = None,
    gallery_cams: Any = None,
    rerank: bool = False,
    *,
    metric: str = "cosine",
    max_rank: int = 50,
    device: str | torch.device | None = None,
    sharded: bool = False,
) -> Scores:
    """Compute the retrieval scores of query embeddings against gallery embeddings.

    A gallery image is ignored if it has the query's identity and camera. Without cameras, it is ignored if it has the
    query's identity and embedding, so the gallery may contain the queries or copies of them.

    Args:
        query: Embeddings [Q, D], as a tensor, array or nested list.
        gallery: Embeddings [G, D].
        query_ids: Identities [Q], as numbers or strings.
        gallery_ids: Identities [G].
        query_cams: Cameras [Q], as numbers or strings.
        gallery_cams: Cameras [G].
        rerank: Whether to apply k-reciprocal re-ranking.
        metric: `cosine` or `euclidean`.
        max_rank: The length of `Scores.cmc`.
        device: Where to compute. The default is the device of `gallery`. The CPU is used instead of a device other
            than a CUDA GPU, and for embeddings larger than a fifth of the GPU's memory.
        sharded: Whether to split the work among the ranks of the process group, which must all make the same call.

    Raises:
        UserError: The shapes disagree, an embedding is not finite, or no query has a match.
    """
    check_choice("metric", metric, ["cosine", "euclidean"])
    if (query_cams is None) != (gallery_cams is None):
        raise UserError("Give both query_cams and gallery_cams, or neither.")
    query, gallery = _convert_embeddings("query", query), _convert_embeddings("gallery", gallery)
    if query.shape[1] != gallery.shape[1]:
        raise UserError(f"Queries have {query.shape[1]} dimensions and the gallery {gallery.shape[1]}. Use one model.")
    query, gallery = move_to_scoring_device(select_device(str(device)) if device else gallery.device, query, gallery)
    for name, embeddings in (("query", query), ("gallery", gallery)):
        if not torch.linalg.vector_norm(embeddings, dim=1).isfinite().all():
            raise UserError(f"The {name} embeddings contain NaN or infinity. Check the model that computed them.")
    sizes = len(query), len(gallery)
    query_ids, gallery_ids = _encode_labels("ids", query_ids, gallery_ids, sizes)
    if query_cams is None:
        filter_matches = _build_copy_filter(query.cpu(), gallery.cpu(), query_ids, gallery_ids)
        remedy = "other than its own copy. If equal embeddings are different images, give query_cams and gallery_cams"
    else:
        filter_matches = _build_camera_filter(*_encode_labels("cams", query_cams, gallery_cams, sizes))
        remedy = "from another camera. Check the identities and cameras"
    if rerank:
        blocks = iter_reranked_blocks(query, gallery, metric, sharded)
    else:
        blocks = Similarity(gallery, metric).iter_blocks(query, sharded)
    ranks_by_query = compute_match_ranks(blocks, query_ids, gallery_ids, filter_matches)
    ranks = sharding.merge_shards(ranks_by_query) if sharded else list(ranks_by_query.values())
    if not any(map(len, ranks)):
        raise UserError(f"No query has a match in the gallery {remedy}.")
    return _compute_scores(ranks, max_rank)


def _convert_embeddings(name: str, embeddings: Any) -> Tensor:
    if not isinstance(embeddings, Tensor):
        embeddings = torch.from_numpy(np.require(embeddings, np.float32, ["C", "W"]))
    embeddings = embeddings.detach().float()
    if embeddings.ndim != 2 or not embeddings.numel():
        raise UserError(f"The {name} embeddings must have a non-empty shape [N, D], but have {list(embeddings.shape)}.")
    return embeddings


def _encode_labels(name: str, query: Any, gallery: Any, sizes: tuple[int, int]) -> list[np.ndarray]:
    """Return the query and gallery labels as integers from one shared vocabulary."""
    arrays = [np.asarray(labels.cpu() if isinstance(labels, Tensor) else labels) for labels in (query, gallery)]
    for subset, labels, size in zip(("query", "gallery"), arrays, sizes):
        if labels.shape != (size,):
            raise UserError(f"{subset}_{name} needs one entry for each of {size} images, but has shape {labels.shape}.")
    return np.split(np.unique(np.concatenate(arrays), return_inverse=True)[1], [sizes[0]])


def _build_camera_filter(query_cams: np.ndarray, gallery_cams: np.ndarray) -> MatchFilter:
    return lambda query_index, positives: gallery_cams[positives] != query_cams[query_index]


def _build_copy_filter(query: Tensor, gallery: Tensor, query_ids: np.ndarray, gallery_ids: np.ndarray) -> MatchFilter:
    """Return a filter that rejects the gallery rows that equal the query.

    A collapsed model gives different images equal embeddings, so an embedding that several identities have is no
    evidence of a copy. For those, only the query's own row is rejected, if the two sets are equal.
    """
    is_same_set = np.array_equal(query_ids, gallery_ids) and torch.equal(query, gallery)
    query_rows, gallery_rows = query.numpy(), gallery.numpy()
    tolerances = _COPY_TOLERANCE * torch.linalg.vector_norm(query, dim=1).numpy()
    row_hashes = np.array([hash(row.tobytes()) for row in gallery_rows])
    hashes, identity_counts = np.unique(np.unique([row_hashes, gallery_ids], axis=1)[0], return_counts=True)
    is_collapsed = np.isin(row_hashes, hashes[identity_counts > 1])
    # The distance along a unit direction is a lower bound, which excludes most rows in O(1) each.
    direction = F.normalize(torch.randn(query.shape[1], generator=torch.Generator().manual_seed(0)), dim=0)
    query_offsets, gallery_offsets = (query @ direction).numpy(), (gallery @ direction).numpy()

    def filter_matches(query_index: int, positives: np.ndarray) -> np.ndarray:
        tolerance = tolerances[query_index]
        is_copy = np.abs(gallery_offsets[positives] - query_offsets[query_index]) <= 2 * tolerance
        is_copy &= ~is_collapsed[positives]
        distances = np.linalg.norm(gallery_rows[positives[is_copy]] - query_rows[query_index], axis=1)
        is_copy[is_copy] = distances <= tolerance
        return ~(is_copy | (is_same_set & (positives == query_index)))

    return filter_matches


def _compute_scores(query_ranks: list[np.ndarray], max_rank: int) -> Scores:
    match_counts = np.array([len(ranks) for ranks in query_ranks])
    is_scored = match_counts > 0
    match_counts, ranks = match_counts[is_scored], np.concatenate(query_ranks)
    starts = np.cumsum(match_counts) - match_counts
    hit_counts = np.arange(len(ranks)) - np.repeat(starts, match_counts) + 1
    precision = hit_counts / ranks
    previous_precision = np.where(ranks == 1, 1.0, (hit_counts - 1) / np.maximum(ranks - 1, 1))
    average_precisions = np.full(len(query_ranks), np.nan)
    average_precisions[is_scored] = np.add.reduceat(precision, starts) / match_counts
    return Scores(
        cmc=np.bincount(ranks[starts] - 1, minlength=max_rank)[:max_rank].cumsum() / len(match_counts),
        mAP=float(average_precisions[is_scored].mean()),
        mAP_trapezoid=float((np.add.reduceat((precision + previous_precision) / 2, starts) / match_counts).mean()),
        mINP=float(precision[starts + match_counts - 1].mean()),
        skipped=int((~is_scored).sum()),
        average_precisions=average_precisions,
        first_match_ranks=np.array([ranks[0] if len(ranks) else 0 for ranks in query_ranks]),
    )
