"""Replaying a training step's forward and backward passes as one CUDA graph, which removes their launch overhead.

A replay repeats the kernels of one step and runs no Python code. So a step is captured only if all its components are
known to decide nothing in Python that differs between the steps of an epoch.
"""

import random
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from ..data.training_set import Batch
from ..errors import UserError
from ..objectives.identity import RegisteredLoss
from ..plugins import FRAMEWORK_PACKAGES
from ..utils.cuda_capture import capture_graph, run_warmup

# Takes a batch and the training progress, sets the gradients, and returns the detached loss terms.
ComputeGradients = Callable[[Batch, float], dict[str, Tensor]]
MIN_STEP_COUNT = 20  # A shorter epoch does not repay the capture.
_MAX_WARMUP_STEPS = 3  # The first steps can synchronize while cuDNN and torch.compile select kernels.


def has_only_builtin_code(components: Iterable[object]) -> bool:
    """Return whether `components`, their submodules and their loss functions come from no plugin or user script."""
    for component in components:
        for item in component.modules() if isinstance(component, nn.Module) else [component]:
            is_hooked = any(getattr(item, name, None) for name in ("_forward_hooks", "_forward_pre_hooks"))
            owner = item.function if isinstance(item, RegisteredLoss) else item
            if is_hooked or str(getattr(owner, "__module__", "")).partition(".")[0] not in FRAMEWORK_PACKAGES:
                return False
    return True


class GraphedStep:
    """Runs `compute_gradients` for one epoch: eagerly at first, then as a graph if a warm-up step allows a capture."""

    def __init__(self, compute_gradients: ComputeGradients, device: torch.device) -> None:
        self._compute_gradients, self._device = compute_gradients, device
        self._graph: torch.cuda.CUDAGraph | None = None
        self._shapes: dict[str, torch.Size] = {}  # Those of the batches that are replayed.
        self._remaining_warmup_steps = _MAX_WARMUP_STEPS

    def __call__(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        tensors = {name: value for name, value in batch.items() if isinstance(value, Tensor)}
        shapes = {name: tensor.shape for name, tensor in tensors.items()}
        with torch.cuda.device(self._device):
            if shapes == self._shapes:
                return self._replay(tensors, progress)
            self._graph, self._shapes = None, {}  # An eager step replaces the gradient tensors that the graph writes.
            if not self._remaining_warmup_steps:
                return self._compute_gradients(batch, progress)
            losses, is_capturable = self._warm_up(batch, progress)
        self._remaining_warmup_steps = 0 if is_capturable else self._remaining_warmup_steps - 1
        self._shapes = shapes if is_capturable else {}
        return losses

    def _warm_up(self, batch: Batch, progress: float) -> tuple[dict[str, Tensor], bool]:
        """Run a step, and return its losses and whether it neither synchronized nor drew random numbers on the host."""
        random_states = random.getstate(), torch.get_rng_state()
        losses, has_synchronized = run_warmup(lambda: self._compute_gradients(batch, progress))
        has_drawn = random_states[0] != random.getstate() or not random_states[1].equal(torch.get_rng_state())
        return losses, not (has_synchronized or has_drawn)

    def _replay(self, tensors: Batch, progress: float) -> dict[str, Tensor]:
        self._graph = self._graph or self._capture(tensors)
        for name, tensor in tensors.items():
            self._inputs[name].copy_(tensor)
        self._progress.fill_(progress)
        self._graph.replay()
        return dict(zip(self._loss_names, self._losses.clone()))

    def _capture(self, tensors: Batch) -> torch.cuda.CUDAGraph:
        self._inputs = {name: tensor.clone() for name, tensor in tensors.items()}
        self._progress = torch.zeros((), device=self._device)
        try:
            with capture_graph() as graph:
                losses = self._compute_gradients(self._inputs, self._progress)  # type: ignore[arg-type]
                self._loss_names, self._losses = list(losses), torch.stack([loss.float() for loss in losses.values()])
        except RuntimeError as error:
            raise UserError(
                f"The training step cannot be captured as a CUDA graph. Set dg.train.cuda_graphs False.\n{error}"
            ) from error
        return graph
