"""The hook interface, and the hooks for weight averaging and stage freezing."""

from typing import Any

import torch
from torch import Tensor, nn

from ..errors import UserError
from ..modeling import ReIDNet
from ..registry import HOOK_REGISTRY


class Hook:
    """Callbacks from the training loop, with state that checkpoints store.

    Register a subclass in `HOOK_REGISTRY`, and select it with `dg.train.hooks`.

    Attributes:
        engine: The `BaselineEngine`, with `cfg`, `model`, `epoch` and `batch_idx`.
        checkpoint_key: The checkpoint entry that holds `state_dict()`.
    """

    checkpoint_key = ""

    def __init__(self, engine: Any) -> None:
        self.engine = engine

    def before_epoch(self) -> None:
        """Run before each pass over the training data, after torchreid has unfrozen the layers."""

    def after_step(self) -> None:
        """Run after each optimizer step."""

    def after_epoch(self) -> None:
        """Run after each epoch, before its checkpoint is written."""

    def get_weight_overrides(self) -> dict[str, Tensor]:
        """Return state dict entries that replace the training model's in evaluation and in `model.pth`."""
        return {}

    def get_snapshots(self) -> dict[str, dict[str, Tensor]]:
        """Return state dicts by name, which `dg-reid train` scores on the targets beside the final model."""
        return {}

    def state_dict(self) -> Any:
        """Return the state to checkpoint, made of tensors and built-in types, or None."""
        return None

    def load_state_dict(self, state: Any) -> None:
        """Restore a value of `state_dict` other than None."""


class WeightAveraging(Hook):
    """An exponential moving average of the model's floating-point parameters and buffers."""

    checkpoint_key = "average"

    def __init__(self, engine: Any) -> None:
        super().__init__(engine)
        self.decay, self.step_count = engine.cfg.dg.train.average_decay, 0
        self.averages: dict[str, Tensor] = {}
        self._sources: dict[str, Tensor] = {}

    def before_epoch(self) -> None:
        state = self.engine.model.state_dict()
        self._sources = {key: tensor for key, tensor in state.items() if tensor.is_floating_point()}
        self.averages = {
            key: torch.empty_like(tensor).copy_(self.averages.get(key, tensor)) for key, tensor in self._sources.items()
        }

    def after_step(self) -> None:
        decay = min(self.decay, self.step_count / (self.step_count + 9))  # The warm-up discounts the initial weights.
        torch._foreach_lerp_(list(self.averages.values()), list(self._sources.values()), 1 - decay)
        self.step_count += 1

    def get_weight_overrides(self) -> dict[str, Tensor]:
        return self.averages

    def state_dict(self) -> tuple[dict[str, Tensor], int]:
        return self.averages, self.step_count

    def load_state_dict(self, state: tuple[dict[str, Tensor], int]) -> None:
        self.averages, self.step_count = state


class StageFreezing(Hook):
    """Excludes the first `dg.train.frozen_stages` backbone stages from training."""

    def __init__(self, engine: Any) -> None:
        super().__init__(engine)
        stages = list(engine.model.backbone.stages) if isinstance(engine.model, ReIDNet) else []
        if len(stages) < engine.cfg.dg.train.frozen_stages:
            raise UserError(f"The model has {len(stages)} stages to freeze. Lower dg.train.frozen_stages.")
        engine.has_unused_parameters = True

    def before_epoch(self) -> None:
        self.engine.model.backbone.stages[: self.engine.cfg.dg.train.frozen_stages].requires_grad_(False)


def copy_weights_to_cpu(model: nn.Module) -> dict[str, Tensor]:
    """Return a copy of the state dict of `model` that later training does not modify."""
    return {key: tensor.to("cpu", copy=True) for key, tensor in model.state_dict().items()}


def build_configured_hooks(engine: Any) -> list[Hook]:
    """Return the hooks that `engine.cfg.dg.train` selects."""
    options, hooks = engine.cfg.dg.train, []
    for name in dict.fromkeys(options.hooks):
        hooks.append(hook := HOOK_REGISTRY.get(name)(engine))
        if not isinstance(hook, Hook):
            raise UserError(f"The hook '{name}' must be a subclass of dg_plugins.Hook.")
        hook.checkpoint_key = f"hook_{name}"
    built_in = [(WeightAveraging, options.average_decay), (StageFreezing, options.frozen_stages)]
    return [hook_class(engine) for hook_class, is_enabled in built_in if is_enabled] + hooks
