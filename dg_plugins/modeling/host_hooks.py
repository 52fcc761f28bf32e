"""Extensions to torchreid's `build_model` and `load_pretrained_weights`, which `FeatureExtractor` and its scripts call.

For torchreid's own models, the only change is that the projection in an adapted model's file is loaded too.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from torch import nn

from .. import host
from ..errors import UserError
from ..plugins import load_plugins
from .build import register_model
from .legacy_format import allow_legacy_checkpoints
from .model import ReIDNet
from .projection import read_projection, set_projection
from .spec import ModelSpec
from .storage import get_model_settings, read_checkpoint


def install_host_hooks() -> None:
    """Wrap both functions in every torchreid module that exposes them."""
    host.wrap_function(host.torchreid.models.build_model, _build_model)
    host.wrap_function(host.torchreid.utils.load_pretrained_weights, _load_pretrained_weights)


def _build_model(host_function: Callable[..., nn.Module], name: str, *args: Any, **kwargs: Any) -> nn.Module:
    """Register `name` on first use, since its backbone can be any timm model or come from an installed plugin."""
    if ModelSpec.from_name(name):
        load_plugins()
        register_model(name)
    return host_function(name, *args, **kwargs)


def _load_pretrained_weights(host_function: Callable[..., None], model: nn.Module, weight_path: str) -> None:
    """Rebuild `model` to the stored settings first, because torchreid discards tensors whose key or shape differs."""
    if not isinstance(model, ReIDNet):
        with contextlib.suppress(UserError):  # torchreid reports on the files that are not this package's.
            set_projection(model, read_projection(read_checkpoint(weight_path)["state_dict"]))
        return host_function(model, weight_path)
    checkpoint = read_checkpoint(weight_path)
    model.apply_stored_settings(get_model_settings(checkpoint), checkpoint.get("num_domains", model.num_domains))
    model.apply_stored_settings({}, model.count_stored_domains(checkpoint["state_dict"]))
    set_projection(model, read_projection(checkpoint["state_dict"]))
    with allow_legacy_checkpoints():
        return host_function(model, weight_path)
