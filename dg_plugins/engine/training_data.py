"""The interface through which an engine reads this package's data manager or torchreid's."""

import functools
import itertools
import random
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..config import Config
from ..data import DataManager, Record, Split
from ..data.audit import compute_digests
from ..data.columns import Columns
from ..data.images import map_chunks, read_image
from ..data.labels import LabelTable
from ..data.manager import LATEST_VERSION
from ..data.records import compute_stable_hash
from ..data.training_set import Batch
from ..errors import UserError
from ..evaluation.embedding import embed_files
from ..modeling.inference_model import InferenceModel
from ..utils import distributed


def seed_everything(*key: object) -> None:
    """Seed Python's, NumPy's and torch's generators from `key`, equally on all ranks."""
    random.seed(seed := compute_stable_hash(*key) % 2**32)
    np.random.seed(seed)
    torch.manual_seed(seed)


class TrainingData:
    """Adapts a `DataManager`. All randomness follows from the seed and the epoch, so checkpoints store none.

    Attributes:
        sources: The training and validation records of each source.
        version: See `DataManager.version`.
        fingerprint: A digest of the training images and labels, if known.
    """

    def __init__(self, manager: Any, cfg: Config) -> None:
        self.manager, self.cfg = manager, cfg
        self.sources: dict[str, Split] = manager.selection.sources
        self.version: int = manager.version
        self.fingerprint: int | None = manager.selection.fingerprint

    @property
    def table(self) -> LabelTable:
        """The training images and their labels."""
        return self.manager.table

    def get_csv_columns(self) -> Mapping[str, Columns]:
        """Return each source's additional labels; see `Key.names_columns`."""
        return self.manager.selection.columns

    def get_training_digests(self) -> list[int]:
        """Return the digest of each image that the model has been trained on."""
        return self.manager.selection.trained_on

    def hold_out_images(self, paths: Collection[str]) -> None:
        """Exclude `paths` from the batches, and replace `table` with one that ends with them."""
        self.manager.hold_out_images(paths)

    def seed_generators(self, *key: object) -> None:
        """Seed the global generators from `train.seed` and `key`."""
        seed_everything(self.cfg.train.seed, *key)

    def start_epoch(self, epoch: int, repeat: int) -> None:
        """Prepare pass number `repeat` over the data in `epoch`."""
        self.seed_generators(epoch, repeat)
        self.manager.train_loader.sample_epoch()
        torch.manual_seed(compute_stable_hash(self.cfg.train.seed, epoch, repeat, distributed.get_rank()))

    def label_batch(self, batch: Batch) -> Batch | None:
        """Return the loader's `batch` with every column of `table`, or None if it is to be skipped."""
        return batch

    def embed_images(self, module: nn.Module, paths: Sequence[str]) -> Tensor:
        """Return the output [N, D] of `module` in evaluation mode for the unaugmented images at `paths`, on the CPU."""
        return embed_files(InferenceModel(module, self.cfg, unit_length=False), paths, self.cfg.test.batch_size)


class _HostTrainingData(TrainingData):
    """Adapts torchreid's `ImageDataManager`, whose loader and random state remain the user's.

    With one source, the cameras are the domains.
    """

    def __init__(self, manager: Any, cfg: Config) -> None:
        if cfg.dg.data.validation:
            raise UserError("dg.data.validation has no effect on torchreid's data manager. Use dg-reid train.")
        self.manager, self.cfg, self.version, self.fingerprint = manager, cfg, LATEST_VERSION, None
        records: dict[str, list[Record]] = {}
        for path, pid, camid, dsetid in sorted(manager.train_loader.dataset.train, key=lambda item: item[3]):
            records.setdefault(f"source {dsetid}", []).append(Record(str(path), str(pid), str(camid)))
        self.sources = {name: Split(train) for name, train in records.items()}
        self.hold_out_images(())

    @property
    def table(self) -> LabelTable:
        return self._table

    def get_csv_columns(self) -> Mapping[str, Columns]:
        return {}

    def get_training_digests(self) -> list[int]:
        return self._training_digests

    def hold_out_images(self, paths: Collection[str]) -> None:
        records = {name: source.train for name, source in self.sources.items()}
        self._table = table = LabelTable(records, self.cfg.dg.data.cameras_as_domains or len(records) == 1, paths)
        table.labels["pid"] = torch.tensor([int(sample.record.identity or 0) for sample in table.samples])
        table.classes["pid"] = list(range(self.manager.num_train_pids))
        self._indices = {path: index for index, path in enumerate(table.paths)}

    def seed_generators(self, *key: object) -> None:
        pass

    def start_epoch(self, epoch: int, repeat: int) -> None:
        pass

    def label_batch(self, batch: Batch) -> Batch | None:
        if not isinstance(batch["img"], Tensor):
            raise UserError("The engine takes one tensor of images per batch. Create the data manager with k_tfm=1.")
        indices = torch.tensor([self._indices[str(path)] for path in batch["impath"]])
        is_trained = indices < self.table.train_count
        if is_trained.sum() < 2:  # BatchNorm needs two samples.
            return None
        images = batch["img"] if is_trained.all() else batch["img"][is_trained]
        paths = list(itertools.compress(batch["impath"], is_trained.tolist()))
        labels = {name: column[indices[is_trained]] for name, column in self.table.labels.items()}
        return {"img": images, "impath": paths} | labels

    @torch.no_grad()
    def embed_images(self, module: nn.Module, paths: Sequence[str]) -> Tensor:
        def load_batch(chunk: Sequence[str]) -> Tensor:
            return torch.stack([self.manager.transform_te(read_image(path)) for path in chunk])

        device = next(module.eval().parameters()).device
        batches = map_chunks(load_batch, paths, self.cfg.test.batch_size)
        return torch.cat([module(images.to(device)).float().cpu() for images in batches])

    @functools.cached_property
    def _training_digests(self) -> list[int]:
        return sorted(set(compute_digests(self.table.paths).values()))


def adapt_data_manager(manager: Any, cfg: Config) -> TrainingData:
    """Return the training interface of `manager`."""
    return TrainingData(manager, cfg) if isinstance(manager, DataManager) else _HostTrainingData(manager, cfg)
