"""Building a model from a config, and registering this package's models with torchreid."""

import functools

from torch import nn

from .. import host
from ..config import Config, apply_settings, get_default_config
from ..config.checks import get_changed_settings
from ..errors import UserError, make_unknown_name_error
from ..registry import BACKBONE_REGISTRY, HEAD_REGISTRY, NECK_REGISTRY
from .backbones.factory import check_backbone_weights, is_backbone
from .host_models import build_host_model, check_host_weights, find_class_dependent_layers
from .model import ReIDNet
from .spec import ModelSpec, iter_registered_names


def check_model(cfg: Config) -> None:
    """Raise a `UserError` if the model of `cfg` is unknown, without building it."""
    spec = ModelSpec.from_config(cfg)
    if spec is None:
        is_known = cfg.model.name in host.MODELS
        changed_keys = [*get_changed_settings(cfg, "dg.model."), *get_changed_settings(cfg, "dg.test.flip")]
        # A base config can set neck_stage, which has no effect without a neck.
        if is_known and (keys := [key for key in changed_keys if key != "dg.model.neck_stage"]):
            raise UserError(f"{keys[0]} has no effect on torchreid's {cfg.model.name}. Use a baseline_* model.")
    else:
        is_known = is_backbone(spec.backbone)
        for neck in spec.necks:
            NECK_REGISTRY.get(neck.name)
    if not is_known:
        advice = "A name is <method>_<backbone>, with a timm or torchreid backbone. Load a plugin with --plugin."
        raise make_unknown_name_error("model", cfg.model.name, host.MODELS.keys() - {cfg.model.name}, advice)


def build_model(cfg: Config, num_classes: int, num_domains: int = 1, pretrained: bool = True) -> nn.Module:
    """Build the model that `model.name` and `dg.model` describe: one of this package's, or one of torchreid's.

    Args:
        cfg: The config.
        num_classes: The number of training identities.
        num_domains: The number of training domains. An engine corrects it when training starts.
        pretrained: False overrides `model.pretrained`, for when other weights will be loaded.

    Raises:
        UserError: If the model is unknown, does not support `cfg`, or its pretrained weights are unavailable.
    """
    check_model(cfg)
    cfg = apply_settings(cfg.clone(), {"model.pretrained": pretrained and cfg.model.pretrained})
    if ModelSpec.from_config(cfg) is not None:
        return ReIDNet(cfg, num_classes, num_domains)
    return build_host_model(cfg, num_classes)


def check_pretrained_weights(cfg: Config) -> None:
    """Raise `UserError` if `cfg` requests pretrained weights that are not published. This makes no network request."""
    if cfg.model.pretrained and not (cfg.model.load_weights or cfg.model.resume):
        spec = ModelSpec.from_config(cfg)
        check_backbone_weights(spec.backbone) if spec else check_host_weights(cfg.model.name)


def get_reinitializable_layers(cfg: Config) -> set[str]:
    """Return the top-level layers that fine-tuning reinitializes if their stored tensors do not match.

    These are the layers that depend on the number of classes or domains, and `fc`, the classifier of ImageNet weights.
    """
    if ModelSpec.from_config(cfg):
        return {"classifier", "neck", "extra_necks"}
    return find_class_dependent_layers(cfg.model.name) | {"fc"}


def register_model(name: str) -> None:
    """Add the model `name` to torchreid's registry. torchreid's `build_model` calls this on first use of `name`."""
    if ModelSpec.from_name(name) is None:
        raise make_unknown_name_error("model", name, iter_registered_names())
    host.MODELS.setdefault(name, functools.partial(_build_for_host, name))


def _build_for_host(
    name: str, num_classes: int, loss: str = "softmax", pretrained: bool = True, **_: object
) -> nn.Module:
    return build_model(
        apply_settings(get_default_config(), {"model.name": name, "loss.name": loss}), num_classes, 1, pretrained
    )


def _register_all(_: str) -> None:
    for name in set(iter_registered_names()) - set(host.MODELS):
        register_model(name)


for _registry in (BACKBONE_REGISTRY, HEAD_REGISTRY, NECK_REGISTRY):
    _registry.add_listener(_register_all)
