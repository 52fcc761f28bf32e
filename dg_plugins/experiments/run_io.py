"""How the engine of `dg-reid train` evaluates and saves."""

import copy
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from ..engine import BaselineEngine
from ..engine.checkpoints import build_model_entries, build_training_entries
from ..engine.run_io import RunIO
from ..modeling.storage import write_checkpoint
from ..utils import distributed
from .model_scoring import evaluate_model
from .run_directory import RunDirectory


class RunDirectoryIO(RunIO):
    """Writes a checkpoint to `directory` after every epoch, and evaluates every split of the targets.

    Attributes:
        scores: The score entries of results.json, from the latest evaluation.
    """

    def __init__(self, engine: BaselineEngine, directory: RunDirectory) -> None:
        super().__init__(engine)
        self.directory = directory
        self.scores: dict[str, Any] = {}

    def start_run(self, save_dir: str, start_epoch: int) -> None:
        pass

    def end_epoch(self) -> None:
        engine = self.engine
        if distributed.is_main_process():
            checkpoint = build_model_entries(engine, engine.model) | build_training_entries(engine)
            self.directory.write_checkpoint(checkpoint, engine.cfg.dg.train.keep_checkpoints)

    def evaluate_model(self, **_: Any) -> float:
        """Evaluate as the config specifies, and return the mean rank-1. After the last epoch, write `model.pth`."""
        engine = self.engine
        model, selection = engine.get_evaluation_model(), engine.datamanager.selection
        if engine.is_finished and distributed.is_main_process():
            write_checkpoint(self.directory.model, build_model_entries(engine, model))
        snapshot_scores = self._evaluate_snapshots() if engine.is_finished and selection.targets else {}
        self.scores = evaluate_model(model, engine.cfg, selection, self.directory if engine.is_finished else None)
        if snapshot_scores:
            self.scores["snapshots"] = snapshot_scores
        if not (mean := self.scores["mean"]):
            return 0.0
        for name in ("rank1", "mAP"):
            engine.writer.add_scalar(f"Test/{name}", mean[name], engine.completed_epochs)
        if not engine.is_finished:
            rank1 = {name: scores["rank1"] for name, scores in self.scores["targets"].items()}
            engine.record["evaluations"].append(
                {"epoch": engine.completed_epochs, "rank1": mean["rank1"], "mAP": mean["mAP"], "targets": rank1}
            )
        return mean["rank1"]

    def save_model(self, rank1: float, save_dir: str) -> None:
        pass

    def _evaluate_snapshots(self) -> dict[str, Any]:
        """Score the hooks' snapshots together with the final model, so on the same data even after resuming."""
        engine, scores = self.engine, {}
        for name, state in (item for hook in engine.hooks for item in hook.get_snapshots().items()):
            model = copy.deepcopy(engine.model)
            model.load_state_dict(state)
            print(f"The {name} model:")
            scores[name] = evaluate_model(model, engine.cfg, engine.datamanager.selection, None)
        if scores:
            print("The final model:")
        return scores


def run_engine(engine: BaselineEngine, directory: RunDirectory) -> dict[str, Any]:
    """Train to the last epoch, write `model.pth`, and return the scores and the engine's record."""
    train, test = engine.cfg.train, engine.cfg.test
    engine.run_io = run_io = RunDirectoryIO(engine, directory)
    engine.writer = SummaryWriter(str(directory.path)) if distributed.is_main_process() else _NullWriter()
    engine.run(
        save_dir=str(directory.path),
        max_epoch=train.max_epoch,
        start_epoch=engine.completed_epochs,
        print_freq=train.print_freq,
        fixbase_epoch=train.fixbase_epoch,
        open_layers=list(train.open_layers),
        start_eval=test.start_eval,
        eval_freq=test.eval_freq,
    )
    if not engine.total_epochs:  # torchreid evaluates only after training.
        engine.test()
    return run_io.scores | engine.record


class _NullWriter:
    """The writer for processes other than the main one. torchreid's loop would replace None with a SummaryWriter."""

    def __getattr__(self, name: str) -> Any:
        return lambda *_: None
