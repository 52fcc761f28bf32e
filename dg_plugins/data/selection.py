"""Selection of a run's training, validation and test images, with no overlap between them."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..config import Config
from ..errors import UserError, make_unknown_name_error
from .audit import compute_digests
from .catalog import load_dataset
from .columns import Columns, read_configured_columns
from .datasets import BENCHMARKS, get_data_root
from .duplicates import find_duplicate_views
from .fingerprints import compute_training_fingerprint, extend_fingerprint
from .leakage import (
    are_splits_of_one_dataset,
    check_disjoint_identities,
    exclude_identities,
    find_leaked_identities,
    find_shared_identities,
)
from .records import Dataset, Record, Split, deduplicate_records, find_unmatched_queries, get_cameras, get_identities
from .resolution import (
    Entry,
    find_entry_path,
    get_short_names,
    is_validation_entry,
    resolve_config_entries,
    resolve_validation_entries,
)


class Selection(NamedTuple):
    """A run's validated data, keyed by display name."""

    sources: dict[str, Split]  # Only `train` and `val` are set. `train` includes `val` only under `data.combineall`.
    targets: dict[str, Dataset]
    trained_on: list[int]  # The digests of the sources' images, and of the initial weights' training images.
    fingerprint: int  # A digest of the images, labels and order of the sources and of `validation`.
    notes: list[str]
    test_fingerprint: int = 0  # A digest of `fingerprint` and of the targets' images, labels and splits.
    validation: Mapping[str, Dataset] = {}  # The data sets of `dg.data.validation`.
    columns: Mapping[str, Columns] = {}  # Each source's additional labels.


def select_data(cfg: Config, training: bool = True, trained_on: Collection[int] = ()) -> Selection:
    """Load a run's data sets, decode every image once, and remove the identities that leak into a target.

    A validation set is protected from the sources as a target is, and loses the identities that leak into a target.

    Args:
        cfg: The run's config.
        training: If False, only the targets are selected, and the other data sets need not exist.
        trained_on: The digests of the images that the model was already trained on. Their identities are not scored.

    Raises:
        UserError: Data is missing or unreadable, a source is empty, a target has no valid match, or a data set's
            training and test splits share identities.
    """
    source_entries, target_entries, notes = resolve_config_entries(cfg, training)
    validation_entries = resolve_validation_entries(cfg, [*source_entries, *target_entries]) if training else []
    scored_entries = [*target_entries, *validation_entries]
    entries = list(dict.fromkeys([*target_entries, *source_entries, *validation_entries]))
    names = dict(zip(entries, get_short_names(entries)))
    datasets = {entry: load_dataset(entry, cfg, entry in source_entries, entry in scored_entries) for entry in entries}
    notes += [f"{names[entry]}: {dataset.note}" for entry, dataset in datasets.items() if dataset.note]
    if training:
        _check_held_out_cameras(cfg, datasets.values())
    notes += [
        f"{names[entry]}: it is in dg.data.validation, so its scores are optimistic for a model that it selected"
        for entry in target_entries
        if is_validation_entry(entry, cfg)
    ]

    sources = {
        entry: _select_source(names[entry], datasets[entry], cfg, entry in target_entries, notes)
        for entry in source_entries
    }
    columns = {
        names[entry]: read_configured_columns(entry, {record.path for record in get_source_records(source)}, cfg)
        for entry, source in sources.items()
    }
    scored = {entry: _select_target(names[entry], datasets[entry], cfg, entry in sources) for entry in scored_entries}
    test_records = {entry: get_test_records(dataset) for entry, dataset in scored.items()}
    digests = compute_digests(
        record.path
        for records in (*map(get_source_records, sources.values()), *test_records.values())
        for record in records
    )

    def get_test_digests(entries: Sequence[Entry]) -> set[int]:
        return {digests[record.path] for entry in entries for record in test_records[entry]}

    test_digests, role = get_test_digests(scored_entries), "a target" + " or validation set" * bool(validation_entries)
    for entry, source in sources.items():
        sources[entry] = _remove_source_leaks(names[entry], source, digests, test_digests, role, notes)
    for (source_entry, source), entry in itertools.product(sources.items(), scored_entries):
        shared = find_shared_identities(source_entry, get_source_records(source), entry, test_records[entry])
        roles = "training", "test" if entry in target_entries else "validation"
        check_disjoint_identities(f"The data set of {source_entry} and {entry}", shared, roles)
    for entry, target_entry in itertools.product(validation_entries, target_entries):
        shared = find_shared_identities(entry, test_records[entry], target_entry, test_records[target_entry])
        check_disjoint_identities(f"The data set of {entry} and {target_entry}", shared, ("validation", "test"))

    source_records = [record for source in sources.values() for record in get_source_records(source)]
    initial_digests, targets, validation = set(trained_on), {}, {}
    trained_digests = initial_digests.union(digests[record.path] for record in source_records)
    for entry in target_entries:
        leaked = find_leaked_identities(test_records[entry], digests, initial_digests)
        if not training:
            leaked |= _find_identities_trained_in_other_split(entry, test_records[entry], cfg, initial_digests)
        target = _exclude_leaks(names[entry], scored[entry], leaked, "the model was trained on", notes)
        targets[names[entry]] = _group_views(entry, names[entry], target, digests, notes)
    for entry in validation_entries:
        # A resumed run's `trained_on` has the sources' digests, and it must select the same images.
        leaked = find_leaked_identities(
            test_records[entry], digests, trained_digests | get_test_digests(target_entries)
        )
        dataset = _exclude_leaks(names[entry], scored[entry], leaked, "a target or the training data contains", notes)
        validation[names[entry]] = _group_views(entry, names[entry], dataset, digests, notes)

    fingerprint = compute_training_fingerprint(source_records, columns, validation, digests)
    return Selection(
        sources={names[entry]: source for entry, source in sources.items()},
        targets=targets,
        trained_on=sorted(trained_digests),
        fingerprint=fingerprint,
        notes=notes,
        test_fingerprint=extend_fingerprint(fingerprint, targets, digests),
        validation=validation,
        columns=columns,
    )


