"""OSNet's block in few, large operations: its parallel streams run together, and one pass computes all their gates.

At a tracker's batch sizes, the overhead of the block's 31 convolution calls exceeds their arithmetic.
"""

import copy
import functools
from typing import Any

import torch
from torch import Tensor, nn

from .convolution import FusedConvolution


class FusedOSBlock:
    """The forward pass of torchreid's `OSBlock` or `OSBlockINin`, whose BatchNorm layers are folded.

    Stream `i` has `i + 1` layers. At each depth, the remaining streams are concatenated along the channels.
    """

    def __init__(self, block: Any) -> None:
        streams = block.conv2 if hasattr(block, "conv2") else [block.conv2a, block.conv2b, block.conv2c, block.conv2d]
        layers = [[layer for layer in stream.modules() if hasattr(layer, "conv2")] for stream in streams]
        levels = [[stream[depth] for stream in layers[depth:]] for depth in range(len(layers))]
        self._depthwise = [_merge_depthwise([layer.conv2 for layer in level]) for level in levels]
        pointwise = [torch.stack([layer.conv1.weight.flatten(1).T for layer in level]) for level in levels]
        self._get_pointwise = functools.cache(lambda dtype: [weights.to(dtype) for weights in pointwise])
        self._gate = [(layer.bias, layer.weight.flatten(1).T) for layer in (block.gate.fc1, block.gate.fc2)]
        self._reduce, self._downsample, self._norm = block.conv1, block.downsample, getattr(block, "IN", None)
        self._normalizes_branch = type(block).__name__ == "OSBlockINin"  # OSNet-IBN normalizes after the addition.
        self._expand = FusedConvolution(block.conv3.conv, has_relu=self._norm is None)

    def __call__(self, maps: Tensor) -> Tensor:
        residual = maps if self._downsample is None else self._downsample(maps)
        branch = self._sum_gated_streams(self._run_streams(self._reduce(maps))).permute(0, 3, 1, 2)
        if self._norm is None:
            return self._expand(branch, residual)
        if self._normalizes_branch:
            return self._norm(self._expand(branch)).add_(residual).relu_()
        return self._norm(self._expand(branch, residual)).relu_()

    def _run_streams(self, maps: Tensor) -> list[Tensor]:
        """Return each stream's output [B, H, W, C] for `maps` [B, C, H, W]."""
        batch_size, channels, height, width = maps.shape
        outputs, inputs = [], maps.permute(0, 2, 3, 1).reshape(1, -1, channels).expand(len(self._depthwise), -1, -1)
        for weights, depthwise in zip(self._get_pointwise(maps.dtype), self._depthwise):
            pixels = maps.new_empty(batch_size * height * width, len(weights), channels)
            torch.bmm(inputs, weights, out=pixels.transpose(0, 1))
            pixels = depthwise(pixels.view(batch_size, height, width, -1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            outputs.append(pixels[..., :channels])
            inputs = pixels.reshape(-1, len(weights), channels).transpose(0, 1)[1:]
        return outputs

    def _sum_gated_streams(self, streams: list[Tensor]) -> Tensor:
        means = torch.cat([stream.mean((1, 2)) for stream in streams])
        (hidden_bias, hidden_weight), (bias, weight) = self._gate
        gates = torch.addmm(bias, torch.addmm(hidden_bias, means, hidden_weight).relu_(), weight).sigmoid_()
        *other_gates, last_gate = gates[:, None, None].chunk(len(streams))
        total = streams[-1].mul_(last_gate)
        for stream, gate in zip(streams, other_gates):
            total.addcmul_(stream, gate)
        return total


def _merge_depthwise(layers: list[Any]) -> FusedConvolution:
    merged = copy.deepcopy(layers[0])
    merged.groups *= len(layers)
    for name in ("weight", "bias"):
        setattr(merged, name, nn.Parameter(torch.cat([getattr(layer, name) for layer in layers]), requires_grad=False))
    return FusedConvolution(merged, has_relu=True)
