"""The training data loader."""

import contextlib
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..config import Config
from ..errors import UserError
from ..utils import distributed
from ..utils.runtime import count_cores
from .normalization import Normalize
from .samplers import check_sampler, sample_epoch_indices
from .training_set import Batch, SampleKey, TrainingSet


class TrainLoader:
    """Yields this process's shard of each batch, in torchreid's format, with the images normalized on `device`.

    Raises:
        UserError: If the sampler cannot fill a batch, or `train.batch_size` is not divisible among the processes.
    """

    def __init__(self, dataset: TrainingSet, cfg: Config, device: torch.device) -> None:
        check_sampler(dataset.train, cfg)
        world_size, batch_size = distributed.get_world_size(), cfg.train.batch_size
        if batch_size % world_size or batch_size < 2 * world_size:
            valid_size = world_size * max(2, batch_size // world_size)
            raise UserError(
                f"{world_size} processes cannot share a batch of {batch_size}. Set train.batch_size {valid_size}."
            )
        self.dataset, self.cfg, self.device = dataset, cfg, device
        self._normalize = Normalize(cfg.data.norm_mean, cfg.data.norm_std, cfg.data.width).to(device)
        self._batches: list[list[SampleKey]] = []
        # On a CPU, loading is about a twentieth of a step, so the model gets most cores.
        worker_count = min(cfg.data.workers, count_cores() // 8 if device.type == "cpu" else count_cores() - 1)
        self._loader: DataLoader[Batch] = DataLoader(
            dataset,
            batch_sampler=self._batches,
            collate_fn=_return_unchanged,
            num_workers=worker_count,
            persistent_workers=worker_count > 0,
            pin_memory=device.type == "cuda",
            generator=torch.Generator(),  # Otherwise starting the workers would advance the global generator.
        )

    def sample_epoch(self) -> None:
        """Sample the next epoch's batches from the global generators, whose state must be equal on all ranks."""
        batch_size = self.cfg.train.batch_size
        keys = [(index, random.getrandbits(32)) for index in sample_epoch_indices(self.dataset.train, self.cfg)]
        shard_size = batch_size // distributed.get_world_size()
        starts = range(distributed.get_rank() * shard_size, len(keys) - len(keys) % batch_size, batch_size)
        step_limit = self.cfg.dg.train.steps_per_epoch or None
        self._batches[:] = [keys[start : start + shard_size] for start in starts[:step_limit]]

    def __len__(self) -> int:
        if not self._batches:
            self.sample_epoch()
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        if not self._batches:
            self.sample_epoch()
        with _hide_main_module() if self._loader.num_workers else contextlib.nullcontext():
            batches = iter(self._loader)
        for batch in batches:
            if isinstance(batch, UserError):
                raise batch
            yield batch | {"img": self._normalize(batch["img"].to(self.device, non_blocking=True))}


@contextlib.contextmanager
def _hide_main_module() -> Iterator[None]:
    """Keep workers started by spawn or forkserver from re-running a script that has no `__main__` guard.

    They do not need it: `TrainingSet` holds paths and labels, and no object that a script or a plugin defines.
    """
    main_module, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module


def _return_unchanged(batch: Any) -> Any:
    return batch
