"""Deciding whether a run may start in a directory, and from which checkpoint."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..config import Config, Settings, flatten_config, get_default_config, load_config
from ..config.keys import KEYS, Affects, get_keys, get_legacy_settings
from ..errors import UserError, format_items
from ..modeling.storage import Checkpoint, read_checkpoint
from ..utils.files import check_format, read_json
from ..utils.outputs import check_output_paths
from .results import RESULTS_FORMAT
from .run_directory import RunDirectory


class RunStart(NamedTuple):
    """The state that a run starts from.

    Attributes:
        legacy_settings: The values that the run keeps from an earlier release's files, instead of the defaults.
        results: The content of results.json, if no training remains.
        checkpoint: The checkpoint to resume from, if any.
        checkpoint_path: The file that `checkpoint` was read from.
        changes: A description of each setting that differs from the checkpoint's.
    """

    legacy_settings: Settings
    results: dict[str, Any] | None = None
    checkpoint: Checkpoint | None = None
    checkpoint_path: str = ""
    changes: tuple[str, ...] = ()


def is_neutral_key(name: str) -> bool:
    """Return whether a change of the key `name` leaves stored results valid, as long as the data fingerprints match."""
    return KEYS[name].affects in (Affects.NOTHING, Affects.DATA)


def check_run_outputs(cfg: Config, directory: RunDirectory) -> None:
    """Raise a `UserError` if `directory` is not writable, or training would overwrite a file that no run wrote.

    A user's config.yaml is accepted, and never rewritten, if it belongs to a run there or has the settings of `cfg`.
    """
    recognizers = directory.get_output_recognizers()
    recognizers[directory.config] = lambda path: directory.is_initialized() or _has_same_settings(path, cfg)
    check_output_paths(recognizers, option="data.save_dir")


def find_run_start(cfg: Config, directory: RunDirectory, resume: bool) -> RunStart:
    """Return the state that the run of `cfg` in `directory` starts from.

    Raises:
        UserError: If the directory contains a run and `resume` is False, or the stored run has incompatible settings.
    """
    checkpoints = directory.list_checkpoints()
    requested_path = Path(cfg.model.resume).expanduser().resolve() if cfg.model.resume else None
    resume = resume or (bool(checkpoints) and requested_path == checkpoints[-1].resolve())
    if (directory.has_training() or directory.results.exists()) and not resume:
        raise UserError(f"{directory.path} already contains a run. Add --resume, or set another data.save_dir.")

    if directory.results.exists():
        results = read_json(directory.results)
        check_format(directory.results, results.get("format_version"), RESULTS_FORMAT)
        legacy_settings, changes = compare_settings(results["config"], results, cfg)
        changes = {key: text for key, text in changes.items() if not is_neutral_key(key)}
        if not changes and directory.model.exists():
            return RunStart(legacy_settings, results)
        is_longer = any(
            key in changes and flatten_config(cfg)[key] > results["config"].get(key, 0)
            for key in get_keys(Affects.LENGTH)
        )
        if not checkpoints or (changes and not is_longer):
            raise UserError(
                f"The run in {directory.path} is finished, and only a longer one can resume from its checkpoints. "
                f"To keep its settings, pass --config-file {directory.config}. To evaluate it differently, use "
                f"--eval-only. Otherwise set another data.save_dir.{format_items(changes.values())}"
            )
    elif directory.model.exists() and not checkpoints and cfg.train.max_epoch:
        raise UserError(
            f"{directory.path} has a model.pth but no checkpoint to resume from. Set another data.save_dir."
        )
    path = checkpoints[-1] if checkpoints else requested_path
    return _read_run_start(cfg, path, is_in_run_directory=bool(checkpoints)) if path else RunStart({})


def compare_settings(stored: Settings, record: Mapping[str, Any], cfg: Config) -> tuple[Settings, dict[str, str]]:
    """Compare a stored run's settings with `cfg`.

    A key that `stored` lacks had the value of its `Migration`, or else its default. The run keeps such a legacy
    value as long as `cfg` leaves the key at its default.

    Args:
        stored: The stored run's settings.
        record: Its results, or its checkpoint's `record`, which list the legacy values that it kept earlier.
        cfg: The requested config.

    Returns:
        The legacy values that the run keeps, and a description of each other difference, both by key.
    """
    defaults, requested = flatten_config(get_default_config()), flatten_config(cfg)
    implied = get_legacy_settings(stored)
    legacy_settings = {
        key: value
        for key, value in (record.get("legacy_settings", {}) | implied).items()
        if requested[key] in (defaults[key], value)
    }
    previous = defaults | implied | stored
    changes = {
        key: f"{key} was {previous[key]!r} and is now {value!r}"
        for key, value in (requested | legacy_settings).items()
        if previous[key] != value
    }
    return legacy_settings, changes


def _read_run_start(cfg: Config, path: Path, is_in_run_directory: bool) -> RunStart:
    checkpoint = read_checkpoint(path)
    if not {"epoch", "optimizer"} <= set(checkpoint):
        raise UserError(f"{path} is not a checkpoint: it has no optimizer state. Pass it as model.load_weights.")
    if "config" not in checkpoint:
        if is_in_run_directory:  # Later epochs would delete it.
            raise UserError(f"dg_plugins did not write {path}. Pass it as model.resume, with another data.save_dir.")
        return RunStart({}, None, checkpoint, str(path))
    record = checkpoint.get("record", {})
    legacy_settings, changes = compare_settings(checkpoint["config"], record, cfg)
    fixed_keys = get_keys(Affects.TRAINING)
    if cfg.dg.data.validation:  # The scores of all epochs must be comparable.
        fixed_keys |= get_keys(Affects.EVALUATION)
    if checkpoint["epoch"] > cfg.train.max_epoch:
        fixed_keys |= get_keys(Affects.EXTRA_EPOCHS) - get_keys(Affects.LENGTH)
    if incompatible := [text for key, text in changes.items() if key in fixed_keys]:
        raise UserError(
            f"These settings changed since {path} was written. To resume with the run's own settings, pass "
            f"--config-file {RunDirectory(path.parent).config}. Otherwise start a new run in another data.save_dir, "
            f"with model.load_weights to keep these weights:{format_items(incompatible, 50)}"
        )
    return RunStart(legacy_settings, None, checkpoint, str(path), tuple(changes.values()))


def _has_same_settings(path: Path, cfg: Config) -> bool:
    try:
        file_cfg = load_config(path)
    except UserError:
        return False
    return all(is_neutral_key(key) for key in compare_settings(flatten_config(file_cfg), {}, cfg)[1])
