import json
import shutil

import pytest
from helpers import REPO, write_images, write_site
from PIL import Image

from dg_plugins import DATASET_REGISTRY, Record, Split, UserError, load_config
from dg_plugins.data import select_data
from dg_plugins.data.audit import compute_digest, compute_digests
from dg_plugins.data.records import get_identities


def select_entries(sources, targets, *overrides, **options):
    cfg = load_config(None, ["data.root", ".", "data.sources", sources, "data.targets", targets, *overrides])
    return select_data(cfg, **options)


def write_identities(directory, identities):
    return write_images(directory, [f"{identity}/{index}.png" for identity in identities for index in range(2)])


def test_missing_data_message_is_short_and_complete(cli):
    message = cli("train", "--config-file", REPO / "configs/DG/dccdn_r50.yml", status=2)
    cfg = load_config("DG/dccdn_r50")
    assert len(message.splitlines()) <= 20
    assert all(f"{name} is missing: expected at" in message for name in cfg.data.sources + cfg.data.targets)
    for text in ("reid-data/viper/VIPeR", "DG/demo", "dg-reid fetch", "own images", "dg.data.skip_missing True"):
        assert text in message


def test_single_missing_benchmark_shows_layouts_and_home_page(cli):
    message = cli("check", "msmt17", status=2)
    assert all(text in message for text in ("list_val.txt", "mask_train_v2", "pkuvmc.com"))


def test_skip_missing_names_skipped_entries_in_log_and_results(train, tmp_path, capsys):
    entries = "data.sources", "[a, dukemtmcreid, b, absent.csv]", "data.targets", "[viper, c]"
    train("out", *entries, "dg.data.skip_missing", True, "train.max_epoch", 1)
    results = json.loads((tmp_path / "out/results.json").read_text())
    source_note, target_note = results["notes"][:2]
    assert source_note.endswith(": dukemtmcreid, absent.csv") and target_note.endswith(": viper")
    assert list(results["targets"]) == ["c"] and source_note in (tmp_path / "out/train.log").read_text()


@pytest.mark.parametrize(
    ("sources", "targets", "training", "message"),
    [
        (["site", "markt1501"], [], True, "Did you mean 'market1501'"),
        (["site"], ["vipre"], True, "Did you mean 'viper'"),
        (["market1501", "cuhk02"], ["site"], True, "one of data.sources; none is present"),
        (["site"], ["viper"], False, "one of data.targets; none is present"),
    ],
)
def test_skip_missing_rejects_unknown_names_and_empty_selections(tmp_path, sources, targets, training, message):
    write_identities(tmp_path / "site", "ab")
    with pytest.raises(UserError, match=message):
        select_entries(sources, targets, "dg.data.skip_missing", True, training=training)


@pytest.mark.parametrize("combineall", [False, True])
def test_validation_list_is_trained_on_only_with_combineall(tmp_path, combineall):
    write_identities(tmp_path / "site", "abc")
    train, val = ([Record(str(tmp_path / f"site/{name}/{index}.png"), name) for name in "abc"] for index in range(2))
    DATASET_REGISTRY.register("with_val")(lambda cfg: Split(train, val=val))
    shutil.copy(val[2].path, write_identities(tmp_path / "target", "xy") / "x/copy.png")
    selection = select_entries(["with_val"], ["target"], "data.combineall", combineall)
    assert selection.sources["with_val"].train == train[:2] + (val[:2] if combineall else [])
    assert selection.sources["with_val"].val == val[:2]
    digests = compute_digests(record.path for record in train + val)
    format1_rows = [(digests[record.path], record.identity, None, None, None) for record in train[:2] + val[:2]]
    assert selection.fingerprint == compute_digest(repr(format1_rows).encode())


