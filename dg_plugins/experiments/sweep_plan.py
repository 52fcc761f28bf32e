"""Expanding configs, varied values and seeds into the rows of a sweep."""

import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..config import Config, Settings, apply_settings, find_config, flatten_config, get_default_config, load_config
from ..config.checks import check_config
from ..config.loading import CONFIG_DIRECTORY
from ..data.catalog import load_dataset
from ..data.resolution import get_short_names, resolve_config_entries
from ..engine.key_usage import check_unused_keys
from ..errors import UserError
from ..modeling.build import check_model


class Row(NamedTuple):
    """One row of a sweep's table, with one config per seed, or per seed and fold."""

    table: str
    label: str
    runs: list[Config]
    folds: Sequence[str] = ()  # In a leave-one-out sweep, the name of the source that each run is evaluated on.


def plan_sweep(
    config_paths: Sequence[str], varied: Mapping[str, Sequence[Any]], overrides: Settings, leave_one_out: bool = False
) -> list[Row]:
    """Return a row for each config and each combination of the `varied` values.

    Args:
        config_paths: Config files, shipped config names, or directories of configs.
        varied: The values to try, by key.
        overrides: The settings that apply to every row.
        leave_one_out: Whether to evaluate on each source in turn, after training on the others. `data.targets` is
            then not used.

    Raises:
        UserError: If any row has an invalid config or missing data, or a key has no effect in any row.
    """
    if leave_one_out and "data.targets" in {*varied, *overrides}:
        raise UserError("--leave-one-out evaluates on each source in turn. Remove data.targets.")
    rows, requested_configs = [], []
    for path, values in itertools.product(_iter_config_files(config_paths), itertools.product(*varied.values())):
        row_settings = dict(zip(varied, values))
        requested_configs.append(load_config(path, [*itertools.chain(*(overrides | row_settings).items())]))
        cfg = apply_settings(get_default_config(), flatten_config(requested_configs[-1]))
        check_config(cfg)
        check_model(cfg)
        label = " ".join([re.sub(r"^\d+_", "", path.stem), *(f"{key}={value}" for key, value in row_settings.items())])
        seeds = range(cfg.train.seed, cfg.train.seed + cfg.dg.sweep_seeds)
        if leave_one_out:
            folds = _plan_folds(cfg)
        else:
            resolve_config_entries(cfg)
            folds = {}
        runs = [
            apply_settings(cfg.clone(), fold_settings | {"train.seed": seed})
            for seed in seeds
            for fold_settings in folds.values() or [{}]
        ]
        rows.append(Row(path.parent.name, label, runs, [*folds] * len(seeds)))
    check_unused_keys(*requested_configs)
    return rows


def _plan_folds(cfg: Config) -> dict[str, Settings]:
    """Return the sources and the target of each fold, by name. A source without test images is in every fold."""
    entries, _, notes = resolve_config_entries(apply_settings(cfg.clone(), {"data.targets": []}))
    if len(entries) < 2:
        raise UserError("--leave-one-out needs two or more entries in data.sources. List each domain as its own entry.")
    folds: dict[str, Settings] = {}
    for name, entry in zip(get_short_names(entries), entries):
        if load_dataset(entry, cfg, trained=False, tested=True).splits[0].query:
            sources = [str(other) for other in entries if other != entry]
            folds[name] = {"data.sources": sources, "data.targets": [str(entry)]}
        else:
            notes.append(f"{name} has no test images, so it is a source in every fold")
    if not folds:
        raise UserError("--leave-one-out needs a source with test images. Add one to data.sources.")
    for note in notes:
        print(note, file=sys.stderr)
    return folds


def _iter_config_files(config_paths: Sequence[str]) -> Iterator[Path]:
    for name in config_paths:
        directory = next((path for path in (Path(name), CONFIG_DIRECTORY / name) if path.is_dir()), None)
        yield from (directory and sorted(directory.rglob("*.y*ml"))) or [find_config(name)]
