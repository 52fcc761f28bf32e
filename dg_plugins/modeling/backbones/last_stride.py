"""Removing the downsampling from a backbone's last stage."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import UserError
from .base import Backbone, State, get_feature_maps


@torch.no_grad()
def remove_last_stride(backbone: Backbone, name: str, image_size: tuple[int, int]) -> bool:
    """Make the last stage preserve the height and width of its input. The state dict's keys do not change.

    Returns:
        Whether the stage had a strided layer.

    Raises:
        UserError: If the stage of the backbone `name` still changes the size of the feature maps.
    """
    from timm.layers import BlurPool2d  # Deferred because the import is slow.

    stage, was_strided = backbone.stages[-1], False
    for layer_name, layer in list(stage.named_modules()):
        if isinstance(layer, nn.Conv2d | nn.AvgPool2d | nn.MaxPool2d | BlurPool2d) and layer.stride not in (1, (1, 1)):
            was_strided = True
            if isinstance(layer, nn.Conv2d):
                _remove_convolution_stride(layer)
            elif layer_name:
                stage.set_submodule(layer_name, nn.Identity())

    modes = {module: module.training for module in backbone.modules()}
    state: State = torch.zeros(1, 3, *image_size)
    for early_stage in backbone.eval().stages[:-1]:
        state = early_stage(state)
    try:
        is_size_preserved = get_feature_maps(state).shape[2:] == stage(state).shape[2:]
    except (AssertionError, RuntimeError):
        is_size_preserved = False
    if not is_size_preserved:
        raise UserError(
            f"The last stage of {name} cannot run with stride 1, which dg.model.last_stride 1 and dualbranch_* "
            f"require. Use baseline_{name} with dg.model.last_stride 2, or another backbone."
        )
    for module, is_training in modes.items():
        module.training = is_training
    return was_strided


def remove_last_stride_v1(backbone: Backbone) -> None:
    """Backbone version 1's variant, which adds no padding and does not verify the output size."""
    for layer in backbone.stages[-1].modules():
        if isinstance(layer, nn.Conv2d):
            layer.stride = (1, 1)
        elif isinstance(layer, nn.AvgPool2d):
            layer.kernel_size, layer.stride, layer.padding = 1, 1, 0


def _remove_convolution_stride(layer: Any) -> None:
    layer.stride = (1, 1)
    if type(layer) is nn.Conv2d and any(_get_missing_padding(layer)):
        layer.__class__ = _SizePreservingConv2d


def _get_missing_padding(layer: Any) -> list[int]:
    """Return the additional padding, in `F.pad` order, with which `layer` preserves its input size at stride 1."""
    rows, columns = (
        dilation * (kernel_size - 1) - 2 * padding
        for kernel_size, dilation, padding in zip(layer.kernel_size, layer.dilation, layer.padding)
    )
    return [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2]


class _SizePreservingConv2d(nn.Conv2d):
    """For kernels that need asymmetric padding, such as ConvNeXt's 2x2 downsampling."""

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(F.pad(maps, _get_missing_padding(self), mode="replicate"))
