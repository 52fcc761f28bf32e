"""Splitting a convolutional network into four stages by output stride."""

import itertools
from collections import OrderedDict
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from .base import Backbone

_STAGE_STRIDES = (4, 8, 16)
_PROBE_SIZE = 64
_HEAD_NAMES = ("global_pool", "global_avgpool", "head", "classifier")


@torch.no_grad()
def split_by_stride(model: nn.Module, compute_feature_maps: Callable[[Tensor], Tensor]) -> Backbone | None:
    """Group the layers of `model`, in evaluation mode, into stages with output strides 4, 8, 16 and above.

    Returns:
        None if running the layers sequentially does not reproduce `compute_feature_maps`, or a stage is empty.
    """
    maps = torch.linspace(-1, 1, 3 * _PROBE_SIZE**2).view(1, 3, _PROBE_SIZE, _PROBE_SIZE)
    stages: list[OrderedDict[str, nn.Module]] = [OrderedDict() for _ in range(4)]
    channels = [0] * 4
    try:
        expected = compute_feature_maps(maps)
        for name, layer in itertools.takewhile(lambda item: item[0] not in _HEAD_NAMES, _iter_layers(model)):
            maps = layer(maps)
            index = sum(stride * maps.shape[2] < _PROBE_SIZE for stride in _STAGE_STRIDES)
            stages[index][name], channels[index] = layer, maps.shape[1]
        is_equivalent = torch.equal(maps, expected)
    except Exception:  # A layer that is not a function of the previous layer's output can raise any type.
        return None
    return Backbone([nn.Sequential(stage) for stage in stages], channels) if is_equivalent and all(stages) else None


def _iter_layers(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if type(child) is nn.Sequential:
            yield from _iter_layers(child, f"{prefix}{name}_")
        elif not isinstance(child, nn.Identity):
            yield prefix + name, child
