"""The module that computes a batch's losses, which is what DistributedDataParallel wraps."""

import functools
import warnings
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..data.training_set import Batch
from ..modeling.output import Output
from ..objectives import Objective
from ..utils import distributed

ComputeLosses = Callable[[Batch], dict[str, Tensor]]


class TrainStep(nn.Module):
    """Holds every trained module, and runs `compute_losses` as its forward pass."""

    def __init__(self, modules: Iterable[nn.Module], compute_losses: ComputeLosses) -> None:
        super().__init__()
        self.trained_modules, self.compute_losses = nn.ModuleList(modules), compute_losses

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return self.compute_losses(batch)

    def wrap_for_ranks(self, has_unused_parameters: bool) -> ComputeLosses:
        """Return this module, in `DistributedDataParallel` if there are several processes."""
        if distributed.get_world_size() == 1:
            return self
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "`broadcast_buffers`")  # Its replacement needs a recent torch.
            return DistributedDataParallel(self, broadcast_buffers=False, find_unused_parameters=has_unused_parameters)


def run_objectives(objectives: Sequence[Objective], output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
    """Return the terms of `objectives`, in order. Those with `uses_global_batch` receive the batch of all ranks."""
    losses: dict[str, Tensor] = {}
    global_inputs = None
    for objective in objectives:
        inputs = output, batch
        if objective.uses_global_batch and distributed.get_world_size() > 1:
            view_count = 2 if objective.cfg.dg.train.strong_transforms else 1
            inputs = global_inputs = global_inputs or _gather_inputs(output, batch, view_count)
        for name, loss in objective(*inputs, progress).items():
            losses[name] = losses[name] + loss if name in losses else loss
    return losses


def _gather_inputs(output: Output, batch: Batch, view_count: int) -> tuple[Output, Batch]:
    gather = functools.partial(distributed.gather_batch, view_count=view_count)
    labels = {name: gather(value) for name, value in batch.items() if isinstance(value, Tensor) and value.ndim == 1}
    return output.map_tensors(gather), labels
