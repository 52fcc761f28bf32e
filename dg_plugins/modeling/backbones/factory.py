"""Resolving a backbone name: in `BACKBONE_REGISTRY`, then in timm, then in torchreid.

`dg.model.backbone_version` 1 reproduces the backbones of stored models that predate the key. It ignores the backbone's
own mean and standard deviation, removes the last stride without padding, and gives MobileNetV2 8 DualNorm layers.
"""

import functools

import torch

from ... import host
from ...config import Config, apply_settings, flatten_config
from ...config.keys import KEYS
from ...errors import UserError
from ...registry import BACKBONE_REGISTRY, HEAD_REGISTRY
from ..host_models import check_host_weights
from ..spec import ModelSpec
from .base import Backbone, Renormalize
from .last_stride import remove_last_stride, remove_last_stride_v1
from .strided_convolution import replace_unsafe_convolutions
from .timm_models import build_timm_backbone, check_timm_weights, is_timm_model
from .torchreid_models import build_torchreid_backbone


def is_backbone(name: str) -> bool:
    """Return whether `build_backbone` can resolve `name`."""
    return name in BACKBONE_REGISTRY or is_timm_model(name) or (name in host.MODELS and not ModelSpec.from_name(name))


def check_backbone_weights(name: str) -> None:
    """Raise `UserError` if timm or torchreid has no pretrained weights for the backbone `name`."""
    if name not in BACKBONE_REGISTRY:
        (check_timm_weights if is_timm_model(name) else check_host_weights)(name)


def build_backbone(cfg: Config) -> Backbone:
    """Build the backbone of `cfg`, with the last stride and the input normalization that `cfg` implies.

    Raises:
        UserError: If the backbone does not support the head, the necks or `dg.model`, or has no weights.
    """
    spec = ModelSpec.from_config(cfg)
    assert spec is not None
    name, options, head = spec.backbone, cfg.dg.model, HEAD_REGISTRY.get(spec.head)
    duplicates_last_stage = getattr(head, "duplicates_last_stage", False)
    requires_stages = duplicates_last_stage or getattr(head, "requires_stages", False)
    if name in BACKBONE_REGISTRY:
        backbone = BACKBONE_REGISTRY.get(name)(cfg)
    else:
        backbone = (build_timm_backbone if is_timm_model(name) else build_torchreid_backbone)(name, cfg)
    if not isinstance(backbone, Backbone):
        raise UserError(f"The backbone '{name}' must return dg_plugins.Backbone(stages, channels).")
    replace_unsafe_convolutions(backbone)
    early_stage_count = len(backbone.stages) - 1
    if not early_stage_count and (spec.necks or requires_stages or options.last_stride == 1):
        raise UserError(f"{name} does not split into stages, so use it as baseline_{name} with dg.model.last_stride 2.")
    if max([options.instance_norm, *(neck.stage for neck in spec.necks)]) > early_stage_count:
        raise UserError(
            f"{name} has {early_stage_count} stages before its last, so a neck's stage and dg.model.instance_norm "
            f"can be at most {early_stage_count}. Lower them, or choose another backbone."
        )
    if duplicates_last_stage or options.last_stride == 1:
        if options.backbone_version == 1:
            remove_last_stride_v1(backbone)
        else:
            was_strided = remove_last_stride(backbone, name, (cfg.data.height, cfg.data.width))
            if not was_strided and not duplicates_last_stage:
                raise UserError(
                    f"dg.model.last_stride 1 has no effect on {name}, whose last stage has no stride. Set it to 2."
                )
    if options.backbone_version > 1:
        _set_input_transform(backbone, cfg)
    return backbone


def resolve_config(cfg: Config, backbone: Backbone | None = None) -> Config:
    """Return a copy of `cfg` in which each key with a computed default has its value.

    Args:
        cfg: The config.
        backbone: The backbone of `cfg`. If it is None and a key depends on it, one is built without weights.
    """

    @functools.cache
    def get_backbone() -> Backbone:
        with torch.random.fork_rng(devices=[]):
            return backbone or build_backbone(apply_settings(cfg.clone(), {"model.pretrained": False}))

    settings = flatten_config(cfg)
    resolved = {
        name: key.resolve_default(cfg, get_backbone)
        for name, key in KEYS.items()
        if key.resolve_default and settings.get(name) == key.default
    }
    return apply_settings(cfg.clone(), resolved)


def _set_input_transform(backbone: Backbone, cfg: Config) -> None:
    """Replace each of `data.norm_mean` and `data.norm_std` that is at its default with the backbone's own value.

    The conversion is part of the model, so that it also applies under torchreid's default preprocessing.
    """
    configured = [list(cfg.data.norm_mean), list(cfg.data.norm_std)]
    expected = [
        list(backbone_value) if backbone_value is not None and value == KEYS[f"data.{key}"].default else value
        for key, value, backbone_value in zip(("norm_mean", "norm_std"), configured, (backbone.mean, backbone.std))
    ]
    if expected != configured:
        backbone.input_transform = Renormalize(*configured, *expected)
