"""Detection of identities that occur in both training and test data."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from ..errors import UserError, format_items
from .images import read_image
from .records import Record, Split, get_identities
from .resolution import Entry

_MAX_COPY_IDENTITIES = 3  # An image under more distinct identities than this is a placeholder.
_SPLIT_WORDS = frozenset(
    {"train", "training", "trainval", "trainset", "test", "testing", "testset", "eval", "evaluation", "holdout", "dev"}
    | {"val", "valid", "validation", "query", "queries", "probe", "gallery"}
)


def find_leaked_identities(
    records: Sequence[Record], digests: Mapping[str, int], reference_digests: Collection[int]
) -> set[str]:
    """Return the identities that have an image in `reference_digests`, or share an image with such an identity.

    Placeholder images are ignored: those that several identities share and that either have one color or occur under
    more than `_MAX_COPY_IDENTITIES` identities. Identities with equal sets of images count once.

    Args:
        records: The images to search.
        digests: The content digest of each record, by path.
        reference_digests: The digests of the images on the other side of the train/test boundary.
    """
    pending = {digests[record.path] for record in records if digests[record.path] in reference_digests}
    if not pending:
        return set()
    identity_digests, digest_identities, digest_paths = defaultdict(set), defaultdict(set), {}
    for record in records:
        if record.identity is not None:
            identity_digests[record.identity].add(digest := digests[record.path])
            digest_identities[digest].add(record.identity)
            digest_paths[digest] = record.path

    def is_placeholder(digest: int) -> bool:
        if len(digest_identities[digest]) < 2:
            return False
        if len({frozenset(identity_digests[name]) for name in digest_identities[digest]}) > _MAX_COPY_IDENTITIES:
            return True
        return not np.ptp(np.asarray(read_image(digest_paths[digest])), axis=(0, 1)).any()

    leaked: set[str] = set()
    visited: set[int] = set()
    while pending:
        visited.add(digest := pending.pop())
        if (identities := digest_identities[digest] - leaked) and not is_placeholder(digest):
            leaked |= identities
            pending.update(*(identity_digests[identity] - visited for identity in identities))
    return leaked


def exclude_identities(split: Split, identities: Collection[str]) -> Split:
    """Return `split` without the records of `identities`."""
    return Split(*([record for record in subset if record.identity not in identities] for subset in split))


def find_shared_identities(
    source: Entry, source_records: Sequence[Record], target: Entry, target_records: Sequence[Record]
) -> set[str]:
    """Return the identity labels that a source and a target share and that denote the same individual.

    Labels are scoped to a data set. Two paths belong to one data set if they differ only in split names, as
    `site/train` and `site/test.csv` do. The same test applies to the directories that contain an identity's images.
    """
    if not (isinstance(source, Path) and isinstance(target, Path)):
        return set()
    shared = get_identities(source_records) & get_identities(target_records)
    if are_splits_of_one_dataset(source, target):
        return shared
    strip_split_names = cache(_strip_split_names)
    source_keys, target_keys = (
        {
            (record.identity, strip_split_names(os.path.dirname(record.path)))
            for record in records
            if record.identity in shared
        }
        for records in (source_records, target_records)
    )
    return {identity for identity, _ in source_keys & target_keys if identity is not None}


def are_splits_of_one_dataset(*paths: Path) -> bool:
    """Return whether the directories or CSV files at `paths` differ only in split names."""
    return len({_strip_split_names(str(path.with_suffix("") if path.is_file() else path)) for path in paths}) == 1


def check_disjoint_identities(
    name: str, shared_identities: Iterable[str], roles: tuple[str, str] = ("training", "test")
) -> None:
    """Raise a `UserError` if the data set `name` has any `shared_identities` between the splits of two `roles`."""
    if identities := sorted(shared_identities):
        raise UserError(
            f"{name} has identities in both its {roles[0]} and its {roles[1]} split, so its scores would be too high. "
            f"Keep each in one split, or rename them if they are different individuals:{format_items(identities)}"
        )


def _strip_split_names(path: str) -> tuple[str, ...]:
    """Tokenize `path` at punctuation, case changes and digits, and drop the tokens that name a split."""
    tokens = re.findall(r"\d+|[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())
    return tuple(token for token in tokens if token not in _SPLIT_WORDS)
