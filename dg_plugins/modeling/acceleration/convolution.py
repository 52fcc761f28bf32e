"""A convolution, its bias, a residual addition and a ReLU as one kernel of oneDNN or cuDNN.

The operators are those that `torch.compile` and TorchScript use for frozen models. oneDNN's take weights that were
reordered into its memory layout once; PyTorch otherwise reorders them on every call.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

_CUDNN_CHANNEL_MULTIPLE = 8  # cuDNN's fused tensor-core kernels need 16-byte aligned pixels.


def is_fusable(layer: nn.Module) -> bool:
    """Return whether `FusedConvolution` computes the same function as `layer`."""
    return type(layer) is nn.Conv2d and layer.padding_mode == "zeros" and not isinstance(layer.padding, str)


class FusedConvolution:
    """Computes `layer(maps) + residual`, and then a ReLU if `has_relu`, in autocast's dtype if that is enabled."""

    def __init__(self, layer: Any, has_relu: bool = False) -> None:
        self._weight, self._bias, self._has_relu = layer.weight, layer.bias, has_relu
        self._stride, self._padding, self._dilation = layer.stride, layer.padding, layer.dilation
        self._groups, self._device_type = layer.groups, layer.weight.device.type
        self._uses_onednn = layer.weight.is_cpu and torch.backends.mkldnn.is_available()
        self._uses_cudnn = (
            has_relu
            and torch.backends.cudnn.is_acceptable(layer.weight)
            and layer.groups == 1
            and not any(count % _CUDNN_CHANNEL_MULTIPLE for count in layer.weight.shape[:2])
        )
        self._parameters: dict[tuple[torch.dtype, torch.Size, int], tuple[Tensor, Tensor | None]] = {}
        self._weights_by_layout: dict[tuple[torch.dtype, bytes], Tensor] = {}

    def __call__(self, maps: Tensor, residual: Tensor | None = None) -> Tensor:
        if torch.is_autocast_enabled(self._device_type):
            maps = maps.to(torch.get_autocast_dtype(self._device_type))
        if residual is not None:
            residual = residual.to(maps.dtype, memory_format=torch.channels_last)
        # oneDNN's weight layout depends on the batch size and on the number of threads.
        if (key := (maps.dtype, maps.shape, torch.get_num_threads())) not in self._parameters:
            self._parameters[key] = self._convert_parameters(maps.dtype, maps.shape)
        weight, bias = self._parameters[key]
        if weight.is_mkldnn:
            return self._run_onednn(maps, weight, bias, residual)
        geometry = self._stride, self._padding, self._dilation, self._groups
        if self._uses_cudnn:
            if residual is None:
                return torch.cudnn_convolution_relu(maps, weight, bias, *geometry)
            return torch.cudnn_convolution_add_relu(maps, weight, residual, 1.0, bias, *geometry)
        return self._finish_output(F.conv2d(maps, weight, bias, *geometry), residual)

    def _finish_output(self, output: Tensor, residual: Tensor | None) -> Tensor:
        output = output if residual is None else output.add_(residual)
        return output.relu_() if self._has_relu else output

    def _compute_parameters(self) -> tuple[Tensor, Tensor | None]:
        return self._weight, self._bias

    def _convert_parameters(self, dtype: torch.dtype, input_shape: torch.Size) -> tuple[Tensor, Tensor | None]:
        """Return the weight and bias for inputs of `input_shape`. Weights with the same layout share their memory."""
        weight, bias = self._compute_parameters()
        weight, layout, onednn = weight.to(dtype), b"", torch.ops.mkldnn
        if self._uses_onednn and (
            dtype == torch.float32 or (dtype == torch.bfloat16 and onednn._is_mkldnn_bf16_supported())
        ):
            geometry = self._padding, self._stride, self._dilation, self._groups
            weight = onednn._reorder_convolution_weight(weight, *geometry, input_shape)
            layout = onednn._get_mkldnn_serialized_md(weight).numpy().tobytes()
        return self._weights_by_layout.setdefault((dtype, layout), weight), None if bias is None else bias.to(dtype)

    def _run_onednn(self, maps: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        convolve = torch.ops.mkldnn._convolution_pointwise
        arguments = weight, bias, self._padding, self._stride, self._dilation, self._groups
        if residual is None:
            return convolve.default(maps, *arguments, "relu" if self._has_relu else "none", [], "")
        return convolve.binary(maps, residual, *arguments, "add", None, "relu" if self._has_relu else None, [], None)
