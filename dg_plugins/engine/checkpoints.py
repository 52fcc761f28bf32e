"""Converting an engine's state to and from a checkpoint. docs/formats.md describes the entries."""

from typing import TYPE_CHECKING

from torch import nn
from torch.optim import Optimizer

from ..errors import UserError
from ..modeling.storage import Checkpoint, build_checkpoint, load_weights
from .optim import align_state_layout

if TYPE_CHECKING:
    from .engine import BaselineEngine


def build_model_entries(engine: "BaselineEngine", model: nn.Module) -> Checkpoint:
    """Return the content of `model.pth` for `model`, the engine's model or a copy of it."""
    num_classes = getattr(model, "num_classes", None) or engine.data.table.count_classes("pid")
    num_domains = getattr(model, "num_domains", None) or engine.data.table.count_classes("dsetid")
    return build_checkpoint(
        model.state_dict(), engine.cfg, num_classes, num_domains, engine.data.get_training_digests()
    )


def build_training_entries(engine: "BaselineEngine") -> Checkpoint:
    """Return the entries that resuming needs besides the model's."""
    parts = {
        name: (part.module.state_dict(), part.optimizer.state_dict() if part.optimizer else None)
        for name, part in engine.parts.items()
    }
    hook_states = {hook.checkpoint_key: hook.state_dict() for hook in engine.hooks}
    return {
        **{key: state for key, state in hook_states.items() if state is not None},
        "epoch": engine.completed_epochs,
        "optimizer": engine.optimizer.state_dict(),
        "parts": parts,
        "record": engine.record,
        "data": engine.data.fingerprint,
        "training_set_version": engine.data.version,
    }


def restore_checkpoint(engine: "BaselineEngine", checkpoint: Checkpoint, origin: str) -> None:
    """Restore the whole engine from one of this package's checkpoints, or the model and optimizer from torchreid's.

    Raises:
        UserError: If the checkpoint read from `origin` is for other training data or another model.
    """
    if checkpoint.get("data") not in (None, engine.data.fingerprint):
        raise UserError(
            f"The training images or labels, or the validation data, changed since {origin}. Restore them, or "
            "start a new run."
        )
    load_weights(engine.model, checkpoint["state_dict"], engine.cfg, origin)
    _load_optimizer_state(engine.optimizer, checkpoint["optimizer"])
    restore_training_entries(engine, checkpoint, origin)


def restore_training_entries(engine: "BaselineEngine", checkpoint: Checkpoint, origin: str) -> None:
    """Restore the parts, the hooks, the record and the epoch count from the checkpoint read from `origin`."""
    for name, (weights, optimizer_state) in checkpoint.get("parts", {}).items():
        try:
            module, optimizer = engine.parts[name]
            module.load_state_dict(weights)
        except (KeyError, RuntimeError) as error:
            raise UserError(
                f"The module '{name}' in {origin} does not match this run's objectives. Resume with the config, the "
                "plugins and the data that wrote it, or start a new run."
            ) from error
        if optimizer and optimizer_state:
            _load_optimizer_state(optimizer, optimizer_state)
    for hook in engine.hooks:
        if (state := checkpoint.get(hook.checkpoint_key)) is not None:
            hook.load_state_dict(state)
    engine.completed_epochs = checkpoint["epoch"]
    engine.record |= checkpoint.get("record", {})
    engine.finish_restoring(checkpoint, origin)


def _load_optimizer_state(optimizer: Optimizer, stored: Checkpoint) -> None:
    """Load the per-parameter state, and keep the current options."""
    optimizer.load_state_dict(optimizer.state_dict() | {"state": stored["state"]})
    align_state_layout(optimizer)
