"""The result of a training forward pass."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Output(NamedTuple):
    """A model's tensors for one batch. Each list has one entry per embedding of the head.

    Attributes:
        pooled: The embeddings [B, D] before the BatchNorm neck.
        features: The embeddings [B, D] that the classifiers and retrieval use.
        logits: The identity logits [B, num_classes].
        domains: The domain label [B] of each row, if known.
        extra_view: The output for the extra view of a `MultiViewNeck`.
    """

    pooled: list[Tensor]
    features: list[Tensor]
    logits: list[Tensor]
    domains: Tensor | None = None
    extra_view: "Output | None" = None

    def map_tensors(self, transform: Callable[[Tensor], Tensor]) -> "Output":
        """Return an output with `transform` applied to every tensor."""
        return Output(
            [transform(tensor) for tensor in self.pooled],
            [transform(tensor) for tensor in self.features],
            [transform(tensor) for tensor in self.logits],
            None if self.domains is None else transform(self.domains),
            self.extra_view and self.extra_view.map_tensors(transform),
        )
