"""Selecting the epoch that becomes `model.pth` by its scores on `dg.data.validation`."""

import functools
from typing import Any

from torch import Tensor

from ..engine import BaselineEngine, Hook
from ..engine.hooks import copy_weights_to_cpu
from ..evaluation.embedding import embed_files
from ..evaluation.evaluator import evaluate_targets
from ..modeling.inference_model import InferenceModel


class ValidationSelection(Hook):
    """Makes the final model that of the best validated epoch, the latest on a tie. It never reads the targets.

    It must be the engine's last hook, whose weight overrides take precedence. Its scores are `record["validation"]`.
    """

    checkpoint_key = "best_validation_state_dict"
    engine: BaselineEngine

    def __init__(self, engine: BaselineEngine) -> None:
        super().__init__(engine)
        self.best_state: dict[str, Tensor] = {}

    def after_epoch(self) -> None:
        epoch = self.engine.epoch + 1
        if epoch % self.engine.cfg.dg.train.validation_freq == 0 or epoch == self.engine.total_epochs:
            self._validate_model(epoch)

    def get_weight_overrides(self) -> dict[str, Tensor]:
        engine = self.engine
        if not engine.is_finished:
            return {}
        if not self.best_state:  # The run had no epoch left to train.
            self._validate_model(engine.completed_epochs)
        best = engine.record["validation"]
        print(f"The validation {best['metric']} selects epoch {best['epoch']}: {_format_mean(best['mean'])}")
        return self.best_state

    def state_dict(self) -> dict[str, Tensor] | None:
        return self.best_state or None

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self.best_state = state

    def _validate_model(self, epoch: int) -> None:
        engine, cfg = self.engine, self.engine.cfg
        model, metric = engine.apply_weight_overrides(excluded_hook=self), cfg.dg.train.validation_metric
        inference_model = InferenceModel(model, cfg, cfg.test.normalize_feature)
        embed = functools.partial(embed_files, inference_model, batch_size=cfg.test.batch_size)
        targets = engine.datamanager.selection.validation
        scores = evaluate_targets(embed, targets, cfg, sample_targets=False, device=engine.device).results
        mean, best = scores["mean"], engine.record.setdefault("validation", {"metric": metric, "history": []})
        best["history"].append({"epoch": epoch, "rank1": mean["rank1"], "mAP": mean["mAP"]})
        if not self.best_state or mean[metric] >= best["mean"][metric]:
            best.update(epoch=epoch, targets=scores["targets"], mean=mean)
            self.best_state = copy_weights_to_cpu(model)
        for name in ("rank1", "mAP"):
            engine.writer.add_scalar(f"Validation/{name}", mean[name], epoch)
        print(f"Validation after epoch {epoch}: {_format_mean(mean)}")


def _format_mean(mean: dict[str, Any]) -> str:
    return f"rank-1 {mean['rank1']:.1%}, mAP {mean['mAP']:.1%}"
