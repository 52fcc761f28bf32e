"""The ADIN engine: pre-training, then the rounds of Algorithm 1, each one epoch of torchreid's loop."""

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...config import Config
from ...data.training_set import Batch
from ...engine import BaselineEngine, Hook
from ...engine.hooks import copy_weights_to_cpu
from ...engine.optim import compute_one_cycle_factor
from ...errors import UserError
from ...modeling.classifiers import Classifiers
from ...modeling.storage import Checkpoint
from ...objectives import Objective
from ...objectives.identity import get_label_smoothing
from ...registry import ENGINE_REGISTRY
from ...utils import distributed
from .components import NuisanceAdversary, PretrainedSnapshot, RoundSelection
from .labels import add_nuisance_labels, format_nuisance_classes
from .phases import choose_phase, compute_thresholds
from .probes import compute_accuracy, refit_classifiers
from .validation import select_validation_paths


@ENGINE_REGISTRY.register("adin")
class ADINEngine(BaselineEngine):
    """ADIN. `dg.adin.rounds` rounds follow the `max_epoch` epochs of pre-training.

    Attributes:
        phase: `pretrain`, or the current round's phase: `recover`, `suppress` or `identity`.
    """

    def __init__(self, cfg: Config, datamanager: Any, model: nn.Module) -> None:
        super().__init__(cfg, datamanager, model)
        self.phase = "pretrain"
        self.record["adin_rounds"] = []
        if not self._is_validation.any():
            raise UserError("ADIN validates on identities with two or more images, and the sources have none.")

    @classmethod
    def count_extra_epochs(cls, cfg: Config) -> int:
        return cfg.dg.adin.rounds

    def prepare_data(self) -> None:
        held_out_paths, validation_paths = select_validation_paths(self.data.sources.values(), self.data.version)
        self.data.hold_out_images(held_out_paths)
        self._is_validation = torch.tensor([path in validation_paths for path in self.data.table.paths])
        add_nuisance_labels(self.data.table, self.cfg, self.data.get_csv_columns())

    def build_objectives(self) -> list[Objective]:
        objectives = super().build_objectives()
        self._adversary = NuisanceAdversary(self.context)
        return [*objectives, self._adversary]

    def build_hooks(self) -> list[Hook]:
        self._pretrained_snapshot, self._round_selection = PretrainedSnapshot(self), RoundSelection(self)
        return [*super().build_hooks(), self._pretrained_snapshot, self._round_selection]

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        self._adversary.is_enabled = self.phase == "suppress"
        losses, options = super().losses(batch), self.cfg.dg.adin
        if not self._adversary.is_enabled:
            return losses
        adversary_terms = self._adversary.name, options.loss
        return {
            name: loss if name in adversary_terms else options.identity_weight * loss for name, loss in losses.items()
        }

    def get_lr_factor(self) -> float | None:
        if self.phase == "pretrain":
            return super().get_lr_factor()
        is_cyclic = self.cfg.train.lr_scheduler == "one_cycle"
        cycle_factor = compute_one_cycle_factor(self.batch_idx / self.num_batches) if is_cyclic else 1
        return self.cfg.dg.adin.lr_mult * cycle_factor

    def train_epoch(self, repeat: int = 0, **options: Any) -> dict[str, float]:
        rounds, settings = self.record["adin_rounds"], self.cfg.dg.adin
        if self.epoch < self.cfg.train.max_epoch:
            self.phase, self._round_selection.kept_state = "pretrain", {}
            rounds.clear()
            losses = super().train_epoch(**options)
            if self.epoch + 1 == self.cfg.train.max_epoch:
                self.refit_heads(self.epoch + 1)
            return losses
        if not rounds:
            self.refit_heads(self.epoch)
        thresholds = compute_thresholds(rounds, settings.identity_margin, settings.nuisance_margin)
        self.phase = choose_phase(rounds[-1]["val_identity"], rounds[-1]["val_nuisance"], thresholds)
        pass_count = settings.max_recovery_epochs if self.phase == "recover" else 1
        for repeat in range(pass_count):
            losses = super().train_epoch(repeat, **options)
            if repeat == pass_count - 1 or self._validate_identity() > thresholds.identity_target:
                break
        self.refit_heads(self.epoch + 1)
        return losses

    def refit_heads(self, completed_epochs: int) -> None:
        """Lines 21 to 23 of Algorithm 1: refit both heads from scratch, and record their validation accuracies."""
        self.data.seed_generators("heads", completed_epochs)
        embeddings = self._compute_embeddings(self.model, self.data.table.paths)
        entry: dict[str, Any] = {"phase": self.phase, "epoch": completed_epochs}
        identity_head = self.context.model.get_classifiers()
        heads = {"identity": (identity_head, "pid"), "nuisance": (self._adversary.classifier, "nuisance")}
        for name, (head, label) in heads.items():
            entry[f"val_{name}"] = self._refit_head(head, embeddings, label)
            for optimizer, parameter in itertools.product(filter(None, self._optims.values()), head.parameters()):
                optimizer.state.pop(parameter, None)
            self.writer.add_scalar(f"ADIN/val_{name}", entry[f"val_{name}"], completed_epochs)
        if (averaged_model := self.apply_weight_overrides(excluded_hook=self._round_selection)) is not self.model:
            embeddings = self._compute_embeddings(averaged_model, self.data.table.paths)
            entry["val_identity_averaged"] = self._refit_head(copy.deepcopy(identity_head), embeddings, "pid")
        if not self.record["adin_rounds"]:
            self._pretrained_snapshot.state = copy_weights_to_cpu(averaged_model)
        self.record["adin_rounds"].append(entry)
        self._round_selection.update_selection()
        self.writer.add_text("ADIN/phase", self.phase, completed_epochs)
        accuracies = ", ".join(f"{name} {entry[f'val_{name}']:.1%}" for name in heads)
        print(f"ADIN round {len(self.record['adin_rounds']) - 1}, {self.phase}: {accuracies} on validation")

    def finish_restoring(self, checkpoint: Checkpoint, origin: str) -> None:
        if not self.record["adin_rounds"]:
            return
        pretraining_epochs = checkpoint.get("config", {}).get("train.max_epoch", self.cfg.train.max_epoch)
        if pretraining_epochs != self.cfg.train.max_epoch:
            raise UserError(
                f"train.max_epoch was {pretraining_epochs} and is now {self.cfg.train.max_epoch}, but {origin} has "
                "completed its pre-training. Restore it, and raise dg.adin.rounds to train longer."
            )
        if not self._round_selection.kept_state:
            self._round_selection.update_selection()

    def format_summary(self) -> list[str]:
        table = self.data.table
        counts = f"ADIN trains on {table.train_count} images and holds out {len(table.paths) - table.train_count}"
        counts += " for validation."
        if shared_count := int(self._is_validation[: table.train_count].sum()):
            counts += f" It also validates on {shared_count} training images, which its heads are not refitted on."
        return [*super().format_summary(), counts, format_nuisance_classes(table)]

    def _refit_head(self, head: Classifiers, embeddings: list[Tensor], label: str) -> float:
        """Refit `head` without the validation images, and return its accuracy on them, equal on all ranks."""
        mask, labels = self._is_validation, self.data.table.labels[label]
        smoothing = get_label_smoothing(self.cfg) if label == "pid" else 0
        inputs = [branch[~mask] for branch in embeddings]
        refit_classifiers(head, inputs, labels[~mask], self.cfg.dg.adin.head_epochs, smoothing, self.precision)
        distributed.broadcast_module(head)
        accuracy = compute_accuracy(head, [branch[mask] for branch in embeddings], labels[mask])
        return distributed.gather_objects(accuracy)[0]

    def _compute_embeddings(self, model: nn.Module, paths: Sequence[str]) -> list[Tensor]:
        extractor = self.context.model.build_feature_extractor(model)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16):
            return list(self.data.embed_images(extractor, paths).split(self.context.widths, 1))

    def _validate_identity(self) -> float:
        table, mask = self.data.table, self._is_validation
        embeddings = self._compute_embeddings(self.model, list(itertools.compress(table.paths, mask.tolist())))
        accuracy = compute_accuracy(self.context.model.get_classifiers(), embeddings, table.labels["pid"][mask])
        return distributed.gather_objects(accuracy)[0]
