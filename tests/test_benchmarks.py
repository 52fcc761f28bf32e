import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import load_entry, write_images
from PIL import Image
from scipy.io import loadmat, savemat

from dg_plugins import UserError, load_config
from dg_plugins.data import select_data
from dg_plugins.data.datasets import BENCHMARKS
from dg_plugins.data.records import deduplicate_records, find_unmatched_queries, get_cameras, get_identities
from dg_plugins.data.selection import get_training_records

MARKET_PATHS = [
    *("bounding_box_train/0002_c1s1_000451_03.jpg", "bounding_box_train/0002_c2s1_000451_03.jpg.jpg"),
    *("query/0001_c1s1_001051_00.jpg", "bounding_box_test/0001_c2s1_001051_00.jpg"),
    *("bounding_box_test/0000_c1s1_000151_01.jpg", "bounding_box_test/-1_c1s1_000401_03.jpg"),
]


def load_splits(name, root, *overrides):
    before = sorted(Path(root).rglob("*"))
    loaded = load_entry(name, "data.root", root, *overrides).splits
    assert sorted(Path(root).rglob("*")) == before, "the loader wrote into the data directory"
    for split in loaded:
        assert not get_identities(split.train) & get_identities(
            split.query, split.gallery
        ) and not find_unmatched_queries(split)
    return loaded


def get_subset_sizes(split):
    return tuple(map(len, split[:3]))


def create_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


@pytest.mark.parametrize(
    "relative_path", ["market1501/Market-1501-v15.09.15", "market1501", "Market-1501-v15.09.15", "."]
)
def test_market1501_is_found_in_each_layout(tmp_path, relative_path):
    create_files(tmp_path / "data" / relative_path, [*MARKET_PATHS, "query/Thumbs.db"])
    (split,) = load_splits("market1501", tmp_path / "data")
    assert get_subset_sizes(split) == (2, 1, 2) and len(get_training_records(split, combineall=True)) == 4


def test_duke_and_veri_labels(tmp_path):
    subsets = {"bounding_box_train": "0001_c2", "query": "0005_c2", "bounding_box_test": "0005_c8"}
    create_files(tmp_path / "DukeMTMC-reID", [f"{subset}/{name}_f0046182.jpg" for subset, name in subsets.items()])
    assert get_subset_sizes(load_splits("dukemtmcreid", tmp_path)[0]) == (1, 1, 1)
    names = [
        "train/0001_c001_00016450",
        "query/0002_c002_00030600",
        "test/0002_c002_00030600",
        "test/0002_c020_00030700",
    ]
    create_files(tmp_path / "VeRi", [f"image_{name}_0.jpg" for name in names])
    (split,) = load_splits("veri", tmp_path)
    assert (
        split.gallery[1][1:4] == ("0002", "20", "00030700") and len(get_training_records(split, combineall=True)) == 3
    )


@pytest.mark.parametrize(
    ("version", "directories"), [("V1", ("train", "test")), ("V2", ("mask_train_v2", "mask_test_v2"))]
)
def test_msmt17_labels_and_validation_list(tmp_path, version, directories):
    directory = tmp_path / f"msmt17/MSMT17_{version}"
    create_files(directory, [f"{name}/x" for name in directories])
    names = {
        "train": "045_12_0303morning_0006_2",
        "val": "046_01_0113noon_0006_2_ex",
        "query": "000_01_0303noon_1_0",
        "gallery": "001_02_0303afternoon_1_0",
    }
    for subset, name in names.items():
        (directory / f"list_{subset}.txt").write_text(f"0000/0000_{name}.jpg 0\r\n\r\n")
    (split,) = load_splits("msmt17", tmp_path)
    assert [subset[0][2:4] for subset in split] == [("12", "morning"), ("1", "noon"), ("2", "afternoon"), ("1", "noon")]
    assert get_training_records(split, combineall=False) == split.train
    assert split.val[0] in get_training_records(split, combineall=True)
    assert Path(split.query[0].path).parents[1].name == directories[1]


@pytest.mark.parametrize("relative_path", ["cuhk02", "cuhk02/Dataset"])
def test_cuhk02_identities_restart_in_each_pair(tmp_path, relative_path):
    create_files(
        tmp_path / relative_path,
        [f"P{pair}/cam{camera}/001_0000{camera}.png" for pair in range(1, 6) for camera in (1, 2)],
    )
    all_records = get_training_records(load_splits("cuhk02", tmp_path)[0], combineall=True)
    assert (len(get_identities(all_records)), len(get_cameras(all_records))) == (5, 10)


