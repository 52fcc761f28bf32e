"""Cholesky whitening of feature maps (DCCDN's equations 7 to 9), with a custom backward pass.

Feature maps are processed as rows of pixels, [B, N, C], which for channels-last tensors needs no copy.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...utils.matmul import matmul_transposed


class Whitened(NamedTuple):
    """Whitened pixels, and the statistics of the original feature maps."""

    pixels: Tensor  # [B, N, C]
    mean: Tensor  # [B, C]
    covariance: Tensor  # [B, C, C], divided by `variance`
    variance: Tensor  # [B], the mean over channels


def to_pixels(maps: Tensor) -> Tensor:
    """Reshape feature maps [B, C, H, W] to pixels [B, N, C], in at least float32."""
    return maps.flatten(2).mT.to(torch.promote_types(maps.dtype, torch.float32))


def to_maps(pixels: Tensor, reference: Tensor) -> Tensor:
    """Reshape pixels [B, N, C] to feature maps with the size and dtype of `reference`."""
    return pixels.unflatten(1, reference.shape[2:]).permute(0, 3, 1, 2).to(reference.dtype)


def standardize_pixels(pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return centered pixels with a mean variance of 1, their original mean [B, C] and mean variance [B]."""
    mean = pixels.mean(1)
    centered = pixels - mean[:, None]
    # The lower bound prevents amplification of a constant feature map's rounding errors.
    variance = centered.square().mean((1, 2)) + 1e-8 * mean.square().mean(1) + 1e-12
    return centered * variance.rsqrt()[:, None, None], mean, variance


def compute_cholesky(covariance: Tensor, ridge: Tensor | float) -> Tensor:
    """Return the lower factor of `covariance + ridge I`, or NaN on failure: raising would synchronize the GPU."""
    if covariance.is_mps:  # MPS has no kernel for the unchecked factorization in every supported release.
        return compute_cholesky(covariance.cpu(), torch.as_tensor(ridge).cpu()).to(covariance.device)
    regularized = covariance.clone()
    regularized.diagonal(dim1=1, dim2=2).add_(ridge)
    factor, error_codes = torch.linalg.cholesky_ex(regularized.mT)
    factor.diagonal(dim1=1, dim2=2).masked_fill_(error_codes[:, None] > 0, torch.nan)
    return factor


class _Whiten(torch.autograd.Function):
    """`Y = X L^-T` with `L L^T = X^T X / N + eps I`, for the standardized pixels `X`.

    With `G` the gradient of `Y`, and `S` the lower triangle of `G^T Y` mirrored, the gradient of `X` is
    `(G - Y S / N) L^-1`: two products and one solve, half of what differentiating each step costs.
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, eps: float) -> tuple[Tensor, ...]:
        pixels, mean, variance = standardize_pixels(to_pixels(maps))
        channels = pixels.mT.contiguous()
        covariance = matmul_transposed(channels, channels).div_(pixels.shape[1])
        factor = compute_cholesky(covariance, eps)
        whitened = torch.linalg.solve_triangular(factor, pixels.mT, upper=False).mT
        ctx.save_for_backward(maps, pixels, variance, whitened, factor)
        ctx.mark_non_differentiable(mean, covariance, variance)
        ctx.set_materialize_grads(False)
        return whitened, mean, covariance, variance

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, *_: None) -> tuple[Tensor, None]:
        maps, pixels, variance, whitened, factor = ctx.saved_tensors
        with torch.autocast(whitened.device.type, enabled=False):
            product = matmul_transposed(gradient.mT, whitened.mT)
            mirrored = product.where(torch.ones_like(product[0], dtype=torch.bool).tril_(), product.mT)
            residual = gradient.sub(matmul_transposed(whitened, mirrored), alpha=1 / whitened.shape[1])
            input_gradient = torch.linalg.solve_triangular(factor.mT, residual.mT, upper=True).mT
            # The gradient of `standardize_pixels`, which is invariant to scale and shift.
            input_gradient.addcmul_(
                pixels, torch.mul(input_gradient, pixels, out=residual).mean((1, 2), keepdim=True), value=-1
            )
            input_gradient.sub_(input_gradient.mean(1, keepdim=True)).mul_(variance.rsqrt()[:, None, None])
            return to_maps(input_gradient, maps), None


def whiten_maps(maps: Tensor, eps: float) -> Whitened:
    """Transform each map [B, C, H, W] to zero mean and identity covariance. `eps` is relative to its mean variance."""
    with torch.autocast(maps.device.type, enabled=False):
        return Whitened(*_Whiten.apply(maps, eps))
