"""Losses that a feature extractor minimizes so that a nuisance classifier cannot predict its labels.

From "Calibrated Domain-Invariant Learning for Highly Generalizable Large Scale Re-Identification" (Yuan et al.,
WACV 2020). The forms follow its authors' code; docs/methods.md compares them. Below, `p` is the softmax over
`K` classes and `w` their frequencies. CaNE has about 1/K the magnitude of negative entropy, so the registered forms are
multiplied by K, which makes a loss weight comparable across them.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from ..config import Config
from ..errors import UserError
from ..registry import LOSS_REGISTRY
from .prediction import Prediction


def _compute_p_log_p(logits: Tensor) -> Tensor:
    log_p = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    log_p = log_p.clamp_min(-1e4)  # exp(-1e4) is exactly 0, so this only prevents 0 * -inf.
    return log_p.exp() * log_p


def cane_loss(logits: Tensor, class_share: Tensor | Sequence[float]) -> Tensor:
    """Compute the calibrated negative entropy: the batch mean of `sum_k w_k p_k log p_k`.

    Args:
        logits: The nuisance classifier's output, [B, K].
        class_share: The frequency `w` of each class in the training data, [K].

    Returns:
        A scalar in at least float32 precision.

    Raises:
        UserError: `class_share` does not have shape [K].
    """
    terms = _compute_p_log_p(logits)
    frequencies = torch.as_tensor(class_share, dtype=terms.dtype, device=terms.device)
    if frequencies.shape != logits.shape[1:]:
        raise UserError(
            f"class_share must have shape ({logits.shape[1]},), one per class, but has {tuple(frequencies.shape)}."
        )
    return (terms * frequencies).sum(1).mean()


@LOSS_REGISTRY.register("cane")
def compute_cane_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return the batch mean of `K sum_k w_k p_k log p_k`."""
    return len(prediction.class_share) * cane_loss(prediction.logits, prediction.class_share)


@LOSS_REGISTRY.register("cane_shifted")
def compute_shifted_cane_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return the batch mean of `K sum_k w_k p_k log(K p_k)`."""
    class_count = len(prediction.class_share)
    shift = (prediction.logits.softmax(1) * prediction.class_share).sum(1).mean()
    return compute_cane_loss(prediction, cfg) + class_count * math.log(class_count) * shift


@LOSS_REGISTRY.register("cane_per_sample")
def compute_per_sample_cane_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return the batch mean of `K w_y (log K + sum_k p_k log p_k)`, where `y` is the true class."""
    class_count = len(prediction.class_share)
    divergence = math.log(class_count) + _compute_p_log_p(prediction.logits).sum(1)
    return class_count * (prediction.class_share[prediction.labels] * divergence).mean()


@LOSS_REGISTRY.register("negative_entropy")
def compute_negative_entropy_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return the batch mean of `sum_k p_k log p_k`."""
    return _compute_p_log_p(prediction.logits).sum(1).mean()


@LOSS_REGISTRY.register("reverse_gradient")
def compute_reverse_gradient_loss(prediction: Prediction, cfg: Config) -> Tensor:
    """Return the batch mean of `log p_y`, which has no lower bound."""
    return -F.cross_entropy(prediction.logits, prediction.labels)
