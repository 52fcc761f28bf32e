"""`ReIDNet`, the network that a `ModelSpec` describes: a backbone, any number of necks, a head and classifiers."""

import contextlib
import copy
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Config, Settings, apply_settings, get_default_config
from ..config.keys import KEYS, get_legacy_settings
from ..errors import UserError
from ..registry import HEAD_REGISTRY, NECK_REGISTRY
from .backbones.base import State, get_feature_maps, replace_feature_maps, transform_feature_maps
from .backbones.factory import build_backbone, resolve_config
from .classifiers import Classifiers
from .heads import StageOutputs
from .necks.base import MultiViewNeck, Neck
from .necks.instance_norm import apply_instance_norm
from .output import Output
from .projection import read_projection, set_projection
from .rebuilding import preserve_state
from .spec import ModelSpec

MODEL_CONFIG_KEY = "_extra_state"
_MODEL_CONFIG_BYTES = 4096


class ReIDNet(nn.Module):
    """Follows torchreid's contract: logits in training mode, and unit-length embeddings in evaluation mode.

    The state dict stores `spec.settings` in a tensor of fixed shape. A model that torchreid built from its name alone
    rebuilds itself to those settings when the weights load.

    Args:
        cfg: A config for which `ModelSpec.from_config` is not None.
        num_classes: The number of training identities.
        num_domains: The number of training domains, which is passed to the necks.
    """

    spec: ModelSpec
    local_stage: nn.Module | None
    neck: nn.Module | None
    extra_necks: nn.ModuleList | None

    def __init__(self, cfg: Config, num_classes: int, num_domains: int = 1) -> None:
        super().__init__()
        self.loss, self.num_classes, self.num_domains = cfg.loss.name, num_classes, num_domains
        self.has_received_domains = False
        # Stored optimizer states depend on this order, so a rebuild must not change it.
        for name in ("backbone", "local_stage", "neck", "extra_necks", "head", "classifier"):
            self.register_module(name, None)
        self._build_modules(cfg)

    @property
    def necks(self) -> list[nn.Module]:
        """The neck modules, in the order of `spec.necks`."""
        return [*([] if self.neck is None else [self.neck]), *(self.extra_necks or [])]

    @property
    def requires_domains(self) -> bool:
        """Whether a neck cannot be trained without domain labels."""
        return any(isinstance(neck, Neck) and neck.requires_domains for neck in self.necks)

    def forward(self, images: Tensor, return_featuremaps: bool = False) -> Any:
        """Return what torchreid's engines and tools expect for `images` [B, 3, H, W].

        Raises:
            UserError: In training mode, if a neck requires domain labels.
        """
        if return_featuremaps:
            return torch.stack([outputs.last for outputs in self._compute_test_outputs(images)]).mean(0)
        if not self.training:
            embeddings = self.embed_images(images)
            return F.normalize(embeddings + self.embed_images(images.flip(3)) if self._adds_flip else embeddings)
        if self.requires_domains:
            raise self.make_missing_domains_error()
        output = self.forward_train(images)
        logits, pooled = (tensors if len(tensors) > 1 else tensors[0] for tensors in (output.logits, output.pooled))
        return (logits, pooled) if self.loss == "triplet" else logits

    def forward_train(self, images: Tensor, domains: Tensor | None = None) -> Output:
        """Return the output for `images` [B, 3, H, W], with the extra view if there are `domains` [B]."""
        self.has_received_domains |= domains is not None
        neck, state = self._get_multi_view_neck(), self._forward_shared_stages(images, domains)
        if neck is None or domains is None:
            return self._forward_classifiers(state, domains)
        maps = get_feature_maps(state)
        extra_maps, extra_domains = neck.compute_extra_view(maps, domains)
        if neck.separate_batch_norm:
            with _freeze_batch_norm_statistics(self):
                output = self._forward_classifiers(state, domains)
            extra_view = self._forward_classifiers(replace_feature_maps(state, extra_maps), extra_domains)
        else:
            state = replace_feature_maps(state, torch.cat([maps, extra_maps]))
            joint = self._forward_classifiers(state, torch.cat([domains, extra_domains]))
            output = joint.map_tensors(lambda tensor: tensor[: len(maps)])
            extra_view = joint.map_tensors(lambda tensor: tensor[len(maps) :])
        return output._replace(extra_view=extra_view)

    def forward_features(self, images: Tensor) -> list[Tensor]:
        """Return the classifiers' inputs for the main view of `images`, without test-time views or flipping."""
        return self._forward_head(self._forward_remaining_stages(self._forward_shared_stages(images)))[1]

    def embed_images(self, images: Tensor) -> Tensor:
        """Return the embeddings [B, D] of `images` over the test-time views, without flipping or normalization."""
        views = [self._forward_head(outputs)[1] for outputs in self._compute_test_outputs(images)]
        return torch.cat([torch.stack(branch).mean(0) for branch in zip(*views)], 1)

    def make_missing_domains_error(self) -> UserError:
        """Return the error for an engine that trains this model without domain labels."""
        return UserError(
            f"{self.spec.name} needs domain labels in training, and this engine passes none, so its neck (such as a "
            "memory bank) would stay untrained. In a torchreid script, create the engine with "
            'dg_plugins.build_engine("auto", datamanager, model, optimizer, scheduler). In your own engine, call '
            'super().losses(batch) or self.outputs(batch["img"], batch["dsetid"]).'
        )

    def reconfigure(self, cfg: Config, num_domains: int) -> None:
        """Rebuild the necks for `cfg` and `num_domains`, and all other modules if `cfg` changes the architecture.

        Tensors whose name and shape are unchanged keep their values. See `preserve_state` for existing optimizers.
        """
        cfg = resolve_config(apply_settings(cfg.clone(), {"model.pretrained": False}), self.backbone)
        self.num_domains = num_domains
        with preserve_state(self):
            self._build_necks(cfg) if ModelSpec.from_config(cfg) == self.spec else self._build_modules(cfg)

    def apply_stored_settings(self, settings: Settings, num_domains: int) -> None:
        """Rebuild the model if `settings` or `num_domains`, stored with weights about to be loaded, differ."""
        known_settings = {name: value for name, value in settings.items() if name in KEYS}
        settings = get_legacy_settings(settings) | known_settings if settings else dict(self.spec.settings)
        cfg = apply_settings(get_default_config(), settings | {"model.pretrained": False})
        # Only a model file's settings have the image size, which determines tensor shapes in some timm models.
        if "data.height" in settings or ModelSpec.from_config(cfg) != self.spec or num_domains != self.num_domains:
            self.num_domains = num_domains
            with preserve_state(self):
                self._build_modules(cfg)

    def count_stored_domains(self, state_dict: Mapping[str, Tensor], prefix: str = "") -> int:
        """Return the number of domains that the neck tensors in `state_dict` are for, or else `num_domains`."""
        counts = (
            module.count_stored_domains(state_dict, f"{prefix}{name}.")
            for name, module in self.named_modules()
            if isinstance(module, Neck)
        )
        return next(filter(None, counts), self.num_domains)

    def get_extra_state(self) -> Tensor:
        text = json.dumps(self.spec.settings).encode()
        if len(text) > _MODEL_CONFIG_BYTES:
            raise UserError(f"The model's settings exceed {_MODEL_CONFIG_BYTES} bytes. Shorten your plugins' keys.")
        return torch.tensor(list(text.ljust(_MODEL_CONFIG_BYTES)), dtype=torch.uint8)

    def set_extra_state(self, state: Tensor) -> None:
        """Do nothing: `_load_from_state_dict` has applied the settings before any tensor was loaded."""

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any) -> None:
        previous_state = self.state_dict(prefix=prefix)
        self.apply_stored_settings(read_model_config(state_dict, prefix), self.count_stored_domains(state_dict, prefix))
        set_projection(self, read_projection(state_dict, prefix))
        # torchreid's loader also passes the tensors that the model had before the rebuild.
        for key in previous_state.keys() - self.state_dict(prefix=prefix).keys():
            state_dict.pop(key, None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def _build_modules(self, cfg: Config) -> None:
        self.backbone = build_backbone(cfg)
        cfg = resolve_config(cfg, self.backbone)
        spec = ModelSpec.from_config(cfg)
        assert spec is not None
        self.spec, self._adds_flip, self._instance_norm_count = spec, cfg.dg.test.flip, cfg.dg.model.instance_norm
        build_head = HEAD_REGISTRY.get(spec.head)
        has_local_stage = getattr(build_head, "duplicates_last_stage", False)
        self.local_stage = copy.deepcopy(self.backbone.stages[-1]) if has_local_stage else None
        self._build_necks(cfg)
        self.head = build_head(cfg, self.backbone.channels)
        if not (isinstance(self.head, nn.Module) and hasattr(self.head, "widths")):
            raise UserError(f"The head '{spec.head}' must be a dg_plugins.Head that sets `widths`.")
        self.widths: list[int] = list(self.head.widths)  # type: ignore[arg-type]
        self.classifier = Classifiers.from_widths(self.widths, self.num_classes)

    def _build_necks(self, cfg: Config) -> None:
        necks = []
        for name, stage in self.spec.necks:
            necks.append(NECK_REGISTRY.get(name)(cfg, self.backbone.channels[stage - 1], self.num_domains))
            if not isinstance(necks[-1], nn.Module):
                raise UserError(f"The factory of the neck '{name}' must return a torch.nn.Module.")
        view_stages = [spec.stage for spec, neck in zip(self.spec.necks, necks) if isinstance(neck, MultiViewNeck)]
        if len(view_stages) > 1:
            raise UserError("At most one neck can return extra views. Remove the others from dg.model.extra_necks.")
        self._shared_stage_count = max(view_stages, default=0)
        self.neck = necks.pop(0) if self.spec.neck else None
        self.extra_necks = nn.ModuleList(necks) if necks else None

    def _get_multi_view_neck(self) -> MultiViewNeck | None:
        return next((neck for neck in self.necks if isinstance(neck, MultiViewNeck)), None)

    def _forward_stages(self, state: State, indices: range, domains: Tensor | None) -> State:
        """Run the stages in `indices`, each followed by its instance norm and its single-view necks."""
        for index in indices:
            state = self.backbone.stages[index](state)
            if index < self._instance_norm_count:
                state = transform_feature_maps(state, apply_instance_norm)
            for spec, neck in zip(self.spec.necks, self.necks):
                if spec.stage == index + 1 and not isinstance(neck, MultiViewNeck):
                    state = replace_feature_maps(state, self._apply_neck(neck, get_feature_maps(state), domains))
        return state

    def _apply_neck(self, neck: nn.Module, maps: Tensor, domains: Tensor | None) -> Tensor:
        if not isinstance(neck, Neck):
            return neck(maps)
        if neck.training and neck.requires_domains and domains is None:
            raise self.make_missing_domains_error()
        return neck(maps, domains)

    def _forward_shared_stages(self, images: Tensor, domains: Tensor | None = None) -> State:
        """Run the stages before the multi-view neck, if there is one."""
        return self._forward_stages(self.backbone.input_transform(images), range(self._shared_stage_count), domains)

    def _forward_remaining_stages(self, state: State, domains: Tensor | None = None) -> StageOutputs:
        state = self._forward_stages(state, range(self._shared_stage_count, len(self.backbone.stages) - 1), domains)
        last = self.backbone.stages[-1](state)
        local = None if self.local_stage is None else self.local_stage(state)
        return StageOutputs(last, get_feature_maps(state), local)

    def _forward_head(self, outputs: StageOutputs) -> tuple[list[Tensor], list[Tensor]]:
        """Return the embeddings before and after the BatchNorm neck."""
        pairs = [(item, item) if isinstance(item, Tensor) else item for item in self.head(outputs)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def _forward_classifiers(self, state: State, domains: Tensor | None) -> Output:
        pooled, features = self._forward_head(self._forward_remaining_stages(state, domains))
        return Output(pooled, features, self.classifier(features), domains)

    def _compute_test_outputs(self, images: Tensor) -> Iterator[StageOutputs]:
        neck, state = self._get_multi_view_neck(), self._forward_shared_stages(images)
        maps = get_feature_maps(state)
        for view in [maps] if neck is None else neck.compute_test_views(maps):
            yield self._forward_remaining_stages(replace_feature_maps(state, view))


def read_model_config(state_dict: Mapping[str, Tensor], prefix: str = "") -> Settings:
    """Return the settings stored in the state dict of a `ReIDNet`, or an empty dict for any other model's."""
    stored = state_dict.get(prefix + MODEL_CONFIG_KEY)
    return {} if stored is None else json.loads(bytes(stored.tolist()))


@contextlib.contextmanager
def _freeze_batch_norm_statistics(model: nn.Module) -> Iterator[None]:
    momenta = {layer: layer.momentum for layer in model.modules() if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d)}
    for layer in momenta:
        layer.momentum = 0.0
    try:
        yield
    finally:
        for layer, momentum in momenta.items():
            layer.momentum = momentum
