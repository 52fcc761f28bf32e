"""Reading a directory of images: which subdirectory is which split."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..records import Record, Split, get_identities
from .layouts import label_images
from .patterns import NamePattern
from .scan import iter_images, list_subdirectories
from .split_names import GALLERY_NAMES, QUERY_NAMES, TEST_NAMES, TRAIN_NAMES, VALIDATION_NAMES

_SPLIT_NAMES = {"train": TRAIN_NAMES, "query": QUERY_NAMES, "gallery": (*GALLERY_NAMES, *TEST_NAMES, *VALIDATION_NAMES)}
_IMAGE_DIRECTORY_NAMES = ("images", "image", "imgs", "img", "crops")


def read_directory(directory: Path, patterns: Sequence[str]) -> tuple[Split | list[Record], str]:
    """Return a `Split` if `directory` has subdirectories such as `train` and `query`, or else all its images.

    Args:
        directory: The data set's root.
        patterns: The value of `dg.data.name_patterns`.

    Returns:
        The images, and a note that names the subdirectories that are not used.

    Raises:
        UserError: If the labels are missing or ambiguous.
    """
    name_patterns = [NamePattern(pattern) for pattern in patterns]
    subdirectories = list_subdirectories(directory)
    split_directories = _find_split_directories(subdirectories)
    if len(split_directories) < 2 and (not split_directories or len(subdirectories) > 1):
        if len(subdirectories) == 1 and _contains_all_images(subdirectories[0]):
            return read_directory(subdirectories[0], patterns)  # An archive's top-level directory.
        return label_images(directory, name_patterns), ""
    subsets = {
        name: label_images(_skip_image_directory(path), name_patterns) for name, path in split_directories.items()
    }
    if len(subsets) == 1:
        return next(iter(subsets.values())), ""
    train, query, gallery = (subsets.get(name, []) for name in _SPLIT_NAMES)
    if query and gallery and "0000" not in get_identities(query):  # Market-1501's label for distractors.
        gallery = [record._replace(identity=None) if record.identity == "0000" else record for record in gallery]
    used_paths = {*split_directories.values(), *(path.parent for path in split_directories.values())}
    unused_names = [path.name for path in subdirectories if path not in used_paths]
    note = f"not used: {', '.join(unused_names)}" if unused_names else ""
    return Split(train, query or gallery, gallery or query), note


def find_training_directory(directory: Path) -> Path:
    """Return the training subdirectory of `directory` if it also has a test one, and otherwise `directory`."""
    split_directories = _find_split_directories(list_subdirectories(directory))
    return split_directories.get("train", directory) if len(split_directories) > 1 else directory


def _find_split_directories(subdirectories: Sequence[Path]) -> Mapping[str, Path]:
    """Return the directory of each split. Those inside the test directory, as in `valid/query`, replace it."""
    paths = {path.name.lower(): path for path in subdirectories}
    splits = {split: paths[name] for split, names in _SPLIT_NAMES.items() for name in reversed(names) if name in paths}
    nested = _find_split_directories(list_subdirectories(splits["gallery"])) if "gallery" in splits else {}
    if "gallery" in nested and "train" not in nested and ("query" in nested) != ("query" in splits):
        splits |= nested
    return splits


def _skip_image_directory(directory: Path) -> Path:
    """Return `directory/images` if all images are there."""
    inner = [path for path in list_subdirectories(directory) if path.name.lower() in _IMAGE_DIRECTORY_NAMES]
    return inner[0] if inner and _contains_all_images(inner[0]) else directory


def _contains_all_images(subdirectory: Path) -> bool:
    return all(path.startswith(f"{subdirectory}{os.sep}") for path in iter_images(subdirectory.parent))
