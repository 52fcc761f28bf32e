"""Finished runs and sweeps after their inputs change, and runs that the first release wrote."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import REPO, are_weights_equal, load_state_dict
from run_helpers import read_files, read_results, read_sweep_runs, run_children_in_process

from dg_plugins import NECK_REGISTRY, BaselineEngine, UserError, load_config
from dg_plugins.experiments.plugin_sources import compute_plugin_digests

FORMAT1 = REPO / "tests/fixtures/format1"
FORMAT1_COMMAND = "train", "--resume", "--plugin", REPO / "examples/backbone.py", "--config-file", "original.yaml"


def rename_image(path):
    path.rename(path.with_name(path.name.replace("0001_", "0002_").replace("_0.", "_9.")))


def perturb_weights(path):
    content = torch.load(path)
    content["state_dict"]["classifier.0.weight"] += 1
    torch.save(content, path)


TRAINING_CHANGES = {
    "image": (lambda: shutil.copy("data/b/0001_c1_0.png", "data/a/0001_c1_0.png"), "training images"),
    "label": (lambda: rename_image(Path("data/a/0001_c1_0.png")), "training images"),
    "weights": (lambda: perturb_weights("initial.pth"), "content of model.load_weights"),
    "plugin": (lambda: Path("stale_plugin.py").write_text("import stale_helper\nVALUE = 2\n"), "plugins"),
    "plugin_import": (lambda: Path("stale_helper.py").write_text("VALUE = 2\n"), "plugins"),
}


@pytest.fixture
def arguments(root, finished_run, make_overrides):
    """The arguments of a one-step run on private copies of its data, initial weights and plugin."""
    shutil.copytree(root, "data")
    shutil.copy(finished_run / "model.pth", "initial.pth")
    Path("stale_plugin.py").write_text("import stale_helper\n")
    Path("stale_helper.py").write_text("VALUE = 1\n")
    overrides = "data.root data model.load_weights initial.pth train.max_epoch 1 dg.train.steps_per_epoch 1"
    yield "--plugin", "stale_plugin.py", "--config-file", "DG/demo", *make_overrides("out", *overrides.split())
    for name in ("stale_plugin", "stale_helper"):
        sys.modules.pop(name, None)


@pytest.fixture
def format1_run():
    shutil.copytree(FORMAT1 / "site", "site")
    shutil.copytree(FORMAT1, "run")
    shutil.copy(FORMAT1 / "config.yaml", "original.yaml")
    return Path("run")


@pytest.mark.parametrize("change", TRAINING_CHANGES)
def test_resume_rejects_finished_run_with_changed_training_input(cli, arguments, change):
    apply_change, message = TRAINING_CHANGES[change]
    cli("train", *arguments)
    expected_files = read_files("out")
    assert "is finished" in cli("train", "--resume", *arguments)
    apply_change()
    assert message in cli("train", "--resume", *arguments, status=2)
    assert read_files("out") == expected_files


def test_resume_accepts_moved_data_and_deleted_initial_weights(cli, arguments):
    cli("train", *arguments)
    Path("data").rename("moved")
    Path("initial.pth").unlink()
    expected_files = read_files("out")
    assert "is finished" in cli("train", "--resume", *arguments, "data.root", "moved")
    assert read_files("out") == expected_files


def test_unfinished_run_resumes_with_changed_plugin_but_not_changed_weights(cli, arguments):
    cli("train", *arguments)
    TRAINING_CHANGES["plugin"][0]()
    assert "the plugins or their source code" in cli("train", "--resume", *arguments, "train.max_epoch", 2)
    perturb_weights("initial.pth")
    assert "content of model.load_weights" in cli("train", "--resume", *arguments, "train.max_epoch", 3, status=2)


def test_resume_reevaluates_once_after_test_data_changes(cli, arguments, monkeypatch):
    cli("train", *arguments)
    original_files = read_files("out")
    Path("data/c/0001_c1_0.png").unlink()
    monkeypatch.setattr(BaselineEngine, "forward_backward", None)
    for _ in range(2):
        output = cli("train", "--resume", *arguments)
        assert " 95 " in output and " 96 " not in output
    assert [path.name for path in Path("out").glob("eval-*")] == ["eval-1"]
    assert read_results("out/eval-1")["targets"]["c"]["queries"] == 95
    assert original_files.items() <= read_files("out").items()


@pytest.mark.parametrize("change", ["label", "weights", "plugin_import"])
def test_sweep_retrains_in_new_directory_after_training_input_changes(cli, arguments, monkeypatch, change):
    mode_flags = run_children_in_process(monkeypatch)
    cli("sweep", *arguments)
    (original,) = read_sweep_runs("out")
    original_files = read_files(original["folder"])
    TRAINING_CHANGES[change][0]()
    assert cli("sweep", *arguments) == cli("sweep", *arguments)
    assert mode_flags == ["--resume", "--resume"]
    assert read_sweep_runs("out")[0]["folder"] == original["folder"] + "-2"
    assert read_files(original["folder"]) == original_files


def test_sweep_reevaluates_after_each_test_data_change(cli, arguments, monkeypatch):
    mode_flags = run_children_in_process(monkeypatch)
    cli("sweep", *arguments)
    for identity, query_count in (1, 95), (2, 94):
        Path(f"data/c/000{identity}_c1_0.png").unlink()
        assert cli("sweep", *arguments) == cli("sweep", *arguments)
        assert read_results(read_sweep_runs("out")[0]["folder"])["targets"]["c"]["queries"] == query_count
    assert mode_flags == ["--resume", "--eval-only", "--eval-only"]


def test_imported_component_is_fingerprinted_only_when_selected():
    NECK_REGISTRY.register("identity")(lambda *_: torch.nn.Identity())
    assert compute_plugin_digests(load_config("DG/demo"), []) == {}
    for overrides in (["model.name", "baseline_tiny_identity"], ["dg.model.neck", "identity"]):
        assert list(compute_plugin_digests(load_config("DG/demo", overrides), [])) == [__name__]


def test_results_without_fingerprints_are_reevaluated(finished_run, train):
    shutil.copytree(finished_run, "out")
    stored = read_results("out")
    del stored["fingerprints"]
    Path("out/results.json").write_text(json.dumps(stored | {"mean": {}}))
    actual = train("out", "train.max_epoch", 4, resume=True)
    assert (actual["mean"], actual["history"]) == (stored["mean"], stored["history"])


@pytest.mark.parametrize("has_checkpoint", [True, False])
def test_format1_run_is_finished_until_its_images_change(cli, format1_run, has_checkpoint):
    if not has_checkpoint:
        (format1_run / "checkpoint-0002.pth").unlink()
    expected_files = read_files(format1_run)
    assert "is finished" in cli(*FORMAT1_COMMAND)
    Path("site/0001_c1_0.png").unlink()
    assert "inputs changed" in cli(*FORMAT1_COMMAND, status=2)
    assert read_files(format1_run) == expected_files


def test_format1_checkpoint_keeps_its_discriminator_over_several_resumes(cli, format1_run):
    for epoch in (3, 4):
        cli(*FORMAT1_COMMAND, "train.max_epoch", epoch)
        checkpoint = torch.load(format1_run / f"checkpoint-000{epoch}.pth")
        assert checkpoint["config"]["dg.adversary.hidden_width"] == 512
        assert any(512 in tensor.shape for tensor in checkpoint["parts"]["discriminator"][0].values())
    assert len(read_results(format1_run)["history"]) == 4
    assert "is finished" in cli(*FORMAT1_COMMAND, "train.max_epoch", 4)
    assert "is finished" in cli(*FORMAT1_COMMAND[:-1], "run/config.yaml")
    assert "was 512 and is now 64" in cli(*FORMAT1_COMMAND, "dg.adversary.hidden_width", 64, status=2)


def test_fine_tuning_format1_weights_keeps_backbone_version_on_resume(cli, format1_run):
    command = *FORMAT1_COMMAND, "model.load_weights", format1_run / "model.pth", "data.save_dir", "tuned"
    cli(*command)
    assert "is finished" in cli(*command)
    cli(*command, "train.max_epoch", 3)
    settings = read_results("tuned")["config"]
    assert (settings["dg.model.backbone_version"], settings["dg.adversary.hidden_width"]) == (1, 0)


def test_explicit_legacy_value_is_not_inherited(train):
    overrides = ["train.max_epoch", 1, "dg.adversary.loss", "cane"]
    train("out", *overrides, "dg.adversary.hidden_width", 512)
    with pytest.raises(UserError, match="was 512 and is now 0"):
        train("out", *overrides, "dg.adversary.hidden_width", 0, resume=True)


def test_changed_settings_error_names_config_that_resumes(cli, finished_run, make_overrides):
    shutil.copytree(finished_run, "out", ignore=shutil.ignore_patterns("*0004.pth", "model.pth", "results.json"))
    overrides = make_overrides("out", "train.lr", 0.5)
    assert "--config-file out/config.yaml" in cli("train", "--resume", "--config-file", "DG/demo", *overrides, status=2)
    cli("train", "--resume", "--config-file", "out/config.yaml", "data.save_dir", "out")
    assert are_weights_equal(load_state_dict(Path("out")), load_state_dict(finished_run))
