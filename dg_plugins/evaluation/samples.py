"""What a report shows: a subset of each domain's embeddings and, per target, ranked lists and a camera matrix."""

import io
import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from ..data.records import Record, get_view
from ..utils.files import write_atomically
from .camera_matrix import compute_camera_matrix
from .metrics import Scores
from .similarity import Similarity
from .splits import EmbeddedTarget

_EMBEDDING_COUNT, _QUERY_COUNT, _MATCH_COUNT = 150, 6, 10
_FAILURE_COUNT, _IMPOSTOR_COUNT = 8, 5


def sample_indices(population_size: int, count: int = _EMBEDDING_COUNT) -> list[int]:
    """Return up to `count` reproducibly sampled indices, in ascending order."""
    return sorted(random.Random(0).sample(range(population_size), min(count, population_size)))


class Samples:
    """Accumulates the content of samples.npz. An image is stored as its path, identity and camera."""

    def __init__(self) -> None:
        self.embeddings: list[np.ndarray] = []
        self.domains: list[str] = []
        self.cameras: list[str] = []  # Empty for an image without a camera label.
        self.rankings: dict[str, list[dict[str, Any]]] = {}
        self.failures: dict[str, list[dict[str, Any]]] = {}
        self.camera_matrices: dict[str, dict[str, Any] | None] = {}

    def add_source(self, name: str, records: Sequence[Record], embeddings: Tensor) -> None:
        """Add all `embeddings` [N, D] of a source's `records`."""
        self._add_embeddings(records, embeddings, [f"{record.domain or name} (source)" for record in records])

    def add_target(self, name: str, target: EmbeddedTarget, scores: Scores) -> None:
        """Add a sample of the embeddings, the camera matrix, and ranked lists for the first split.

        Args:
            name: The target's display name.
            target: The target's embeddings.
            scores: The scores of its first split, without re-ranking.
        """
        indices = sample_indices(len(target.records))
        records = [target.records[index] for index in indices]
        self._add_embeddings(records, target.embeddings[indices], [f"{name} (target)"] * len(indices))
        self.camera_matrices[name] = compute_camera_matrix(target)
        self.rankings[name] = _sample_rankings(target, scores)
        self.failures[name] = _find_worst_failures(target, scores)

    def write_file(self, path: Path) -> None:
        """Write the samples to the .npz file at `path`, atomically."""
        np.savez(
            buffer := io.BytesIO(),
            vectors=self.embeddings,
            domains=self.domains,
            cameras=self.cameras,
            rankings=json.dumps(self.rankings),
            failures=json.dumps(self.failures),
            camera_matrices=json.dumps(self.camera_matrices),
        )
        write_atomically(path, buffer.getbuffer())

    def _add_embeddings(self, records: Sequence[Record], embeddings: Tensor, domains: Sequence[str]) -> None:
        self.embeddings += list(F.normalize(embeddings).half().numpy())
        self.domains += domains
        self.cameras += [record.camera or "" for record in records]


def _sample_rankings(target: EmbeddedTarget, scores: Scores) -> list[dict[str, Any]]:
    """Return the top matches of random queries."""
    scored_indices = np.flatnonzero(scores.first_match_ranks)
    rankings = []
    for index in scored_indices[sample_indices(len(scored_indices), _QUERY_COUNT)]:
        query = target.dataset.splits[0].query[index]
        rankings.append(
            {
                "query": query[:3],
                "average_precision": float(scores.average_precisions[index]),
                "matches": [record[:3] for record in _rank_gallery(target, query)[:_MATCH_COUNT]],
            }
        )
    return rankings


def _find_worst_failures(target: EmbeddedTarget, scores: Scores) -> list[dict[str, Any]]:
    """Return the queries whose first true match has the largest rank above 1, with at most one per identity."""
    failures: dict[str | None, dict[str, Any]] = {}
    for index in np.argsort(-scores.first_match_ranks, kind="stable"):
        query, rank = target.dataset.splits[0].query[index], int(scores.first_match_ranks[index])
        if rank <= 1 or len(failures) == _FAILURE_COUNT:
            break
        if query.identity not in failures:
            ranked = _rank_gallery(target, query)
            impostors = [record for record in ranked if record.identity != query.identity]
            failures[query.identity] = {
                "query": query[:3],
                "rank": rank,
                "true_match": next(record for record in ranked if record.identity == query.identity)[:3],
                "impostors": [record[:3] for record in impostors[: min(rank - 1, _IMPOSTOR_COUNT)]],
            }
    return list(failures.values())


def _rank_gallery(target: EmbeddedTarget, query: Record) -> list[Record]:
    """Return the first split's gallery by descending similarity to `query`, without the images that scores ignore."""
    gallery, views = target.dataset.splits[0].gallery, target.dataset.views
    query_embedding = target.embeddings[target.get_row_indices([query])]
    ((_, similarities),) = Similarity(target.embeddings, target.metric).iter_blocks(query_embedding)
    order = similarities[0, target.get_row_indices(gallery)].argsort(descending=True, stable=True).tolist()
    ranked, ignored = (gallery[index] for index in order), (query.identity, get_view(query, views))
    return [record for record in ranked if (record.identity, get_view(record, views)) != ignored]
