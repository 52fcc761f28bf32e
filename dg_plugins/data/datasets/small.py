"""VIPeR, PRID, GRID and i-LIDS: the small targets, each scored over several random splits of its identities."""

from collections.abc import Container, Sequence
from pathlib import Path

from ...config import Config
from ..records import Dataset, Record, Split, compute_stable_hash, get_identities, group_by_identity, sample_names
from .base import TRIAL_COUNT, read_mat, read_named_images, register_benchmark

_SEEDED_NOTE = f"{TRIAL_COUNT} seeded draws"


def _read_camera(directory: Path, camera: str, pattern: str) -> list[Record]:
    return [record._replace(camera=camera) for record in read_named_images(directory / f"cam_{camera}", pattern)]


def _split_records(
    train_identities: Container[str | None], probes: Sequence[Record], gallery: Sequence[Record]
) -> Split:
    train = [record for record in (*probes, *gallery) if record.identity in train_identities]
    return Split(
        train,
        *([record for record in subset if record.identity not in train_identities] for subset in (probes, gallery)),
    )


def _sample_half_splits(probes: Sequence[Record], gallery: Sequence[Record]) -> list[Split]:
    identities = get_identities(probes)
    return [
        _split_records(sample_names(identities, len(identities) // 2, seed), probes, gallery)
        for seed in range(TRIAL_COUNT)
    ]


@register_benchmark(
    "viper",
    directory="viper/VIPeR",
    layouts=["cam_a cam_b"],
    home="https://vision.soe.ucsc.edu/node/178",
    published={"query": 316, "gallery": 316},
    url="https://users.soe.ucsc.edu/~manduchi/VIPeR.v1.0.zip",
)
def read_viper(directory: Path, cfg: Config) -> Dataset:
    """Read VIPeR. Each trial is scored in both camera directions."""
    forward_splits = _sample_half_splits(*(_read_camera(directory, camera, r"(?P<identity>\d+)_") for camera in "ab"))
    splits = [
        direction for split in forward_splits for direction in (split, Split(split.train, split.gallery, split.query))
    ]
    return Dataset(splits, f"{_SEEDED_NOTE}, each in both directions")


@register_benchmark(
    "prid",
    directory="prid2011/prid_2011",
    prefixes=("prid",),
    layouts=["single_shot/cam_a single_shot/cam_b"],
    home="https://www.tugraz.at/institute/icg/research/team-bischof/lrs/downloads/PRID11/",
    published={"query": 100, "gallery": 649},
)
def read_prid(directory: Path, cfg: Config) -> Dataset:
    """Read single-shot PRID. Only identity numbers 1 to 200 denote the same person in both cameras."""
    camera_a, camera_b = (
        [record if int(record.identity or 0) <= 200 else record._replace(identity=None) for record in subset]
        for subset in (_read_camera(directory / "single_shot", camera, r"person_(?P<identity>\d+)") for camera in "ab")
    )
    return Dataset(_sample_half_splits([record for record in camera_a if record.identity], camera_b), _SEEDED_NOTE)


@register_benchmark(
    "grid",
    directory="grid/underground_reid",
    prefixes=("undergroundreid",),
    layouts=["probe gallery"],
    home="http://personal.ie.cuhk.edu.hk/~ccloy/downloads_qmul_underground_reid.html",
    published={"query": 125, "gallery": 900},
    url="https://personal.ie.cuhk.edu.hk/~ccloy/files/datasets/underground_reid.zip",
)
def read_grid(directory: Path, cfg: Config) -> Dataset:
    """Read GRID. Identity 0 marks distractors, for which the pattern's `identity` group is None."""
    pattern = r"0*(?P<identity>[1-9]\d*)?_(?P<camera>\d+)"
    probes, gallery = (read_named_images(directory / subset, pattern) for subset in ("probe", "gallery"))
    if not (file := directory / "features_and_partitions.mat").is_file():
        return Dataset(
            _sample_half_splits(probes, gallery), f"{_SEEDED_NOTE}, since {file.name} with the official ones is absent"
        )
    partitions = [{str(int(number)) for number in entry[0][0][2][0]} for entry in read_mat(file)["trainIdxAll"][0]]
    return Dataset(
        [_split_records(train_identities, probes, gallery) for train_identities in partitions],
        "the official partitions",
    )


@register_benchmark(
    "ilids",
    directory="ilids/i-LIDS_Pedestrian",
    layouts=["Persons"],
    home="ask the UK Home Office, which licenses i-LIDS; the crops are from Zheng, Gong and Xiang (BMVC 2009)",
    published={"query": 60, "gallery": 60},
)
def read_ilids(directory: Path, cfg: Config) -> Dataset:
    """Read i-LIDS. Each trial tests half of the identities, with one query and one gallery image each."""
    groups = group_by_identity(read_named_images(directory / "Persons", r"(?P<identity>\d{4})\d{3}"))
    candidates = [identity for identity, images in groups.items() if len(images) > 1]
    splits = []
    for seed in range(TRIAL_COUNT):
        test_identities = sample_names(candidates, (len(candidates) + 1) // 2, seed)
        pairs = [
            sorted(groups[identity], key=lambda record: compute_stable_hash(seed, Path(record.path).name[:7]))
            for identity in sorted(test_identities)
        ]
        train = [record for identity, images in groups.items() if identity not in test_identities for record in images]
        splits.append(Split(train, [pair[0] for pair in pairs], [pair[1] for pair in pairs]))
    return Dataset(splits, _SEEDED_NOTE)
