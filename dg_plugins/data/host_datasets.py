"""This package's data sets in torchreid's format, and in its registry as `dg_<name>`."""

import functools
from collections.abc import Sequence
from typing import Any, Self

from .. import host
from ..config import Config, apply_settings, get_default_config
from ..errors import UserError
from ..registry import DATASET_REGISTRY
from .audit import compute_digests
from .catalog import load_dataset
from .datasets import BENCHMARKS
from .images import read_image
from .labels import encode_labels
from .records import Dataset, Record, Split, deduplicate_records, get_view
from .resolution import HOST_PREFIX
from .selection import assign_views, check_target, get_test_records, get_training_records, select_splits

HostItem = tuple[str, int, int, int]  # torchreid's (path, pid, camid, dsetid).


class HostDataset(host.ImageDataset):
    """torchreid's image data set with this package's image reader. Its instances can be pickled."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        path, pid, camid, dsetid = self.data[index]
        image = read_image(path)  # torchreid's reader retries a corrupt file indefinitely.
        image = self._transform_image(self.transform, self.k_tfm, image) if self.transform else image
        return {"img": image, "pid": pid, "camid": camid, "impath": path, "dsetid": dsetid}

    def __add__(self, other: Any) -> Self:
        """Concatenate the training sets. torchreid's result would lose the image reader and `k_tfm`."""
        options = {"transform": self.transform, "k_tfm": self.k_tfm, "mode": self.mode, "verbose": False}
        return type(self)(super().__add__(other).train, self.query, self.gallery, **options)


def convert_dataset(name: str, dataset: Dataset, mode: str = "train", **options: Any) -> HostDataset:
    """Convert the first split of `dataset` to torchreid's format. The `camid` of a test image encodes its view.

    Args:
        name: The data set's name, for error messages.
        dataset: The data, with `data.combineall` already applied.
        mode: `train`, `query` or `gallery`.
        **options: Passed to torchreid's `ImageDataset`.

    Raises:
        UserError: The subset that `mode` selects is empty.
    """
    split = dataset.splits[0]
    test_records = deduplicate_records(split.query, split.gallery)
    test_items = _encode_records(test_records, [get_view(record, dataset.views) for record in test_records])
    subsets = {
        "train": list(_encode_records(split.train, [record.camera for record in split.train]).values()),
        "query": [test_items[record.path] for record in split.query],
        "gallery": [test_items[record.path] for record in split.gallery],
    }
    if not subsets[mode]:
        raise UserError(f"{name} has no {mode} images, so it cannot be a {'source' if mode == 'train' else 'target'}.")
    # torchreid rejects an empty subset, even one that is never read.
    items = (subset or subsets[mode][:1] for subset in subsets.values())
    return HostDataset(*items, mode=mode, **options | {"combineall": False})


def build_host_config(
    root: str = "", split_id: int = 0, combineall: bool = False, cuhk03_labeled: bool = False, **_: Any
) -> Config:
    """Return the default config with the data options of torchreid's `ImageDataManager` applied."""
    settings = {"data.root": str(root), "data.split_id": split_id, "data.combineall": combineall}
    settings |= {"cuhk03.labeled_images": cuhk03_labeled, "dg.test.all_splits": False}
    return apply_settings(get_default_config(), settings)


def _build_registered_dataset(name: str, mode: str = "train", **options: Any) -> HostDataset:
    cfg = build_host_config(**options)
    (split,) = select_splits(name, load_dataset(name, cfg, trained=True, tested=True), cfg)
    dataset = Dataset([Split(get_training_records(split, cfg.data.combineall), split.query, split.gallery)])
    if mode != "train" and split.query:
        if name not in BENCHMARKS:
            dataset = assign_views(name, dataset, compute_digests(record.path for record in get_test_records(dataset)))
        check_target(name, dataset)
    return convert_dataset(name, dataset, mode, **options)


def _encode_records(records: Sequence[Record], cameras: Sequence[str | None]) -> dict[str, HostItem]:
    pids = encode_labels(record.identity for record in records)[0]
    camids = encode_labels(cameras)[0]
    dsetids = encode_labels(record.domain for record in records)[0]
    return {item[0]: item for item in zip((record.path for record in records), pids, camids, dsetids)}


def _register_dataset(name: str) -> None:
    factory: Any = functools.partial(_build_registered_dataset, name)
    host.DATASETS[HOST_PREFIX + name] = factory


DATASET_REGISTRY.add_listener(_register_dataset)
