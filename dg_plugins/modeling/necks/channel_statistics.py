"""The per-image channel statistics that style augmentations perturb."""

from collections.abc import Callable

import torch
from torch import Tensor

VARIANCE_EPS = 1e-6


def transform_channel_statistics(maps: Tensor, transform: Callable[[Tensor], Tensor], detach: bool) -> Tensor:
    """Shift and scale each channel of each feature map to a new mean and standard deviation, in at least float32.

    Args:
        maps: Feature maps [B, C, H, W], with at least two positions.
        transform: Maps the statistics [B, 2, C], each image's means and unbiased standard deviations, to new ones.
        detach: Whether gradients treat the statistics as constants.
    """
    values = maps.to(torch.promote_types(maps.dtype, torch.float32))
    source, pixel_count = values.detach() if detach else values, maps.shape[2] * maps.shape[3]
    mean = source.sum((2, 3)) / pixel_count  # The gradient of a sum keeps the maps' layout.
    centered = source - mean[..., None, None]
    std = ((centered * centered).sum((2, 3)) / (pixel_count - 1) + VARIANCE_EPS).sqrt()
    new_mean, new_std = transform(torch.stack([mean, std], 1)).unbind(1)
    scale = new_std / std
    return (values * scale[..., None, None] + (new_mean - mean * scale)[..., None, None]).to(maps.dtype)
