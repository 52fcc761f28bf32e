import itertools
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest
import torch
from helpers import load_entry, write_images, write_site

from dg_plugins import DATASET_REGISTRY, Record, UserError, load_config
from dg_plugins.data import DataManager, select_data
from dg_plugins.data.check import check_datasets
from dg_plugins.data.records import get_cameras, get_identities
from dg_plugins.data.samplers import sample_epoch_indices

CLEAN = "path,identity,camera\nim/a.png,007,1\nim/b b.png,7,12\nim/é.png,Zoë,1\n"


def read_labels(entry, *overrides):
    return {Path(r.path).name: r[1:3] for r in load_entry(entry, *overrides, tested=False).splits[0].train}


def select_entries(sources, targets, *overrides):
    return select_data(load_config(None, ["data.sources", sources, "data.targets", targets, *overrides]))


@pytest.mark.parametrize(
    ("expected", "patterns"),
    [
        ({"20000_c12s1_01.JPG": ("20000", "12"), "0002_c1_f1.jpg.jpg": ("0002", "1")}, []),
        ({"car_0001_cam2.jpg": ("car_0001", "2"), "car_c3_cam1.jpg": ("car_c3", "1")}, ["{identity}_cam{camera}.jpg"]),
        ({"Zoë (2)/a [1].png": ("Zoë (2)", None), "007/day/b.png": ("007", None)}, []),
        ({"wrapper/ann/x_c1.png": ("ann", "1"), "wrapper/bo/y_c2.png": ("bo", "2")}, []),
        ({"gate/ann/1.png": ("ann", "gate"), "hall/bo/2.png": ("bo", "hall")}, ["{camera}/{identity}/*"]),
        ({"cam1/ann/1.png": ("ann", "1"), "Camera_02/bo/2.png": ("bo", "2")}, []),
        ({"ann/cam_a/1.png": ("ann", "a"), "bo/cam_b/2.png": ("bo", "b")}, []),
        ({"ann/cam1_7.png": ("ann", "1"), "bo/frame12_cam2.png": ("bo", "2")}, []),
        ({"ann/1.png": ("ann", None), "ann - Copy (2)/2.png": ("ann", None), "Copy of ann/3.png": ("ann", None)}, []),
        ({"ann copy/1.png": ("ann copy", None), "bo/2.png": ("bo", None)}, []),
        ({"site1_0001_c1.png": ("site1_0001", "1"), "site1_0002_c2.png": ("site1_0002", "2")}, []),
        ({"car_0001_c1.png": ("car_0001", "1"), "van_0001_c2.png": ("van_0001", "2")}, []),
        ({"7_c2_000451_03.png": ("7", "2"), "7_c3_000452_01.png": ("7", "3")}, ["{identity}_c{camera}_*"]),
        ({"7_day1_cam1.png": ("7", "1"), "7_day2_cam2.png": ("7", "2")}, ["{identity}_{time}_cam{camera}"]),
        ({"train/1.png": ("train", None), "tram/2.png": ("tram", None)}, []),
    ],
)
def test_labels_from_directories_and_names(tmp_path, expected, patterns):
    directory = write_images(tmp_path / "2024_c3", [*expected, "._x.jpg"])
    assert read_labels(directory, "dg.data.name_patterns", patterns) == {
        Path(name).name: labels for name, labels in expected.items()
    }


