"""Selection of the validation images on which ADIN measures identity and nuisance accuracy."""

from collections.abc import Iterable, Sequence

from ...data.records import Record, Split, compute_stable_hash, get_cameras, group_by_identity, sample_names

_MAX_HOLDOUT_FRACTION = 0.1
_MIN_VALIDATION_COUNT = 50


def select_validation_paths(sources: Iterable[Split], version: int) -> tuple[set[str], set[str]]:
    """Select the images to hold out from training, and the images to validate on.

    A source's own validation list is held out whole. Otherwise at most one image per identity and a tenth of the
    source are held out, and every identity keeps a positive pair, across cameras if it had one. If fewer than 50 images
    are held out in total, each remaining identity with several images adds one training image to the validation set.

    Args:
        sources: The training sources.
        version: The training set version. Version 1 holds out one image of every identity that has several.

    Returns:
        The held-out paths, and the validation paths, which include them.
    """
    held_out: set[str] = set()
    candidates: set[str] = set()
    for source in sources:
        held_out.update(record.path for record in source.val)
        removable: dict[str, str] = {}
        for identity, records in group_by_identity(() if source.val else source.train).items():
            if len(records) > 1:
                options = _find_removable_records(records) if version > 1 else records
                choices = options or records
                candidates.add(path := choices[compute_stable_hash(identity) % len(choices)].path)
                if options:
                    removable[identity] = path
        limit = int(_MAX_HOLDOUT_FRACTION * len(source.train)) if version > 1 else len(removable)
        held_out.update(removable[identity] for identity in sample_names(removable, limit, seed=0))
    return held_out, held_out if len(held_out) >= _MIN_VALIDATION_COUNT else held_out | candidates


def _find_removable_records(records: Sequence[Record]) -> Sequence[Record]:
    """Return the records whose removal leaves their identity a positive pair, across cameras if it has one."""
    if len(records) < 3:
        return []
    if len(get_cameras(records)) != 2:
        return records
    cameras = [record.camera for record in records]
    single_image_cameras = {camera for camera in set(cameras) if cameras.count(camera) == 1}
    return [record for record in records if record.camera not in single_image_cameras]
