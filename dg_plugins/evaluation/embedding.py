"""Embedding image files with a PyTorch model, sharded over the ranks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..data.images import map_chunks, read_image
from ..modeling.inference_model import InferenceModel
from ..utils.progress import track_progress
from ..utils.sharding import embed_sharded


def embed_files(model: InferenceModel, paths: Sequence[str], batch_size: int, sharded: bool = True) -> Tensor:
    """Return the embeddings [N, D] of `paths`. If `sharded`, all ranks must make the same call, and share the work."""

    def embed_shard(shard: Sequence[str]) -> np.ndarray:
        embeddings, offsets = np.empty((len(shard), model.width), np.float32), range(0, len(shard), batch_size)
        batches = map_chunks(lambda batch: model.collate_images(map(read_image, batch)), shard, batch_size)
        for offset, images in zip(offsets, track_progress(batches, "Embedding", len(offsets))):
            embeddings[offset : offset + batch_size] = model.embed(images).numpy()
        return embeddings

    return torch.from_numpy(embed_sharded(embed_shard, paths, batch_size) if sharded else embed_shard(paths))
