"""Splitting of a user's images according to their roles in a run."""

from collections.abc import Sequence

from ..config import Config
from ..errors import UserError, format_items
from .records import Dataset, Record, Split, get_cameras, get_identities, get_view, group_by_identity, sample_names


def build_custom_dataset(
    name: str, images: Split | Sequence[Record], cfg: Config, trained: bool, tested: bool, note: str = ""
) -> Dataset:
    """Build a data set of one split, applying `dg.data.held_out_cameras`.

    Args:
        name: The data set's name, for error messages.
        images: The user's split, or unsplit records. Those are split by identity if both `trained` and `tested`.
        cfg: The run's config.
        trained: Whether the data set is a source.
        tested: Whether it is a target.
        note: The reader's note, which starts `Dataset.note`.

    Raises:
        UserError: Only some images have a camera label, or too few identities can be tested.
    """
    notes = [note] if note else []
    subsets = list(images) if isinstance(images, Split) else [images]
    cameras = get_cameras(*subsets)
    if cameras and (unlabeled := [record.path for subset in subsets for record in subset if record.camera is None]):
        raise UserError(
            f"Some images of {name} have a camera label, but these have none. Label all images or none:"
            f"{format_items(unlabeled)}"
        )
    if len(cameras) == 1:
        notes.append(f"only camera {min(cameras)} appears, so the scores measure matching within that camera")
        subsets = [[record._replace(camera=None) for record in subset] for subset in subsets]
    held_out = set(cfg.dg.data.held_out_cameras) & cameras if len(cameras) > 1 else set()

    if isinstance(images, Split):
        split = Split(*subsets)
    elif trained and tested:
        split = _split_by_identity(name, subsets[0], cfg, held_out)
        test_count = len(get_identities(split.query))
        notes.append(f"{test_count} identities sampled for testing with seed {cfg.dg.data.split_seed}")
    else:
        split = Split(train=subsets[0]) if trained else Split(query=subsets[0], gallery=subsets[0])
    if held_out:
        notes.append(f"cameras held out: {', '.join(sorted(held_out))}")
        train, val = (
            [record for record in subset if record.camera not in held_out] for subset in (split.train, split.val)
        )
        split = Split(train, [record for record in split.query if record.camera in held_out], split.gallery, val)
    is_unsplit = not (isinstance(images, Split) or (trained and tested) or held_out)
    return Dataset([split], "; ".join(notes), frozenset(held_out), is_unsplit=is_unsplit)


def _split_by_identity(name: str, records: Sequence[Record], cfg: Config, held_out: set[str]) -> Split:
    candidates = [
        identity
        for identity, group in group_by_identity(records).items()
        if len({get_view(record) for record in group}) > 1 and (not held_out or get_cameras(group) & held_out)
    ]
    if len(candidates) < 2:
        raise UserError(
            f"{name} cannot be split for testing: fewer than two identities have images from two cameras "
            "(or, without cameras, two images). Add images, or remove it from data.targets."
        )
    test_count = max(2, round(cfg.dg.data.test_share * len(candidates)))
    test_identities = sample_names(candidates, test_count, cfg.dg.data.split_seed)
    test = [record for record in records if record.identity in test_identities or record.identity is None]
    return Split([record for record in records if record.identity not in test_identities], test, test)
