"""The minimax game between the feature extractor and a classifier, in one backward pass."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..modeling.output import Output
from .base import Objective, Part, TrainingContext
from .identity import RegisteredLoss


class Adversary(Objective):
    """The base class of objectives that make a label unpredictable from the embeddings.

    Args:
        context: The training context.
        classifier: Maps a list of embeddings to a list of logits. It is checkpointed as the part `name`.
        loss_name: The registered loss that the extractor minimizes.
        class_frequencies: The frequency of each class.
    """

    def __init__(
        self, context: TrainingContext, classifier: nn.Module, loss_name: str, class_frequencies: Tensor
    ) -> None:
        super().__init__(context)
        self.classifier = classifier.to(context.device)
        self.extractor_loss = RegisteredLoss(context, loss_name, class_frequencies)

    def compute_adversarial_losses(self, output: Output, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cross-entropy, which trains only the classifier, and the loss that trains only the extractor."""
        classifier_logits = self.classifier([branch.detach() for branch in output.features])
        detached_parameters = {name: parameter.detach() for name, parameter in self.classifier.named_parameters()}
        extractor_logits = torch.func.functional_call(self.classifier, detached_parameters, (output.features,))
        classifier_loss = torch.stack([F.cross_entropy(branch, labels) for branch in classifier_logits]).sum()
        return classifier_loss, self.extractor_loss.compute_loss(
            extractor_logits, labels, output.features, output.domains
        )

    def get_parts(self) -> dict[str, Part]:
        loss_parts = {f"{self.name}_{name}": part for name, part in self.extractor_loss.get_parts().items()}
        return {self.name: Part(self.classifier)} | loss_parts