def test_test_fingerprint_covers_images_and_labels_but_not_location(tmp_path):
    source, target = write_identities(tmp_path / "old/source", "ab"), write_identities(tmp_path / "old/target", "xy")
    selections = [select_entries([source], [target])]
    shutil.copytree(tmp_path / "old", tmp_path / "new")
    assert select_entries(["new/source"], ["new/target"]).test_fingerprint == selections[0].test_fingerprint
    (target / "y").rename(target / "z")
    selections.append(select_entries([source], [target]))
    for directory, name in ((target, "x/0.png"), (source, "a/0.png")):
        Image.new("RGB", (8, 8), "red" if directory == target else "blue").save(directory / name)
        selections.append(select_entries([source], [target]))
    assert len({selection.test_fingerprint for selection in selections}) == 4
    assert len({selection.fingerprint for selection in selections[:3]}) == 1


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("site/train", "site/test"),
        ("site/bounding_box_train", "site/bounding_box_test"),
        ("SiteTrain", "SiteVal"),
        ("training/site", "testing/site"),
    ],
)
def test_identities_shared_between_splits_of_one_dataset_are_rejected(tmp_path, source, target):
    write_identities(tmp_path / source, ["anna", "ben"])
    write_identities(tmp_path / target, ["ben", "cleo"])
    with pytest.raises(UserError, match=r"both its training and its test(.|\n)*\n  ben$"):
        select_entries([source], [target])


def test_csv_files_that_share_an_identity_directory_are_rejected(tmp_path):
    write_images(tmp_path, [f"images/{name}/{index}.png" for name in ("anna", "ben") for index in range(4)])
    for file, indices in (("may.csv", (0, 1)), ("june.csv", (2, 3))):
        rows = [f"images/{name}/{index}.png,{name}\n" for name in ("anna", "ben") for index in indices]
        (tmp_path / file).write_text("".join(["path,identity\n", *rows]))
    with pytest.raises(UserError, match="both its training and its test"):
        select_entries(["may.csv"], ["june.csv"])


def test_equal_labels_in_unrelated_datasets_are_different_identities(tmp_path):
    for name in ("site1", "site2"):
        write_site(tmp_path / name / "train", name, identity_count=2)
    assert get_identities(select_entries(["site1/train"], ["site2/train"]).sources["train_2"].train) == {"0001", "0002"}


def test_evaluation_excludes_identities_trained_on_in_another_split(tmp_path):
    write_identities(tmp_path / "site/train", ["anna", "ben"])
    write_identities(tmp_path / "site/test", ["ben", "cleo", "dan"])
    trained_on = select_entries(["site/train"], []).trained_on
    target = select_entries(["site/train"], ["site/test"], training=False, trained_on=trained_on).targets["test"]
    assert get_identities(target.splits[0].query) == {"cleo", "dan"}


@pytest.mark.parametrize("copy_count", [1, 5])
def test_copied_identity_directories_are_not_trained_on(tmp_path, copy_count):
    source, target = write_identities(tmp_path / "source", "abc"), write_identities(tmp_path / "target", "xy")
    for index in range(copy_count):
        shutil.copytree(source / "a", source / f"a - Copy ({index})")
    shutil.copy(source / "a/1.png", source / "b/copy.png")  # `b` has no target image, but is the same individual.
    shutil.copy(source / "a/0.png", target / "x/copy.png")
    assert get_identities(select_entries([source], [target]).sources["source"].train) == {"c"}


def test_copied_identity_directories_are_not_scored(tmp_path):
    source, target = write_identities(tmp_path / "source", "ab"), write_identities(tmp_path / "target", "xy")
    for name in ("a", "a - Copy"):
        shutil.copytree(source / "a", target / name)
    selection = select_entries([], [target], training=False, trained_on=select_entries([source], []).trained_on)
    assert get_identities(selection.targets["target"].splits[0].gallery) == {"x", "y"}


@pytest.mark.parametrize(("is_uniform", "identities"), [(True, "ab"), (False, "abcd")])
def test_placeholder_images_do_not_exclude_identities(tmp_path, is_uniform, identities):
    source, target = write_identities(tmp_path / "source", "abcde"), write_identities(tmp_path / "target", "xy")
    placeholder = Image.new("L", (8, 8)) if is_uniform else Image.linear_gradient("L")
    for directory in (target / "x", *(source / identity for identity in identities)):
        placeholder.save(directory / "placeholder.png")
    assert get_identities(select_entries([source], [target]).sources["source"].train) == set("abcde")


def test_plugin_records_are_converted_to_strings(tmp_path):
    path = write_identities(tmp_path / "site", "a") / "a/0.png"
    DATASET_REGISTRY.register("numeric")(lambda cfg: [Record(path, 7, time=0)])
    assert select_entries(["numeric"], []).sources["numeric"].train == [Record(str(path), "7", time="0")]
