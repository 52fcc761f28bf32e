"""The head interface."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn


class StageOutputs(NamedTuple):
    """The input of a head.

    Attributes:
        last: The last stage's feature maps [B, C, H, W].
        penultimate: The last stage's input.
        local: The feature maps of the last stage's copy, if the head sets `duplicates_last_stage`.
    """

    last: Tensor
    penultimate: Tensor
    local: Tensor | None = None


class Head(nn.Module):
    """The base class for `HEAD_REGISTRY`. A subclass is constructed with `(cfg, channels)`, the channels of each stage.

    Attributes:
        widths: The dimension of each embedding. Each gets a classifier, and retrieval uses their concatenation.
        requires_stages: Whether the head reads more than `last`, which a single-stage backbone cannot provide.
        duplicates_last_stage: Whether the model has a second copy of the last stage. Both then have stride 1.
    """

    widths: list[int]
    requires_stages = False
    duplicates_last_stage = False

    def forward(self, outputs: StageOutputs) -> Sequence[Tensor | tuple[Tensor, Tensor]]:
        """Return each embedding [B, width], or a pair of its values before and after a BatchNorm neck."""
        raise NotImplementedError
