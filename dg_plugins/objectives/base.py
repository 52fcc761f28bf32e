"""The objective interface."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..config import Config
from ..data.labels import LabelTable
from ..data.training_set import Batch
from ..errors import UserError, check_choice
from ..modeling.output import Output
from ..modeling.training_model import TrainingModel

_LABEL_DESCRIPTIONS = {
    "pid": ("identities", "Check the identity labels"),
    "camid": ("cameras", "Label the images with cameras"),
    "dsetid": ("domains", "Add a source, set dg.data.cameras_as_domains True (if the images have cameras)"),
}


@dataclass(frozen=True)
class TrainingContext:
    """What an objective is constructed from.

    Attributes:
        cfg: The run's config.
        model: The model being trained.
        table: The training images and their labels.
        device: The model's device.
    """

    cfg: Config
    model: TrainingModel
    table: LabelTable
    device: torch.device

    @property
    def widths(self) -> list[int]:
        """The dimension of each of `Output.features`."""
        return self.model.get_widths()

    def count_classes(self, label: str) -> int:
        """Return the number of classes of `label`: `pid`, `camid` or `dsetid` (the domain)."""
        return self.table.count_classes(label)


class Part(NamedTuple):
    """A module that is trained and checkpointed beside the model. Without `optimizer`, it uses the model's settings."""

    module: nn.Module
    optimizer: torch.optim.Optimizer | None = None


class Objective(nn.Module):
    """A set of loss terms. Its parameters and buffers are optimized, synchronized across ranks and checkpointed.

    Register a subclass in `LOSS_REGISTRY`, and select it with `dg.train.losses`.

    Attributes:
        required_labels: The labels that must have at least two classes: `pid`, `camid` or `dsetid` (the domain).
        requires_features: Whether `forward` reads `Output.features` or `Output.pooled`.
        uses_global_batch: Whether `forward` receives the batch of all ranks, for terms that compare images.
        has_unused_parameters: Whether some steps leave a parameter without a gradient.
        lr_multiplier: The learning rate of its parts that have no optimizer, relative to the model's new layers.
        name: The objective's name in logs and checkpoints.
        disabling_hint: How to train without it, for error messages.
    """

    required_labels: tuple[str, ...] = ("pid",)
    requires_features = True
    uses_global_batch = False
    has_unused_parameters = False
    lr_multiplier = 1.0
    name = ""
    disabling_hint = "remove it from dg.train.losses"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__()
        self.context, self.cfg = context, context.cfg

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Return scalar loss terms by name. Their sum is minimized.

        Args:
            output: The model's output for `batch`.
            batch: The labels `pid`, `camid` and `dsetid`, each [B].
            progress: The elapsed fraction of `train.max_epoch`, from 0 to 1.
        """
        raise NotImplementedError

    def get_parts(self) -> dict[str, Part]:
        """Return the modules to train and checkpoint, by name. The default is this module, if it has any state."""
        return {self.name or type(self).__name__: Part(self)} if self.state_dict() else {}

    def check_losses(self, mean_losses: Mapping[str, float]) -> None:
        """Raise a `UserError` to stop the run, given each term's mean over the most recent steps."""


def check_required_labels(objective: Objective, table: LabelTable) -> None:
    """Raise a `UserError` if a label in `objective.required_labels` is unknown or has a single class."""
    name = objective.name or type(objective).__name__
    for label in objective.required_labels:
        check_choice(f"label in the required_labels of {name}", label, table.classes)
        if table.count_classes(label) < 2:
            plural, remedy = _LABEL_DESCRIPTIONS.get(label, (f"classes of {label}", "Add a source"))
            raise UserError(
                f"The {name} objective needs two or more {plural}, and the sources have a single one. {remedy}, or "
                f"{objective.disabling_hint}."
            )
