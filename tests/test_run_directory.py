"""What a run writes, and what it must not: dry runs, failed checks and other programs' files."""

import shutil
from pathlib import Path

import pytest
import timm
from helpers import ADIN_OVERRIDES
from run_helpers import read_files, read_results

from dg_plugins import UserError
from dg_plugins.engine import engine

TRAIN = "train", "--config-file", "DG/demo"
OUTPUT_NAMES = ["config.yaml", "results.json", "samples.npz", "test.log", "train.log", "eval.log", "model.pth"]


@pytest.mark.parametrize("command", ["train", "train --dry-run", "train --eval-only", "sweep"])
@pytest.mark.parametrize(
    "overrides", ["data.targets viper", "data.targets absent.csv", "model.load_weights absent.pth", "train.lr -1"]
)
def test_failed_check_creates_no_directory(cli, make_overrides, finished_run, tmp_path, command, overrides):
    arguments = make_overrides("log/out", "model.load_weights", finished_run / "model.pth", *overrides.split())
    cli(*command.split(), "--config-file", "DG/demo", *arguments, status=2)
    assert not read_files(tmp_path)


@pytest.mark.parametrize("flags", [[], ["--dry-run"]])
@pytest.mark.parametrize("overrides", ["train.batch_size 100", "data.sources a", "dg.model.neck_stage 4"])
def test_failed_engine_check_creates_no_directory(cli, make_overrides, tmp_path, flags, overrides):
    cli(*TRAIN, *flags, *make_overrides("log/out", *overrides.split()), status=2)
    assert not read_files(tmp_path)


def test_dry_run_prints_plan_and_downloads_nothing(cli, make_overrides, tmp_path, monkeypatch):
    create_model, pretrained_flags = timm.create_model, []

    def record_create_model(*args, pretrained=False, **options):
        pretrained_flags.append(pretrained)
        return create_model(*args, **options)

    monkeypatch.setattr(timm, "create_model", record_create_model)
    output = cli(*TRAIN, "--dry-run", *make_overrides("out", "model.name", "dccdn_resnet18", "model.pretrained", True))
    assert "dccdn engine" in output and "c (gallery)" in output and "2 of 2 epochs to train, 4 steps" in output
    assert pretrained_flags and not any(pretrained_flags) and not read_files(tmp_path)
    assert "4 of 4 epochs" in cli(*TRAIN, "--dry-run", *make_overrides("out", *ADIN_OVERRIDES))


def test_dry_run_does_not_modify_existing_run(cli, make_overrides, finished_run, tmp_path):
    shutil.copytree(finished_run, "out", ignore=shutil.ignore_patterns(".lock"))
    expected_files, command = read_files(tmp_path), (*TRAIN, "--dry-run", *make_overrides("out", "train.max_epoch", 4))
    assert "already contains a run" in cli(*command, status=2)
    assert "is finished" in cli(*command, "--resume")
    assert "2 of 6 epochs to train" in cli(*command, "train.max_epoch", 6, "--resume")
    assert "out/eval-1/results.json" in cli(*command, "--eval-only")
    assert read_files(tmp_path) == expected_files


def test_dry_run_rejects_unpublished_pretrained_weights(cli, root):
    overrides = "data.root", root, "data.sources", "a", "data.targets", "c", "model.name", "mudeep"
    assert "model.pretrained False" in cli("train", "--dry-run", *overrides, status=2)


def test_dry_run_rejects_unwritable_output_directory(cli, make_overrides):
    Path("file").touch()
    assert "not a writable directory" in cli(*TRAIN, "--dry-run", *make_overrides("file/out"), status=2)


@pytest.mark.parametrize("flags", [[], ["--resume"]])
@pytest.mark.parametrize("name", [*OUTPUT_NAMES, "checkpoint-0001.pth"])
def test_train_does_not_overwrite_foreign_file(cli, make_overrides, tmp_path, name, flags):
    Path(name).write_text('{"owner": "user"}')
    cli(*TRAIN, *flags, *make_overrides("."), status=2)
    assert read_files(tmp_path) == {tmp_path / name: b'{"owner": "user"}'}


@pytest.mark.parametrize("name", OUTPUT_NAMES)
def test_eval_only_writes_beside_foreign_file(cli, finished_run, name):
    Path(name).write_text("# user text\n")
    cli("train", "--eval-only", "model.load_weights", finished_run / "model.pth", "data.save_dir", ".")
    assert Path(name).read_text() == "# user text\n" and read_results("eval-1")["targets"]["c"]["queries"] == 96


def test_eval_only_replaces_its_own_output(cli, finished_run):
    command = "train", "--eval-only", "model.load_weights", finished_run / "model.pth", "data.save_dir", "out"
    cli(*command)
    cli(*command, "dg.test.do_test", "none")
    assert read_results("out")["config"]["dg.test.do_test"] == "none"
    assert "do_test: none" in Path("out/config.yaml").read_text()


def test_users_config_in_output_directory_is_used_and_preserved(cli, make_overrides):
    overrides = make_overrides(".", "train.max_epoch", 1)
    settings = dict(zip(overrides[::2], overrides[1::2]))
    text = "_BASE_: DG/demo  # My run.\n" + "".join(f"{key}: {value}\n" for key, value in settings.items())
    Path("config.yaml").write_text(text)
    cli("train", "--config-file", "config.yaml")
    cli("train", "--config-file", "config.yaml", "--resume", "train.max_epoch", 2)
    assert Path("config.yaml").read_text() == text and len(read_results(".")["history"]) == 2


def test_run_that_finishes_during_the_checks_is_not_overwritten(train, finished_run, monkeypatch):
    select_data = engine.select_data

    def select_data_during_other_run(*args, **options):
        shutil.copytree(finished_run, "out")
        return select_data(*args, **options)

    monkeypatch.setattr(engine, "select_data", select_data_during_other_run)
    with pytest.raises(UserError, match="Another run"):
        train("out")
    assert read_results("out") == read_results(finished_run)
