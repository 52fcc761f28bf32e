"""Scoring the splits of one target, whose images are embedded once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.records import Dataset, Record, Split, get_view
from .metrics import Scores, evaluate


class EmbeddedTarget:
    """A target with the embeddings of its test images.

    Args:
        dataset: The target.
        records: Its query and gallery records, each once.
        embeddings: One row per record, [N, D].
        metric: `cosine` or `euclidean`.
        device: The device that computes the scores.
        sharded: Whether the ranks share the scoring, in which case all must score the same splits.
    """

    def __init__(
        self,
        dataset: Dataset,
        records: Sequence[Record],
        embeddings: Tensor,
        metric: str,
        device: str | torch.device = "cpu",
        sharded: bool = False,
    ) -> None:
        self.dataset, self.records, self.embeddings, self.metric = dataset, records, embeddings, metric
        self.device, self.sharded = device, sharded
        self._row_indices = {record.path: index for index, record in enumerate(records)}
        self._identities = np.unique([record.identity or "" for record in records], return_inverse=True)[1]
        self._views = np.unique([get_view(record, dataset.views) for record in records], return_inverse=True)[1]

    def get_row_indices(self, records: Sequence[Record]) -> np.ndarray:
        """Return the row of `embeddings` for each of `records`."""
        return np.array([self._row_indices[record.path] for record in records])

    def score_split(self, split: Split, rerank: bool = False, max_rank: int = 50) -> Scores:
        """Return the scores of `split.query` against `split.gallery`, which are subsets of `records`."""
        query, gallery = self.get_row_indices(split.query), self.get_row_indices(split.gallery)
        query_ids = np.where([record.identity is None for record in split.query], -1, self._identities[query])
        labels = query_ids, self._identities[gallery], self._views[query], self._views[gallery]
        embeddings = self._select_rows(query), self._select_rows(gallery)
        return evaluate(
            *embeddings,
            *labels,
            rerank,
            metric=self.metric,
            max_rank=max_rank,
            device=self.device,
            sharded=self.sharded,
        )

    def _select_rows(self, indices: np.ndarray) -> Tensor:
        """A large gallery is a contiguous range, and is not copied."""
        is_contiguous = (np.diff(indices) == 1).all()
        return self.embeddings[indices[0] : indices[-1] + 1] if is_contiguous else self.embeddings[indices]
