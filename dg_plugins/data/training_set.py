"""The data set that decodes and augments whole training batches."""

import random
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

from .. import host
from ..config import Config
from ..errors import UserError
from .images import read_image
from .labels import LabelTable
from .transforms import TrainTransform

# torchreid's format: `img` is normalized float32 [B, 3, H, W], `impath` a list of paths, and each label a tensor [B].
Batch = dict[str, Any]
SampleKey = tuple[int, int]  # A sample's index, and the seed of its transforms.


class TrainingSet(host.ImageDataset):
    """The training samples of `table`, with the transforms of `cfg`."""

    def __init__(self, table: LabelTable, cfg: Config) -> None:
        self.paths, self.labels = table.paths, table.labels
        columns = (table.labels[name].tolist() for name in ("pid", "camid", "dsetid"))
        items = list(zip(table.paths[: table.train_count], *columns))
        super().__init__(items, items[:1], items[:1], verbose=False)  # torchreid rejects an empty subset.
        weak, strong = list(cfg.data.transforms), list(cfg.dg.train.strong_transforms)
        self.view_transforms = [
            TrainTransform(names, cfg, self._sample_image) for names in ([weak, weak + strong] if strong else [weak])
        ]

    def __getitems__(self, keys: Sequence[SampleKey]) -> Batch | UserError:
        """Return a batch whose `img` is still uint8 [B, H, W, 3]. A strong view follows as its second half."""
        images = np.empty((len(self.view_transforms), len(keys), *self.view_transforms[0].size, 3), np.uint8)
        thread_count = cv2.getNumThreads()
        try:
            cv2.setNumThreads(0)  # Threading is slower on images this small.
            for row, (index, seed) in enumerate(keys):
                image, rng = read_image(self.paths[index]), random.Random(seed)
                for transform, destination in zip(self.view_transforms, images[:, row]):
                    transform(image, rng, destination)
        except UserError as error:
            return error  # If raised in a worker, it would reach the user wrapped in a traceback.
        finally:
            cv2.setNumThreads(thread_count)
        indices = [index for index, _ in keys] * len(self.view_transforms)
        batch = {"img": torch.from_numpy(images).flatten(0, 1), "impath": [self.paths[index] for index in indices]}
        return batch | {name: column[indices] for name, column in self.labels.items()}

    def _sample_image(self, rng: random.Random) -> Image.Image:
        return read_image(self.paths[rng.randrange(len(self))])
