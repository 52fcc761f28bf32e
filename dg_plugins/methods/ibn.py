"""IBN-Net-a: "Two at Once: Enhancing Learning and Generalization Capacities via IBN-Net" (Pan et al., ECCV 2018).

The authors pretrain this architecture on ImageNet. These backbones start from the plain ResNet's weights instead, so a
comparison with it differs only in the normalization.
"""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from ..config import Config
from ..modeling.backbones.base import Backbone
from ..modeling.necks.instance_norm import InstanceNorm
from ..registry import BACKBONE_REGISTRY


class InstanceBatchNorm(nn.Module):
    """Instance norm on the first half of the channels and BatchNorm on the rest, with the values of `pretrained`."""

    def __init__(self, pretrained: nn.BatchNorm2d) -> None:
        super().__init__()
        self.split_index = split = pretrained.num_features // 2
        self.instance_norm = InstanceNorm(split)
        self.batch_norm = nn.BatchNorm2d(pretrained.num_features - split)
        state = pretrained.state_dict()
        self.instance_norm.load_state_dict({name: state[name][:split] for name in ("weight", "bias")})
        self.batch_norm.load_state_dict({name: value[split:] if value.ndim else value for name, value in state.items()})

    def forward(self, maps: Tensor) -> Tensor:
        first, second = maps.split([self.split_index, maps.shape[1] - self.split_index], 1)
        return torch.cat([self.instance_norm(first), self.batch_norm(second)], 1)


def build_ibn_backbone(resnet_name: str, cfg: Config) -> Backbone:
    """Build a ResNet whose residual blocks start with instance-batch normalization, in all stages but the last."""
    backbone = BACKBONE_REGISTRY.get(resnet_name)(cfg)
    block: Any
    for block in (block for stage in backbone.stages[:-1] for block in stage.children()):
        if hasattr(block, "downsample"):
            block.bn1 = InstanceBatchNorm(block.bn1)
    return backbone


for _name in ("resnet18", "resnet34", "resnet50"):
    BACKBONE_REGISTRY.register(f"{_name}_ibn")(functools.partial(build_ibn_backbone, _name))
