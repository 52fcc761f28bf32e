"""Digests of a run's images and labels. Checkpoints store them, so their serialization is part of the file format."""

from collections.abc import Mapping, Sequence

from .audit import compute_digest
from .columns import Columns
from .records import Dataset, Record


def compute_training_fingerprint(
    records: Sequence[Record],
    columns: Mapping[str, Columns],
    validation: Mapping[str, Dataset],
    digests: Mapping[str, int],
) -> int:
    """Return a digest of all data that determines the saved model. It is independent of the images' paths.

    Args:
        records: The sources' records.
        columns: Each source's additional labels.
        validation: The data sets that select the epoch.
        digests: The content digest of each image, by path.
    """
    fingerprint = _hash_records(records, digests)
    if label_columns := [column for source_columns in columns.values() for column in source_columns.values()]:
        labels = [[column.get(record.path) for record in records] for column in label_columns]
        fingerprint = compute_digest(repr((fingerprint, labels)).encode())
    return extend_fingerprint(fingerprint, validation, digests) if validation else fingerprint


def extend_fingerprint(fingerprint: int, datasets: Mapping[str, Dataset], digests: Mapping[str, int]) -> int:
    """Return a digest of `fingerprint` and of the names, queries and galleries of `datasets`."""
    split_fingerprints = [
        (name, _hash_records(split.query, digests), _hash_records(split.gallery, digests))
        for name, dataset in datasets.items()
        for split in dataset.splits
    ]
    return compute_digest(repr((fingerprint, split_fingerprints)).encode())


def _hash_records(records: Sequence[Record], digests: Mapping[str, int]) -> int:
    return compute_digest(repr([(digests[record.path], *record[1:]) for record in records]).encode())
