"""How an engine evaluates and saves. The default follows torchreid's conventions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .. import host
from ..data.host_manager import check_host_targets
from ..modeling import ReIDNet
from ..modeling.storage import read_checkpoint, write_checkpoint
from .checkpoints import build_model_entries, build_training_entries, restore_training_entries

if TYPE_CHECKING:
    from .engine import BaselineEngine


class RunIO:
    """Evaluates with torchreid's `test`, and writes `save_dir/model/model.pth.tar-<epoch>` after each evaluation.

    torchreid's `resume_from_checkpoint` and `FeatureExtractor` read that file. For a `ReIDNet`, so does
    `dg_plugins.load`.

    Args:
        engine: The engine.
        key_prefix: The prefix of the saved state dict's keys: `module.` if the user's model is a `DataParallel`.
    """

    def __init__(self, engine: "BaselineEngine", key_prefix: str = "") -> None:
        self.engine, self.key_prefix = engine, key_prefix

    def start_run(self, save_dir: str, start_epoch: int) -> None:
        """Validate the data, and restore the state that torchreid's `resume_from_checkpoint` does not know."""
        engine = self.engine
        check_host_targets(engine.datamanager)
        engine.data.get_training_digests()  # Raises for an unreadable image, which torchreid would retry indefinitely.
        print(*engine.format_summary(), sep="\n")
        if start_epoch and start_epoch != engine.completed_epochs:
            if (path := _get_checkpoint_path(save_dir, start_epoch)).is_file():
                restore_training_entries(engine, read_checkpoint(path), str(path))
            elif engine.parts or engine.hooks:
                print(f"{path} does not exist, so the objectives and hooks start from their initial state.")

    def end_epoch(self) -> None:
        """Run after each epoch, before any evaluation."""

    def evaluate_model(self, **options: Any) -> float:
        """Evaluate with torchreid's `test` options, and return the last target's rank-1."""
        engine = self.engine
        training_model, engine.model = engine.model, engine.get_evaluation_model().eval()
        try:
            if engine.is_finished:  # The user's own model object receives the final weights.
                training_model.load_state_dict(engine.model.state_dict())
            return float(host.Engine.test(engine, **options))
        finally:
            engine.model = training_model

    def save_model(self, rank1: float, save_dir: str) -> None:
        """Run after each evaluation of a training run."""
        engine = self.engine
        checkpoint = build_model_entries(engine, engine.model) if isinstance(engine.model, ReIDNet) else {}
        checkpoint |= build_training_entries(engine) | {"rank1": float(rank1)}
        checkpoint["state_dict"] = engine.model.state_dict(prefix=self.key_prefix)
        if engine.scheduler is not None:
            checkpoint["scheduler"] = engine.scheduler.state_dict()
        write_checkpoint(path := _get_checkpoint_path(save_dir, engine.completed_epochs), checkpoint)
        print(f'Checkpoint saved to "{path}"')


def _get_checkpoint_path(save_dir: str, epoch: int) -> Path:
    return Path(save_dir, "model", f"model.pth.tar-{epoch}")
