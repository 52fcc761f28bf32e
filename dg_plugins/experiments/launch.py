"""Running a training from a config to results.json."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..config import Config, Settings, apply_settings, flatten_config
from ..data import DataManager
from ..engine import BaselineEngine
from ..engine.build import create_engine
from ..engine.checkpoints import restore_checkpoint
from ..engine.key_usage import check_unused_keys
from ..engine.optim import check_optimizer_config
from ..engine.selection import select_engine
from ..engine.training_data import seed_everything
from ..errors import UserError, format_items
from ..evaluation.summary import format_scores
from ..modeling.backbones.factory import resolve_config
from ..modeling.build import check_pretrained_weights, get_reinitializable_layers
from ..modeling.spec import get_host_name
from ..modeling.storage import Checkpoint, get_training_digests, inherit_backbone_version, load_weights, read_checkpoint
from ..utils.outputs import check_writable_directory
from .context import open_run_directory, set_up_process
from .evaluation import reevaluate_run
from .fingerprints import (
    INPUT_DESCRIPTIONS,
    Fingerprints,
    are_scores_current,
    compute_fingerprints,
    find_changed_inputs,
    get_checkpoint_fingerprints,
    read_result_fingerprints,
)
from .results import format_selection, write_results
from .resume import RunStart, check_run_outputs, find_run_start
from .run_directory import RunDirectory, capture_log, is_results_file
from .run_io import run_engine
from .validation import ValidationSelection

__all__ = ["train"]


def train(cfg: Config, resume: bool = False, *, dry_run: bool = False, plugins: Sequence[str] = ()) -> dict[str, Any]:
    """Train a model, evaluate it on the targets, and write the run to `data.save_dir`.

    Nothing is written until the config, the data and the model have been validated. The caller's random generators,
    cuDNN flags and OpenCV thread count are restored on return.

    Args:
        cfg: The config, as from `load_config`.
        resume: Continue from the last checkpoint in `data.save_dir`, if there is one. A finished run is not trained
            again, but it is evaluated again if its test data changed.
        dry_run: Validate everything and print the plan, without training, writing or downloading weights.
        plugins: Files or modules whose source code the results depend on, besides the components that `cfg` names.

    Returns:
        The content of results.json, or an empty dict if `dry_run` prevented training or evaluation.

    Raises:
        UserError: If the config, data or weights are invalid, the run in `data.save_dir` had other settings or
            inputs, or a loss is not finite.
    """
    check_optimizer_config(cfg)
    engine_name, engine_class = select_engine(cfg)
    cfg = engine_class.complete_config(cfg)
    directory = RunDirectory(cfg.data.save_dir)
    with set_up_process(cfg) as device:
        snapshot = directory.get_snapshot()
        if not (resume and is_results_file(directory.results)):  # A finished run may be in a read-only directory.
            check_run_outputs(cfg, directory)
        cfg = resolve_config(cfg)
        start = find_run_start(cfg, directory, resume)
        check_unused_keys(cfg, stored_settings=(start.results or start.checkpoint or {}).get("config"))
        cfg = apply_settings(cfg.clone(), start.legacy_settings)
        if start.results:
            return _report_finished_run(start.results, cfg, device, plugins, dry_run)
        check_writable_directory(directory.path, "data.save_dir")

        initial = read_checkpoint(cfg.model.load_weights) if cfg.model.load_weights and not start.checkpoint else None
        if initial:
            start = start._replace(legacy_settings=_get_inherited_settings(cfg, initial))
            cfg = apply_settings(cfg, start.legacy_settings)
        elif not start.checkpoint:
            check_pretrained_weights(cfg)
        selection = engine_class.select_data(cfg, get_training_digests(start.checkpoint or initial or {}))
        fingerprints, notes = _check_resumed_inputs(start, compute_fingerprints(cfg, selection, plugins))
        datamanager = DataManager(cfg, selection, device, start.checkpoint)
        seed_everything(cfg.train.seed)
        pretrained = not (initial or start.checkpoint or dry_run)
        model = engine_class.build_model(cfg, datamanager, start.checkpoint or initial, pretrained)
        notes += _load_initial_weights(model, initial, cfg) if initial else []
        engine = create_engine(cfg, datamanager, model.to(device))
        if selection.validation:
            engine.hooks = [*engine.hooks, ValidationSelection(engine)]
        engine.check_open_layers(cfg.train.open_layers if cfg.train.fixbase_epoch else None)
        engine.completed_epochs = cfg.train.start_epoch
        if start.checkpoint:
            restore_checkpoint(engine, start.checkpoint, start.checkpoint_path)
        if engine.completed_epochs > engine.total_epochs:
            raise UserError(f"The run has already completed {engine.completed_epochs} epochs. Raise train.max_epoch.")
        provenance: dict[str, Any] = {"fingerprints": fingerprints, "legacy_settings": start.legacy_settings}
        engine.record.update(provenance)  # The record is stored in each checkpoint and in results.json.

        precision = str(engine.precision).removeprefix("torch.")
        title = f"{get_host_name(cfg)} with the {engine_name} engine on {device}, in {precision}"
        data_table = format_selection(selection, engine.data.table.get_training_records())
        header = "\n".join([title, data_table, *engine.format_summary(), *notes])
        if dry_run:
            with capture_log(None):
                print(header, _format_plan(engine, cfg, directory), sep="\n")
            return {}
        with open_run_directory(directory, snapshot, directory.train_log, cfg, header):
            entries = run_engine(engine, directory)
            return write_results(entries, cfg, selection, device, directory)


def _report_finished_run(
    results: dict[str, Any], cfg: Config, device: torch.device, plugins: Sequence[str], dry_run: bool
) -> dict[str, Any]:
    """Print and return the scores of a finished run, after verifying that they are for the current inputs."""
    directory = RunDirectory(cfg.data.save_dir)
    initial = {}
    if cfg.model.load_weights:  # If that file was deleted, the model still records the images that it was trained on.
        initial_path = Path(cfg.model.load_weights).expanduser()
        initial = read_checkpoint(initial_path if initial_path.is_file() else directory.model)
    selection = select_engine(cfg)[1].select_data(cfg, get_training_digests(initial))
    fingerprints = compute_fingerprints(cfg, selection, plugins)
    _reject_changed_inputs(
        find_changed_inputs(read_result_fingerprints(directory, results), fingerprints), directory.model
    )
    with capture_log(None):
        print(f"The run in {directory.path} is finished.")
        if are_scores_current(results, fingerprints) or not (selection.targets or results["targets"]):
            print(format_scores(results, cfg.test.ranks))
            return results
        print(f"The scores in {directory.results} are not known to be for the current test data, so they are not used.")
    evaluation = reevaluate_run(cfg, selection, fingerprints, device, dry_run)
    results.pop("snapshots", None)  # They were scored on the previous test data.
    return evaluation and results | evaluation


def _check_resumed_inputs(start: RunStart, current: Fingerprints) -> tuple[Fingerprints, list[str]]:
    """Return the fingerprints to store, and the log lines that describe the resumption.

    Changed plugin code is accepted, because fixing a plugin is a common reason for resuming.
    """
    if not start.checkpoint:
        return current, []
    stored = get_checkpoint_fingerprints(start.checkpoint)
    changed_inputs = find_changed_inputs(stored, current)
    _reject_changed_inputs([key for key in changed_inputs if key != "plugins"], start.checkpoint_path)
    changes = [*start.changes, *(INPUT_DESCRIPTIONS[key] for key in changed_inputs)]
    notes = [
        f"Resuming from {start.checkpoint_path}{', with these changes:' * bool(changes)}{format_items(changes, 50)}"
    ]
    notes += [f"Keeping {key} {value}, as when the run began." for key, value in start.legacy_settings.items()]
    return stored | current, notes


def _reject_changed_inputs(keys: Collection[str], weights_path: object) -> None:
    if keys:
        descriptions = [INPUT_DESCRIPTIONS[key] for key in keys if key != "trained_on" or len(keys) == 1]
        raise UserError(
            f"These inputs changed since {weights_path} was written. Restore them, start a new run in another "
            f"data.save_dir, or evaluate the existing weights with --eval-only:{format_items(descriptions)}"
        )


def _get_inherited_settings(cfg: Config, initial: Checkpoint) -> Settings:
    """Return the settings that the `initial` weights impose, where they differ from `cfg`."""
    requested, inherited = flatten_config(cfg), flatten_config(inherit_backbone_version(cfg, initial))
    return {key: value for key, value in inherited.items() if value != requested[key]}


def _load_initial_weights(model: nn.Module, initial: Checkpoint, cfg: Config) -> list[str]:
    """Load `model.load_weights`, and return the log lines that describe it."""
    layers = load_weights(model, initial["state_dict"], cfg, cfg.model.load_weights, get_reinitializable_layers(cfg))
    exceptions = f", except for these reinitialized layers: {', '.join(layers)}" if layers else ""
    return [f"Initial weights from {cfg.model.load_weights}{exceptions}"]


def _format_plan(engine: BaselineEngine, cfg: Config, directory: RunDirectory) -> str:
    parameter_count = sum(parameter.numel() for parameter in engine.model.parameters())
    uses_pretrained = cfg.model.pretrained and not (cfg.model.load_weights or engine.completed_epochs)
    return (
        f"Model: {parameter_count:,} parameters, {cfg.data.height}x{cfg.data.width} input"
        f"{', pretrained weights (not downloaded by a dry run)' if uses_pretrained else ''}\n"
        f"Schedule: {engine.total_epochs - engine.completed_epochs} of {engine.total_epochs} epochs to train, "
        f"{len(engine.train_loader)} steps per epoch, batch size {cfg.train.batch_size}\n"
        f"Optimizer: {cfg.train.optim}, learning rate {cfg.train.lr:g}, {cfg.train.lr_scheduler} schedule\n"
        f"Dry run: nothing was written. The results would be in {directory.results}"
    )