def select_splits(name: str, dataset: Dataset, cfg: Config) -> Sequence[Split]:
    """Return the splits that `data.split_id` and `dg.test.all_splits` select."""
    split_id = cfg.data.split_id if len(dataset.splits) > 1 else 0
    if split_id >= len(dataset.splits):
        raise UserError(f"data.split_id is {split_id}, but {name} has splits 0 to {len(dataset.splits) - 1}.")
    return dataset.splits if cfg.dg.test.all_splits and not split_id else [dataset.splits[split_id]]


def get_training_records(split: Split, combineall: bool) -> list[Record]:
    """Return the labeled records of `split.train`, or with `combineall` of all subsets, as torchreid does."""
    subsets = split if combineall else [split.train]
    return [record for record in deduplicate_records(*subsets) if record.identity is not None]


def get_source_records(source: Split) -> list[Record]:
    """Return a source's training records, followed by its remaining validation records."""
    return deduplicate_records(source.train, source.val)


def get_test_records(target: Dataset) -> list[Record]:
    """Return the query and gallery records of all splits, each once."""
    return deduplicate_records(*(subset for split in target.splits for subset in (split.query, split.gallery)))


def assign_views(entry: Entry, target: Dataset, digests: Mapping[str, int]) -> Dataset:
    """Return `target` with the duplicates among the images in `digests` grouped. Benchmarks keep their protocols."""
    if entry in BENCHMARKS:
        return target
    records = [record for record in get_test_records(target) if record.path in digests]
    return target._replace(views=find_duplicate_views(records, digests))


def check_target(name: str, target: Dataset) -> None:
    """Raise a `UserError` if a split of `target` has no query with a valid match."""
    for split in target.splits:
        if len(find_unmatched_queries(split, target.views)) == len(split.query):
            cause = (
                "no query's identity is in the gallery from another camera (without cameras: in another image that is "
                "neither a copy nor an adjacent video frame)"
                if split.query
                else "it has no query images"
            )
            raise UserError(
                f"{name} cannot be scored: {cause}. Give images of each identity from several cameras, with camera "
                "labels; `dg-reid check` lists the unmatched queries."
            )


