"""Selection of a site's images, with their cameras and tracklets and without their identities."""

from collections.abc import Collection
from pathlib import Path

from ..config import Config
from ..data import Record, Selection, Split, select_data
from ..data.audit import compute_digest, compute_digests
from ..data.catalog import load_dataset
from ..data.readers.csv_table import read_table, resolve_row_path
from ..data.readers.directory import find_training_directory
from ..data.readers.observations import Observation, read_observations
from ..data.readers.split_names import TRAIN_NAMES
from ..data.resolution import Entry, get_short_names, resolve_config_entries
from ..data.selection import select_splits
from ..errors import UserError


def select_site_data(cfg: Config, trained_on: Collection[int]) -> Selection:
    """Load `data.sources` as unlabeled images, and `data.targets`, if any, for scoring the result.

    The `identity` of a source's record is its tracklet, or else unique. Records are ordered by content, because paths
    can contain identities. Of several copies of an image, one is kept.

    Raises:
        UserError: Data is missing or unreadable, or a target has no identity that the site lacks.
    """
    entries, targets, notes = resolve_config_entries(cfg)
    sites = {name: _read_site(entry, cfg) for entry, name in zip(entries, get_short_names(entries))}
    digests = compute_digests(image.path for images in sites.values() for image in images)
    sources: dict[str, Split] = {}
    seen_digests: set[int] = set()
    for name, images in sites.items():
        records = []
        for image in sorted(images, key=lambda image: (digests[image.path], image.camera or "", image.tracklet or "")):
            if (digest := digests[image.path]) not in seen_digests:
                seen_digests.add(digest)
                tracklet = repr(digest if image.tracklet is None else (image.camera, image.video, image.tracklet))
                records.append(Record(image.path, tracklet, image.camera))
        sources |= {name: Split(records)} if records else {}
    notes.append("No identity label is read: the sources' identities above are tracklets, or else single images.")
    labels = [(digests[record.path], *record[1:3]) for source in sources.values() for record in source.train]
    fingerprint, all_digests = compute_digest(repr(labels).encode()), sorted(seen_digests.union(trained_on))
    if not targets:
        return Selection(sources, {}, all_digests, fingerprint, notes)
    scored = select_data(cfg, training=False, trained_on=all_digests)
    return scored._replace(sources=sources, fingerprint=fingerprint, notes=list(dict.fromkeys(notes + scored.notes)))


def _read_site(entry: Entry, cfg: Config) -> list[Observation]:
    """Return the images of `entry`. If it defines a training split, its other splits are not used."""
    if isinstance(entry, str):
        split = select_splits(entry, load_dataset(entry, cfg, trained=True, tested=False), cfg)[0]
        images = [Observation(record.path, camera=record.camera) for record in split.train]
    elif entry.is_dir():
        images = read_observations(find_training_directory(entry), cfg.dg.data.name_patterns)
    else:
        images = _select_training_rows(entry, read_observations(entry))
    if not images:
        raise UserError(
            f"{entry} has no training images to adapt on. Give a directory or CSV file of the site's crops."
        )
    return images


def _select_training_rows(file: Path, images: list[Observation]) -> list[Observation]:
    rows = [row for _, row in read_table(file, ["path"], ["split"]).rows if row.get("split")]
    paths = {resolve_row_path(file, row["path"]) for row in rows if row["split"].lower() in TRAIN_NAMES}
    return [image for image in images if image.path in paths] if rows else images
