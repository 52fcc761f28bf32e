"""Pairwise similarities between two sets of embeddings, computed on their device in blocks of rows to bound memory."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from ..utils import sharding
from ..utils.matmul import disable_reduced_precision, matmul_transposed

_BLOCK_ENTRIES = 2**27  # 512 MB of float32
_MAX_ROWS = 1024
_CHUNK_COLUMNS = 2048
_MAX_GPU_MEMORY_FRACTION = 0.2  # For the embeddings, which re-ranking copies once. The rest is for blocks and a model.


def move_to_scoring_device(device: torch.device, *embeddings: Tensor) -> list[Tensor]:
    """Return `embeddings` [N, D] on `device` if it is a CUDA GPU with enough memory for them, else on the CPU.

    On a GPU, D is padded with zeros to a multiple of 4. CUDA's summation order depends on a row's 16-byte alignment,
    and equal embeddings must round equally to tie.
    """
    byte_count = sum(rows.nbytes for rows in embeddings)
    if device.type != "cuda" or byte_count > _MAX_GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[1]:
        return [rows.cpu() for rows in embeddings]
    padding = -embeddings[0].shape[1] % 4
    return [F.pad(rows.to(device), (0, padding)) if padding else rows.to(device) for rows in embeddings]


class Similarity:
    """Cosine similarity to `columns` [M, D], or the negated squared Euclidean distance. `columns` is not copied."""

    def __init__(self, columns: Tensor, metric: str) -> None:
        self.columns, self.metric = columns, metric
        norms = torch.linalg.vector_norm(columns, dim=1)
        self._norm_terms = norms.clamp_min(1e-12) if metric == "cosine" else norms.square()

    def iter_blocks(self, rows: Tensor, sharded: bool = False) -> Iterator[tuple[int, Tensor]]:
        """Yield each block's offset in `rows` [N, D] and its similarities [B, M], in a buffer that is reused.

        If `sharded`, only this rank's shard of the blocks is computed.
        """
        block_rows = min(len(rows), _MAX_ROWS, max(1, _BLOCK_ENTRIES // len(self.columns)))
        block_rows -= block_rows % 64 if 64 < block_rows < len(rows) else 0
        buffer = rows.new_empty(block_rows, len(self.columns), dtype=torch.float32)
        offsets = range(0, len(rows), block_rows)
        for first_index in sharding.select_shard(offsets) if sharded else offsets:
            batch = rows[first_index : first_index + block_rows]
            with disable_reduced_precision(rows.device):
                self._fill_block(buffer[: len(batch)], batch)
            yield first_index, buffer[: len(batch)]

    def _fill_block(self, block: Tensor, batch: Tensor) -> None:
        norms = torch.linalg.vector_norm(batch, dim=1, keepdim=True)
        batch = batch / norms.clamp_min(1e-12) if self.metric == "cosine" else 2 * batch
        for start in range(0, len(self.columns), _CHUNK_COLUMNS):
            # The last chunk overlaps the previous one: with equal shapes, equal embeddings round equally and tie.
            chunk = slice(max(0, min(start, len(self.columns) - _CHUNK_COLUMNS)), start + _CHUNK_COLUMNS)
            products = matmul_transposed(batch, self.columns[chunk])
            if self.metric == "cosine":
                torch.div(products, self._norm_terms[chunk], out=block[:, chunk])
            else:
                torch.sub(products - norms.square(), self._norm_terms[chunk], out=block[:, chunk])
