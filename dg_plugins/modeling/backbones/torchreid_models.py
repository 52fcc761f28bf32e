"""torchreid's own models as backbones, without their pooling, fully connected layers and classifier."""

from collections import OrderedDict
from typing import Any

import torch
from torch import nn

from ... import host
from ...config import Config
from ...errors import UserError
from ..host_models import create_host_model
from .base import Backbone
from .splitting import split_by_stride

OSNET_NAMES = tuple(name for name in host.MODELS if name.startswith("osnet_"))
# The output strides are 4, 8, 16 and 16. Only OSNet-AIN has its transitions as separate `pool` layers.
_OSNET_STAGES = (("conv1", "maxpool"), ("conv2", "pool2"), ("conv3", "pool3"), ("conv4", "conv5"))


def build_torchreid_backbone(name: str, cfg: Config) -> Backbone:
    """Split torchreid's model `name` into four stages.

    Raises:
        UserError: If its layers do not run sequentially, or its pretrained weights are unavailable.
    """
    model: Any = create_host_model(name, 1, pretrained=cfg.model.pretrained).eval()
    if name in OSNET_NAMES:
        return _split_osnet(model).train()
    backbone = split_by_stride(model, model.featuremaps) if hasattr(model, "featuremaps") else None
    if backbone is None:
        raise UserError(f"torchreid's {name} does not split into stages. Set model.name {name} to train it unchanged.")
    return backbone.train()


@torch.no_grad()
def _split_osnet(model: nn.Module) -> Backbone:
    layers = dict(model.named_children())
    stages = [
        nn.Sequential(OrderedDict((name, layers[name]) for name in layer_names if name in layers))
        for layer_names in _OSNET_STAGES
    ]
    maps, channels = torch.zeros(1, 3, 32, 32), []
    for stage in stages:
        maps = stage(maps)
        channels.append(maps.shape[1])
    return Backbone(stages, channels)
