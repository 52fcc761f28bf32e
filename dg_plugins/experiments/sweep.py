"""Running the rows of a sweep, and reusing every stored run whose settings and inputs are unchanged."""

import hashlib
import itertools
import json
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..config import Config, apply_settings, dump_config
from ..config.checks import get_changed_settings
from ..config.keys import Affects, get_keys
from ..data import select_data
from ..engine.selection import select_engine
from ..modeling.backbones.factory import resolve_config
from ..modeling.storage import get_training_digests, read_checkpoint
from ..utils.files import read_json, write_json
from ..utils.outputs import check_output_paths
from ..utils.runtime import count_cores
from .fingerprints import (
    Fingerprints,
    are_scores_current,
    compute_data_fingerprints,
    compute_file_digest,
    find_changed_inputs,
    get_checkpoint_fingerprints,
    read_result_fingerprints,
)
from .plugin_sources import compute_plugin_digests
from .processes import ProcessPool
from .resume import compare_settings, is_neutral_key
from .run_directory import RunDirectory
from .sweep_plan import Row
from .tables.inputs import SUMMARY_NAME, is_sweep_summary, summarize_run, summarize_validation

Outcome = dict[str, Any]  # One run's entry in sweep.json.


def run_sweep(
    rows: Sequence[Row], output_directory: Path, jobs: int = 1, plugins: Sequence[str] = ()
) -> list[dict[str, Any]]:
    """Train and evaluate the runs that `output_directory` lacks, and write sweep.json.

    Runs that differ only in evaluation settings share one training, unless they have a validation domain. Runs that
    differ only in an engine's extra epochs share the preceding ones. A stored run whose inputs have changed is kept,
    and a new one is trained or evaluated beside it.

    Args:
        rows: The result of `plan_sweep`.
        output_directory: The parent of the run directories.
        jobs: The number of concurrent child processes.
        plugins: The values of `--plugin`.

    Returns:
        The content of sweep.json. A run that failed has an `error` entry.

    Raises:
        UserError: If any row's data is invalid, or sweep.json is another program's file. No run has started then.
    """
    summary_path = output_directory / SUMMARY_NAME
    check_output_paths({summary_path: lambda path: is_sweep_summary(read_json(path))})
    with ProcessPool(jobs) as pool:
        outcomes = _Sweep([cfg for row in rows for cfg in row.runs], output_directory, pool, jobs, plugins).run_all()
    summary = [{"table": row.table, "row": row.label, "runs": _list_outcomes(row, outcomes)} for row in rows]
    write_json(summary_path, summary)
    return summary


