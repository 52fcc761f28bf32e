"""`Embedder`, which maps images, or the boxes of a frame, to embeddings with any runtime."""

import functools
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..data.images import RgbImage, map_chunks, stack_images
from ..utils.progress import track_progress
from .image_inputs import BoxesLike, ImageLike, ImageLoader, build_crop_loaders, build_image_loader, list_images
from .model_file import ModelFile


@dataclass(frozen=True, eq=False)
class Embedder:
    """A callable from images to embeddings, as returned by `dg_plugins.load`.

    It can be pickled and deep-copied. The pickle contains the model file's bytes, so the file need not exist when it is
    unpickled; a plugin that the model uses must be installed or imported in that process.

    Attributes:
        run: The forward pass, from uint8 RGB [B, H, W, 3] to float32 [B, D].
        path: The path that the model was loaded from. For a pretrained backbone, its name in the working directory.
        model_name: The architecture's name.
        size: The (height, width) that images are resized to.
        width: The embedding dimension D.
        trained_on: The digests of the training images.
        batch_size: The maximum number of images per call of `run`.
        model_file: The bytes that the model was loaded from. Set by `load`.
        factory: A picklable function that loads `model_file` again. Set by `load`.
        collate: Builds the argument of `run` from RGB images of any size, in place of resizing them on the host.
    """

    run: Callable[[np.ndarray], np.ndarray] = field(repr=False)
    path: Path
    model_name: str
    size: tuple[int, int]
    width: int
    trained_on: Sequence[int] = field(default=(), repr=False)
    batch_size: int = 32
    model_file: ModelFile | None = field(default=None, repr=False)
    factory: "Callable[[], Embedder] | None" = field(default=None, repr=False)
    collate: Callable[[Iterable[RgbImage]], Any] | None = field(default=None, repr=False)

    def __call__(
        self, images: ImageLike | Iterable[ImageLike], *, boxes: BoxesLike | None = None, bgr: bool = False
    ) -> np.ndarray:
        """Compute the embeddings of `images`, or of the `boxes` in one frame.

        Args:
            images: Paths, PIL images, or uint8 arrays or tensors [H, W, 3], [H, W, 4] or [H, W], of any size down to
                1x1. A tensor can be on any device, and can also be [C, H, W]. A single image is a list of one.
            boxes: [N, 4] pixel coordinates (x1, y1, x2, y2) in the single image `images`, as an array, a tensor or a
                list. They are rounded and clipped to the frame. A box that then has no area, is inverted or has a
                non-finite coordinate gives the embedding of a black image.
            bgr: Whether arrays and tensors have OpenCV's channel order instead of RGB.

        Returns:
            float32 [N, D], with one L2-normalized row per image or box.

        Raises:
            UserError: An image is unreadable or has an unsupported type, dtype or shape, or `boxes` is not [N, 4].
        """
        batches: Iterable[Any]
        if boxes is None:
            loaders = [build_image_loader(image, bgr) for image in list_images(images)]
            batch_count = math.ceil(len(loaders) / self.batch_size)
            batches = track_progress(map_chunks(self._load_batch, loaders, self.batch_size), "Embedding", batch_count)
        else:  # Called once per video frame, so it starts no threads and shows no progress bar.
            loaders = build_crop_loaders(images, boxes, bgr)
            batches = map(self._load_batch, itertools.batched(loaders, self.batch_size))
        embeddings = np.empty((len(loaders), self.width), np.float32)
        for offset, pixels in zip(range(0, len(loaders), self.batch_size), batches):
            embeddings[offset : offset + self.batch_size] = self.run(pixels)
        return embeddings

    def get_features(self, xyxy: BoxesLike, bgr_frame: ImageLike) -> np.ndarray:
        """Return `self(bgr_frame, boxes=xyxy, bgr=True)`. BoxMOT's trackers call this method of their `reid_model`."""
        return self(bgr_frame, boxes=xyxy, bgr=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """Serialize `factory` instead of `run`, since runtime sessions and packed weights are not picklable."""
        if self.factory is None:
            raise TypeError("Only an Embedder returned by dg_plugins.load can be pickled or copied.")
        return self.factory, (), {"batch_size": self.batch_size}

    @functools.cached_property
    def fingerprint(self) -> str:
        """The SHA-256 of the loaded bytes, `model_name` and `size`. Indexes and calibrations store it."""
        digest = hashlib.sha256(self.get_model_file().content)
        digest.update(f"{self.model_name} {self.size}".encode())
        return digest.hexdigest()

    def get_model_file(self) -> ModelFile:
        """Return `model_file`, or raise a `TypeError` if the embedder was not created by `load`."""
        if self.model_file is None:
            raise TypeError("Only an Embedder returned by dg_plugins.load has a model file.")
        return self.model_file

    def _load_batch(self, loaders: Sequence[ImageLoader]) -> Any:
        images = (load_image() for load_image in loaders)
        return self.collate(images) if self.collate else stack_images(images, self.size)
