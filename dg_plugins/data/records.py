"""The data model: labeled image records, grouped into splits."""

import hashlib
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

Views = Mapping[str, str]  # Image path to view label, for the images whose view is not their camera or their path.

# Lowercase text that stands for a missing label. The markers that can be an individual's name are valid identities.
MISSING_IDENTITIES = ("unknown", "unidentified", "n/a", "#n/a", "?", "-", "-1")
MISSING_MARKERS = (*MISSING_IDENTITIES, "na", "nan", "null", "none")


class Record(NamedTuple):
    """One image. Labels are strings, scoped to their data set."""

    path: str
    identity: str | None  # None for a distractor: a gallery image that matches no query and is never trained on.
    camera: str | None = None
    time: str | None = None
    domain: str | None = None  # By default each source is one domain.


class Split(NamedTuple):
    """`train` and `val` share identities. `query` and `gallery` contain other identities, and may share images."""

    train: Sequence[Record] = ()
    query: Sequence[Record] = ()
    gallery: Sequence[Record] = ()
    val: Sequence[Record] = ()


class Dataset(NamedTuple):
    """A loaded data set, with one split per trial of its protocol."""

    splits: Sequence[Split]
    note: str = ""  # How the splits were generated. It is printed, and stored with the scores.
    held_out: frozenset[str] = frozenset()  # Cameras excluded from training.
    views: Views = {}  # The groups of duplicate test images; see `get_view`.
    is_unsplit: bool = False  # Whether the data defines no split, and was used whole.


def deduplicate_records(*subsets: Iterable[Record]) -> list[Record]:
    """Return one record per path, in order of first occurrence."""
    return list({record.path: record for subset in subsets for record in subset}.values())


def get_identities(*subsets: Iterable[Record]) -> set[str]:
    """Return the identity labels in `subsets`, excluding distractors."""
    return {record.identity for subset in subsets for record in subset if record.identity is not None}


def get_cameras(*subsets: Iterable[Record]) -> set[str]:
    """Return the camera labels in `subsets`."""
    return {record.camera for subset in subsets for record in subset if record.camera is not None}


def group_by_identity(records: Iterable[Record]) -> dict[str, list[Record]]:
    """Return each identity's records in input order, excluding distractors."""
    groups: dict[str, list[Record]] = {}
    for record in records:
        if record.identity is not None:
            groups.setdefault(record.identity, []).append(record)
    return groups


def compute_stable_hash(*key: object) -> int:
    """Return a 64-bit hash of `key` that is independent of the platform and of library versions."""
    encoded_key = "/".join(map(str, key)).encode(errors="surrogateescape")
    return int.from_bytes(hashlib.sha256(encoded_key).digest()[:8], "big")


def sample_names(names: Iterable[str], count: int, seed: int) -> set[str]:
    """Return `count` of `names`, sampled reproducibly and independently of their order."""
    return set(sorted(names, key=lambda name: compute_stable_hash(seed, name))[:count])


def find_unmatched_queries(split: Split, views: Views | None = None) -> list[Record]:
    """Return the queries whose identity has no gallery image in another view."""
    gallery_views: dict[str | None, set[str]] = {}
    for record in split.gallery:
        gallery_views.setdefault(record.identity, set()).add(get_view(record, views))
    return [
        query
        for query in split.query
        if query.identity is None or gallery_views.get(query.identity, set()) <= {get_view(query, views)}
    ]


def get_view(record: Record, views: Views | None = None) -> str:
    """Return the record's view label: its entry in `views`, else its camera, else its path.

    Two images of one identity are a true match only if their views differ.
    """
    default_view = record.path if record.camera is None else record.camera
    return views.get(record.path, default_view) if views else default_view


def normalize_label(text: str) -> str:
    """Apply Unicode NFC and collapse whitespace, so that visually identical labels compare equal."""
    return " ".join(unicodedata.normalize("NFC", text).split())
