import pytest
import torch
from helpers import ADIN_OVERRIDES, write_site
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from dg_plugins import ADINEngine, BaselineEngine, UserError, build_model, load_config
from dg_plugins import train as train_from
from dg_plugins.data import DataManager, select_data
from dg_plugins.methods.adin.phases import Thresholds, choose_phase, compute_thresholds


@pytest.mark.parametrize(
    ("identity", "nuisance", "phase"),
    [
        (0.88, 0.9, "recover"),
        (0.88, 0.1, "recover"),
        (0.89, 0.51, "suppress"),
        (0.89, 0.5, "identity"),
        (1, 0, "identity"),
    ],
)
def test_choose_phase(identity, nuisance, phase):
    assert choose_phase(identity, nuisance, Thresholds(0.9, 0.89, 0.5)) == phase


def test_identity_target_and_nuisance_threshold_are_monotonic():
    rounds = [{"val_identity": a, "val_nuisance": b} for a, b in [(0.9, 0.6), (0.8, 0.55), (0.95, 0.4), (0.7, 0.9)]]
    actual = [compute_thresholds(rounds[:count], 0.01, 0.1) for count in range(1, 5)]
    torch.testing.assert_close(actual, [(0.9, 0.89, 0.5)] * 2 + [(0.95, 0.94, 0.4)] * 2)


@pytest.mark.parametrize("control", [False, True])
def test_demo_reduces_camera_accuracy_only_with_the_adversarial_loss(control):
    results = train_from(load_config("DG/demo_adin", ["dg.adin.weight", 0] * control))
    rounds = results["adin_rounds"]
    saved_round = rounds[results["adin_kept_round"]]
    assert (rounds[0]["val_nuisance"] - saved_round["val_nuisance"] >= 0.1) != control
    assert rounds[0]["val_identity"] - saved_round["val_identity"] <= 0.01
    events = EventAccumulator("log/demo_adin").Reload().Scalars("ADIN/val_nuisance")
    assert [event.value for event in events] == pytest.approx([entry["val_nuisance"] for entry in rounds])


def test_recovery_is_bounded_and_refitting_clears_head_optimizer_state(train, monkeypatch):
    epochs, train_epoch = [], BaselineEngine.train_epoch

    def record_epoch(engine, *args, **options):
        epochs.append((engine.phase, engine.model.classifier[0].weight in engine._optims["model"].state))
        return train_epoch(engine, *args, **options)

    monkeypatch.setattr(BaselineEngine, "train_epoch", record_epoch)
    monkeypatch.setattr("dg_plugins.methods.adin.engine.choose_phase", lambda *_: "recover")
    monkeypatch.setattr(ADINEngine, "_validate_identity", lambda _: 0)
    train("out", *ADIN_OVERRIDES, "dg.adin.max_recovery_epochs", 2)
    assert epochs == [("pretrain", False), ("pretrain", True)] + [("recover", False), ("recover", True)] * 2


@pytest.mark.parametrize(("nuisance", "classes"), [("camera", 4), ("domain", 2), ("time", 4), ("[camera, time]", 8)])
def test_nuisance_classes_frequencies_and_validation_images(root, make_overrides, nuisance, classes):
    cfg = load_config(
        "DG/demo",
        make_overrides("out", "dg.adin.nuisance", nuisance, "dg.data.name_patterns", "{identity}_c{camera}_{time}"),
    )
    manager = DataManager(cfg, select_data(cfg), torch.device("cpu"))
    engine = ADINEngine(cfg, manager, build_model(cfg, 16, 2))
    table = manager.table
    assert sorted(table.labels["pid"][engine._is_validation].tolist()) == list(range(16)) and table.train_count == 58
    training_labels = table.labels["nuisance"][:58].tolist()
    assert table.compute_frequencies("nuisance").tolist() == pytest.approx(
        [training_labels.count(label) / 58 for label in range(classes)]
    )


@pytest.mark.parametrize("nuisance", ["camera", "domain"])
def test_single_nuisance_class_is_rejected(train, tmp_path, nuisance):
    site = write_site(tmp_path / "site", 0, identity_count=20, cameras=1)
    with pytest.raises(UserError, match="single"):
        train(
            "out", *ADIN_OVERRIDES, "model.name", "baseline_tiny", "data.sources", [site], "dg.adin.nuisance", nuisance
        )
    assert not (tmp_path / "out/train.log").exists()


def test_missing_times_are_rejected_beside_cameras(train):
    with pytest.raises(UserError, match="32 images of a have no time label"):
        train("out", *ADIN_OVERRIDES, "dg.adin.nuisance", "[camera, time]")


def test_one_camera_source_beside_another_is_one_class(cli, make_overrides, tmp_path):
    overrides = make_overrides(
        "out", *ADIN_OVERRIDES, "data.sources", f"[a, {write_site(tmp_path / 'site', 0, cameras=1)}]"
    )
    output = cli("train", "--config-file", "DG/demo", "--dry-run", *overrides)
    assert "3 nuisance classes, with image counts: a/1 (16), a/2 (16), site/single camera (16)" in output
