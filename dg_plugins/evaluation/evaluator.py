"""Evaluation of any embedding function on the targets. Each image is embedded once for all splits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..config import Config
from ..data.records import Dataset, Record, Split
from ..data.selection import get_test_records
from ..errors import UserError
from .metrics import Scores
from .samples import Samples, sample_indices
from .splits import EmbeddedTarget
from .summary import compute_target_mean, summarize_splits

EmbeddingFunction = Callable[[Sequence[str]], Tensor | np.ndarray]  # From N image paths to embeddings [N, D].
_CAMERA_PRIOR_COUNT = 5  # The weight, in images, of the global mean in each camera's mean.


class Evaluation(NamedTuple):
    """The output of `evaluate_targets`, for the caller to print and store."""

    results: dict[str, Any]  # The score entries of results.json.
    samples: Samples


def evaluate_targets(
    embed: EmbeddingFunction,
    targets: Mapping[str, Dataset],
    cfg: Config,
    sources: Mapping[str, Split] | None = None,
    *,
    sample_targets: bool = True,
    device: str | torch.device = "cpu",
    sharded: bool = True,
) -> Evaluation:
    """Score `embed` on every split of `targets`. Nothing is printed or written.

    Args:
        embed: The embedding function.
        targets: `Selection.targets`.
        cfg: Supplies `test.dist_metric`, `test.ranks`, `test.rerank` and `dg.test.camera_centring`.
        sources: `Selection.sources`, to add some of their embeddings to the samples.
        sample_targets: Whether to add the targets to the samples, which takes about as long as scoring them.
        device: The device that computes the scores.
        sharded: Whether the ranks of a process group share the scoring. All must then make the same call, and get
            the same embeddings from `embed`.

    Returns:
        The samples, and results with the keys `targets` and `mean`. `without_reranking` and `camera_centred` have the
        same two keys, and are present if `test.rerank` and `dg.test.camera_centring` are set.

    Raises:
        UserError: `embed` does not return one finite embedding per path.
    """
    samples = Samples()
    summaries: dict[str, Any] = {}
    variants: dict[str, dict[str, Any]] = {}
    for name, target in targets.items():
        records = get_test_records(target)
        embeddings = embed_records(embed, records)
        embedded = EmbeddedTarget(target, records, embeddings, cfg.test.dist_metric, device, sharded)
        scores = _score_splits(embedded, cfg, rerank=False)
        if sample_targets:
            samples.add_target(name, embedded, scores[0])
        if cfg.test.rerank:
            variants.setdefault("without_reranking", {})[name] = summarize_splits(scores, target)
            scores = _score_splits(embedded, cfg, rerank=True)
        summaries[name] = summarize_splits(scores, target)
        if cfg.dg.test.camera_centring:
            centered = EmbeddedTarget(
                target, records, center_cameras(embeddings, records), cfg.test.dist_metric, device, sharded
            )
            scores = _score_splits(centered, cfg, cfg.test.rerank)
            variants.setdefault("camera_centred", {})[name] = summarize_splits(scores, target)
    for name, source in (sources or {}).items():
        records = [source.train[index] for index in sample_indices(len(source.train))]
        samples.add_source(name, records, embed_records(embed, records))
    return Evaluation(_add_mean(summaries) | {key: _add_mean(value) for key, value in variants.items()}, samples)


def center_cameras(embeddings: Tensor, records: Sequence[Record]) -> Tensor:
    """Subtract each camera's mean from `embeddings` [N, D], with small cameras' means shrunk to the global mean."""
    cameras = torch.from_numpy(np.unique([record.camera or "" for record in records], return_inverse=True)[1])
    embeddings = F.normalize(embeddings)
    sums = torch.zeros(int(cameras.max()) + 1, embeddings.shape[1]).index_add_(0, cameras, embeddings)
    means = (sums + _CAMERA_PRIOR_COUNT * embeddings.mean(0)) / (cameras.bincount()[:, None] + _CAMERA_PRIOR_COUNT)
    return F.normalize(embeddings - means[cameras])


def embed_records(embed: EmbeddingFunction, records: Sequence[Record]) -> Tensor:
    """Return float32 embeddings [N, D] on the CPU, or raise a `UserError` if `embed` returns another shape."""
    embeddings = torch.as_tensor(embed([record.path for record in records])).detach().to("cpu", torch.float32)
    if embeddings.ndim != 2 or len(embeddings) != len(records):
        raise UserError(
            f"The embedding function must return shape [{len(records)}, D], but returned {list(embeddings.shape)}."
        )
    return embeddings


def _score_splits(target: EmbeddedTarget, cfg: Config, rerank: bool) -> list[Scores]:
    return [target.score_split(split, rerank, max(50, *cfg.test.ranks, 0)) for split in target.dataset.splits]


def _add_mean(summaries: dict[str, Any]) -> dict[str, Any]:
    return {"targets": summaries, "mean": compute_target_mean(summaries)}
