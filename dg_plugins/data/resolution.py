"""Resolution of the entries of `data.sources`, `data.targets` and `dg.data.validation` to names and paths."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import host
from ..config import Config
from ..errors import UserError, format_items, make_unknown_name_error
from ..registry import DATASET_REGISTRY
from .datasets import BENCHMARKS, get_data_root

Entry = str | Path  # A registered name, or the path of a user's directory or CSV file.
HOST_PREFIX = "dg_"
_MAX_LISTED_ENTRIES = 10


class ResolvedEntries(NamedTuple):
    """A config's data sets, without repetitions."""

    sources: list[Entry]
    targets: list[Entry]
    notes: list[str]  # Names the entries that `dg.data.skip_missing` removed.


def resolve_entries(entries: Sequence[str], cfg: Config) -> list[Entry]:
    """Resolve each of `entries` under `data.root`.

    Raises:
        UserError: A name is unknown, or data sets are missing. The message lists every missing one.
    """
    root = get_data_root(cfg)
    resolved, missing = _partition_entries(entries, root)
    if missing:
        raise UserError(_format_missing_entries(missing, root))
    return [resolved[entry] for entry in entries]


def resolve_config_entries(cfg: Config, training: bool = True) -> ResolvedEntries:
    """Resolve `data.sources` and `data.targets`, applying `dg.data.skip_missing`. No image is read.

    Args:
        cfg: The run's config.
        training: If False, the sources are ignored and a target is required. If True, a source is required.

    Raises:
        UserError: A name is unknown, a data set is missing and cannot be skipped, or no required entry remains.
    """
    sources, targets = list(cfg.data.sources) if training else [], list(cfg.data.targets)
    required_key, required = ("data.sources", sources) if training else ("data.targets", targets)
    if not required:
        raise UserError(f"{required_key} is empty. Name a data set, directory or CSV file.")
    root = get_data_root(cfg)
    resolved, missing = _partition_entries([*sources, *targets], root)
    has_required = any(entry in resolved for entry in required)
    if missing and not (cfg.dg.data.skip_missing and has_required):
        alternatives = [f"your own images: {required_key} DIRECTORY_OR_CSV (see docs/data.md)"]
        if training:
            alternatives.insert(0, "generated data, with no download: --config-file DG/demo")
        alternatives.append(
            "only the data sets that are present: dg.data.skip_missing True"
            + ("" if has_required else f" (requires one of {required_key}; none is present)")
        )
        raise UserError(f"{_format_missing_entries(missing, root)}\nAlternatively, use:{format_items(alternatives)}")
    notes = [
        f"Skipped missing {role} (dg.data.skip_missing), so this is not the config's full protocol: {', '.join(names)}"
        for role, entries in (("sources", sources), ("targets", targets))
        if (names := [entry for entry in missing if entry in entries])
    ]

    def select_present(entries: Sequence[str]) -> list[Entry]:
        return list(dict.fromkeys(resolved[entry] for entry in entries if entry in resolved))

    return ResolvedEntries(select_present(sources), select_present(targets), notes)


def resolve_validation_entries(cfg: Config, other_entries: Collection[Entry]) -> list[Entry]:
    """Resolve `dg.data.validation`, without repetitions. `dg.data.skip_missing` does not apply to it.

    Raises:
        UserError: A data set is unknown, missing, or among `other_entries`, the run's sources and targets.
    """
    entries = list(dict.fromkeys(resolve_entries(cfg.dg.data.validation, cfg)))
    if repeated := [entry for entry in entries if entry in other_entries]:
        raise UserError(
            "dg.data.validation must be separate from data.sources and data.targets. Remove each of these from one of "
            f"the lists:{format_items(repeated)}"
        )
    return entries


def is_validation_entry(entry: Entry, cfg: Config) -> bool:
    """Return whether `dg.data.validation` names `entry`. Its other data sets need not exist."""
    root = get_data_root(cfg)
    return any(
        entry in (name.removeprefix(HOST_PREFIX), find_entry_path(name, root)) for name in cfg.dg.data.validation
    )


def get_short_names(entries: Sequence[Entry]) -> list[str]:
    """Return a unique display name per entry. A path is named by its stem, with a numeric suffix on collision."""
    names: list[str] = []
    used_names = {entry for entry in entries if isinstance(entry, str)}
    for entry in entries:
        name = stem = entry if isinstance(entry, str) else entry.stem if entry.is_file() else entry.name
        suffix = 1
        while isinstance(entry, Path) and name in used_names:
            name = f"{stem}_{(suffix := suffix + 1)}"
        used_names.add(name)
        names.append(name)
    return names


def find_entry_path(entry: str, root: Path) -> Path | None:
    """Return the directory or file that `entry` names, relative to `root` or else to the working directory."""
    for path in (root / os.path.expanduser(entry), Path(entry)):
        if entry and (path.is_dir() or path.is_file()):
            return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
    return None


def _partition_entries(entries: Sequence[str], root: Path) -> tuple[dict[str, Entry], dict[str, Path]]:
    """Return the resolved entries, and the expected path of each missing one."""
    resolved: dict[str, Entry] = {}
    missing: dict[str, Path] = {}
    for entry in entries:
        name = entry if entry in DATASET_REGISTRY else entry.removeprefix(HOST_PREFIX)
        if name in BENCHMARKS and BENCHMARKS[name].find_directory(root) is None:
            missing[entry] = root / BENCHMARKS[name].directory
        elif name in DATASET_REGISTRY:
            resolved[entry] = name
        elif entry in host.DATASETS and not host.is_builtin(host.DATASETS[entry]):
            resolved[entry] = entry
        elif path := find_entry_path(entry, root):
            resolved[entry] = path
        elif entry in host.DATASETS:
            raise UserError(
                f"{entry} is not supported, since torchreid's loader samples unseeded splits. List it in a CSV file."
            )
        elif os.sep in entry or Path(entry).suffix:
            missing[entry] = root / os.path.expanduser(entry)
        else:
            advice = f"There is no directory or file {root / entry} either; to look elsewhere, set data.root or --root."
            raise make_unknown_name_error("data set", entry, DATASET_REGISTRY, advice)
    return resolved, missing


def _format_missing_entries(missing: Mapping[str, Path], root: Path) -> str:
    """Describe a single missing benchmark in full, and otherwise use one line per entry."""
    benchmarks = [BENCHMARKS[name] for entry in missing if (name := entry.removeprefix(HOST_PREFIX)) in BENCHMARKS]
    if len(missing) == len(benchmarks) == 1:
        lines = [benchmarks[0].format_missing_message(root)]
    else:
        rows = [f"{entry} is missing: expected at {path}" for entry, path in missing.items()]
        lines = [f"Data not found:{format_items(rows, _MAX_LISTED_ENTRIES)}"]
        if benchmarks:
            downloadable = ", ".join(benchmark.name for benchmark in benchmarks if benchmark.url)
            lines.append(
                "`dg-reid check NAME` shows a benchmark's accepted layouts and home page"
                + (f"; `dg-reid fetch NAME` downloads {downloadable}." if downloadable else ".")
            )
    return "\n".join([*lines, f"If the data is elsewhere, set data.root or --root (now {root})."])
