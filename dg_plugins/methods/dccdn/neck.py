"""DCCD as a registered neck."""

import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ...config import Config
from ...modeling import DCCD
from ...modeling.necks.base import MultiViewNeck
from ...modeling.spec import MODEL_ALIASES
from ...objectives import Objective, TrainingContext
from ...registry import NECK_REGISTRY
from .objectives import RestyledIdentity, build_domain_adversary

MODEL_ALIASES["dccdn"] = ("baseline", "dccd")


@NECK_REGISTRY.register("dccd")
class DCCDNeck(DCCD, MultiViewNeck):  # type: ignore[misc]
    """Adds a view in the style of a random source domain in training, and applies do-test in evaluation."""

    centers_feature_maps = True
    default_engine = "dccdn"

    def __init__(self, cfg: Config, channels: int, num_domains: int) -> None:
        super().__init__(channels, num_domains, cfg.dg.dccd.eps, cfg.dg.dccd.beta)
        self.do_test, self.separate_batch_norm = cfg.dg.test.do_test, cfg.dg.dccd.separate_bn
        self._has_loaded_weights = False

    def compute_extra_view(self, feature_maps: Tensor, domains: Tensor) -> tuple[Tensor, Tensor]:
        return self.intervene(feature_maps, domains)

    def compute_test_views(self, feature_maps: Tensor) -> list[Tensor]:
        if self.do_test == "none":
            return [feature_maps]
        if self.is_empty():
            if self._has_loaded_weights:  # torchreid measures a model with a forward pass before it loads any weights.
                warnings.warn("This model's memory bank is empty, so it embeds without do-test.", stacklevel=1)
            return [feature_maps]
        return self.restyle_all_domains(feature_maps) if self.do_test == "exact" else [self(feature_maps)]

    def build_objectives(self, context: TrainingContext) -> list[Objective]:
        num_domains = context.count_classes("dsetid")
        uniform_frequencies = torch.full((num_domains,), 1 / num_domains)
        return [RestyledIdentity(context), *build_domain_adversary(context, uniform_frequencies)]

    def build_export_form(self) -> nn.Module:
        from ...modeling.necks.dccd_export import build_export_form  # Deferred because it needs onnxscript.

        if self.do_test == "none" or self.is_empty():
            return _ExportedDoTest(None)
        return _ExportedDoTest(build_export_form(self, self.do_test == "exact"))

    def count_stored_domains(self, state_dict: Mapping[str, Tensor], prefix: str) -> int | None:
        return len(state_dict.get(f"{prefix}seen", ())) or None

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._has_loaded_weights = True
        super()._load_from_state_dict(*args, **kwargs)


class _ExportedDoTest(MultiViewNeck):
    """Adapts the export form of `DCCD` to the neck interface. A `form` of None disables do-test."""

    def __init__(self, form: Any) -> None:
        super().__init__()
        self.form, self.translation_table = form, form.translation_table if form else {}

    def forward(self, feature_maps: Tensor, domains: Tensor | None = None) -> Any:
        return self.form.restyle_all_domains(feature_maps) if self.form else [feature_maps]

    def compute_test_views(self, feature_maps: Tensor) -> list[Tensor]:
        return self(feature_maps)
