"""`train --eval-only`, and its agreement with `dg-reid evaluate`."""

import json
import shutil

import pytest
from run_helpers import read_results


@pytest.mark.parametrize(
    "options",
    [
        "dg.dccd.separate_bn True dg.test.do_test exact dg.test.flip True"
        " test.rerank True dg.test.camera_centring True",
        "model.name dualbranch_tiny dg.model.neck dccd dg.engine adin dg.adin.rounds 1"
        " dg.adin.nuisance [camera,domain]",
        "model.name squeezenet1_1 dg.model.neck_stage 2 data.height 48 data.width 48"
        " train.optim radam train.lr 0.001 train.fixbase_epoch 1",
        "dg.train.losses [triplet,alignment,uniformity] dg.train.strong_transforms random_light"
        " train.optim adamw train.lr 0.001",
        "dg.model.pooling gem dg.model.instance_norm 2 dg.train.average_decay 0.9"
        " dg.train.precision bfloat16 data.width 32",
    ],
)
def test_eval_only_reproduces_scores_from_model_file(train, cli, root, tmp_path, options):
    trained = train("out", *options.split())
    shutil.copy("out/model.pth", "copy.pth")
    shutil.copytree(root / "c", "other/c")
    cli(
        "train",
        "--eval-only",
        "model.load_weights",
        "copy.pth",
        "data.root",
        "other",
        "data.save_dir",
        "again",
        "dg.device",
        "cpu",
    )
    again = read_results(tmp_path / "again")
    assert again["targets"] == trained["targets"] and again.get("camera_centred") == trained.get("camera_centred")
    rerank_flag = ["--rerank"] * trained["config"]["test.rerank"]
    scores = json.loads(cli("evaluate", "copy.pth", "c", "--root", "other", "--device", "cpu", "--json", *rerank_flag))
    for key in ("targets", "mean", "without_reranking", "camera_centred"):
        assert scores.get(key) == trained.get(key)


def test_eval_only_rejects_mismatched_weights_and_keeps_training_results(finished_run, cli, make_overrides, tmp_path):
    shutil.copytree(finished_run, "out")
    command = "train", "--config-file", "DG/demo", "--eval-only"
    assert "no weights file typo.pth" in cli(
        *command, *make_overrides("out", "model.load_weights", "typo.pth"), status=2
    )
    assert "holds dccdn_tiny_layer1" in cli(*command, *make_overrides("out", "model.name", "baseline_tiny"), status=2)
    assert "do not fit" in cli(*command, *make_overrides("out", "dg.model.bn_neck", False), status=2)
    assert "trained on it" in cli(*command, *make_overrides("out", "data.targets", "a"), status=2)
    cli(*command, *make_overrides("out", "dg.test.do_test", "none"))
    assert read_results(tmp_path / "out") == read_results(finished_run)
    assert read_results(max((tmp_path / "out").glob("eval-*")))["mean"] != read_results(finished_run)["mean"]


def test_eval_only_uses_same_test_identities_of_unsplit_source(train, cli, root, tmp_path):
    trained = train("out", "data.sources", "[a, c]")
    cli("train", "--eval-only", "model.load_weights", "out/model.pth", "data.save_dir", "again", "dg.device", "cpu")
    assert read_results(tmp_path / "again")["mean"] == pytest.approx(trained["mean"])
    scores = json.loads(cli("evaluate", "out/model.pth", root / "c", "--json"))
    assert scores["mean"] == pytest.approx(trained["mean"])
