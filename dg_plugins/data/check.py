"""The data set reports of `dg-reid check`."""

from collections.abc import Sequence
from typing import Any

from ..config import Config
from .audit import audit_images
from .catalog import load_dataset
from .datasets import BENCHMARKS
from .records import Record, deduplicate_records, find_unmatched_queries, get_cameras, get_identities, group_by_identity
from .resolution import Entry, get_short_names, resolve_entries
from .selection import assign_views

ERROR_TITLES = {
    "unreadable": "unreadable files",
    "in_training_and_test": "test images that are also in training",
    "identities_in_training_and_test": "identities in both training and test",
}
WARNING_TITLES = {
    "single_image_identities": "identities with one image",
    "duplicate_test_images": "test images that share the view of a copy or an adjacent video frame",
    "unmatched_queries": "queries with no possible match",
}


def check_datasets(entries: Sequence[str], cfg: Config) -> dict[str, dict[str, Any]]:
    """Return a report on the first split of each data set, by display name.

    A report has the counts of each subset under `parts`, and a list under each key of `ERROR_TITLES` and
    `WARNING_TITLES`. A data set with no split has the single subset `all`, and is checked as a target.

    Raises:
        UserError: A data set is missing, or its labels are invalid.
    """
    resolved = list(dict.fromkeys(resolve_entries(entries, cfg)))
    return {name: _check_dataset(entry, cfg) for name, entry in zip(get_short_names(resolved), resolved)}


def _check_dataset(entry: Entry, cfg: Config) -> dict[str, Any]:
    dataset = load_dataset(entry, cfg, trained=False, tested=True)
    records = deduplicate_records(*(subset for split in dataset.splits for subset in split))
    digests, unreadable = audit_images(record.path for record in records)
    split, views = dataset.splits[0], assign_views(entry, dataset, digests).views
    subsets = {} if dataset.is_unsplit else {name: subset for name, subset in split._asdict().items() if subset}
    published = BENCHMARKS[str(entry)].published if entry in BENCHMARKS and not cfg.cuhk03.labeled_images else {}
    train_records, test_records = [*split.train, *split.val], deduplicate_records(split.query, split.gallery)
    train_digests = {digests[record.path] for record in train_records if record.path in digests}
    return {
        "note": dataset.note,
        "splits": len(dataset.splits),
        "parts": {
            name: _count_records(subset, published.get(name)) for name, subset in (subsets | {"all": records}).items()
        },
        "unreadable": list(unreadable.values()),
        "in_training_and_test": [record.path for record in test_records if digests.get(record.path) in train_digests],
        "identities_in_training_and_test": sorted(get_identities(train_records) & get_identities(test_records)),
        "single_image_identities": [name for name, group in group_by_identity(records).items() if len(group) == 1],
        "duplicate_test_images": list(views),
        "unmatched_queries": [record.path for record in find_unmatched_queries(split, views)],
    }


def _count_records(records: Sequence[Record], published_count: int | None) -> dict[str, int | None]:
    counts = {"identities": len(get_identities(records)), "images": len(records), "cameras": len(get_cameras(records))}
    return {**counts, "published_images": published_count}
