"""Accumulating an epoch's loss values without synchronizing the device on every step."""

import math

import torch
from torch import Tensor

from ..errors import UserError
from ..utils import distributed


class LossLog:
    """The loss terms of each step of `epoch`, which counts from 1."""

    def __init__(self, epoch: int) -> None:
        self._epoch = epoch
        self._pending: list[dict[str, Tensor]] = []
        self._steps: list[dict[str, float]] = []

    def add_step(self, losses: dict[str, Tensor]) -> None:
        """Record one step's detached scalar tensors, which stay on their device."""
        self._pending.append(losses)

    def flush_steps(self) -> dict[str, float]:
        """Return each term's mean over all ranks and over the steps since the previous call.

        Raises:
            UserError: If a term is not finite.
        """
        if not (step_count := len(self._pending)):
            return {}
        values = torch.stack([loss.float() for losses in self._pending for loss in losses.values()])
        distributed.sum_over_ranks(values)
        means = iter((values / distributed.get_world_size()).tolist())
        for losses in self._pending:
            self._steps.append({name: next(means) for name in losses})
            if names := [name for name, value in self._steps[-1].items() if not math.isfinite(value)]:
                raise make_divergence_error(
                    f"The loss term {' and '.join(names)} is not finite at step {len(self._steps)} "
                    f"of epoch {self._epoch}"
                )
        self._pending.clear()
        return self.compute_means(step_count)

    def compute_means(self, step_count: int | None = None) -> dict[str, float]:
        """Return each term's mean over the last `step_count` flushed steps, or over all of them."""
        steps = self._steps[-step_count:] if step_count else self._steps
        names = dict.fromkeys(name for step in steps for name in step)
        return {name: sum(step.get(name, 0) for step in steps) / len(steps) for name in names}


def make_divergence_error(symptom: str, remedy: str = "Lower train.lr or that term's weight.") -> UserError:
    """Return the error that stops a diverged run."""
    return UserError(f"{symptom}. Training stopped, and the checkpoints are unchanged. {remedy}")
