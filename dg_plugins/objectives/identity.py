"""The identity loss, and registered loss functions as objectives."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Config
from ..data.training_set import Batch
from ..errors import UserError
from ..losses import Prediction
from ..losses.prediction import get_loss_inputs
from ..modeling.output import Output
from ..registry import LOSS_REGISTRY
from .base import Objective, TrainingContext


def get_label_smoothing(cfg: Config) -> float:
    """Return torchreid's label smoothing factor if `loss.softmax.label_smooth` is set, else 0."""
    return 0.1 if cfg.loss.softmax.label_smooth else 0.0


class IdentityObjective(Objective):
    """The cross-entropy of the identity classifiers."""

    name = "identity"
    requires_features = False

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        return {self.name: self.compute_cross_entropy(output.logits, batch["pid"])}

    def compute_cross_entropy(self, logits: Sequence[Tensor], identities: Tensor) -> Tensor:
        """Return the weighted and smoothed cross-entropy of each branch's `logits` [B, K], combined."""
        weight = self.cfg.loss.triplet.weight_x if self.cfg.loss.name == "triplet" else 1.0
        return weight * self.context.model.reduce_branch_losses(
            F.cross_entropy(branch, identities, label_smoothing=get_label_smoothing(self.cfg)) for branch in logits
        )


class RegisteredLoss(Objective):
    """A `LOSS_REGISTRY` function or module instance, applied to each embedding in float32.

    Args:
        context: The training context.
        name: The registered name.
        class_frequencies: The value of `Prediction.class_share`.
    """

    uses_global_batch = True

    def __init__(self, context: TrainingContext, name: str, class_frequencies: Tensor) -> None:
        super().__init__(context)
        function = LOSS_REGISTRY.get(name)
        if isinstance(function, type) and issubclass(function, Objective):
            raise UserError(
                f"'{name}' is an Objective, which cannot be an adversarial loss. Add it to dg.train.losses."
            )
        self.name, self.inputs = name, get_loss_inputs(function)
        if self.inputs.two_views and not self.cfg.dg.train.strong_transforms:
            raise UserError(f"The {name} loss needs a second view of each image. Set dg.train.strong_transforms.")
        # Each run trains its own copy of a registered module.
        self.function: Any = copy.deepcopy(function) if isinstance(function, nn.Module) else function
        self.class_frequencies = class_frequencies.to(context.device)

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        embeddings = output.pooled if self.inputs.pooled else output.features
        return {self.name: self.compute_loss(output.logits, batch["pid"], embeddings, output.domains)}

    def compute_loss(
        self, logits: Sequence[Tensor], labels: Tensor, embeddings: Sequence[Tensor], domains: Tensor | None
    ) -> Tensor:
        """Return the loss of each branch's `logits` [B, K] and `embeddings` [B, D], combined."""
        with torch.autocast(labels.device.type, enabled=False):
            return self.context.model.reduce_branch_losses(
                self.function(
                    Prediction(branch_logits.float(), labels, self.class_frequencies, features.float(), domains),
                    self.cfg,
                )
                for branch_logits, features in zip(logits, embeddings)
            )


def build_registered_objective(context: TrainingContext, name: str) -> Objective:
    """Return the objective for the entry `name` of `dg.train.losses`."""
    component = LOSS_REGISTRY.get(name)
    if not (isinstance(component, type) and issubclass(component, Objective)):
        return RegisteredLoss(context, name, context.table.compute_frequencies("pid"))
    objective = component(context)
    objective.name = name
    return objective
