"""ADIN's objective and hooks."""

from typing import Any

import torch
from torch import Tensor

from ...data.training_set import Batch
from ...engine import Hook
from ...engine.hooks import copy_weights_to_cpu
from ...modeling.classifiers import Classifiers
from ...modeling.output import Output
from ...objectives import Adversary, Part, TrainingContext
from .phases import get_saved_accuracy, should_keep_latest_round


class NuisanceAdversary(Adversary):
    """The loss of the nuisance head f_N, and L_adv. Both apply only while `is_enabled` is set."""

    name = "nuisance"
    required_labels = ("nuisance",)
    disabling_hint = "change dg.adin.nuisance"
    has_unused_parameters = True
    classifier: Classifiers

    def __init__(self, context: TrainingContext) -> None:
        frequencies = context.table.compute_frequencies("nuisance")
        head = Classifiers.from_widths(context.widths, len(frequencies), bias=True)
        super().__init__(context, head, context.cfg.dg.adin.loss, frequencies)
        self.is_enabled = False

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        if not self.is_enabled:
            return {}
        head_loss, adversarial_loss = self.compute_adversarial_losses(output, batch["nuisance"])
        return {self.name: head_loss, self.cfg.dg.adin.loss: self.cfg.dg.adin.weight * adversarial_loss}

    def get_parts(self) -> dict[str, Part]:
        optimizer = torch.optim.Adam(self.classifier.parameters(), self.cfg.dg.adin.nuisance_lr, fused=True)
        return super().get_parts() | {self.name: Part(self.classifier, optimizer)}


class PretrainedSnapshot(Hook):
    """Holds the weights from before the first round, so that the targets' scores show what the rounds changed."""

    checkpoint_key = "pretrained_state_dict"

    def __init__(self, engine: Any) -> None:
        super().__init__(engine)
        self.state: dict[str, Tensor] = {}

    def get_snapshots(self) -> dict[str, dict[str, Tensor]]:
        return {"pretrained": self.state} if self.state and self.engine.cfg.dg.adin.rounds else {}

    def state_dict(self) -> dict[str, Tensor] | None:
        return self.state or None

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.state = state


class RoundSelection(Hook):
    """Makes the final model that of the latest round whose identity accuracy met the threshold.

    It keeps no round if `dg.data.validation` selects the model.
    """

    checkpoint_key = "kept_state_dict"

    def __init__(self, engine: Any) -> None:
        super().__init__(engine)
        self.kept_state: dict[str, Tensor] = {}  # The weights of round `record["adin_kept_round"]`, on the CPU.

    def update_selection(self) -> None:
        """Keep the current weights if the latest round qualifies, or if no round has been kept."""
        if self.engine.cfg.dg.data.validation:
            return
        record, margin = self.engine.record, self.engine.cfg.dg.adin.identity_margin
        rounds = record["adin_rounds"]
        if not self.kept_state or should_keep_latest_round(rounds, record["adin_kept_round"], margin):
            record["adin_kept_round"] = len(rounds) - 1
            self.kept_state = copy_weights_to_cpu(self.engine.apply_weight_overrides(excluded_hook=self))

    def get_weight_overrides(self) -> dict[str, Tensor]:
        if not (self.kept_state and self.engine.is_finished):
            return {}
        index, rounds = self.engine.record["adin_kept_round"], self.engine.record["adin_rounds"]
        print(
            f"ADIN keeps round {index} of {len(rounds) - 1}, the latest within dg.adin.identity_margin of the best "
            f"identity accuracy: {get_saved_accuracy(rounds[index]):.1%} on validation"
        )
        return self.kept_state

    def state_dict(self) -> dict[str, Tensor] | None:
        """Return None if the kept round is the latest, whose weights the checkpoint holds already."""
        record = self.engine.record
        return self.kept_state if record.get("adin_kept_round", 0) < len(record["adin_rounds"]) - 1 else None

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.kept_state = state