@pytest.mark.parametrize(
    ("names", "patterns", "message"),
    [
        (["a.png", "b.png"], [], "name_patterns"),
        (["ann/a.png", "bo/b.png", "c.png"], [], "beside"),
        (["a-1.png", "b.png"], ["{identity}-*"], "b.png"),
        (["a-1.png"], ["{identity}-{camra}"], "'camera'"),
        (["ann/ann_c1.png", "ann/ann_c2.png", "bo/IMG_1.png"], [], "IMG_1.png"),
        (["gate/ann/1.png", "yard/ann/2.png"], [], "identities or cameras or categories"),
        (["cam_a/1_45.png", "cam_b/1_90.png"], [], "identities or cameras"),
        (["0001_day1_c1.png", "0001_day2_c2.png"], [], "the one identity '0001'"),
        (["2024-05-01_ann_c1.png", "2024-05-02_ann_c2.png"], [], "the one identity 'ann'"),
        (["ann_monday_c1.png", "ann_friday_c2.png"], [], "the one identity 'ann'"),
        (["0001_01_c1.png", "0001_02_c2.png", "0002_01_c1.png"], [], "the one identity '0001'"),
        (["car_c3_cam1.png"], [], "can be 3 or 1"),
        (["car_1_cam1_0.png", "car_2_cam1_0.png"], ["{identity}_{camera}_*"], "'car' or 'car_1'"),
        ([f"day{n % 2}/{n}_c{camera}_a.png" for n in range(3) for camera in (1, 2)], [], "can be identities or groups"),
    ],
)
def test_unclear_labels_are_refused(tmp_path, names, patterns, message):
    with pytest.raises(UserError, match=message):
        read_labels(write_images(tmp_path / "set", names), "dg.data.name_patterns", patterns)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace("/", "\\"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("path,identity,camera", ' Path , "IDENTITY",Camera ').replace(",7,", ", 7 ,"),
        "Our images,,\n\n" + CLEAN.replace("\n", ",,\n,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("Zoë", "Zoe\u0308"),
        CLEAN + CLEAN,
        CLEAN.replace("camera", "camera,campus").replace(",12", ',12,"two\nlines"'),
    ],
)
def test_a_spreadsheets_csv_equals_the_clean_one(tmp_path, text):
    (tmp_path / "set.csv").write_bytes(text.encode())
    assert read_labels(tmp_path / "set.csv") == {"a.png": ("007", "1"), "b b.png": ("7", "12"), "é.png": ("Zoë", "1")}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN.replace("camera", "Cameras").encode(), "Name it 'camera'"),
        (CLEAN.replace("camera", "cam").encode(), "Name it 'camera'"),
        (CLEAN.replace("camera", "camera_name").encode(), "Name it 'camera'"),
        (CLEAN.replace("camera", "Source Cam").encode(), "Name it 'camera'"),
        (CLEAN.replace("camera", "original_split").encode(), "Name it 'split'"),
        (CLEAN.replace("Zoë", "Unknown").encode(), "would count as one individual"),
        (b'path,identity,note\na.png,1,"red\nb.png,2,\nc.png,3,', "line 2: a quotation mark is not closed"),
        (b'path,identity,note\na.png,1,\nb.png,2,"6\nc.png,3,7"\nd.png,4,', "line 3: a quotation mark is not closed"),
        (CLEAN.replace(",12", ",").encode(), "line 3: the camera is empty"),
        (CLEAN.replace("Zoë", "Li, Zoë").encode(), "longer than its header"),
        (CLEAN.replace(",007", ',"007').encode(), "not closed"),
        ((CLEAN + "im/a.png,8,1").encode(), "lines 2 and 5"),
        (b"file,label\na.png,1", "path and identity"),
        (b"path,identity,split\na.png,1,tran", "train, query"),
    ],
)
def test_an_ambiguous_csv_is_refused(tmp_path, content, message):
    (tmp_path / "set.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_labels(tmp_path / "set.csv")


@pytest.mark.parametrize("combineall", [False, True])
def test_a_set_that_is_source_and_target_is_split_by_identity(root, combineall):
    selection = select_entries([root / "c"], [root / "c"], "data.combineall", combineall)
    tested = get_identities(selection.targets["c"].splits[0].query)
    assert sorted(tested) == ["0001", "0003", "0005", "0008", "0019", "0022", "0023"]
    assert (
        len(get_identities(selection.sources["c"].train) - tested)
        == 17
        == len(get_identities(selection.sources["c"].train))
    )


def test_an_identity_whose_image_was_copied_into_a_target_is_not_trained_on(root, tmp_path):
    target = shutil.copytree(root / "b", tmp_path / "b")
    shutil.copy(root / "a/0003_c1_0.png", target / "0099_c1_0.png")
    assert get_identities(select_entries([root / "a"], [target]).sources["a"].train) == {
        f"000{n}" for n in (1, 2, 4, 5, 6, 7, 8)
    }


def test_a_given_split_that_shares_identities_is_refused(tmp_path):
    for split_name in ("train", "test"):
        write_site(tmp_path / "set" / split_name, split_name, identity_count=2)
    with pytest.raises(UserError, match="both its training and its test"):
        select_entries(["set"], ["set"])


@pytest.mark.parametrize("combineall", [False, True])
def test_held_out_cameras_give_the_queries_and_are_never_trained_on(tmp_path, combineall):
    site = write_site(tmp_path / "site", 0, cameras=3, shots=1)
    options = "dg.data.held_out_cameras", "[3]", "data.combineall", combineall
    selection = select_entries([site], [site], *options)
    assert get_cameras(selection.sources["site"].train) == {"1", "2"} and get_cameras(
        selection.targets["site"].splits[0].query
    ) == {"3"}
    with pytest.raises(UserError, match="Unknown camera"):
        select_entries([site], [site], "dg.data.held_out_cameras", "[c3]")


@pytest.mark.parametrize(("by_camera", "domains"), [(False, 2), (True, 4)])
def test_sources_keep_their_identities_and_cameras_apart(root, by_camera, domains):
    cfg = load_config(
        None, ["data.sources", [root / "a", root / "b"], "data.targets", [], "dg.data.cameras_as_domains", by_camera]
    )
    data = DataManager(cfg, select_data(cfg), torch.device("cpu"))
    assert (data.num_train_pids, data.num_train_cams, data.num_domains) == (16, 4, domains)


def test_no_cameras_and_one_camera_score_alike_and_never_match_the_image_itself(train, tmp_path, capsys):
    write_site(tmp_path / "one/x", 0, cameras=1)
    write_site(tmp_path / "none/x", 0, cameras=1, name="{person}/{shot}.png")
    scores = train("out", "data.targets", [tmp_path / "one/x", tmp_path / "none/x"], "train.max_epoch", 1)["targets"]
    assert scores["x"]["cmc"] == scores["x_2"]["cmc"] and scores["x"]["rank1"] < 1 and scores["x"]["skipped"] == 0
    printed = capsys.readouterr().out
    assert printed.index("only camera 1") < printed.index("Start training")


def test_the_balanced_sampler_evens_out_domains_and_identities():
    items = [("", pid, 0, int(pid >= 40)) for pid in range(44) for _ in range(1 + pid % 7)]
    order = sample_epoch_indices(
        items, load_config(None, ["sampler.train_sampler", "BalancedSampler", "train.batch_size", 16])
    )
    assert all(
        set(Counter(items[index][1] for index in order[s : s + 16]).values()) == {4} for s in range(0, len(order), 16)
    )
    assert sum(items[index][3] for index in order) / len(order) == pytest.approx(0.5, abs=0.1)


def test_check_lists_each_kind_of_problem(cli, tmp_path, capsys):
    names = ["train/1_c1_a.png", "train/1_c2_a.png", "train/2_c1_a.png", "query/3_c1_a.png", "query/4_c1_a.png"]
    directory = write_images(tmp_path / "set", [*names, "gallery/3_c2_a.png", "gallery/4_c1_b.png"])
    findings = json.loads(cli("check", directory, "--json"))["set"]
    assert findings["parts"]["train"] == {"identities": 2, "images": 3, "cameras": 2, "published_images": None}
    assert findings["single_image_identities"] == ["2"] and findings["unmatched_queries"] == [str(directory / names[4])]
    shutil.copy(directory / names[0], directory / "gallery/3_c2_b.png")
    (directory / "gallery/3_c2_c.png").touch()
    assert "set has unreadable files; set has test images that are also in training" in cli(
        "check", directory, status=2
    )


def test_plugin_records_may_contain_numbers_and_paths(tmp_path):
    DATASET_REGISTRY.register("numeric")(lambda cfg: [Record(tmp_path / str(camera), 7, camera) for camera in (0, 1)])
    assert load_entry("numeric", tested=False).splits[0].train[0] == Record(str(tmp_path / "0"), "7", "0")


def test_labels_that_look_the_same_are_one_label(tmp_path):
    write_images(tmp_path / "site", ["Zo\u00eb K/1.png", "Zoe\u0308\u00a0K/2.png", "Zo\u00eb  K/3.png"])
    assert {record.identity for record in load_entry("site", tested=False).splits[0].train} == {"Zo\u00eb K"}
    write_images(tmp_path, ["1.png", "2.png", "3.png"])
    table = "path,identity\n1.png,Zo\u00eb K\n2.png,Zoe\u0308\u00a0K\n3.png,Zo\u00eb  K\n"
    (tmp_path / "list.csv").write_text(table, encoding="utf-8")
    assert {record.identity for record in load_entry("list.csv", tested=False).splits[0].train} == {"Zo\u00eb K"}


@pytest.mark.parametrize(
    ("splits", "expected_counts", "note"),
    [
        ("train train query gallery -", (2, 1, 1, 0), "1 rows with a blank split are not used"),
        ("Training train val valid val", (2, 3, 3, 0), ""),
        ("train train test test val", (2, 2, 2, 0), "1 val rows are not used"),
        ("train val test test test", (1, 3, 3, 1), ""),
    ],
)
def test_csv_split_column(tmp_path, splits, expected_counts, note):
    rows = [
        f"{index}.png,{identity},{split.strip('-')}"
        for index, (identity, split) in enumerate(zip("aabbc", splits.split()))
    ]
    (tmp_path / "set.csv").write_text("\n".join(["path,identity,split", *rows]))
    dataset = load_entry("set.csv")
    assert tuple(map(len, dataset.splits[0])) == expected_counts and dataset.note == note


@pytest.mark.parametrize(
    ("train", "query", "gallery"),
    [
        ("train", "valid/query", "valid/gallery"),
        ("train/images", "Test/probe", "Test/gallery"),
        ("train", "query", "test/gallery"),
    ],
)
def test_nested_split_directories(tmp_path, train, query, gallery):
    write_images(
        tmp_path / "set", [f"{train}/1_c1.png", f"{query}/2_c1.png", f"{gallery}/2_c2.png", f"{gallery}/3_c2.png"]
    )
    dataset = load_entry("set")
    assert [[record.identity for record in subset] for subset in dataset.splits[0]] == [["1"], ["2"], ["2", "3"], []]
    assert dataset.note == ""


def test_check_counts_a_declared_test_split(tmp_path):
    write_site(tmp_path / "site", "site", identity_count=3, cameras=2, shots=1)
    paths = sorted((tmp_path / "site").iterdir())
    rows = [f"{path},{path.name[:4]},{'test' * (index < 4)}" for index, path in enumerate(paths)]
    (tmp_path / "set.csv").write_text("\n".join(["path,identity,split", *rows]))
    reports = check_datasets([str(tmp_path / "set.csv"), str(tmp_path / "site")], load_config())
    counts = [{name: subset["images"] for name, subset in report["parts"].items()} for report in reports.values()]
    assert counts == [{"query": 4, "gallery": 4, "all": 4}, {"all": 6}]


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("gate{camera}/{name}_{index}", "{camera}/{identity}_*"),
        ("{name}_day{index}/{camera}", "{identity}_{time}/*"),
        ("{name}_may{index}_cam{camera}", "{identity}_*_cam{camera}"),
        ("{name}_d{index}_cam{camera}", "{identity}_*_cam{camera}"),
    ],
)
def test_grouping_in_names_is_rejected_until_a_pattern_decides(tmp_path, template, pattern):
    names = {"anna", "bob", "carl", "dora", "emil"}
    for name, camera, index in itertools.product(names, (1, 2), (1, 2)):
        path = tmp_path / "site" / f"{template.format(name=name, camera=camera, index=index)}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    with pytest.raises(UserError, match=re.escape(pattern)):
        load_entry("site")
    assert get_identities(load_entry("site", "dg.data.name_patterns", [pattern], tested=False).splits[0].train) == names


@pytest.mark.parametrize("labels", ["?,1", "-1,1", "2,NaN", "2,unknown"])
def test_placeholder_label_is_rejected(tmp_path, labels):
    (tmp_path / "set.csv").write_text(f"path,identity,camera\na.png,1,1\nb.png,{labels}\n")
    with pytest.raises(UserError, match="line 3"):
        load_entry("set.csv")
