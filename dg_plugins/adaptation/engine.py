"""The engine that adapts `model.load_weights` to unlabeled `data.sources`. Each epoch is one round."""

import copy
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Config, apply_settings
from ..config.checks import get_changed_settings
from ..config.provenance import get_provenance
from ..data import DataManager, Selection
from ..engine import BaselineEngine, Hook
from ..errors import UserError
from ..modeling import ReIDNet
from ..modeling.backbones.transformer import is_transformer
from ..modeling.output import Output
from ..modeling.projection import read_projection
from ..modeling.storage import (
    Checkpoint,
    count_stored_classes,
    get_model_settings,
    load_weights,
    read_checkpoint,
    restore_model,
)
from ..modeling.training_model import adapt_model
from ..objectives import Objective
from ..registry import ENGINE_REGISTRY
from .judging import ModelJudge
from .objective import SAMPLE_LABEL, ProxyObjective
from .rounds import AdaptationRounds
from .site import select_site_data

_TRANSFORMER_LR_FACTOR = 0.05
_UNSUPPORTED_KEYS = {"dg.data.validation", "dg.train.average_decay", "dg.train.losses", "train.fixbase_epoch"}


@ENGINE_REGISTRY.register("adapt")
class AdaptationEngine(BaselineEngine):
    """Fine-tunes on pseudo-labels, and saves the best round with its projection. `dg_plugins.adapt` runs it."""

    @classmethod
    def complete_config(cls, cfg: Config) -> Config:
        """Take the architecture from `model.load_weights`, and also the input size unless it is set explicitly."""
        if not cfg.model.load_weights:
            raise UserError("Adaptation starts from a trained model. Set model.load_weights to its file.")
        if cfg.sampler.train_sampler != "CrossCameraSampler":
            raise UserError("dg.engine adapt needs sampler.train_sampler CrossCameraSampler. Start from DG/adapt.")
        if keys := get_changed_settings(cfg).keys() & _UNSUPPORTED_KEYS:
            raise UserError(f"{min(keys)} has no effect on adaptation. Remove it.")
        provenance = get_provenance(cfg)
        explicit_keys = {*provenance.file_settings, *provenance.override_keys}
        settings = get_model_settings(read_checkpoint(cfg.model.load_weights))
        if not settings and "model.name" not in explicit_keys:
            raise UserError(
                f"{cfg.model.load_weights} does not record its architecture. Set model.name (--model-name), such as "
                "osnet_x1_0."
            )
        explicit_keys &= {"data.height", "data.width"}
        return apply_settings(cfg.clone(), {key: value for key, value in settings.items() if key not in explicit_keys})

    @classmethod
    def select_data(cls, cfg: Config, trained_on: Collection[int]) -> Selection:
        """Return the sources without their identities."""
        return select_site_data(cfg, trained_on)

    @classmethod
    def build_model(
        cls, cfg: Config, datamanager: DataManager, stored: Checkpoint | None, pretrained: bool
    ) -> nn.Module:
        """Return the stored model, whose classifiers and necks keep their shapes."""
        assert stored is not None
        model: Any = restore_model(stored, cfg, cfg.model.load_weights)
        model.num_classes = count_stored_classes(stored)  # torchreid's models do not record it.
        return model

    @property
    def total_epochs(self) -> int:
        """The number of rounds, which is 0 if the site has too few clusters."""
        return 0 if "adaptation" in self.record and self._rounds.memory is None else super().total_epochs

    def prepare_data(self) -> None:
        if not isinstance(self.data.manager, DataManager):
            raise UserError("The adapt engine does not take torchreid's data manager. Call dg_plugins.adapt.")
        self.data.table.add_column(SAMPLE_LABEL, range(len(self.data.table.paths)))

    def build_objectives(self) -> list[Objective]:
        self._objective = ProxyObjective(self.context)
        return [self._objective]

    def build_hooks(self) -> list[Hook]:
        source_projection = read_projection(read_checkpoint(self.cfg.model.load_weights)["state_dict"])
        self._rounds = AdaptationRounds(self, self._objective, ModelJudge(self.model, source_projection))
        return [self._rounds, *super().build_hooks()]

    def prepare_model(self, start_epoch: int) -> None:
        if isinstance(self.model, ReIDNet):
            self.model.has_received_domains = True  # Its necks stay in evaluation mode, where they need none.
        self._lr_scale = _TRANSFORMER_LR_FACTOR if is_transformer(self.model) else 1.0
        if "adaptation" not in self.record:
            self._rounds.start_adaptation()

    def train_epoch(self, repeat: int = 0, **options: Any) -> dict[str, float]:
        self._rounds.apply_pseudo_labels()
        return super().train_epoch(repeat, **options)

    def outputs(self, images: Tensor, domains: Tensor | None = None) -> Output:
        embeddings = [self.context.model.compute_embeddings(images)]
        return Output(embeddings, embeddings, [], domains)

    def get_lr_factor(self) -> float | None:
        factor = super().get_lr_factor()
        return factor and factor * self._lr_scale

    def build_embedder(self) -> nn.Module:
        """Return a module from images to the current model's unit-length embeddings."""
        return _Embedder(self.model)

    def get_evaluation_model(self) -> nn.Module:
        """Return the best model so far, which is the source model if no round has been judged better."""
        if self.is_finished:
            print(_format_outcome(self.record["adaptation"]["selected_round"]))
        load_weights(
            model := copy.deepcopy(self.model), self._rounds.judge.state["weights"], self.cfg, "the best round"
        )
        return model

    def format_summary(self) -> list[str]:
        return [f"Objectives: {self._objective.name}. Rounds: {self.cfg.train.max_epoch}."]


class _Embedder(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(adapt_model(self.model).compute_embeddings(images).float())


def _format_outcome(selected_round: int | None) -> str:
    if selected_round is None:
        return (
            "Adaptation cannot be shown to help on this site, so model.pth has the source model's weights. It needs "
            "many individuals who are each seen several times, best by several cameras."
        )
    return f"model.pth has {f'round {selected_round}' if selected_round else 'the source weights'}, with a projection."
