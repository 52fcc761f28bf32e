"""Market-1501, DukeMTMC-reID and MSMT17."""

import os
import re
from pathlib import Path

from ...config import Config
from ...errors import UserError
from ..records import Dataset, Record, Split
from .base import read_image_list, read_named_images, register_benchmark

MARKET_LAYOUT = "bounding_box_train query bounding_box_test"
_MSMT_LISTS = "list_train.txt list_val.txt list_query.txt list_gallery.txt"
_MSMT_NAME = re.compile(r"(?:.*/)?\d+_\d+_0*(\d+)_\d*([a-z]+)")


def read_market_layout(directory: Path) -> Split:
    """Read the three subdirectories of `MARKET_LAYOUT`, dropping the junk identity -1."""
    subsets = (
        read_named_images(directory / subset, r"(?P<identity>-?\d+)_c(?P<camera>\d+)")
        for subset in MARKET_LAYOUT.split()
    )
    return Split(*([record for record in subset if record.identity != "-1"] for subset in subsets))


@register_benchmark(
    "market1501",
    directory="market1501/Market-1501-v15.09.15",
    layouts=[MARKET_LAYOUT],
    home="http://www.liangzheng.org/Project/project_reid.html",
    published={"train": 12936, "query": 3368, "gallery": 15913},
    url="https://drive.google.com/uc?id=0B8-rUzbwVRk0c054eEozWG9COHM",
)
def read_market1501(directory: Path, cfg: Config) -> Dataset:
    """Read Market-1501. Identity 0 marks distractors."""
    subsets = read_market_layout(directory)
    return Dataset(
        [
            Split(
                *(
                    [record if int(record.identity or 0) else record._replace(identity=None) for record in subset]
                    for subset in subsets
                )
            )
        ]
    )


@register_benchmark(
    "dukemtmcreid",
    directory="dukemtmc-reid/DukeMTMC-reID",
    prefixes=("duke",),
    layouts=[MARKET_LAYOUT],
    home="nowhere. Its authors withdrew it; DG/protocol1 is the same protocol without it",
    published={"train": 16522, "query": 2228, "gallery": 17661},
)
def read_dukemtmcreid(directory: Path, cfg: Config) -> Dataset:
    """Read DukeMTMC-reID."""
    return Dataset([read_market_layout(directory)])


@register_benchmark(
    "msmt17",
    directory="msmt17/MSMT17_V1",
    layouts=[f"train test {_MSMT_LISTS}", f"mask_train_v2 mask_test_v2 {_MSMT_LISTS}"],
    home="apply at http://www.pkuvmc.com/publications/msmt17.html",
    published={"train": 30248, "val": 2373, "query": 11659, "gallery": 82161},
)
def read_msmt17(directory: Path, cfg: Config) -> Dataset:
    """Read MSMT17. The time label is morning, noon or afternoon. Test identity numbers restart at 0."""

    def read_list(name: str, partition: str) -> list[Record]:
        path_prefix = os.path.join(
            directory / partition if (directory / partition).is_dir() else directory / f"mask_{partition}_v2", ""
        )
        records = []
        for image, identity in read_image_list(file := directory / f"list_{name}.txt"):
            if not (match := _MSMT_NAME.match(image)):
                raise UserError(f"{file} lists '{image}', which is not an MSMT17 name. Restore the original list.")
            records.append(Record(path_prefix + image, f"{partition}/{identity}", match[1], match[2]))
        return records

    return Dataset(
        [
            Split(
                read_list("train", "train"),
                read_list("query", "test"),
                read_list("gallery", "test"),
                read_list("val", "train"),
            )
        ]
    )
