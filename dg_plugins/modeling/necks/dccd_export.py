"""The export form of the DCCD neck. Import this module lazily: it requires onnxscript.

ONNX has no Cholesky factorization, and runtimes round to TF32 or bfloat16 by default, after which a regularized
covariance is no longer positive definite. The export therefore never forms the covariance. For standardized pixels `X`
[N, C], the QR decomposition of `X / sqrt(N)` stacked on `sqrt(eps) I` has `R^T R = X^T X / N + eps I`. So `R^T` is the
Cholesky factor `L`, and the first N rows of `Q` are the whitened pixels `X L^-T`, divided by `sqrt(N)`.

`Q` is computed by recursive block Gram-Schmidt with reorthogonalization. Its only divisors are norms of at least
`sqrt(eps)`, at any precision, and its condition number is the square root of the covariance's.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as op
from torch import Tensor, nn

from .dccd import DCCD
from .whitening import standardize_pixels, to_maps, to_pixels

_DENSE_BLOCK_ROWS = 32  # Larger blocks omit the zeros of `sqrt(eps) I`, which saves a quarter of the multiplications.


def build_export_form(neck: DCCD, exact: bool) -> nn.Module:
    """Return a module that replaces `neck` during `torch.onnx.export`.

    Args:
        neck: A trained neck. It is not modified.
        exact: Whether the model uses exact do-test (`restyle_all_domains`) rather than one-pass do-test (`forward`).

    Returns:
        A module in evaluation mode. Its attribute `translation_table` is the exporter's `custom_translation_table`.
    """
    return _ExportedDCCD(neck, exact).eval()


@torch.library.custom_op("dg_plugins::whiten_channels", mutates_args=())
def _whiten_channels(channels: Tensor, eps: float) -> Tensor:
    """Return `L^-1 channels` [B, C, N], where `L L^T = channels channels^T + eps I`."""
    covariance = channels @ channels.mT + eps * torch.eye(channels.shape[1])
    return torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), channels, upper=False).contiguous()


_whiten_channels.register_fake(lambda channels, eps: channels.new_empty(channels.shape))


class _ExportedDCCD(DCCD):
    """Do-test with the styles as constants, and no branch that depends on a tensor's value."""

    def __init__(self, neck: DCCD, exact: bool) -> None:
        factors, means = (
            (neck.factors[neck.seen], neck.means[neck.seen])
            if exact
            else (neck.mean_factor[None], neck.mean_shift[None])
        )
        super().__init__(means.shape[1], len(means), neck.eps)
        self.factors, self.means, self.empty = factors, means, neck.is_empty()
        self.translation_table: dict[Any, Callable[..., Any]] = {
            torch.ops.dg_plugins.whiten_channels.default: _translate_whiten_channels
        }

    def is_empty(self) -> bool:
        return self.empty

    def forward(self, maps: Tensor) -> Tensor:
        """Return the maps [B, C, H, W] in each of the K styles, concatenated to [B, C, K * H, W]."""
        pixels = standardize_pixels(to_pixels(maps))[0]
        scale = pixels.shape[1] ** 0.5
        whitened = _whiten_channels(pixels.mT / scale, self.eps).mT * scale
        restyled = [to_maps(whitened @ factor.T + mean, maps) for factor, mean in zip(self.factors, self.means)]
        return torch.cat(restyled, 2)

    def restyle_all_domains(self, maps: Tensor) -> list[Tensor]:
        return list(self(maps).chunk(len(self.means), 2))


def _translate_whiten_channels(channels: Any, eps: float) -> Any:
    """Build the ONNX nodes of `_whiten_channels`."""
    _, channel_count, pixel_count = channels.shape
    basis = _orthonormalize_regularized(channels, channel_count, pixel_count, eps)
    return op.Slice(basis, _make_constant([0]), _make_constant([pixel_count]), _make_constant([2]))


def _orthonormalize_regularized(rows: Any, row_count: int, column_count: int, eps: float) -> Any:
    """Orthonormalize the rows of `[rows | sqrt(eps) I]` in order, giving [B, row_count, column_count + row_count]."""
    if row_count <= _DENSE_BLOCK_ROWS:
        diagonal = _make_constant(np.eye(row_count, dtype=np.float32)[None] * eps**0.5)
        regularized = op.Add(_pad_columns(rows, 0, row_count), _pad_columns(diagonal, column_count, 0))
        return _orthonormalize_rows(regularized, row_count)
    upper_count, lower_count = (row_count + 1) // 2, row_count // 2
    upper, lower = op.Split(rows, axis=1, num_outputs=2)
    upper = _orthonormalize_regularized(upper, upper_count, column_count, eps)
    lower = _subtract_projection(_pad_columns(lower, 0, upper_count), upper)
    lower = _orthonormalize_regularized(lower, lower_count, column_count + upper_count, eps)
    return op.Concat(_pad_columns(upper, 0, lower_count), lower, axis=1)


def _orthonormalize_rows(rows: Any, row_count: int) -> Any:
    """Orthonormalize `rows` [B, row_count, M] in order."""
    if row_count == 1:
        return op.Div(rows, op.ReduceL2(rows, _make_constant([2])))
    upper, lower = op.Split(rows, axis=1, num_outputs=2)
    upper = _orthonormalize_rows(upper, (row_count + 1) // 2)
    return op.Concat(upper, _orthonormalize_rows(_subtract_projection(lower, upper), row_count // 2), axis=1)


def _subtract_projection(rows: Any, basis: Any) -> Any:
    """Subtract from `rows` their projection onto the orthonormal rows of `basis`."""
    transposed_basis = op.Transpose(basis, perm=[0, 2, 1])
    for _ in range(2):  # The second pass removes the rounding error of the first, which can exceed the residual.
        rows = op.Sub(rows, op.MatMul(op.MatMul(rows, transposed_basis), basis))
    return rows


def _pad_columns(rows: Any, left_count: int, right_count: int) -> Any:
    return op.Pad(rows, _make_constant([0, 0, left_count, 0, 0, right_count]))


def _make_constant(values: Any) -> Any:
    return op.Constant(value=ir.tensor(np.asarray(values)))
