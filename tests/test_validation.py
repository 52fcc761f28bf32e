"""`dg.data.validation`: its separation from the other data, and the selection of `model.pth`."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import ADIN_OVERRIDES, are_weights_equal, load_state_dict, write_images, write_site
from run_helpers import read_results

import dg_plugins
from dg_plugins import UserError, load_config
from dg_plugins.data import select_data
from dg_plugins.data.records import get_identities
from dg_plugins.experiments import validation

VALIDATED_RUN = ["model.name", "baseline_tiny", "data.sources", "a", "dg.data.validation", "b", "data.targets", []]
VALIDATED_RUN += ["train.max_epoch", 3, "dg.train.keep_checkpoints", 9]


@pytest.fixture
def script_scores(monkeypatch):
    """Returns a function that sets the mean mAP of the next validations. The mean rank-1 is 1 minus that."""
    evaluate_targets, queue = validation.evaluate_targets, []

    def evaluate_scripted(*args, **options):
        evaluation, score = evaluate_targets(*args, **options), queue.pop(0)
        evaluation.results["mean"].update(mAP=score, rank1=1 - score)
        return evaluation

    monkeypatch.setattr(validation, "evaluate_targets", evaluate_scripted)
    return lambda *scores: queue.extend(scores)


def read_checkpoint(directory, epoch):
    return torch.load(f"{directory}/checkpoint-{epoch:04d}.pth")


def select_sites(sources, validation_sets, targets, **options):
    overrides = ["data.sources", sources, "dg.data.validation", validation_sets, "data.targets", targets]
    return select_data(load_config(None, overrides), **options)


def write_sites(*names, first_identity=0):
    for name in names:
        files = [f"{first_identity + index:04d}_c{camera}_0.png" for index in range(1, 5) for camera in (1, 2)]
        write_images(Path(name), files)


def test_saved_model_has_the_best_validation_scores_whatever_the_targets(train, cli):
    results = train("out", *VALIDATED_RUN, "data.targets", "c", "test.eval_freq", 1)
    selected = read_results("out")["validation"]
    best = max(reversed(selected["history"]), key=lambda entry: entry["mAP"])
    assert [entry["epoch"] for entry in selected["history"]] == [1, 2, 3] and list(results["targets"]) == ["c"]
    assert (selected["epoch"], selected["mean"]["mAP"]) == (best["epoch"], best["mAP"])
    assert "b (validation query)" in Path("out/train.log").read_text()

    output = cli("train", "--eval-only", "data.save_dir", "out", "data.targets", "b", "dg.device", "cpu")
    assert all(read_results("out/eval-1")[key] == selected[key] for key in ("targets", "mean"))
    assert "b: it is in dg.data.validation" in output

    assert train("untested", *VALIDATED_RUN)["validation"] == selected
    train("unvalidated", *VALIDATED_RUN, "dg.data.validation", [])
    assert are_weights_equal(*(read_checkpoint(name, 3)["state_dict"] for name in ("out", "unvalidated")))


@pytest.mark.parametrize(
    ("overrides", "scores", "expected_epoch"),
    [
        ([], (0.5, 0.5, 0.4), 2),
        (["dg.train.validation_metric", "rank1"], (0.1, 0.5, 0.4), 1),
        (["dg.train.validation_freq", 2], (0.1, 0.2), 3),
        ([*ADIN_OVERRIDES, "train.max_epoch", 1, "dg.adin.max_recovery_epochs", 1], (0.1, 0.3, 0.2), 2),
    ],
)
def test_best_epoch_becomes_the_model(train, script_scores, overrides, scores, expected_epoch):
    script_scores(*scores)
    results = train("out", *VALIDATED_RUN, *overrides)
    assert results["validation"]["epoch"] == expected_epoch and "adin_kept_round" not in results
    assert are_weights_equal(load_state_dict(Path("out")), read_checkpoint("out", expected_epoch)["state_dict"])


def test_averaged_best_epoch_survives_resuming_and_extending(train, script_scores):
    overrides = [*VALIDATED_RUN, "dg.train.average_decay", 0.9]
    script_scores(0.9, 0.1, 0.2, 0.2, 0.3)
    expected = train("out", *overrides)["validation"]
    first_checkpoint = read_checkpoint("out", 1)
    expected_weights = first_checkpoint["state_dict"] | first_checkpoint["average"][0]
    assert train("resumed", *overrides, "model.resume", "out/checkpoint-0002.pth")["validation"] == expected
    assert train("out", *overrides, "train.max_epoch", 4, resume=True)["validation"]["epoch"] == 1
    assert all(are_weights_equal(load_state_dict(Path(name)), expected_weights) for name in ("out", "resumed"))


def test_run_without_epochs_is_validated(train):
    assert train("out", *VALIDATED_RUN, "train.max_epoch", 0)["validation"]["epoch"] == 0


def test_resuming_rejects_other_validation_images_or_scoring(train, tmp_path):
    overrides = [*VALIDATED_RUN, "dg.data.validation", write_site(tmp_path / "site", 0), "train.max_epoch", 1]
    train("out", *overrides)
    with pytest.raises(UserError, match=r"dg\.test\.flip was False"):
        train("out", *overrides, "train.max_epoch", 2, "dg.test.flip", True, resume=True)
    (tmp_path / "site/0001_c1_0.png").unlink()
    for max_epoch in (1, 2):
        with pytest.raises(UserError, match="inputs changed"):
            train("out", *overrides, "train.max_epoch", max_epoch, resume=True)


@pytest.mark.parametrize("name", ["north", "./east"])
def test_source_or_target_cannot_be_the_validation_set(name):
    write_sites("north", "east")
    with pytest.raises(UserError, match="must be separate"):
        select_sites("north", name, "east")


def test_copies_are_removed_from_the_source_and_from_the_validation_set():
    write_sites("north", "south", "east", "west")
    shutil.copy("south/0001_c1_0.png", "north/0002_c1_1.png")
    shutil.copy("east/0001_c1_0.png", "south/0003_c1_1.png")
    shutil.copy("west/0001_c1_0.png", "south/0004_c1_1.png")
    selection = select_sites("north", "south", "east", trained_on=select_sites("west", [], []).trained_on)
    assert get_identities(selection.sources["north"].train) == {"0001", "0003", "0004"}
    assert get_identities(*selection.validation["south"].splits[0]) == {"0001", "0002"}
    assert len(get_identities(*selection.targets["east"].splits[0])) == 4
    assert select_sites("north", "south", "east", trained_on=selection.trained_on).fingerprint == selection.fingerprint


@pytest.mark.parametrize(
    ("first_identity", "message"), [(3, "training and its validation"), (7, "validation and its test")]
)
def test_splits_of_one_data_set_must_not_share_identities_with_validation(first_identity, message):
    for name, first in (("site/train", 0), ("site/val", first_identity), ("site/test", 10)):
        write_sites(name, first_identity=first)
    with pytest.raises(UserError, match=message):
        select_sites("site/train", "site/val", "site/test")


def test_validation_is_rejected_under_torchreid_data_manager(root):
    torchreid = dg_plugins.host.torchreid
    manager = torchreid.data.ImageDataManager(str(root), "a", "b", height=32, width=16, workers=0)
    model, cfg = torchreid.models.build_model("baseline_tiny", 2), load_config(None, ["dg.data.validation", "c"])
    with pytest.raises(UserError, match=r"dg\.data\.validation has no effect"):
        dg_plugins.build_engine("auto", manager, model, None, cfg=cfg)
