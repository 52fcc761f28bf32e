"""Float32 matrix products: through oneDNN on a CPU, and without TF32 on a GPU.

On CPUs, PyTorch sends `matmul` to MKL and convolutions to oneDNN. MKL does not use the wide SIMD units of AMD
processors, so large products are computed as 1x1 convolutions, which match MKL's speed on Intel processors.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F

_MIN_MULTIPLICATION_COUNT = 2**24  # Per product. Below this, a convolution's setup time exceeds the time saved.


@contextmanager
def disable_reduced_precision(device: torch.device) -> Iterator[None]:
    """Compute float32 matrix products on `device` without autocast or TF32, whatever the caller has enabled."""
    backend = torch.backends.cuda.matmul
    previous_precision, backend.fp32_precision = backend.fp32_precision, "ieee"
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        backend.fp32_precision = previous_precision


def matmul_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.mT`: [N, M] for [N, D] and [M, D], or [B, N, M] for [B, N, D] and [B, M, D]."""
    row_count, dimension = left.shape[-2:]
    is_supported = left.is_cpu and left.dtype == torch.float32 and not torch.compiler.is_compiling()
    if not is_supported or row_count * dimension * right.shape[-2] < _MIN_MULTIPLICATION_COUNT:
        return left @ right.mT
    if left.ndim == 3:
        return torch.stack([matmul_transposed(*operands) for operands in zip(left, right)])
    feature_map = left.contiguous().view(1, row_count, 1, dimension).permute(0, 3, 1, 2)
    return F.conv2d(feature_map, right.contiguous()[:, :, None, None]).permute(0, 2, 3, 1).reshape(row_count, -1)
