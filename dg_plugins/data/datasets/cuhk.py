"""CUHK02, CUHK03 and CUHK-SYSU. Extracted and cropped images are written to the cache."""

import functools
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

from ...config import Config
from ...errors import UserError
from ...utils.files import get_cached_directory
from ...utils.progress import track_progress
from ..images import read_image
from ..records import Dataset, Record, Split
from .base import get_cache_key, get_data_root, read_mat, read_named_images, register_benchmark
from .large import MARKET_LAYOUT, read_market_layout

_HOME = "apply at http://www.ee.cuhk.edu.hk/~xgwang/CUHK_identification.html"
_PROTOCOL_HOME = "https://github.com/zhunzhong07/person-re-ranking"


@register_benchmark(
    "cuhk02", directory="cuhk02/Dataset", layouts=["P1 P2 P3 P4 P5"], home=_HOME, published={"all": 7264}
)
def read_cuhk02(directory: Path, cfg: Config) -> Dataset:
    """Read CUHK02. Identity numbers restart in each camera pair. As in torchreid, the last pair is the test set."""

    def read_camera(pair: int, camera: int) -> list[Record]:
        records = read_named_images(directory / f"P{pair}" / f"cam{camera}", r"(?P<identity>[^_]+)_")
        return [Record(record.path, f"{pair}_{record.identity}", f"{pair}_{camera}") for record in records]

    train = [record for pair in range(1, 5) for camera in (1, 2) for record in read_camera(pair, camera)]
    return Dataset([Split(train, read_camera(5, 1), read_camera(5, 2))])


@register_benchmark(
    "cuhk03",
    directory="cuhk03",
    layouts=[
        *("cuhk03_release/cuhk-03.mat", "cuhk-03.mat", "images_detected", "images_labeled"),
        *("detected/bounding_box_train", "labeled/bounding_box_train"),
    ],
    home=f"{_HOME}; the protocol's two .mat files and the NP directories: {_PROTOCOL_HOME}",
    published={"train": 7365, "query": 1400, "gallery": 5332},
)
def read_cuhk03(directory: Path, cfg: Config) -> Dataset:
    """Read CUHK03 under the new protocol, from the NP directories, torchreid's export or the .mat release."""
    variant = "labeled" if cfg.cuhk03.labeled_images else "detected"
    if all((directory / variant / subset).is_dir() for subset in MARKET_LAYOUT.split()):
        return Dataset([read_market_layout(directory / variant)], f"{variant} images, new protocol")

    name = f"cuhk03_new_protocol_config_{variant}.mat"
    search_paths = directory, directory / "cuhk03_release", directory.parent, get_data_root(cfg)
    protocol_file = next((parent / name for parent in search_paths if (parent / name).is_file()), None)
    if protocol_file is None and not cfg.data.combineall:
        raise UserError(f"CUHK03's split needs {name} in {directory}. Get it from {_PROTOCOL_HOME}.")
    image_directory = directory / f"images_{variant}"
    if not image_directory.is_dir():
        if not (
            release_file := next(
                (parent / "cuhk-03.mat" for parent in search_paths if (parent / "cuhk-03.mat").is_file()), None
            )
        ):
            raise UserError(f"{directory} lacks CUHK03's {variant} images. Add them, or change cuhk03.labeled_images.")
        image_directory = get_cached_directory(
            f"cuhk03-{variant}", get_cache_key(release_file), functools.partial(_extract_cuhk03, release_file, variant)
        )

    def parse_record(name: str) -> Record:
        pair, identity, view = name.split("_")[:3]
        return Record(str(image_directory / name), f"{pair}_{identity}", f"{pair}_{view}")

    if protocol_file is None:
        all_records = [
            parse_record(Path(image.path).name)
            for image in read_named_images(image_directory, r"(?P<identity>\d+_\d+)_\d+_")
        ]
        return Dataset([Split(all_records)], f"{variant} images, with no test split since {name} is absent")
    protocol_variables = read_mat(protocol_file)
    records = [parse_record(entry[0]) for entry in protocol_variables["filelist"].flat]
    subsets = (
        [records[index - 1] for index in protocol_variables[f"{subset}_idx"].flat]
        for subset in ("train", "query", "gallery")
    )
    return Dataset([Split(*subsets)], f"{variant} images, new protocol")


def _extract_cuhk03(release_file: Path, variant: str, directory: Path) -> None:
    """Write the release's images as PNG files. Each identity has five slots per camera, some of them empty."""
    import h5py

    try:
        with h5py.File(release_file, "r") as mat:
            for pair, reference in enumerate(mat[variant][0], 1):
                for identity, slots in enumerate(
                    track_progress(mat[reference][:].T, f"Extracting CUHK03, pair {pair}"), 1
                ):
                    for index, slot in enumerate(slots, 1):
                        if (pixels := mat[slot][:].T).ndim == 3:
                            name = f"{pair}_{identity:03d}_{1 if index <= 5 else 2}_{index:02d}.png"
                            Image.fromarray(np.ascontiguousarray(pixels)).save(directory / name, compress_level=1)
    except (KeyError, OSError) as error:
        raise UserError(
            f"Cannot extract {release_file} into {directory}: {error}. Free disk space, or download it again."
        ) from error


@register_benchmark(
    "cuhksysu",
    directory="cuhksysu",
    layouts=["cropped_images", "cropped_image", "Image/SSM annotation/Person.mat"],
    home="apply at http://www.ee.cuhk.edu.hk/~xgwang/PS/dataset.html",
    published={"train": 34574},
)
def read_cuhksysu(directory: Path, cfg: Config) -> Dataset:
    """Read CUHK-SYSU, which has no camera labels and no test split, from crops or from the raw scenes."""
    crop_directory = next(
        (directory / name for name in ("cropped_images", "cropped_image") if (directory / name).is_dir()), None
    )
    crop_directory = crop_directory or get_cached_directory(
        "cuhksysu", get_cache_key(directory / "annotation/Person.mat"), functools.partial(_crop_cuhksysu, directory)
    )
    return Dataset([Split(read_named_images(crop_directory, r"p0*(?P<identity>\d+)_"))], "for training only")


def _crop_cuhksysu(raw_directory: Path, directory: Path) -> None:
    scenes = defaultdict(list)
    for identity in read_mat(raw_directory / "annotation/Person.mat")["Person"].flat:
        for index, appearance in enumerate(identity[2].flat):
            scenes[appearance[0][0]].append(
                (int(identity[0][0][1:]), index, appearance[1].astype(int).ravel().tolist())
            )
    for scene, boxes in track_progress(scenes.items(), "Cropping CUHK-SYSU"):
        image = read_image(raw_directory / "Image/SSM" / scene)
        for identity, index, (left, top, width, height) in boxes:
            box = max(left, 0), max(top, 0), min(left + width, image.width), min(top + height, image.height)
            image.crop(box).save(directory / f"p{identity}_{Path(scene).stem}_{index}.png", compress_level=1)
