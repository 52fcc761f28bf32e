"""The steps of `embed` and `index` that involve all the ranks of a process group."""

from collections.abc import Sequence

import numpy as np

from ..data.audit import audit_images, compute_digests
from ..errors import UserError
from ..utils import sharding
from .embedder import Embedder


def check_same_model(embedder: Embedder) -> None:
    """Raise a `UserError` unless all ranks loaded the same model."""
    if sharding.get_world_size() > 1 and len(set(sharding.gather_objects(embedder.fingerprint))) > 1:
        raise UserError(f"{embedder.path} differs between the processes. Copy the same model file to every node.")


def check_images_sharded(paths: Sequence[str]) -> None:
    """Raise the `UserError` of `compute_digests` if an image is unreadable. Each rank decodes a shard of `paths`."""
    unreadable = set().union(*sharding.gather_objects(audit_images(sharding.select_shard(paths)).unreadable))
    compute_digests(path for path in paths if path in unreadable)


def request_embeddings(embedder: Embedder, paths: Sequence[str]) -> np.ndarray:
    """On rank 0, return the embeddings [N, D] of `paths`, with the other ranks in `serve_embedding_requests`."""
    sharding.gather_objects(paths)
    return sharding.embed_sharded(embedder, paths, embedder.batch_size, main_only=True)


def serve_embedding_requests(embedder: Embedder) -> None:
    """On a rank other than 0, take part in each `request_embeddings` until rank 0 calls `stop_embedding_servers`."""
    while (paths := sharding.gather_objects(None)[0]) is not None:
        sharding.embed_sharded(embedder, paths, embedder.batch_size, main_only=True)


def stop_embedding_servers() -> None:
    """On rank 0, make `serve_embedding_requests` return on the other ranks."""
    sharding.gather_objects(None)
