import itertools
import json
import shutil

import numpy as np
import pytest
from helpers import write_images
from PIL import Image

from dg_plugins import Record, UserError, load_config
from dg_plugins.data import duplicates, select_data
from dg_plugins.data.audit import compute_digests
from dg_plugins.data.records import get_view, group_by_identity
from dg_plugins.evaluation.evaluator import evaluate_targets


def select_targets(*targets):
    cfg = load_config(None, ["data.root", ".", "data.targets", list(targets)])
    return cfg, select_data(cfg, training=False).targets


def find_views(records):
    return duplicates.find_duplicate_views(records, compute_digests(record.path for record in records))


def embed_mean_colors(paths):
    return np.stack(
        [np.asarray(Image.open(path).resize((2, 2), Image.Resampling.BOX), float).ravel() for path in paths]
    )


def write_frames(path, directory, crop_boxes, name="{stem}_{index}.jpg"):
    directory.mkdir(parents=True, exist_ok=True)
    image = Image.open(path).resize((96, 96))
    frames = [directory / name.format(stem=path.stem, index=index) for index in range(len(crop_boxes))]
    for frame, box in zip(frames, crop_boxes):
        image.crop(box).save(frame, quality=90)
    return frames


@pytest.fixture
def vehicle_paths(vehicles):
    return sorted((vehicles / "test").glob("*.jpg"))


@pytest.mark.parametrize(
    "crop_boxes",
    [
        [(0, 0, 96, 96), (0, 0, 96, 96)],
        [(0, 0, 94, 96), (2, 0, 96, 96)],
        [(shift, shift, 96 - shift, 96 - shift) for shift in range(3)],
        [(shift, 0, 84 + shift, 96) for shift in range(12)],
    ],
    ids=["copy", "shift", "zoom", "pan"],
)
def test_frames_of_one_camera_are_exactly_one_view(vehicle_paths, tmp_path, crop_boxes):
    records, expected = [], set()
    for path in vehicle_paths[::-1][:30]:
        frames = list(map(str, write_frames(path, tmp_path, crop_boxes)))
        records += [Record(frame, path.stem.rsplit("_", 1)[0]) for frame in frames]
        expected.add(frozenset(frames))
    views = find_views(records)
    groups = group_by_identity(Record(record.path, get_view(record, views)) for record in records).values()
    assert {frozenset(record.path for record in group) for group in groups} == expected


def test_resized_copy_is_found_under_any_name(vehicle_paths, tmp_path):
    paths = [shutil.copy(path, tmp_path) for path in vehicle_paths[::2][:12]]
    Image.open(paths[5]).reduce(2).save(copy := str(tmp_path / "zz.png"))
    assert find_views([Record(str(path), "x") for path in [*paths, copy]]) == {str(paths[5]): copy}


def test_different_cameras_are_never_merged_in_the_vehicles(vehicles):
    assert not find_views([Record(str(path), path.stem.rsplit("_", 1)[0]) for path in vehicles.glob("*/*.jpg")])


@pytest.mark.parametrize(("pattern", "digit_count"), [("viper/VIPeR/*/*.bmp", 3), ("ilids/*/Persons/*.jpg", 4)])
def test_different_cameras_are_never_merged_in_real_benchmarks(real_root, pattern, digit_count):
    records = [Record(str(path), path.name[:digit_count]) for path in real_root.glob(pattern)]
    assert records and not find_views(records)


def test_real_pedestrian_tracks_are_one_view_each(real_root, tmp_path):
    if not (sequence := real_root / "mot15/PETS09-S2L1").is_dir():
        pytest.skip("DG_REAL_DATA has no MOT15 sequences")
    frames, records = sorted((sequence / "img1").iterdir()), []
    rows = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")[:, :6].astype(int).tolist()
    for frame, track, left, top, width, height in rows:
        if frame <= 40:
            path = str(tmp_path / f"{track}_{frame}.jpg")
            Image.open(frames[frame - 1]).crop((left, top, left + width, top + height)).save(path)
            records.append(Record(path, str(track)))
    assert len(find_views(records)) == len(records) - len(group_by_identity(records))


def test_copies_do_not_raise_rank1(vehicle_paths, tmp_path):
    for path, name in itertools.product(vehicle_paths, ["clean/{}/{}.jpg", "copied/{}/{}.jpg", "copied/{}/{}b.jpg"]):
        (destination := tmp_path / name.format(*path.stem.rsplit("_cam"))).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, destination)
    cfg, targets = select_targets("clean", "copied")
    results, samples = evaluate_targets(embed_mean_colors, targets, cfg)
    assert results["targets"]["copied"]["rank1"] == results["targets"]["clean"]["rank1"] < 0.9
    for ranking in samples.rankings["copied"]:
        assert len(set(compute_digests([ranking["query"][0], ranking["matches"][0][0]]).values())) == 2


@pytest.mark.parametrize(
    ("query", "gallery"), [("query/{}/1.png", "gallery/{}/1.png"), ("query/{}_c1.png", "gallery/{}_c2.png")]
)
def test_target_whose_only_matches_are_copies_is_rejected(tmp_path, query, gallery):
    site = write_images(tmp_path / "site", [name.format(identity) for name in (query, gallery) for identity in "ab"])
    for identity in "ab":
        shutil.copy(site / query.format(identity), site / gallery.format(identity))
    with pytest.raises(UserError, match="site cannot be scored"):
        select_targets("site")


def test_benchmarks_keep_their_protocol(tmp_path):
    directory = write_images(tmp_path / "ilids/Persons", [f"000{identity}001.jpg" for identity in range(1, 5)])
    for path in sorted(directory.iterdir()):
        shutil.copy(path, path.with_name(path.name.replace("001.", "002.")))
    cfg, targets = select_targets("ilids")
    assert evaluate_targets(embed_mean_colors, targets, cfg).results["mean"]["rank1"] == 1


def test_comparison_count_is_linear_in_the_image_count():
    pairs = duplicates._list_candidate_pairs(np.random.default_rng(0).normal(size=(1000, 24)))
    assert 3 * 997 <= len(pairs) <= 6 * 1000


def test_check_lists_duplicates_and_their_unmatched_queries(cli, tmp_path):
    site = write_images(tmp_path / "site", ["a/0.png", "b/0.png", "b/1.png"])
    shutil.copy(site / "a/0.png", site / "a/1.png")
    report = json.loads(cli("check", site, "--json"))["site"]
    assert report["duplicate_test_images"] == [str(site / "a/0.png")]
    assert report["unmatched_queries"] == [str(site / "a/0.png"), str(site / "a/1.png")]
    assert "queries with no possible match: 2" in cli("check", site)
