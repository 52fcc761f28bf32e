"""The instance normalization of DualNorm (Jia et al., BMVC 2019), in all stages but the last.

MobileNetV2 has the 14 layers of the authors' code. A ResNet has one in every residual block, whereas the authors' code
has one in the last block of each stage.
"""

from typing import Any

from torch import nn

from ..necks.instance_norm import InstanceNorm
from .base import Backbone


def add_resnet_dualnorm(backbone: Backbone, version: int) -> None:
    """Insert instance normalization between each block's residual sum and its ReLU, in every `version`."""
    block: Any
    for block in (block for stage in backbone.stages[:-1] for block in stage.children()):
        if hasattr(block, "downsample"):
            activation_name, batch_norm = ("act3", block.bn3) if hasattr(block, "act3") else ("act2", block.bn2)
            activation = getattr(block, activation_name)
            setattr(block, activation_name, nn.Sequential(InstanceNorm(batch_norm.num_features), activation))


def add_mobilenet_dualnorm(backbone: Backbone, version: int) -> None:
    """Replace the stem's BatchNorm with instance normalization, and append one to each of 13 blocks.

    Backbone `version` 1 keeps the stem, and appends one only to the 8 blocks with a residual connection.
    """
    stage: Any
    for stage in backbone.stages[:-1]:
        for name, block in stage.named_children():
            if hasattr(block, "has_skip") and (block.has_skip or version > 1):
                batch_norm = block.bn3 if hasattr(block, "bn3") else block.bn2
                setattr(stage, name, nn.Sequential(block, InstanceNorm(batch_norm.num_features)))
            elif name == "bn1" and version > 1:
                norm = InstanceNorm(block.num_features)
                norm.weight, norm.bias = block.weight, block.bias  # Keeps the pretrained scale and shift.
                setattr(stage, name, nn.Sequential(norm, block.act))
