from pathlib import Path

import numpy as np

from dg_plugins import Embedder, Gallery
from dg_plugins.inference.model_file import ModelFile

WIDTH = 32


def create_gallery(directory="gallery", model_content=b"model", **options):
    """Return a gallery for embeddings, whose model is never run."""
    model_file = ModelFile(Path("model.pth").absolute(), model_content)
    return Gallery(directory, Embedder(None, model_file.path, "fake", (8, 8), WIDTH, model_file=model_file), **options)


def normalize_rows(features):
    return (features / np.linalg.norm(features, axis=-1, keepdims=True)).astype(np.float32)


def generate_embeddings(count, seed=0):
    return normalize_rows(np.random.default_rng(seed).normal(size=(count, WIDTH)))


def read_all_bytes(directory="gallery"):
    return b"".join(path.read_bytes() for path in sorted(Path(directory).iterdir()))


def list_matches(gallery, name="identity"):
    """Return the value `name` of every entry, sorted."""
    return sorted(match[name] for match in gallery.search(generate_embeddings(1), 10**6)[0]["matches"])
