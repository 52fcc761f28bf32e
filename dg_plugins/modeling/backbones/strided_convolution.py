"""A workaround for a oneDNN defect that the stems of FastViT and MobileOne trigger on a CPU.

The backward pass of a strided 1x1 convolution with fewer than 8 channels-last input channels corrupts the heap.
"""

from torch import Tensor, nn
from torch.nn import functional as F


def replace_unsafe_convolutions(model: nn.Module) -> None:
    """Convert the affected convolutions of `model` in place. Their outputs and state dict keys do not change."""
    for layer in model.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.padding, layer.groups) == ((1, 1), (0, 0), 1)
            and layer.stride != (1, 1)
            and layer.in_channels < 8
        ):
            layer.__class__ = _SubsamplingConv2d


class _SubsamplingConv2d(nn.Conv2d):
    """Subsamples its input, and then convolves it with stride 1."""

    def forward(self, maps: Tensor) -> Tensor:
        return F.conv2d(maps[..., :: self.stride[0], :: self.stride[1]], self.weight, self.bias)
