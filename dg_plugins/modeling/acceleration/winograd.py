"""3x3 convolutions on a CPU by Winograd's F(4x4, 3x3), which needs a quarter of the multiplications.

See "Fast Algorithms for Convolutional Neural Networks" (Lavin and Gray, CVPR 2016). Each 6x6 tile of the input is
transformed, multiplied by 36 transformed weight matrices, and reduced to a 4x4 tile.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.grad import conv2d_input, conv2d_weight

from .convolution import FusedConvolution

_MIN_CHANNELS = 128  # With fewer, the transforms cost what the products save.
_MIN_TILE_COUNT = 4  # With fewer, reading the four times larger weights does.
# The paper's B^T, G and A^T, for the interpolation points 0, 1, -1, 2, -2 and infinity.
_B = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]  # Multiplied by 24
_A = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
_INPUT_TRANSFORM, _WEIGHT_TRANSFORM, _OUTPUT_TRANSFORM = (
    torch.kron(matrix, matrix) for matrix in (torch.tensor(rows, dtype=torch.float32) for rows in (_B, _G, _A))
)
_WEIGHT_TRANSFORM /= 24**2
_BIAS_INDEX = 7  # This column of `_OUTPUT_TRANSFORM` is all ones.


def count_tiles(maps: Tensor) -> int:
    """Return the number of 4x4 tiles in `maps` [B, C, H, W], or 0 if they do not divide into tiles."""
    batch_size, _, height, width = maps.shape
    return 0 if height % 4 or width % 4 else batch_size * height * width // 16


def fuse_convolution(layer: Any, has_relu: bool = False) -> FusedConvolution:
    """Return the fastest form of `layer`, for which `is_fusable` must hold."""
    is_suitable = (
        layer.weight.is_cpu
        and torch.backends.mkldnn.is_available()
        and (layer.kernel_size, layer.groups) == ((3, 3), 1)
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and min(layer.in_channels, layer.out_channels) >= _MIN_CHANNELS
    )
    return (WinogradConvolution if is_suitable else FusedConvolution)(layer, has_relu)


class WinogradConvolution(FusedConvolution):
    """Uses the direct convolution for 16-bit dtypes, and for maps that are small or do not divide into tiles."""

    def __init__(self, layer: Any, has_relu: bool = False) -> None:
        super().__init__(layer, has_relu)
        self._multiply_tiles = _TileProduct(layer)

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        is_float32 = maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if count_tiles(maps) < _MIN_TILE_COUNT or not is_float32:
            return super().__call__(maps, residual)
        tiles = _transform_input(maps)
        products = self._multiply_tiles(tiles.view(1, len(tiles), 1, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return self._finish_output(_transform_output(products.reshape(len(tiles), 36, -1), maps.shape), residual)


class _TileProduct(FusedConvolution):
    """The 1x1 convolution with 36 groups. Only its reordered weights are kept in memory."""

    def __init__(self, layer: Any) -> None:
        super().__init__(layer)
        self._padding, self._groups = (0, 0), 36

    def _compute_parameters(self) -> tuple[Tensor, Tensor]:
        weight = _transform_weight(self._weight)
        bias = weight.new_zeros(36, len(self._weight))
        bias[_BIAS_INDEX] = 0 if self._bias is None else self._bias
        return weight.view(bias.numel(), -1, 1, 1), bias.flatten()


class WinogradFunction(torch.autograd.Function):
    """`conv2d(maps, weight, padding=1)` for training. Its backward pass applies the transposed transforms."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        matrices = _transform_weight(weight)
        ctx.save_for_backward(maps, weight, matrices)  # The larger tiles of `maps` are recomputed.
        products = torch.bmm(_transform_input(maps).transpose(0, 1), matrices.mT)
        # Autograd forbids in-place operations on an output that is a view.
        return _transform_output(products.transpose(0, 1), maps.shape).detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weight, matrices = ctx.saved_tensors
        if torch.is_grad_enabled():  # For a second derivative, which `matrices` does not have.
            input_gradient = conv2d_input(maps.shape, weight, gradient, padding=1)
            return input_gradient, conv2d_weight(maps, weight.shape, gradient, padding=1)
        tiles = gradient.unflatten(3, (-1, 4)).unflatten(2, (-1, 4)).permute(3, 5, 0, 2, 4, 1).reshape(16, -1)
        products = (_OUTPUT_TRANSFORM.T @ tiles).view(36, -1, gradient.shape[1])
        maps_gradient = weight_gradient = None
        if ctx.needs_input_grad[0]:
            maps_gradient = _sum_input_tiles(_INPUT_TRANSFORM.T @ torch.bmm(products, matrices).flatten(1), maps.shape)
        if ctx.needs_input_grad[1]:
            kernels = _WEIGHT_TRANSFORM.T @ torch.bmm(products.mT, _transform_input(maps).transpose(0, 1)).flatten(1)
            weight_gradient = kernels.view(3, 3, *matrices.shape[1:]).permute(2, 3, 0, 1)
        return maps_gradient, weight_gradient


def _transform_weight(weight: Tensor) -> Tensor:
    """Return the matrices [36, K, C] for `weight` [K, C, 3, 3]."""
    return (_WEIGHT_TRANSFORM @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(36, *weight.shape[:2])


def _transform_input(maps: Tensor) -> Tensor:
    """Return the transformed, overlapping tiles [T, 36, C] of `maps` [B, C, H, W]."""
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1))
    tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).movedim(3, 5).reshape(-1, 36, maps.shape[1])
    return torch.bmm(_INPUT_TRANSFORM.expand(len(tiles), -1, -1), tiles)


def _transform_output(products: Tensor, input_shape: torch.Size) -> Tensor:
    """Return channels-last maps [B, K, H, W] from the tiles' `products` [T, 36, K]."""
    batch_size, _, height, width = input_shape
    tiles = torch.bmm(_OUTPUT_TRANSFORM.expand(len(products), -1, -1), products)
    output = tiles.view(batch_size, height // 4, width // 4, 4, 4, -1).transpose(2, 3)
    return output.reshape(batch_size, height, width, -1).permute(0, 3, 1, 2)


def _sum_input_tiles(tiles: Tensor, shape: torch.Size) -> Tensor:
    """Return channels-last maps of `shape` that are the sum of the overlapping 6x6 `tiles` [36, T * C]."""
    batch_size, channels, height, width = shape
    tiles = tiles.view(6, 6, batch_size, height // 4, width // 4, channels).permute(2, 3, 0, 4, 1, 5)
    blocks = tiles.new_zeros(batch_size, height // 4 + 1, 4, width // 4 + 1, 4, channels)
    blocks[:, :-1, :, :-1].copy_(tiles[:, :, :4, :, :4])
    blocks[:, 1:, :2, :-1].add_(tiles[:, :, 4:, :, :4])
    blocks[:, :-1, :, 1:, :2].add_(tiles[:, :, :4, :, 4:])
    blocks[:, 1:, :2, 1:, :2].add_(tiles[:, :, 4:, :, 4:])
    padded = blocks.view(batch_size, height + 4, width + 4, channels)
    return padded[:, 1 : height + 1, 1 : width + 1].contiguous().permute(0, 3, 1, 2)
