"""One-pass do-test by blocks of channels, for inference on a CPU.

The covariance is symmetric and both factors are triangular, so skipping their upper blocks saves almost half of the
multiplications. It also turns the triangular solve into matrix products, which run three times faster.
"""

import torch
from torch import Tensor

from .whitening import compute_cholesky, standardize_pixels, to_maps, to_pixels

_BLOCK_SIZE = 64


def restyle_by_blocks(maps: Tensor, eps: float, style_factor: Tensor, style_mean: Tensor) -> Tensor:
    """Return `whiten_maps(maps, eps)` times the lower triangular `style_factor`, plus `style_mean`, as feature maps."""
    pixels = standardize_pixels(to_pixels(maps))[0].contiguous()  # Whitened in place, from the first block on.
    batch_size, pixel_count, channels = pixels.shape
    factor, restyled = pixels.new_empty(batch_size, channels, channels), torch.empty_like(pixels)
    style_factor, style_mean = style_factor.to(pixels.dtype), style_mean.to(pixels.dtype)
    for start in range(0, channels, _BLOCK_SIZE):
        end = min(start + _BLOCK_SIZE, channels)
        block, factor_rows = pixels[..., start:end], factor[:, start:end, :start].mT
        # A left-looking Cholesky step: the block's columns of the Schur complement, and then those of the factor.
        columns = (pixels[..., start:].mT @ block).div_(pixel_count)
        columns.baddbmm_(factor[:, start:, :start], factor_rows, alpha=-1)
        diagonal, identity = compute_cholesky(columns[:, : end - start], eps), torch.eye(end - start).to(pixels)
        inverse = torch.linalg.solve_triangular(diagonal, identity, upper=False).mT
        factor[:, end:, start:end] = columns[:, end - start :] @ inverse
        block.copy_(torch.baddbmm(block, pixels[..., :start], factor_rows, alpha=-1) @ inverse)
        whitened, output = pixels.flatten(0, 1)[:, :end], restyled.flatten(0, 1)[:, start:end]
        torch.addmm(style_mean[start:end], whitened, style_factor[start:end, :end].T, out=output)
    return to_maps(restyled, maps)
