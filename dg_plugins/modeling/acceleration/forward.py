"""Selecting the fastest form of a frozen model whose embeddings match those of the model itself."""

import functools
import logging
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .blocks import fuse_blocks
from .cuda_graphs import GraphedForward

# The limit on an embedding's relative error. 0.03 is a cosine of 0.9995, which leaves real images a margin over 0.999.
_HALF_TOLERANCE = 0.03
_PROBE_GRID_SIZES = (2, 8, 32, 128)
_MAX_REUSED_BYTES = 31 * 2**20  # glibc adjusts its mmap threshold only below 32 MiB.

logger = logging.getLogger(__name__)


class AcceleratedForward:
    """Maps uint8 images [B, H, W, 3] on the model's device to float32 embeddings [B, D] on the CPU.

    Args:
        model: A frozen model that takes such images, with BatchNorm folded. It is not modified.
        probe: The images on which each candidate is compared with `model`.
        half_dtype: The 16-bit dtype to use if the embeddings of `probe` match, or None for float32 only. On a
            GPU, None also disables the fused blocks and CUDA graphs.

    Attributes:
        dtype: The selected precision.
        is_fused: Whether the fused blocks are used.
    """

    def __init__(self, model: nn.Module, probe: Tensor, half_dtype: torch.dtype | None) -> None:
        self._float_forward = functools.partial(_run_model, model, torch.float32)
        self.forward: Callable[[Tensor], Tensor] = self._float_forward
        self.dtype, self.is_fused = torch.float32, False
        if probe.is_cpu or half_dtype:
            self._select_forward(model, probe, half_dtype)

    def _select_forward(self, model: nn.Module, probe: Tensor, half_dtype: torch.dtype | None) -> None:
        fused_model, expected = fuse_blocks(model), self._float_forward(probe)
        if probe.is_cuda:
            _move_counters_to_host(fused_model)
        else:
            # After freeing a block, glibc reuses blocks up to that size instead of faulting in new pages for each.
            torch.empty(_MAX_REUSED_BYTES, dtype=torch.uint8)
        for dtype in filter(None, (half_dtype, torch.float32)):
            forward = functools.partial(_run_model, fused_model, dtype)
            tolerance = get_float_tolerance(probe.device) if dtype == torch.float32 else _HALF_TOLERANCE
            if _matches_embeddings(forward, probe, expected, tolerance):
                self.forward, self.dtype, self.is_fused = forward, dtype, True
                break
        if probe.is_cuda:
            self.forward = GraphedForward(self.forward)

    def __call__(self, images: Tensor) -> Tensor:
        embeddings = self.forward(images).cpu()
        if self.dtype == torch.float16 and not np.isfinite(embeddings.numpy()).all():
            return self._float_forward(images).cpu()  # An activation exceeded the range of float16.
        return embeddings


def generate_probe(size: tuple[int, int], count: int) -> Tensor:
    """Return up to four seeded uint8 images [count, H, W, 3], from smooth gradients to fine texture."""
    generator = torch.Generator().manual_seed(0)
    grids = [255 * torch.rand(1, 3, side, side, generator=generator) for side in _PROBE_GRID_SIZES[:count]]
    images = torch.cat([F.interpolate(grid, size, mode="bilinear") for grid in grids])
    return images.byte().permute(0, 2, 3, 1).contiguous()


def get_float_tolerance(device: torch.device) -> float:
    """Return the relative error between two float32 forms of a model that is attributed to rounding."""
    return 1e-2 if device.type == "cuda" else 1e-3  # CUDA convolutions use TF32.


def _run_model(model: nn.Module, dtype: torch.dtype, images: Tensor) -> Tensor:
    # Autocast's cache of converted weights is freed on exit, so a CUDA graph must not read it.
    with torch.autocast(images.device.type, dtype, enabled=dtype != torch.float32, cache_enabled=False):
        return model(images).float()


def _matches_embeddings(forward: Callable[[Tensor], Tensor], probe: Tensor, expected: Tensor, tolerance: float) -> bool:
    try:
        errors = (forward(probe) - expected).norm(dim=1)
    except Exception as error:  # A layer does not support the dtype, or a block only resembles a known one.
        logger.debug("A faster form of the model was rejected: %s", error)
        return False
    return bool((errors <= tolerance * expected.norm(dim=1)).all())


def _move_counters_to_host(model: nn.Module) -> None:
    """Move scalar integer buffers to the CPU. Python code reads them, which on a GPU would prevent a capture."""
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if not buffer.ndim and not buffer.is_floating_point():
                setattr(module, name, buffer.cpu())