class _Sweep:
    """The state of one invocation. The constructor validates the data and assigns the directories."""

    def __init__(
        self, configs: Sequence[Config], output_directory: Path, pool: ProcessPool, jobs: int, plugins: Sequence[str]
    ) -> None:
        self.output_directory, self.pool, self.jobs, self.plugins = output_directory, pool, jobs, plugins
        self.trainings: dict[str, dict[str, Config]] = {}
        for cfg in configs:
            self.trainings.setdefault(_compute_key(cfg, _get_after_training(cfg)), {})[_compute_key(cfg)] = cfg
        self.fingerprints = _compute_fingerprints(configs, plugins)
        first_configs = {key: next(iter(runs.values())) for key, runs in self.trainings.items()}
        self.directories = {
            key: self._find_directory(key, cfg, _get_after_training(cfg)) for key, cfg in first_configs.items()
        }

        unstarted = [cfg for key, cfg in first_configs.items() if not self.directories[key].has_training()]
        self.pretrainings = _find_shared_pretrainings(unstarted)
        self.pretraining_directories = {}
        for cfg in unstarted:
            key = _compute_key(cfg, _get_after_pretraining(cfg))
            self.pretraining_directories[key] = self._find_directory(
                f"{key}-pretraining", cfg, _get_after_pretraining(cfg)
            )
        self.pretraining_outcomes: dict[str, Outcome] = {}
        self.outcomes: dict[str, Outcome] = {}

    def run_all(self) -> dict[str, Outcome]:
        """Return the outcome of every run, by the key of its config."""
        self.pool.run_tasks(self._run_pretraining, self.pretrainings)
        self.pool.run_tasks(self._run_training, self.trainings)
        return self.outcomes

    def _find_directory(self, name: str, cfg: Config, ignored: Affects) -> RunDirectory:
        """Return the first of `name`, `name-2`, ... that has no run, or one with the settings and inputs of `cfg`."""
        for index in itertools.count(1):
            directory = RunDirectory(self.output_directory / (name if index == 1 else f"{name}-{index}"))
            if directory.results.exists():
                record = read_json(directory.results)
                settings, fingerprints = record["config"], read_result_fingerprints(directory, record)
            elif checkpoints := directory.list_checkpoints():
                checkpoint = read_checkpoint(checkpoints[-1])
                settings, record = checkpoint["config"], checkpoint["record"]
                fingerprints = get_checkpoint_fingerprints(checkpoint)
            else:
                break
            changes = compare_settings(settings, record, resolve_config(cfg))[1]
            has_same_settings = all(is_neutral_key(key) or key in get_keys(ignored) for key in changes)
            if has_same_settings and not find_changed_inputs(fingerprints, self.fingerprints[_compute_key(cfg)]):
                break
        return directory

    def _run_pretraining(self, key: str) -> None:
        if not (directory := self.pretraining_directories[key]).results.exists():
            self.pretraining_outcomes[key] = self._run_child(self.pretrainings[key], directory, "--resume")

    def _run_training(self, training_key: str) -> None:
        directory = self.directories[training_key]
        for key, cfg in self.trainings[training_key].items():
            self.outcomes[key] = (
                self._evaluate_run(cfg, directory) if directory.results.exists() else self._train_run(cfg, directory)
            )
        run_count = sum(map(len, self.trainings.values()))
        print(f"{len(self.outcomes)} of {run_count} runs done: {directory.path}", file=sys.stderr)

    def _train_run(self, cfg: Config, directory: RunDirectory) -> Outcome:
        if not directory.has_training():
            key = _compute_key(cfg, _get_after_pretraining(cfg))
            if "error" in self.pretraining_outcomes.get(key, {}):
                return self.pretraining_outcomes[key]
            if checkpoints := self.pretraining_directories[key].list_checkpoints():
                cfg = apply_settings(cfg.clone(), {"model.resume": checkpoints[-1]})
        return self._run_child(cfg, directory, "--resume")

    def _evaluate_run(self, cfg: Config, training_directory: RunDirectory) -> Outcome:
        """Return the scores of a trained model for the evaluation settings of `cfg` and the current test data."""
        fingerprints = self.fingerprints[_compute_key(cfg)]
        results = read_json(training_directory.results)
        is_current = are_scores_current(results, fingerprints) and _has_same_test_settings(results, cfg)
        if is_current or not (cfg.data.targets or results["targets"]):
            return _build_outcome(training_directory, cfg, results)
        inheritance = {"legacy_settings": compare_settings(results["config"], results, cfg)[0]}
        inheritance |= summarize_validation(results)
        if not training_directory.model.is_file():
            return _build_failure(training_directory, "model.pth is missing. Delete the directory to train it again.")
        suffix = _hash_json([_compute_key(cfg), fingerprints, compute_file_digest(training_directory.model)])
        directory = RunDirectory(f"{training_directory.path}-{suffix}")
        if directory.results.exists() and _has_same_test_settings(results := read_json(directory.results), cfg):
            return _build_outcome(directory, cfg, results) | inheritance
        cfg = apply_settings(cfg.clone(), {"model.load_weights": training_directory.model})
        outcome = self._run_child(cfg, directory, "--eval-only")
        return outcome if "error" in outcome else outcome | inheritance

    def _run_child(self, cfg: Config, directory: RunDirectory, mode_flag: str) -> Outcome:
        """Run `dg-reid train` in a child process, so that a failure does not end the other runs."""
        environment = {"OMP_NUM_THREADS": str(max(1, count_cores() // self.jobs))} if self.jobs > 1 else {}
        print(f"Started {directory.path}; its log shows the progress", file=sys.stderr)
        with tempfile.TemporaryDirectory() as temporary_directory:
            # Every key is written, since --eval-only reads an omitted one from the weights file.
            config_path = Path(temporary_directory, "config.yaml")
            config_path.write_text(dump_config(cfg), encoding="utf-8")
            options = [f"--config-file={config_path}", mode_flag, *(f"--plugin={name}" for name in self.plugins)]
            command = [
                sys.executable,
                "-m",
                "dg_plugins",
                "train",
                *options,
                "--",
                "data.save_dir",
                str(directory.path),
            ]
            exit_status, stderr = self.pool.run_command(command, environment)
        if exit_status == 130:
            raise KeyboardInterrupt
        if exit_status:
            message = stderr.rpartition("error: ")[2].strip()[-500:]
            return _build_failure(directory, message if exit_status > 0 else f"killed by signal {-exit_status}")
        return _build_outcome(directory, cfg, read_json(directory.results))


def _list_outcomes(row: Row, outcomes: Mapping[str, Outcome]) -> list[Outcome]:
    """Return the outcomes of `row`. A fold's only target is renamed after it, since two sources may share a stem."""
    runs = [dict(outcomes[_compute_key(cfg)]) for cfg in row.runs]
    for run, fold in zip(runs, row.folds):
        run["fold"] = fold
        for key in run.keys() & {"targets", "target_scores"}:
            (scores,) = run[key].values()
            run[key] = {fold: scores}
    return runs


def _compute_fingerprints(configs: Sequence[Config], plugins: Sequence[str]) -> dict[str, Fingerprints]:
    """Return each config's fingerprints, by its key."""
    data_fingerprints: dict[str, Fingerprints] = {}
    fingerprints = {}
    for cfg in configs:
        if (data_key := _hash_settings(cfg, get_keys(Affects.DATA))) not in data_fingerprints:
            initial = read_checkpoint(cfg.model.load_weights) if cfg.model.load_weights else {}
            selection = select_data(cfg, trained_on=get_training_digests(initial))
            data_fingerprints[data_key] = compute_data_fingerprints(cfg, selection)
        fingerprints[_compute_key(cfg)] = data_fingerprints[data_key] | {
            "plugins": compute_plugin_digests(cfg, plugins)
        }
    return fingerprints


def _find_shared_pretrainings(configs: Sequence[Config]) -> dict[str, Config]:
    """Return the config without the engine's extra epochs, by key, wherever several of `configs` begin with it."""
    extended = [cfg for cfg in configs if cfg.train.max_epoch and select_engine(cfg)[1].count_extra_epochs(cfg)]
    # The last epoch is always validated, so it must be one that a separate run validates too.
    extended = [cfg for cfg in extended if not cfg.train.max_epoch % cfg.dg.train.validation_freq]
    keys = [_compute_key(cfg, _get_after_pretraining(cfg)) for cfg in extended]
    no_extra_epochs = dict.fromkeys(get_keys(Affects.EXTRA_EPOCHS) & get_keys(Affects.LENGTH), 0)
    return {
        key: apply_settings(cfg.clone(), no_extra_epochs) for key, cfg in zip(keys, extended) if keys.count(key) > 1
    }


def _get_after_training(cfg: Config) -> Affects:
    """Return what may differ between runs that share weights. Evaluation settings affect the validated epoch."""
    return Affects.NOTHING if cfg.dg.data.validation else Affects.EVALUATION


def _get_after_pretraining(cfg: Config) -> Affects:
    return _get_after_training(cfg) | Affects.EXTRA_EPOCHS


def _compute_key(cfg: Config, ignored: Affects = Affects.NOTHING) -> str:
    """Return a hash of the non-default settings that affect something outside `ignored`. It names run directories."""
    return _hash_settings(cfg, get_keys(~Affects.NOTHING) - get_keys(ignored))


def _hash_settings(cfg: Config, keys: Collection[str]) -> str:
    return _hash_json({key: value for key, value in get_changed_settings(cfg).items() if key in keys})


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def _has_same_test_settings(results: Mapping[str, Any], cfg: Config) -> bool:
    changes = compare_settings(results["config"], results, cfg)[1]
    return get_keys(Affects.EVALUATION).isdisjoint(changes)


def _build_outcome(directory: RunDirectory, cfg: Config, results: Mapping[str, Any]) -> Outcome:
    return {
        "folder": str(directory.path),
        **summarize_run(results),
        "seed": cfg.train.seed,
        "legacy_settings": compare_settings(results["config"], results, cfg)[0],
    }


def _build_failure(directory: RunDirectory, message: str) -> Outcome:
    return {"folder": str(directory.path), "error": message}
