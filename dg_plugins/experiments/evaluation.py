"""Evaluating stored weights on the targets: `train --eval-only`."""

from collections.abc import Sequence
from typing import Any

import torch

from ..config import Config, Settings, apply_settings, get_default_config
from ..data import Selection, select_data
from ..errors import UserError
from ..evaluation.summary import format_scores
from ..modeling.spec import get_host_name
from ..modeling.storage import (
    Checkpoint,
    get_model_settings,
    get_stored_settings,
    get_training_digests,
    read_checkpoint,
    restore_model,
)
from ..utils.files import read_json
from ..utils.outputs import check_writable_directory
from .context import open_run_directory, set_up_process
from .fingerprints import Fingerprints, compute_file_digest, compute_fingerprints
from .model_scoring import evaluate_model
from .results import format_selection, write_results
from .resume import compare_settings, is_neutral_key
from .run_directory import RunDirectory, capture_log, is_results_file

_UNINHERITED_KEYS = ("model.load_weights", "model.resume", "data.save_dir", "use_gpu", "dg.device")


def evaluate_weights(
    file_settings: Settings, overrides: Settings, *, dry_run: bool = False, plugins: Sequence[str] = ()
) -> dict[str, Any]:
    """Evaluate `model.load_weights`, or else the model in `data.save_dir`, on the targets. The sources need not exist.

    The output goes to `data.save_dir`, or to a new `eval-N` subdirectory if it contains a training run or a file
    that an evaluation would overwrite and did not write.

    Args:
        file_settings: The config file's settings. The weights' own architecture and input size take precedence.
        overrides: The command line's settings, which take precedence over both.
        dry_run: Validate everything and print the plan, without evaluating or writing.
        plugins: The values of `--plugin`.

    Returns:
        The content of results.json, or an empty dict for a dry run.

    Raises:
        UserError: If the config, the weights or the data are invalid.
    """
    requested = apply_settings(get_default_config(), file_settings | overrides)
    directory = RunDirectory(requested.data.save_dir)
    weights_path = str(requested.model.load_weights or requested.model.resume or directory.model)
    stored = read_checkpoint(weights_path)
    cfg = _merge_stored_settings(stored, file_settings, overrides | {"model.load_weights": weights_path})
    if directory.has_training() or directory.train_log.exists() or not directory.can_replace_files():
        directory = directory.get_next_evaluation_directory()
    check_writable_directory(directory.path, "data.save_dir")
    with set_up_process(cfg) as device:
        selection = select_data(cfg, training=False, trained_on=get_training_digests(stored))
        fingerprints = compute_fingerprints(cfg, selection, plugins)
        return _run_evaluation(stored, cfg, selection, fingerprints, device, directory, dry_run)


def reevaluate_run(
    cfg: Config, selection: Selection, fingerprints: Fingerprints, device: torch.device, dry_run: bool
) -> dict[str, Any]:
    """Return the results of the finished run in `data.save_dir` on the current test data.

    They are read from an `eval-N` subdirectory with the same inputs, or else computed into a new one.
    """
    directory = RunDirectory(cfg.data.save_dir)
    cfg = apply_settings(cfg.clone(), {"model.load_weights": directory.model})
    fingerprints = fingerprints | {"weights": compute_file_digest(directory.model)}
    for path in sorted(filter(is_results_file, directory.path.glob("eval-*/results.json"))):
        results = read_json(path)
        changes = compare_settings(results["config"], results, cfg)[1]
        has_same_settings = all(is_neutral_key(key) or key == "model.load_weights" for key in changes)
        if has_same_settings and results.get("fingerprints") == fingerprints:
            with capture_log(None):
                print(f"{format_scores(results, cfg.test.ranks)}\nResults are in {path}")
            return results
    output_directory = directory.get_next_evaluation_directory()
    check_writable_directory(output_directory.path, "data.save_dir")
    stored = read_checkpoint(directory.model)
    return _run_evaluation(stored, cfg, selection, fingerprints, device, output_directory, dry_run)


def _merge_stored_settings(stored: Checkpoint, file_settings: Settings, overrides: Settings) -> Config:
    inherited = {key: value for key, value in get_stored_settings(stored).items() if key not in _UNINHERITED_KEYS}
    model_settings = {
        key: value
        for key, value in get_model_settings(stored).items()
        if not key.startswith(("dg.test.", "model.name"))
    }
    settings = inherited | file_settings | model_settings | overrides
    cfg = apply_settings(get_default_config(), settings)
    if stored.get("model_name", get_host_name(cfg)) != get_host_name(cfg):
        raise UserError(
            f"{cfg.model.load_weights} holds {stored['model_name']}, not {get_host_name(cfg)}. "
            f"Set model.name {stored['config']['model.name']}, or use another file."
        )
    return cfg


def _run_evaluation(
    stored: Checkpoint,
    cfg: Config,
    selection: Selection,
    fingerprints: Fingerprints,
    device: torch.device,
    directory: RunDirectory,
    dry_run: bool,
) -> dict[str, Any]:
    snapshot = directory.get_snapshot()
    model = restore_model(stored, cfg, cfg.model.load_weights).to(device)
    header = f"{get_host_name(cfg)} from {cfg.model.load_weights}, on {device}\n{format_selection(selection, {})}"
    if dry_run:
        with capture_log(None):
            print(f"{header}\nDry run: nothing was written. The results would be in {directory.results}")
        return {}
    with open_run_directory(directory, snapshot, directory.eval_log, cfg, header):
        scores = evaluate_model(model, cfg, selection, directory)
        return write_results(scores | {"fingerprints": fingerprints}, cfg, selection, device, directory)