def _select_source(name: str, dataset: Dataset, cfg: Config, is_target: bool, notes: list[str]) -> Split:
    split = select_splits(name, dataset, cfg)[0]
    if is_target:
        check_disjoint_identities(
            name, get_identities(split.train, split.val) & get_identities(split.query, split.gallery)
        )
        split = Split(split.train, val=split.val)
        if cfg.data.combineall:
            notes.append(f"{name}: also a target, so data.combineall excludes its test images")
    records = get_training_records(split, cfg.data.combineall)
    return Split(
        [record for record in records if record.camera not in dataset.held_out],
        val=[record for record in split.val if record.identity is not None],
    )


def _select_target(name: str, dataset: Dataset, cfg: Config, is_source: bool) -> Dataset:
    splits = select_splits(name, dataset, cfg)
    if is_source:  # Other trials may test identities that are in the first trial's training subset.
        trained = get_identities(splits[0].train)
        splits = [split for split in splits if trained.isdisjoint(get_identities(split.query, split.gallery))]
    return Dataset(splits, dataset.note)


def _remove_source_leaks(
    name: str, source: Split, digests: Mapping[str, int], test_digests: Collection[int], role: str, notes: list[str]
) -> Split:
    if leaked := find_leaked_identities(get_source_records(source), digests, test_digests):
        notes.append(f"{name}: {len(leaked)} identities are not trained on, since {role} has images of them")
        source = exclude_identities(source, leaked)
    if not source.train:
        cause = f"every identity has images in {role}" if leaked else "it has no training split"
        raise UserError(f"{name} cannot be a source: {cause}. Remove it from data.sources, or give other targets.")
    return source


def _exclude_leaks(name: str, dataset: Dataset, leaked: Collection[str], cause: str, notes: list[str]) -> Dataset:
    if not leaked:
        return dataset
    notes.append(f"{name}: {len(leaked)} identities are not scored, since {cause} them")
    dataset = dataset._replace(splits=[exclude_identities(split, leaked) for split in dataset.splits])
    if not all(split.query for split in dataset.splits):
        raise UserError(f"{name} cannot be scored: {cause} it. Give other images.")
    return dataset


def _group_views(entry: Entry, name: str, dataset: Dataset, digests: Mapping[str, int], notes: list[str]) -> Dataset:
    dataset = assign_views(entry, dataset, digests)
    if dataset.views:
        notes.append(
            f"{name}: {len(dataset.views)} images share the view of a copy or an adjacent video frame, and do not "
            "count as its matches"
        )
    check_target(name, dataset)
    return dataset


def _find_identities_trained_in_other_split(
    target: Entry, records: Sequence[Record], cfg: Config, trained_digests: Collection[int]
) -> set[str]:
    """For evaluation only: return the identities of `site/test` that the model was trained on in `site/train`."""
    identities, trained = get_identities(records), set()
    for entry in cfg.data.sources if trained_digests and isinstance(target, Path) else ():
        source = find_entry_path(entry, get_data_root(cfg))
        if source and source != target and are_splits_of_one_dataset(source, Path(target)):
            split = load_dataset(source, cfg, trained=True, tested=False).splits[0]
            candidates = [record for record in deduplicate_records(*split) if record.identity in identities]
            digests = compute_digests(record.path for record in candidates)
            trained |= get_identities(record for record in candidates if digests[record.path] in trained_digests)
    return trained


def _check_held_out_cameras(cfg: Config, datasets: Collection[Dataset]) -> None:
    held_out = {camera for dataset in datasets for camera in dataset.held_out}
    for camera in set(cfg.dg.data.held_out_cameras) - held_out:
        cameras = get_cameras(*(subset for dataset in datasets for subset in dataset.splits[0])) | held_out
        if not cameras - {camera} or camera in cameras:
            raise UserError("dg.data.held_out_cameras requires a directory or CSV file with two or more cameras.")
        raise make_unknown_name_error("camera in dg.data.held_out_cameras", camera, cameras)