@pytest.mark.parametrize("layout", ["mat", "export", "np"])
@pytest.mark.parametrize("variant", ["detected", "labeled"])
def test_cuhk03_is_read_from_each_layout(tmp_path, layout, variant):
    directory, names = tmp_path / "cuhk03", ["1_001_1_01.png", "1_001_2_06.png", "2_001_1_01.png", "2_001_2_06.png"]
    pixels = np.arange(6 * 4 * 3, dtype=np.uint8).reshape(6, 4, 3)
    create_files(
        directory, ["cuhk03_release/README"] + [f"images_{variant}/{name}" for name in names if layout == "export"]
    )
    if layout == "np":
        create_files(tmp_path / "cuhk03-np" / variant, MARKET_PATHS[:4])
    if layout == "mat":
        with h5py.File(directory / "cuhk03_release/cuhk-03.mat", "w") as mat:
            image, empty = mat.create_dataset("i", data=pixels.T).ref, mat.create_dataset("e", data=[0, 0]).ref
            pair = mat.create_dataset(
                "p", data=[[image if slot in (0, 5) else empty] for slot in range(10)], dtype=h5py.ref_dtype
            )
            mat.create_dataset(variant, data=[[pair.ref, pair.ref]], dtype=h5py.ref_dtype)
    if layout != "np":
        with pytest.raises(UserError, match="new_protocol_config"):
            load_splits("cuhk03", tmp_path, "cuhk03.labeled_images", variant == "labeled")
    lists = {"filelist": np.array(names, object)[:, None], "train_idx": [1, 2], "query_idx": [3], "gallery_idx": [4]}
    savemat(directory / f"cuhk03_new_protocol_config_{variant}.mat", lists)
    (split,) = load_splits("cuhk03", tmp_path, "cuhk03.labeled_images", variant == "labeled")
    assert get_subset_sizes(split) == (2, 1, 1)
    if layout == "mat":
        np.testing.assert_array_equal(Image.open(split.gallery[0].path), pixels)


@pytest.mark.parametrize(
    "name", ["cuhk_sysu/cropped_images/p{}_s16929_1.jpg", "CUHK-SYSU/cropped_image/p0000{}_n01_s00001_hard0.png"]
)
def test_cuhksysu_cropped(tmp_path, name):
    create_files(tmp_path, [name.format(identity) for identity in (1, 2)])
    assert [record[1:3] for record in load_splits("cuhksysu", tmp_path)[0].train] == [("1", None), ("2", None)]


def test_cuhksysu_raw(tmp_path):
    directory = write_images(tmp_path / "CUHK-SYSU/dataset", ["Image/SSM/s1.jpg"])
    scenes = np.array(
        [("s1.jpg", [1, 2, 3, 5], 0), ("s1.jpg", [6, 6, 9, 9], 0)],
        [(key, object) for key in ("imname", "idlocate", "ishard")],
    )
    (directory / "annotation").mkdir()
    savemat(
        directory / "annotation/Person.mat",
        {"Person": np.array([("p12", 2, scenes)], [(key, object) for key in ("idname", "nAppear", "scene")])},
    )
    crops = load_splits("cuhksysu", tmp_path)[0].train
    assert [(record.identity, Image.open(record.path).size) for record in crops] == [("12", (3, 5)), ("12", (2, 2))]


def test_small_targets_have_published_sizes_and_fixed_splits(tmp_path):
    create_files(
        tmp_path / "viper/VIPeR", [f"cam_{camera}/{identity:03d}_45.bmp" for camera in "ab" for identity in range(632)]
    )
    create_files(
        tmp_path / "prid2011/prid_2011/single_shot",
        [
            f"cam_{camera}/person_{identity:04d}.png"
            for camera, number in (("a", 385), ("b", 749))
            for identity in range(1, number + 1)
        ],
    )
    pairs = [
        f"{subset}/{identity:04d}_{camera}_1.jpeg"
        for camera, subset in enumerate(("probe", "gallery"))
        for identity in range(1, 251)
    ]
    create_files(tmp_path / "grid/underground_reid", pairs + [f"gallery/0000_1_{number}.jpeg" for number in range(775)])
    create_files(
        tmp_path / "ilids/i-LIDS_Pedestrian/Persons",
        [f"{identity:04d}{number:03d}.jpg" for identity in range(1, 120) for number in range(1, 5)],
    )
    first_queries = {}
    for name, count in {"viper": 20, "prid": 10, "grid": 10, "ilids": 10}.items():
        loaded = load_splits(name, tmp_path)
        assert len({tuple(split.query) for split in loaded}) == count
        assert {get_subset_sizes(split)[1:] for split in loaded} == {tuple(BENCHMARKS[name].published.values())}
        first_queries[name] = [Path(record.path).stem for record in loaded[0].query[:3]]
    assert first_queries == {
        "viper": ["002_45", "004_45", "006_45"],
        "prid": ["person_0002", "person_0004", "person_0007"],
        "grid": ["0001_0_1", "0002_0_1", "0003_0_1"],
        "ilids": ["0001002", "0003001", "0005003"],
    }


