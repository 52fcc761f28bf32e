"""The training images of all sources, with their labels encoded as class indices."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .records import Record


class Sample(NamedTuple):
    """One image, with the names of its source and its domain."""

    record: Record
    source: str
    domain: str


class LabelTable:
    """Label columns for a list of samples: `pid`, `camid`, `dsetid` (the domain), and any that a method adds.

    Args:
        records: The images of each source.
        cameras_as_domains: Whether each camera is a domain, instead of each source.
        held_out_paths: The images that are labeled but not trained on.

    Attributes:
        samples: The training samples, followed by the held-out ones.
        paths: The path of each sample.
        train_count: The number of training samples.
        labels: The class indices [len(samples)] of each column, numbered by first occurrence.
        classes: The class names of each column, in index order.
    """

    def __init__(
        self, records: Mapping[str, Sequence[Record]], cameras_as_domains: bool, held_out_paths: Collection[str] = ()
    ) -> None:
        samples = (
            Sample(record, source, _get_domain(source, record, cameras_as_domains))
            for source, source_records in records.items()
            for record in source_records
        )
        self.samples = sorted(samples, key=lambda sample: sample.record.path in held_out_paths)
        self.paths = [sample.record.path for sample in self.samples]
        self.train_count = sum(path not in held_out_paths for path in self.paths)
        self.labels: dict[str, Tensor] = {}
        self.classes: dict[str, list[Any]] = {}
        self.add_column("pid", ((sample.source, sample.record.identity) for sample in self.samples))
        self.add_column("camid", ((sample.source, sample.record.camera) for sample in self.samples))
        self.add_column("dsetid", (sample.domain for sample in self.samples))

    def add_column(self, name: str, values: Iterable[Hashable]) -> None:
        """Encode one value per sample as the column `name`, which every later batch includes."""
        indices, self.classes[name] = encode_labels(values)
        self.labels[name] = torch.tensor(indices)

    def count_classes(self, name: str) -> int:
        """Return the number of classes in the column `name`."""
        return len(self.classes[name])

    def compute_frequencies(self, name: str) -> Tensor:
        """Return the frequency of each class of the column `name` among the training samples."""
        return self.labels[name][: self.train_count].bincount(minlength=self.count_classes(name)) / self.train_count

    def get_training_records(self) -> dict[str, list[Record]]:
        """Return the records that batches are sampled from, by source."""
        records: dict[str, list[Record]] = {}
        for sample in self.samples[: self.train_count]:
            records.setdefault(sample.source, []).append(sample.record)
        return records


def encode_labels(labels: Iterable[Hashable]) -> tuple[list[int], list[Hashable]]:
    """Return the class index of each label, numbered by first occurrence, and the classes in index order."""
    indices: dict[Hashable, int] = {}
    return [indices.setdefault(label, len(indices)) for label in labels], list(indices)


def _get_domain(source: str, record: Record, cameras_as_domains: bool) -> str:
    if cameras_as_domains and record.camera is not None:
        return f"{source}, camera {record.camera}"
    return record.domain or source
