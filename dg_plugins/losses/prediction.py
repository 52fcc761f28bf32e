"""The input of every registered loss."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor


class Prediction(NamedTuple):
    """One classifier's inputs and outputs for a batch, in float32.

    For a loss in `dg.train.losses` the classes are identities; for an adversarial loss, domains or nuisances. With
    `dg.train.strong_transforms`, the batch's second half is the strongly augmented view of its first half.
    Under `torchrun`, a loss in `dg.train.losses` receives the batch of all ranks in that same layout.
    """

    logits: Tensor  # [B, K]
    labels: Tensor  # [B]
    class_share: Tensor  # [K], each class's frequency in the training data
    features: Tensor  # [B, D], the classifier's input
    domains: Tensor | None = None  # [B], each image's domain


class LossInputs(NamedTuple):
    """What a loss function requires. An instance is a decorator for that function.

    Attributes:
        pooled: Whether `Prediction.features` are the embeddings before the BatchNorm neck.
        two_views: Whether the batch must have a strongly augmented second half.
    """

    pooled: bool = False
    two_views: bool = False

    def __call__[Loss: Callable[..., Tensor]](self, loss: Loss) -> Loss:
        vars(loss)["loss_inputs"] = self
        return loss


def get_loss_inputs(loss: Any) -> LossInputs:
    """Return the requirements that `loss` was decorated with, or the defaults."""
    return getattr(loss, "loss_inputs", LossInputs())
