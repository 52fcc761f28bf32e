"""Resizing a batch of images of different sizes on an accelerator, with the result of Pillow's bilinear filter."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .images import RgbImage, copy_pixels, resize_image

_MAX_SIDE = 768  # A larger image is resized on the host, which bounds the padding of the others.
_MAX_BLOCK_PIXELS = 2**23  # The number of padded pixels that are converted to float32 at a time.


class PaddedImages(NamedTuple):
    """A batch of images that are not yet resized."""

    pixels: Tensor  # uint8 [N, max height, max width, 3]. Each image is at the top left; the rest is uninitialized.
    sizes: Tensor  # float32 [N, 2], each image's height and width


def pad_images(images: Iterable[RgbImage], size: tuple[int, int], pin_memory: bool) -> PaddedImages:
    """Copy `images`, which are to be resized to `size`, into one host tensor."""
    arrays = []
    for image in images:
        is_large = max(image.shape if isinstance(image, np.ndarray) else image.size) > _MAX_SIDE
        arrays.append(resize_image(image, size) if is_large else np.asarray(image))
    sizes = np.array([array.shape[:2] for array in arrays])
    pixels = torch.empty(len(arrays), *sizes.max(0).tolist(), 3, dtype=torch.uint8, pin_memory=pin_memory)
    for destination, array in zip(pixels.numpy(), arrays):
        copy_pixels(array, destination[: array.shape[0], : array.shape[1]])
    return PaddedImages(pixels, torch.from_numpy(sizes.astype(np.float32)))


def resize_padded_images(images: PaddedImages, size: tuple[int, int], device: torch.device) -> Tensor:
    """Return uint8 [N, height, width, 3] on `device`. It differs from `resize_image` by at most one level."""
    sizes, pixels = images.sizes.to(device, non_blocking=True), images.pixels.to(device, non_blocking=True)
    image_count, max_height, max_width, _ = pixels.shape
    vertical = _compute_filter_weights(sizes[:, 0], max_height, size[0])
    horizontal = _compute_filter_weights(sizes[:, 1], max_width, size[1])
    resized = pixels.new_empty(image_count, *size, 3)
    block_size = max(1, _MAX_BLOCK_PIXELS // (max_height * max_width))
    for block in (slice(start, start + block_size) for start in range(0, image_count, block_size)):
        rows = pixels[block].mT.to(torch.float32, memory_format=torch.contiguous_format).flatten(1, 2)
        rows = torch.bmm(rows, horizontal[block].mT).add_(0.5).floor_()  # Pillow rounds after each pass.
        rows = torch.bmm(vertical[block], rows.view(len(rows), max_height, -1)).add_(0.5)
        resized[block] = rows.unflatten(2, (3, -1)).mT
    return resized


def _compute_filter_weights(lengths: Tensor, max_length: int, output_length: int) -> Tensor:
    """Return [N, output_length, max_length]: a triangle filter, which is widened when `lengths` [N] are reduced."""
    lengths = lengths[:, None, None]
    scales = lengths / output_length
    positions = torch.arange(0.5, max_length, device=lengths.device)
    centers = torch.arange(0.5, output_length, device=lengths.device)[:, None] * scales
    weights = (scales.clamp_min(1) - (positions - centers).abs_()).relu_().mul_(positions < lengths)
    return weights.div_(weights.sum(2, keepdim=True))
