"""Backbones from timm: the registered ones, and any other by its timm name.

timm is imported inside the functions, because the import is slow and most commands do not need it.
"""

import functools
from collections.abc import Callable
from typing import Any

from ...config import Config
from ...errors import UserError
from ...registry import BACKBONE_REGISTRY
from .base import Backbone
from .dualnorm import add_mobilenet_dualnorm, add_resnet_dualnorm
from .splitting import split_by_stride
from .transformer import build_transformer_backbone
from .unsplit import build_unsplit_backbone

_WEIGHTS_REMEDY = "set model.pretrained False to start from random weights."


def is_timm_model(name: str) -> bool:
    """Return whether timm has the architecture `name`, ignoring any pretrained tag."""
    import timm

    return timm.is_model(name)


def check_timm_weights(name: str) -> None:
    """Raise `UserError` if timm lists no pretrained weights for `name`. This makes no network request."""
    import timm

    try:
        pretrained_cfg = timm.models.get_pretrained_cfg(name)
    except RuntimeError as error:
        raise UserError(f"timm has no model '{name}': {error} Correct or remove the tag after the period.") from error
    if not (pretrained_cfg and pretrained_cfg.has_weights):
        raise UserError(f"timm has no pretrained weights for '{name}'. Choose another backbone, or {_WEIGHTS_REMEDY}")


def build_timm_backbone(
    name: str, cfg: Config, add_dualnorm: Callable[[Backbone, int], None] | None = None, **options: Any
) -> Backbone:
    """Split a timm model into four stages, or wrap it as one stage if its layers do not run sequentially.

    Args:
        name: A timm model name, optionally with a pretrained tag.
        cfg: Provides `model.pretrained` and the image size.
        add_dualnorm: Inserts DualNorm's layers, given the backbone and `dg.model.backbone_version`.
        options: Keyword arguments for `timm.create_model`.

    Raises:
        UserError: If the pretrained weights are unavailable, or the model rejects the image size.
    """
    import timm

    model = _create_model(name, cfg.model.pretrained, options).eval()
    backbone = None
    if isinstance(model, timm.models.VisionTransformer):
        backbone = build_transformer_backbone(model)
    elif getattr(model, "output_fmt", "NCHW") == "NCHW":
        backbone = split_by_stride(model, model.forward_features)
    backbone = backbone or build_unsplit_backbone(model, name, (cfg.data.height, cfg.data.width))
    if add_dualnorm:
        add_dualnorm(backbone, cfg.dg.model.backbone_version)
    backbone.mean, backbone.std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
    return backbone.train()


def _create_model(name: str, pretrained: bool, options: dict[str, Any]) -> Any:
    import timm

    if pretrained:
        check_timm_weights(name)
    try:
        return timm.create_model(name, pretrained, num_classes=0, **options)
    except Exception as error:  # The HTTP client and the deserializer have their own exception types.
        if not pretrained:
            raise UserError(f"timm cannot build '{name}': {error}\nCheck model.name.") from error
        raise UserError(
            f"Cannot get the pretrained weights of '{name}' from the Hugging Face hub: {error}\n"
            f"Check the connection and run the command again, or {_WEIGHTS_REMEDY}"
        ) from error


def _register_backbone(name: str, timm_name: str, **options: Any) -> None:
    BACKBONE_REGISTRY.register(name)(functools.partial(build_timm_backbone, timm_name, **options))


for _name in ("resnet18", "resnet34", "resnet50"):
    # Without pretrained weights, `zero_init_last=False` gives the initialization of torchreid's ResNets.
    _register_backbone(_name, f"{_name}.tv_in1k", zero_init_last=False)
    _register_backbone(f"{_name}_dualnorm", f"{_name}.tv_in1k", add_dualnorm=add_resnet_dualnorm, zero_init_last=False)
_register_backbone("mobilenetv2", "mobilenetv2_100.ra_in1k")
_register_backbone("mobilenetv2_dualnorm", "mobilenetv2_100.ra_in1k", add_dualnorm=add_mobilenet_dualnorm)
_register_backbone("clip_resnet50", "resnet50_clip.openai")
_register_backbone(
    "clip_b16",
    "vit_base_patch16_clip_quickgelu_224.openai",
    # timm's default file is a pickle, which mirrors of the hub can lack.
    pretrained_cfg_overlay={"hf_hub_filename": "open_clip_model.safetensors"},
)
_register_backbone("dinov2_s14", "vit_small_patch14_dinov2.lvd142m")


@BACKBONE_REGISTRY.register("tiny")
def build_tiny_backbone(cfg: Config) -> Backbone:
    """Build a ResNet with 1.2 million parameters, for demos and tests. Its initial weights are always random."""
    cfg = cfg.clone()
    cfg.model.pretrained = False
    return build_timm_backbone("resnet18", cfg, layers=(1, 1, 1, 1), channels=(32, 64, 128, 256), zero_init_last=False)
