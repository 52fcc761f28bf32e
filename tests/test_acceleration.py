"""Fused blocks, the choice of precision, and resizing on the device. `test_gpu_embedding.py` repeats them on CUDA."""

import numpy as np
import pytest
import torch
from acceleration_helpers import ARCHITECTURES, OverflowingModel, build_inference_model, check_device_resizing
from torch import nn
from torchvision.models.resnet import BasicBlock

import dg_plugins
from dg_plugins.modeling.acceleration.forward import AcceleratedForward, generate_probe
from dg_plugins.modeling.acceleration.winograd import WinogradConvolution


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_fused_blocks_are_used_and_match_the_model(name):
    model, images = build_inference_model(name, "cpu"), torch.randint(256, (3, 64, 32, 3), dtype=torch.uint8)
    torch.testing.assert_close(model.embed(images), model(images), atol=2e-5, rtol=0)
    assert model.accelerated_forward.is_fused and model.accelerated_forward.dtype == torch.float32


@pytest.mark.parametrize("shape", [(1, 4, 4), (4, 4, 4), (3, 12, 8), (2, 10, 8)])
@pytest.mark.parametrize("has_bias", [False, True])
def test_winograd_convolution_matches_the_direct_one(shape, has_bias):
    layer = nn.Conv2d(5, 7, 3, padding=1, bias=has_bias).requires_grad_(False)
    maps, residual = (torch.randn(shape[0], channels, *shape[1:]) for channels in (5, 7))
    torch.testing.assert_close(WinogradConvolution(layer)(maps), layer(maps), atol=2e-5, rtol=0)
    output = WinogradConvolution(layer, has_relu=True)(maps, residual)
    torch.testing.assert_close(output, (layer(maps) + residual).relu(), atol=2e-5, rtol=0)


def test_block_that_only_resembles_a_known_one_runs_unchanged():
    block = BasicBlock(3, 3, norm_layer=nn.Identity)
    block.relu = nn.Identity()
    model = nn.Sequential(OverflowingModel(1, pools=False), block, nn.Flatten()).requires_grad_(False)
    forward = AcceleratedForward(model, images := generate_probe((8, 8), 2), None)
    assert not forward.is_fused and torch.equal(forward(images), model(images))


@pytest.mark.parametrize(("scale", "expected_dtype"), [(260, torch.float16), (1e4, torch.float32)])
def test_float16_overflow_in_the_probe_or_in_a_later_batch_gives_the_float32_result(scale, expected_dtype):
    model, white_images = OverflowingModel(scale), torch.full((2, 8, 8, 3), 255, dtype=torch.uint8)
    forward = AcceleratedForward(model, generate_probe((8, 8), 4) // 2, torch.float16)
    assert forward.dtype == expected_dtype
    torch.testing.assert_close(forward(white_images), model(white_images))


@pytest.mark.parametrize("is_supported", [False, True])
@pytest.mark.parametrize("name", ["baseline_resnet18", "osnet_x0_25"])
def test_bfloat16_is_used_on_request_if_the_cpu_supports_it(name, is_supported, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_supported)  # PyTorch can emulate it.
    model, images = build_inference_model(name, "cpu", precision="bfloat16"), generate_probe((64, 32), 3).flip(1)
    assert (model.embed(images) * model(images)).sum(1).min() > 0.999
    assert (model.accelerated_forward.dtype == torch.bfloat16) == is_supported


def test_half_precision_is_rejected_if_rounding_changes_the_embeddings():
    model, probe = nn.Sequential(OverflowingModel(1), nn.Linear(3, 3)).requires_grad_(False), generate_probe((8, 8), 1)
    assert AcceleratedForward(model, probe, torch.bfloat16).dtype == torch.bfloat16
    model[1].bias -= model(probe)[0] - 0.01  # The embedding is now a small difference of large terms.
    assert AcceleratedForward(model, probe, torch.bfloat16).dtype == torch.float32


def test_resizing_on_the_device_matches_pillow():
    check_device_resizing(torch.device("cpu"))


def test_precision_is_validated_and_changes_no_fingerprint(finished_run):
    path = finished_run / "model.pth"
    with pytest.raises(dg_plugins.UserError, match="float32"):
        dg_plugins.load(path, precision="half")
    default, cuda_only = dg_plugins.load(path), dg_plugins.load(path, precision="float16")
    assert default.fingerprint == cuda_only.fingerprint
    np.testing.assert_array_equal(*(embedder(np.zeros((9, 9), np.uint8)) for embedder in (default, cuda_only)))


@pytest.mark.parametrize(("channels", "size"), [(6, (8, 5)), (64, (1, 1)), (150, (4, 4)), (150, (20, 10))])
def test_blocked_do_test_matches_the_differentiable_one(channels, size):
    neck, mixing = dg_plugins.DCCD(channels, 2), nn.Conv2d(40, channels, 1).requires_grad_(False)
    neck.update(mixing(torch.randn(2, 40, 8, 8)).relu(), torch.arange(2))
    maps = mixing(torch.randn(3, 40, *size)).relu()
    with torch.no_grad():
        restyled = neck(maps)
    torch.testing.assert_close(restyled.double(), neck.double()(maps.double()), atol=2e-3, rtol=0)
