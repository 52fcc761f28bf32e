import copy

import pytest
import torch
from torch import nn

from dg_plugins.modeling.acceleration.cpu_training import FastCpuLayers

CASES = {
    "winograd": (lambda: nn.Conv2d(64, 72, 3, padding=1, bias=False), (3, 64, 12, 8), "WinogradFunction"),
    "one_tile_wide": (lambda: nn.Conv2d(80, 64, 3, padding=1, bias=False), (8, 80, 8, 4), "WinogradFunction"),
    "pointwise": (lambda: nn.Conv2d(128, 512, 1, bias=False), (2, 128, 3, 5), "_PointwiseConvolution"),
    "batch_norm": (lambda: nn.BatchNorm2d(64), (8, 64, 32, 17), "_BatchNorm"),
    "uneven_tiles": (lambda: nn.Conv2d(64, 64, 3, padding=1, bias=False), (8, 64, 10, 8), "Convolution"),
    "strided": (lambda: nn.Conv2d(64, 64, 3, 2, 1, bias=False), (8, 64, 8, 8), "Convolution"),
    "biased": (lambda: nn.Conv2d(64, 64, 3, padding=1), (8, 64, 8, 8), "Convolution"),
}


def compute_derivatives(layer, maps, order):
    """Return the output, the gradients of a loss that has derivatives up to `order`, and the layer's buffers."""
    inputs = [maps.requires_grad_(), *layer.parameters()]
    with FastCpuLayers():
        output = layer(maps)
    name = output.grad_fn.name()
    loss = output.mul_(0.5).sin().sum()  # Residual blocks also modify an output in place.
    if order == 2:
        loss = sum(gradient.square().sum() for gradient in torch.autograd.grad(loss, inputs, create_graph=True))
    return name, [output, *torch.autograd.grad(loss, inputs), *layer.buffers()]


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("build_layer", "shape", "function_name"), CASES.values(), ids=CASES)
def test_layers_match_torch_in_float64(build_layer, shape, function_name, order):
    layer, maps = build_layer(), (torch.randn(shape) + 3).contiguous(memory_format=torch.channels_last)
    for parameter in layer.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter) * (parameter.ndim == 1)
    reference_name, expected = compute_derivatives(copy.deepcopy(layer).double(), maps.double(), order)
    name, actual = compute_derivatives(layer, maps, order)
    assert name.startswith(function_name)
    assert reference_name.startswith(("Convolution", "NativeBatchNorm"))
    for actual_tensor, expected_tensor in zip(actual, expected, strict=True):
        assert (actual_tensor - expected_tensor).double().norm() <= 2e-4 * expected_tensor.double().norm()


@pytest.mark.parametrize("case", ["winograd", "pointwise", "batch_norm"])
def test_frozen_weights_and_function_transforms_give_the_same_input_gradient(case):
    build_layer, shape, _ = CASES[case]
    layer, maps = build_layer().requires_grad_(False), torch.randn(shape).contiguous(memory_format=torch.channels_last)
    torch.func.replace_all_batch_norm_modules_(layer)
    with FastCpuLayers():
        expected = torch.func.grad(lambda inputs: layer(inputs).sin().sum())(maps)
        layer(maps.requires_grad_()).sin().sum().backward()
    torch.testing.assert_close(maps.grad, expected, atol=1e-4, rtol=0)
