"""VeRi-776 and VehicleID."""

import functools
import os
from pathlib import Path

from ...config import Config
from ..records import Dataset, Record, Split, compute_stable_hash, group_by_identity
from .base import TRIAL_COUNT, read_image_list, read_named_images, register_benchmark

_VERI_LAYOUT = "image_train image_query image_test"


@register_benchmark(
    "veri",
    directory="veri",
    layouts=[_VERI_LAYOUT],
    home="apply at https://github.com/JDAI-CV/VeRidataset",
    published={"train": 37778, "query": 1678, "gallery": 11579},
)
def read_veri(directory: Path, cfg: Config) -> Dataset:
    """Read VeRi-776. The time label is the frame number. Each query is a copy of a gallery image."""
    pattern = r"(?P<identity>\d+)_c0*(?P<camera>\d+)_(?P<time>\d+)"
    train, query, gallery = (read_named_images(directory / subset, pattern) for subset in _VERI_LAYOUT.split())
    originals = {os.path.basename(record.path): record for record in gallery}
    return Dataset([Split(train, [originals.get(os.path.basename(record.path), record) for record in query], gallery)])


def _read_vehicleid(test_size: int, directory: Path, cfg: Config) -> Dataset:
    path_prefix = os.path.join(directory, "image", "")
    train, test = (
        [
            Record(f"{path_prefix}{image}.jpg", identity)
            for image, identity in read_image_list(directory / "train_test_split" / name)
        ]
        for name in ("train_list.txt", f"test_list_{test_size}.txt")
    )
    groups = group_by_identity(test)
    splits = []
    for seed in range(TRIAL_COUNT):
        gallery = [
            sorted(records)[compute_stable_hash(seed, identity) % len(records)] for identity, records in groups.items()
        ]
        gallery_records = set(gallery)
        splits.append(Split(train, [record for record in test if record not in gallery_records], gallery))
    return Dataset(splits, f"{TRIAL_COUNT} seeded draws of one gallery image for each vehicle")


for _name, _size in {
    "vehicleid": 800,
    **{f"vehicleid_{test_size}": test_size for test_size in (800, 1600, 2400, 3200)},
}.items():
    register_benchmark(
        _name,
        directory="vehicleid",
        layouts=[f"image train_test_split/train_list.txt train_test_split/test_list_{_size}.txt"],
        home="apply at https://www.pkuml.org/resources/pku-vehicleid.html",
        published={"gallery": _size},
    )(functools.partial(_read_vehicleid, _size))
