"""Faster float32 forms of the layers that dominate a training step on a CPU. They differ only in rounding."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from .winograd import WinogradFunction, count_tiles

_MIN_WINOGRAD_CHANNELS = 64  # With fewer, the transforms cost what the products save.
_MIN_TILE_COUNT = 16  # With fewer, transforming the weights does.
_MIN_POINTWISE_WEIGHT_COUNT = 2**16  # oneDNN's weight gradient is as fast for smaller layers.
_MIN_BATCH_NORM_ELEMENTS = 2**18


class FastCpuLayers(TorchFunctionMode):
    """A context that substitutes convolutions and BatchNorm on float32 channels-last CPU tensors."""

    def __torch_function__(self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        substitute = _SUBSTITUTES.get(function) if args else None
        output = substitute(*args, **kwargs or {}) if substitute else None
        return function(*args, **kwargs or {}) if output is None else output


def _compute_convolution(
    maps: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if (stride, dilation, groups) != ((1, 1), (1, 1), 1) or bias is not None or not _is_supported(maps):
        return None
    kernel_size = tuple(weight.shape[2:])
    if (kernel_size, padding) == ((1, 1), (0, 0)) and weight.numel() >= _MIN_POINTWISE_WEIGHT_COUNT:
        return _PointwiseConvolution.apply(maps, weight)
    is_large = min(weight.shape[:2]) >= _MIN_WINOGRAD_CHANNELS and count_tiles(maps) >= _MIN_TILE_COUNT
    return WinogradFunction.apply(maps, weight) if is_large and (kernel_size, padding) == ((3, 3), (1, 1)) else None


def _normalize_batch(
    maps: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor | None:
    if (
        not (training and _is_supported(maps) and maps.numel() >= _MIN_BATCH_NORM_ELEMENTS)
        or weight is None
        or bias is None
    ):
        return None
    return _BatchNorm.apply(maps, weight, bias, running_mean, running_var, momentum, eps)


def _is_supported(maps: Tensor) -> bool:
    if torch._C._are_functorch_transforms_active() or torch.is_autocast_enabled("cpu"):
        return False
    return maps.is_cpu and maps.dtype == torch.float32 and maps.is_contiguous(memory_format=torch.channels_last)


def _to_rows(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(0, 2)


class _PointwiseConvolution(torch.autograd.Function):
    """A 1x1 convolution whose weight gradient is a matrix product, which is faster than oneDNN's kernel."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(maps, weight)
        return F.conv2d(maps, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        maps, weight = ctx.saved_tensors
        geometry = (1, 1), (0, 0), (1, 1), False, (0, 0), 1
        mask = ctx.needs_input_grad[0], False, False
        maps_gradient = torch.ops.aten.convolution_backward(gradient, maps, weight, None, *geometry, mask)[0]
        if not ctx.needs_input_grad[1]:
            return maps_gradient, None
        return maps_gradient, (_to_rows(gradient).T @ _to_rows(maps)).view_as(weight)


class _BatchNorm(torch.autograd.Function):
    """BatchNorm in training mode. For channels-last maps, torch's own backward pass takes twice as long."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor, *options: Any) -> Tensor:
        running_mean, running_var, momentum, eps = options
        output, *statistics = torch.native_batch_norm(
            maps, weight, bias, running_mean, running_var, True, momentum, eps
        )
        ctx.save_for_backward(maps, weight, *statistics)
        ctx.eps = eps
        return output

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, mean, inverse_std = ctx.saved_tensors
        if torch.is_grad_enabled():  # For a second derivative.
            arguments = gradient, maps, weight, None, None, mean, inverse_std, True, ctx.eps, [True] * 3
            return *torch.ops.aten.native_batch_norm_backward(*arguments), None, None, None, None
        maps_gradient = torch.empty_like(maps)
        rows, inputs, output = _to_rows(gradient), _to_rows(maps), _to_rows(maps_gradient)
        bias_gradient = rows.sum(0)
        weight_gradient = torch.sub(inputs, mean, out=output).mul_(rows).sum(0) * inverse_std
        scale = weight * inverse_std
        slope = scale * inverse_std * weight_gradient / -len(rows)
        torch.addcmul(scale * bias_gradient / -len(rows) - slope * mean, inputs, slope, out=output).addcmul_(
            rows, scale
        )
        return maps_gradient, weight_gradient, bias_gradient, None, None, None, None


_SUBSTITUTES: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    torch.conv2d: _compute_convolution,
    F.batch_norm: _normalize_batch,
}
