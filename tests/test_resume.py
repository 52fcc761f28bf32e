"""Resuming after signals, a full disk and divergence."""

import errno
import os
import shutil
import signal
import subprocess
import time

import pytest
import torch
from helpers import ADIN_OVERRIDES, are_weights_equal, load_state_dict

from dg_plugins import BaselineEngine, DCCDNEngine, UserError
from dg_plugins.experiments.run_directory import RunDirectory


def interrupt_epoch(monkeypatch, epoch):
    step = BaselineEngine.forward_backward

    def interrupt_step(engine, batch):
        if (engine.epoch, engine.batch_idx) == (epoch, 1):
            raise KeyboardInterrupt
        return step(engine, batch)

    monkeypatch.setattr(BaselineEngine, "forward_backward", interrupt_step)


@pytest.mark.parametrize(
    "method", [["train.max_epoch", 6], [*ADIN_OVERRIDES, "dg.adin.rounds", 3]], ids=["dccdn", "adin"]
)
def test_resume_after_sigkill_gives_identical_weights(train, make_overrides, cli_command, tmp_path, method):
    command = [
        *cli_command,
        "train",
        "--config-file",
        "DG/demo",
        "--resume",
        *map(str, make_overrides("killed", *method)),
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while not any(path.name >= "checkpoint-0003" for path in (tmp_path / "killed").glob("checkpoint-*")):
            assert process.poll() is None
            time.sleep(0.005)
        process.send_signal(signal.SIGKILL)
    assert not (tmp_path / "killed/results.json").exists()
    resumed, expected = train("killed", *method, resume=True), train("reference", *method)
    assert are_weights_equal(load_state_dict(tmp_path / "killed"), load_state_dict(tmp_path / "reference"))
    assert resumed.get("adin_rounds") == expected.get("adin_rounds") and len(resumed["history"]) == len(
        expected["history"]
    )


@pytest.mark.parametrize("epoch", [0, 1, 2])
@pytest.mark.parametrize(
    "options",
    [
        "train.optim adamw train.lr 0.001 dg.train.average_decay 0.9"
        " sampler.train_sampler BalancedSampler dg.train.precision bfloat16 data.width 32",
        "train.optim amsgrad train.lr 0.001 train.fixbase_epoch 1 train.lr_scheduler cosine"
        " sampler.train_sampler RandomIdentitySampler data.transforms [random_patch,random_erase]",
    ],
)
def test_resume_after_sigint_gives_identical_weights(train, cli, make_overrides, tmp_path, monkeypatch, epoch, options):
    options = [*options.split(), "train.max_epoch", 3]
    with monkeypatch.context() as patch:
        interrupt_epoch(patch, epoch)
        assert "--resume" in cli(
            "train", "--config-file", "DG/demo", *make_overrides("interrupted", *options), status=130
        )
    train("interrupted", *options, resume=True)
    train("reference", *options)
    assert are_weights_equal(load_state_dict(tmp_path / "interrupted"), load_state_dict(tmp_path / "reference"))


def test_finished_run_is_neither_overwritten_nor_trained(finished_run, train, monkeypatch, tmp_path):
    shutil.copytree(finished_run, "out")
    monkeypatch.setattr(BaselineEngine, "forward_backward", None)
    with pytest.raises(UserError, match="already contains a run"):
        train("out")
    assert train("out", "train.max_epoch", 4, resume=True)["targets"]["c"]["queries"] == 96
    with pytest.raises(UserError, match=r"train\.lr was 0\.03 and is now 0\.5"):
        train("out", "train.max_epoch", 4, "train.lr", 0.5, resume=True)
    assert all(
        (tmp_path / "out" / name).read_bytes() == (finished_run / name).read_bytes()
        for name in ("model.pth", "results.json")
    )


def test_resume_reports_changed_settings_and_data(train, root, monkeypatch, capsys, tmp_path):
    options = "data.root", shutil.copytree(root, tmp_path / "data")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        interrupt_epoch(patch, 1)
        train("out", *options)
    with pytest.raises(UserError, match=r"train\.batch_size was 16 and is now 8"):
        train("out", *options, "train.batch_size", 8, resume=True)
    image = (tmp_path / "data/a/0001_c1_0.png").rename(tmp_path / "removed.png")
    with pytest.raises(UserError, match="training images"):
        train("out", *options, resume=True)
    image.rename(tmp_path / "data/a/0001_c1_0.png")
    assert len(train("out", *options, "train.max_epoch", 3, resume=True)["history"]) == 3
    assert "train.max_epoch was 2 and is now 3" in capsys.readouterr().out


def test_model_resume_continues_in_another_directory(finished_run, train, tmp_path):
    train("out", "train.max_epoch", 4, "model.resume", finished_run / "checkpoint-0003.pth")
    assert are_weights_equal(load_state_dict(tmp_path / "out"), load_state_dict(finished_run))


def test_full_disk_preserves_last_checkpoint(train, monkeypatch, tmp_path):
    def fail_fsync(_):
        if (tmp_path / "out/checkpoint-0001.pth").exists():
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(os, "fsync", fail_fsync)
        train("out", "dg.train.keep_checkpoints", 1)
    assert [path.name for path in (tmp_path / "out").glob("*checkpoint*")] == ["checkpoint-0001.pth"]
    assert len(train("out", resume=True)["history"]) == 2


def test_non_finite_loss_is_reported_and_preserves_last_checkpoint(train, monkeypatch, tmp_path):
    losses = DCCDNEngine.losses

    def compute_nan_losses(engine, batch):
        terms = losses(engine, batch)
        return (
            terms | {"restyled": terms["restyled"] * torch.nan} if (engine.epoch, engine.batch_idx) == (1, 1) else terms
        )

    monkeypatch.setattr(DCCDNEngine, "losses", compute_nan_losses)
    with pytest.raises(UserError, match="term restyled is not finite at step 2 of epoch 2"):
        train("out")
    assert [path.name for path in (tmp_path / "out").glob("*.pth")] == ["checkpoint-0001.pth"]


def test_locked_directory_is_rejected(train):
    with RunDirectory("out").acquire_lock(), pytest.raises(UserError, match="Another run"):
        train("out", resume=True)