def test_grid_uses_its_official_partitions(tmp_path):
    directory = tmp_path / "grid/underground_reid"
    create_files(
        directory,
        [
            f"{subset}/000{identity}_{camera}_1.jpeg"
            for camera, subset in enumerate(("probe", "gallery"))
            for identity in (1, 2, 3)
        ],
    )
    cells = np.empty((1, 2), object)
    cells[0] = [{"a": 0, "b": 0, "train": trained} for trained in ([1, 2], [2, 3])]
    savemat(directory / "features_and_partitions.mat", {"trainIdxAll": cells})
    assert [get_identities(split.query) for split in load_splits("grid", tmp_path)] == [{"3"}, {"1"}]


def test_small_target_that_is_also_a_source_is_scored_on_untrained_identities_only(tmp_path):
    write_images(
        tmp_path / "viper", [f"cam_{camera}/{identity:03d}_45.bmp" for camera in "ab" for identity in range(20)]
    )
    selection = select_data(
        load_config(
            None, ["data.root", tmp_path, "data.sources", "viper", "data.targets", "viper", "data.combineall", True]
        )
    )
    trained, tested = get_identities(selection.sources["viper"].train), selection.targets["viper"].splits
    assert len(trained) == 10 and len(tested) == 2 and not trained & get_identities(*(split.query for split in tested))


def write_vehicleid(directory, test_list):
    create_files(directory, ["image/x", "train_test_split/x"])
    (directory / "train_test_split/train_list.txt").write_text("0000001 a\n0000002 a")
    (directory / "train_test_split/test_list_800.txt").write_text(test_list)


def test_vehicleid_samples_one_gallery_image_per_identity(tmp_path):
    write_vehicleid(tmp_path / "VehicleID_V1.0", "".join(f"{image} {image % 5}\n" for image in range(10, 40)))
    loaded = load_splits("vehicleid_800", tmp_path)
    assert {get_subset_sizes(split) for split in loaded} == {(2, 25, 5)} and len(
        {tuple(split.gallery) for split in loaded}
    ) == 10
    with pytest.raises(UserError, match=r"test_list_1600\.txt"):
        load_splits("vehicleid_1600", tmp_path)


@pytest.mark.parametrize("name", ["market1501", "viper", "prid", "grid", "ilids"])
def test_real_images_have_the_published_counts(real_root, name):
    split = load_entry(name, "data.root", real_root).splits[0]
    assert {subset: len(getattr(split, subset)) for subset in BENCHMARKS[name].published} == BENCHMARKS[name].published
    assert not find_unmatched_queries(split)


def test_real_lists_have_the_published_counts(real_root, tmp_path):
    if not (lists := real_root / "lists").is_dir():
        pytest.skip("DG_REAL_DATA has no lists directory")
    create_files(shutil.copytree(lists / "msmt17", tmp_path / "msmt17"), ["train/x", "test/x"])
    for subset in ("train", "query", "test"):
        create_files(tmp_path / f"veri/image_{subset}", (lists / f"veri/name_{subset}.txt").read_text().split())
    directory = shutil.copytree(lists / "cuhk03", tmp_path / "cuhk03")
    create_files(
        directory / "images_detected",
        [name[0] for name in loadmat(directory / "cuhk03_new_protocol_config_detected.mat")["filelist"].flat],
    )
    write_vehicleid(tmp_path / "vehicleid", (lists / "vehicleid/test_list_800.txt").read_text())
    loaded = {
        name: load_entry(name, "data.root", tmp_path).splits[0]
        for name in ("msmt17", "veri", "cuhk03", "vehicleid_800")
    }
    for name, split in loaded.items():
        assert {subset: len(getattr(split, subset)) for subset in BENCHMARKS[name].published} == BENCHMARKS[
            name
        ].published
    assert len({record[2:4] for record in loaded["msmt17"].train}) == 45
    assert len(get_identities(deduplicate_records(*loaded["cuhk03"]))) == 1467
