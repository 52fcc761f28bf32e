"""Fused forward passes for the blocks of ResNet and OSNet, whose BatchNorm layers are already folded."""

import copy
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from .convolution import is_fusable
from .osnet import FusedOSBlock
from .winograd import fuse_convolution

_PACKAGES = ("timm", "torchvision", "torchreid")


def fuse_blocks(model: nn.Module) -> nn.Module:
    """Return a copy of `model` that shares its tensors, with a fused `forward` in each known block and convolution.

    Blocks are recognized by their class names and layers, so the caller must compare the outputs of the two models.
    """
    model = copy.deepcopy(model, {id(tensor): tensor for tensor in (*model.parameters(), *model.buffers())})
    for module in model.modules():
        if forward := _build_forward(module):
            module.forward = forward
    return model


def _build_forward(module: Any) -> Callable[..., Tensor] | None:
    if is_fusable(module):
        return fuse_convolution(module)
    if type(module).__module__.partition(".")[0] not in _PACKAGES:
        return None
    name, convolutions = type(module).__name__, _list_convolutions(module)
    if name in ("OSBlock", "OSBlockINin") and not any(type(layer) is nn.BatchNorm2d for layer in module.modules()):
        return FusedOSBlock(module)
    if convolutions and name in ("BasicBlock", "Bottleneck") and hasattr(module, "downsample"):
        return _ResidualBlock(convolutions, module.downsample)
    if convolutions and name in ("ConvLayer", "Conv1x1"):
        return fuse_convolution(convolutions[0], has_relu=True)
    return None


def _list_convolutions(block: nn.Module) -> list[nn.Module]:
    """Return the convolutions of `block`, or an empty list if its main path has any other layer than a ReLU."""
    layers = [layer for name, layer in block.named_children() if name != "downsample"]
    convolutions = [layer for layer in layers if type(layer) not in (nn.Identity, nn.ReLU)]
    return convolutions if all(map(is_fusable, convolutions)) else []


class _ResidualBlock:
    def __init__(self, convolutions: list[nn.Module], downsample: nn.Module | None) -> None:
        *self._first_layers, self._last_layer = (fuse_convolution(layer, has_relu=True) for layer in convolutions)
        self._downsample = downsample

    def __call__(self, maps: Tensor) -> Tensor:
        residual = maps if self._downsample is None else self._downsample(maps)
        for layer in self._first_layers:
            maps = layer(maps)
        return self._last_layer(maps, residual)
