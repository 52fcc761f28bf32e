"""Embedding on CUDA: float16, fused convolutions, CUDA graphs and resizing on the device, against the CPU's results."""

import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from acceleration_helpers import ARCHITECTURES, OverflowingModel, build_inference_model, check_device_resizing

import dg_plugins
from dg_plugins.data.images import read_image
from dg_plugins.modeling.acceleration.cuda_graphs import GraphedForward
from dg_plugins.modeling.acceleration.forward import AcceleratedForward, generate_probe

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [*ARCHITECTURES, "baseline_vit_tiny_patch16_224"])
def test_model_is_fused_and_captured_and_matches_its_plain_form(name):
    model = build_inference_model(name, "cuda", (256, 128), "float16")
    for row_count in (3, 4, 3, 4, 13, 13, 16, 3):
        images = torch.randint(256, (row_count, 256, 128, 3), dtype=torch.uint8)
        assert (model.embed(images) - model(images.cuda()).cpu()).norm(dim=1).max() < 0.03
    forward = model.accelerated_forward
    assert (forward.is_fused, forward.dtype, set(forward.forward.captures)) == (True, torch.float16, {4, 16})
    reference = weakref.ref(forward.forward)
    del model, forward
    assert reference() is None


def test_forward_that_synchronizes_runs_eagerly():
    forward = GraphedForward(lambda batch: batch * batch.max().item())
    assert [forward(torch.full((1,), value, device="cuda")).item() for value in range(6)] == [0, 1, 4, 9, 16, 25]
    assert not forward.captures


def test_float16_overflow_in_a_replay_gives_the_float32_result():
    model, white_images = OverflowingModel(260).cuda(), torch.full((2, 8, 8, 3), 255, dtype=torch.uint8).cuda()
    forward = AcceleratedForward(model, generate_probe((8, 8), 4).cuda() // 2, torch.float16)
    for _ in range(4):
        torch.testing.assert_close(forward(white_images), model(white_images).cpu(), rtol=1e-3, atol=0)
    assert forward.dtype == torch.float16 and forward.forward.captures


def test_resizing_on_the_gpu_matches_pillow():
    check_device_resizing(torch.device("cuda"))


@pytest.mark.parametrize("precision", ["float32", "float16"])
def test_files_and_boxes_from_several_threads_match_the_cpu(finished_run, root, precision):
    reference = dg_plugins.load(finished_run / "model.pth")
    embedder = dg_plugins.load(finished_run / "model.pth", "cuda", precision=precision)
    paths, rng = sorted((root / "c").iterdir()) * 6, np.random.default_rng(0)
    assert (embedder(paths) * reference(paths)).sum(1).min() > 0.999
    frame = np.concatenate([np.asarray(read_image(path)) for path in paths[:9]], axis=1)
    box_sets = [rng.uniform((0, -9, 150, 40), (140, 20, 300, 80), (count, 4)) for count in rng.integers(1, 9, 40)]
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(lambda boxes: embedder.get_features(boxes, frame), box_sets))
    assert (np.concatenate(outputs) * reference.get_features(np.concatenate(box_sets), frame)).sum(1).min() > 0.999
