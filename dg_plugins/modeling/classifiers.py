"""Linear classifiers on a model's embeddings."""

from typing import Self

from torch import Tensor, nn


class Classifiers(nn.ModuleList):
    """One linear classifier for each embedding."""

    @classmethod
    def from_widths(cls, widths: list[int], num_classes: int, bias: bool = False) -> Self:
        """Create classifiers for embeddings of the dimensions `widths`."""
        classifiers = cls(nn.Linear(width, num_classes, bias) for width in widths)
        classifiers.reset_parameters()
        return classifiers

    def reset_parameters(self) -> None:
        """Draw new weights, and zero the biases."""
        for name, parameter in self.named_parameters():
            nn.init.zeros_(parameter) if name.endswith("bias") else nn.init.normal_(parameter, std=0.01)

    def forward(self, embeddings: list[Tensor]) -> list[Tensor]:
        """Return float32 logits [B, num_classes] for each embedding [B, width]."""
        return [linear(branch).float() for linear, branch in zip(self, embeddings)]
