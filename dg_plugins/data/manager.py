"""This package's implementation of torchreid's `ImageDataManager`."""

import contextlib
import io
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader

from .. import host
from ..config import Config
from .host_datasets import convert_dataset
from .labels import LabelTable
from .loader import TrainLoader
from .selection import Selection, get_source_records
from .training_set import TrainingSet

LATEST_VERSION = 2


class DataManager(host.ImageDataManager):
    """Loaders for a `Selection`. `test_loader` has each target's first split; `selection.targets` has all of them.

    Args:
        cfg: The run's config.
        selection: The run's data.
        device: The device of the training batches.
        checkpoint: The checkpoint that the run resumes from, if any.

    Attributes:
        version: The rules by which training images are selected. A resumed run keeps its checkpoint's. Version 1 also
            trains on a data set's validation list.
        table: The training images and their labels.
    """

    def __init__(
        self, cfg: Config, selection: Selection, device: torch.device, checkpoint: Mapping[str, Any] | None = None
    ) -> None:
        options = cfg.data
        with contextlib.redirect_stdout(io.StringIO()):  # It prints its own transforms, which training does not use.
            host.DataManager.__init__(
                self, list(selection.sources), list(selection.targets), options.height, options.width, [],
                options.norm_mean, options.norm_std, device.type == "cuda",
            )  # fmt: skip
        self.cfg, self.selection, self.device = cfg, selection, device

        self.version = (
            checkpoint.get("training_set_version", 1) if checkpoint and "data" in checkpoint else LATEST_VERSION
        )
        self._build_train_loader(includes_validation=self.version == 1)
        self.test_dataset: dict[str, dict[str, Any]] = {name: {} for name in selection.targets}
        self.test_loader: dict[str, dict[str, DataLoader[Any]]] = {name: {} for name in selection.targets}
        for name, target in selection.targets.items():
            for mode in ("query", "gallery"):
                dataset = convert_dataset(name, target, mode, transform=self.transform_te, verbose=False)
                self.test_dataset[name][mode] = dataset.data
                self.test_loader[name][mode] = DataLoader(dataset, cfg.test.batch_size)

    @property
    def num_domains(self) -> int:
        """The number of training domains."""
        return self.table.count_classes("dsetid")

    def hold_out_images(self, paths: Collection[str]) -> None:
        """Exclude `paths` from the batches. `table` then ends with them, and includes the validation lists."""
        self._build_train_loader(includes_validation=True, held_out_paths=paths)

    def _build_train_loader(self, includes_validation: bool, held_out_paths: Collection[str] = ()) -> None:
        records = {
            name: get_source_records(source) if includes_validation else source.train
            for name, source in self.selection.sources.items()
        }
        self.table = LabelTable(records, self.cfg.dg.data.cameras_as_domains, held_out_paths)
        self.train_loader = TrainLoader(TrainingSet(self.table, self.cfg), self.cfg, self.device)
        self._num_train_pids, self._num_train_cams = map(self.table.count_classes, ("pid", "camid"))
