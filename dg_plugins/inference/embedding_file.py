"""The `.npz` file of `dg-reid embed`, with the arrays `embeddings` [N, D], `paths` [N] and `trained_on`."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..utils import sharding
from ..utils.files import write_atomically
from ..utils.outputs import check_output_paths, check_suffix
from .embedder import Embedder
from .sharded_embedding import check_images_sharded, check_same_model


def write_embeddings(embedder: Embedder, image_paths: Sequence[str], output_path: Path) -> None:
    """Embed the images and write the result to `output_path`. In a process group, all ranks embed and rank 0 writes.

    Raises:
        UserError: `output_path` must not be overwritten, or an image is unreadable. Both are checked before embedding.
    """
    if sharding.is_main_process():
        check_suffix(output_path, ".npz")
        check_output_paths({output_path: _is_embedding_file}, [embedder.path, *image_paths])
    check_same_model(embedder)
    image_paths = sharding.gather_objects(image_paths)[0]  # A directory can change between the ranks' listings.
    check_images_sharded(image_paths)
    embeddings = sharding.embed_sharded(embedder, image_paths, embedder.batch_size, main_only=True)
    if sharding.is_main_process():
        trained_on = np.array(embedder.trained_on, np.int64)
        np.savez(buffer := io.BytesIO(), embeddings=embeddings, paths=image_paths, trained_on=trained_on)
        write_atomically(output_path, buffer.getbuffer())


def _is_embedding_file(path: Path) -> bool:
    with path.open("rb") as file, np.load(file) as arrays:
        if set(arrays.files) - {"trained_on"} != {"embeddings", "paths"}:
            return False
        embeddings = arrays["embeddings"]
    return embeddings.dtype == np.float32 and np.allclose(np.einsum("nd,nd->n", embeddings, embeddings), 1, atol=0.05)
