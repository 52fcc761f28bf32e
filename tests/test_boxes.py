"""Embedding the boxes of a frame, and tensors as input."""

import dataclasses
import math
import threading

import numpy as np
import pytest
import torch
from PIL import Image

import dg_plugins
from dg_plugins import UserError
from dg_plugins.data.boxes import clip_boxes

FRAME = np.random.default_rng(0).integers(256, size=(60, 80, 3), dtype=np.uint8)
FRAME.flags.writeable = False
BOXES = np.array([[10, 5, 30, 50], [-7.2, 20.6, 12.4, 99], [79, 59, 80, 60]])
CROPS = [FRAME[5:50, 10:30], FRAME[21:, :12], FRAME[59:, 79:]]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(scope="module")
def embedder(finished_run):
    return dg_plugins.load(finished_run / "model.pth")


def test_clipped_boxes_select_the_pixels_whose_centers_they_contain():
    boxes = np.random.default_rng(0).uniform(-6, 16, (500, 4))
    for (x1, y1, x2, y2), clipped in zip(boxes, clip_boxes(boxes, 7, 10)):
        assert 0 <= clipped[0] <= clipped[2] <= 10 and 0 <= clipped[1] <= clipped[3] <= 7
        assert list(range(clipped[0], clipped[2])) == [x for x in range(10) if x1 < x + 0.5 < x2]
        assert list(range(clipped[1], clipped[3])) == [y for y in range(7) if y1 < y + 0.5 < y2]


def test_every_frame_type_gives_the_embeddings_of_the_crops(embedder):
    Image.fromarray(FRAME).save("frame.png")
    opaque_frame = np.dstack([FRAME, np.full(FRAME.shape[:2], 255, np.uint8)])
    expected = embedder(CROPS)
    for embeddings in (
        embedder(FRAME, boxes=BOXES),
        embedder(FRAME, boxes=BOXES.tolist()),
        embedder("frame.png", boxes=BOXES, bgr=True),  # `bgr` applies to arrays and tensors only.
        embedder(Image.fromarray(FRAME), boxes=BOXES),
        embedder(opaque_frame[..., [2, 1, 0, 3]], boxes=BOXES, bgr=True),
        embedder.get_features(BOXES, FRAME[..., ::-1]),
    ):
        np.testing.assert_array_equal(embeddings, expected)
    assert np.abs(embedder.get_features(BOXES, FRAME) - expected).max() > 1e-3
    np.testing.assert_array_equal(embedder(FRAME[..., 0], boxes=BOXES[0]), embedder(CROPS[0][..., 0]))


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_give_the_embeddings_of_arrays(embedder, device):
    channels_last = torch.tensor(FRAME, device=device)
    boxes = torch.tensor(BOXES, dtype=torch.bfloat16, device=device, requires_grad=True)
    for frame in (channels_last, channels_last.permute(2, 0, 1).contiguous()):
        np.testing.assert_array_equal(embedder(frame, boxes=boxes), embedder(CROPS))
        np.testing.assert_array_equal(embedder(torch.stack([frame, frame])), embedder([FRAME, FRAME]))
    np.testing.assert_array_equal(embedder(channels_last[None, ..., 0]), embedder(FRAME[..., 0]))
    np.testing.assert_array_equal(embedder(channels_last[:, :3].permute(2, 0, 1)), embedder(FRAME[:, :3]))


@pytest.mark.parametrize("boxes", [[], np.empty((0, 4)), np.empty((0, 6)), torch.empty(0)])
def test_no_boxes_give_no_rows(embedder, boxes):
    embeddings = embedder.get_features(boxes, FRAME)
    assert embeddings.shape == (0, embedder.width) and embeddings.dtype == np.float32


@pytest.mark.parametrize(
    "box",
    [[9, 9, 9, 30], [30, 9, 9, 30], [90, 9, 1e30, 30], [-9, -9, -1, 30], [math.nan, 0, 9, 9], [0, 0, math.inf, 9]],
)
def test_box_without_pixels_gives_the_embedding_of_a_black_image(embedder, box):
    embeddings = embedder(FRAME, boxes=[box, BOXES[0]])
    np.testing.assert_array_equal(embeddings, embedder([np.zeros_like(FRAME), CROPS[0]]))
    np.testing.assert_allclose(np.linalg.norm(embeddings, axis=1), 1, atol=1e-5)


def test_many_boxes_are_batched_in_order_without_threads(embedder, monkeypatch):
    expected = embedder(CROPS)
    monkeypatch.setattr(threading.Thread, "start", lambda _: pytest.fail("A thread was started."))
    embeddings = dataclasses.replace(embedder, batch_size=2)(FRAME, boxes=BOXES)
    np.testing.assert_allclose(embeddings, expected, atol=1e-4)


@pytest.mark.parametrize(
    ("frame", "boxes", "message"),
    [
        (FRAME, np.zeros((2, 6)), "score and class"),
        (FRAME, np.zeros((4, 5)), "oriented"),
        (FRAME, np.zeros((1, 2, 4)), r"\(1, 2, 4\)"),
        (FRAME, [[1, 2, 3, 4], [1, 2]], r"\[N, 4\]"),
        (FRAME, True, r"\[N, 4\]"),
        ([FRAME], BOXES, "single frame"),
        (FRAME[None], BOXES, "single frame"),
        (FRAME / 255, BOXES, "uint8"),
        (None, BOXES, "NoneType"),
    ],
)
def test_invalid_frame_or_boxes_are_refused(embedder, frame, boxes, message):
    with pytest.raises(UserError, match=message):
        embedder(frame, boxes=boxes)


def test_options_are_keyword_only(embedder):
    with pytest.raises(TypeError, match="positional"):
        embedder(FRAME, BOXES.tolist())
