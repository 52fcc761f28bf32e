"""Loading of the data set that an entry of `data.sources` or `data.targets` names."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import host
from ..config import Config
from ..errors import UserError
from ..registry import DATASET_REGISTRY
from .custom import build_custom_dataset
from .datasets import get_data_root
from .readers.csv_file import read_csv
from .readers.directory import read_directory
from .records import Dataset, Record, Split
from .resolution import Entry, resolve_config_entries, resolve_entries

__all__ = ["load_dataset", "resolve_config_entries", "resolve_entries"]


def load_dataset(entry: Entry, cfg: Config, trained: bool, tested: bool) -> Dataset:
    """Load a data set's labels and splits. No image is decoded.

    Args:
        entry: A result of `resolve_entries`.
        cfg: The run's config.
        trained: Whether the data set is a source.
        tested: Whether it is a target. The two roles determine the split of a data set that defines none.

    Raises:
        UserError: The labels are invalid or ambiguous.
    """
    images: Any
    note = ""
    if isinstance(entry, Path):
        images, note = read_directory(entry, cfg.dg.data.name_patterns) if entry.is_dir() else read_csv(entry)
    elif entry not in DATASET_REGISTRY:
        images = _load_host_split(entry, cfg)
    elif isinstance(images := DATASET_REGISTRY.get(entry)(cfg), Dataset):
        return images
    elif isinstance(images, Split):
        images = Split(*(_normalize_records(entry, subset) for subset in images))
    else:
        images = _normalize_records(entry, images)
    return build_custom_dataset(str(entry), images, cfg, trained, tested, note)


def _normalize_records(name: str, records: Any) -> list[Record]:
    """Validate a plugin's records, and convert their paths and labels to strings."""
    if not isinstance(records, Sequence) or not all(isinstance(record, Record) for record in records):
        raise UserError(
            f"The data set '{name}' must return a list of dg_plugins.Record, or a dg_plugins.Split of them."
        )
    return [Record(*(None if field is None else str(field) for field in record)) for record in records]  # type: ignore[arg-type]


def _load_host_split(name: str, cfg: Config) -> Split:
    """Convert a data set registered with torchreid, which numbers training and test identities independently."""
    dataset = host.DATASETS[name](root=str(get_data_root(cfg)), split_id=cfg.data.split_id, verbose=False)
    distractor_pids = set(dataset._junk_pids) - {item[1] for item in dataset.query}
    has_domains = dataset.num_datasets > 1
    train = [
        Record(str(path), f"train/{pid}", str(camid), None, f"{name}/{dsetid}" if has_domains else None)
        for path, pid, camid, dsetid in dataset.train
    ]
    query, gallery = (
        [Record(str(path), None if pid in distractor_pids else str(pid), str(camid)) for path, pid, camid, _ in items]
        for items in (dataset.query, dataset.gallery)
    )
    return Split(train) if dataset._train_only else Split(train, query, gallery)
