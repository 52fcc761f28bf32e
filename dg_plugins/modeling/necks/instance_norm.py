"""Instance normalization of channels-last feature maps. torch's kernels change the layout or are slow on a CPU."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_EPS = 1e-5


def apply_instance_norm(maps: Tensor) -> Tensor:
    """Normalize each channel of each feature map [B, C, H, W] to mean 0 and variance 1."""
    if torch.onnx.is_in_onnx_export():  # ONNX has one operator for it.
        return F.group_norm(maps, maps.shape[1], eps=_EPS)
    # The gradient of a sum keeps the maps' layout, and that of a mean does not.
    values = maps.to(torch.promote_types(maps.dtype, torch.float32))
    pixel_count = maps.shape[2] * maps.shape[3]
    centered = values - values.sum((2, 3), keepdim=True) / pixel_count
    variance = (centered * centered).sum((2, 3), keepdim=True) / pixel_count
    return (centered * (variance + _EPS).rsqrt()).to(maps.dtype)


class InstanceNorm(nn.Module):
    """Instance normalization with a learned scale and shift per channel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(channels)), nn.Parameter(torch.zeros(channels))

    def forward(self, maps: Tensor) -> Tensor:
        return (apply_instance_norm(maps) * self.weight[:, None, None] + self.bias[:, None, None]).to(maps.dtype)
