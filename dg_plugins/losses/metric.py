"""Losses on the pairwise distances between the embeddings of a batch.

The registered alignment and uniformity losses are unweighted and need no memory. `methods/bau.py` builds on them.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..config import Config, Key
from ..registry import LOSS_REGISTRY
from .prediction import LossInputs, Prediction


def _compute_squared_distances(left: Tensor, right: Tensor) -> Tensor:
    return left.square().sum(1)[:, None] + right.square().sum(1) - 2 * left @ right.T


def compute_alignment(weak: Tensor, strong: Tensor, pair_weights: Tensor) -> Tensor:
    """Return the mean squared distance between two views [B, D] under `pair_weights` [B, B], or 0 if all are 0."""
    return (_compute_squared_distances(weak, strong) * pair_weights).sum() / pair_weights.sum().clamp_min(1e-12)


def compute_uniformity(embeddings: Tensor) -> Tensor:
    """Return `log mean exp(-2 d^2)` over the pairs of `embeddings` [B, D]."""
    kernel = torch.exp(-2 * _compute_squared_distances(embeddings, embeddings)).triu(1)
    return (kernel.sum() / (len(embeddings) * (len(embeddings) - 1) / 2)).log()


@LOSS_REGISTRY.register("triplet")
@LossInputs(pooled=True)
def compute_triplet_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return torchreid's batch-hard triplet loss, vectorized over the batch."""
    distances = _compute_squared_distances(prediction.features, prediction.features).clamp_min(1e-12).sqrt()
    is_positive = prediction.labels[:, None] == prediction.labels
    hardest_positive = distances.masked_fill(~is_positive, 0).amax(1)
    hardest_negative = distances.masked_fill(is_positive, torch.inf).amin(1)
    return cfg.loss.triplet.weight_t * F.relu(hardest_positive - hardest_negative + cfg.loss.triplet.margin).mean()


@LOSS_REGISTRY.register("alignment", keys={"weight": Key(1.5, "Weight of the loss.")})
@LossInputs(two_views=True)
def compute_alignment_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return the mean squared distance between the L2-normalized weak and strong views of one identity."""
    weak, strong = F.normalize(prediction.features).chunk(2)
    labels = prediction.labels[: len(weak)]
    return cfg.dg.alignment.weight * compute_alignment(weak, strong, (labels[:, None] == labels).to(weak.dtype))


@LOSS_REGISTRY.register("uniformity", keys={"weight": Key(1.0, "Weight of the loss.")})
def compute_uniformity_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return `log mean exp(-2 d^2)` over each view's pairs of L2-normalized embeddings, summed over the views."""
    views = F.normalize(prediction.features).chunk(2 if cfg.dg.train.strong_transforms else 1)
    return cfg.dg.uniformity.weight * torch.stack([compute_uniformity(view) for view in views]).sum()
