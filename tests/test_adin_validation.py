import itertools
import random
from pathlib import Path

import pytest
import torch
from helpers import ADIN_OVERRIDES, are_weights_equal, load_state_dict

import dg_plugins
from dg_plugins import ADINEngine, BaselineEngine, Record, Split, load_config
from dg_plugins.data import DataManager, Selection
from dg_plugins.data.records import compute_stable_hash, get_cameras, group_by_identity

BASELINE = [*ADIN_OVERRIDES, "model.name", "baseline_tiny", "data.targets", "[]", "train.max_epoch", 1]


def make_records(cameras_by_identity):
    return [
        Record(f"{identity}_{index}.png", str(identity), str(camera))
        for identity, cameras in enumerate(cameras_by_identity)
        for index, camera in enumerate(cameras)
    ]


def build_engine(records, val=(), engine_class=ADINEngine, version=2):
    cfg = load_config(None, ["model.name", "baseline_tiny", "train.batch_size", 4])
    selection = Selection({"site": Split(records, val=val)}, targets={}, trained_on=[], fingerprint=0, notes=[])
    manager = DataManager(cfg, selection, torch.device("cpu"), {"data": 0, "training_set_version": version})
    return engine_class(cfg, manager, dg_plugins.build_model(cfg, manager.num_train_pids))


def get_validation_paths(engine):
    return set(itertools.compress(engine.data.table.paths, engine._is_validation))


def get_training_paths(engine):
    return [item[0] for item in engine.train_loader.dataset.train]


@pytest.mark.parametrize("seed", range(5))
def test_holdout_is_capped_and_preserves_cross_camera_pairs(seed):
    rng = random.Random(seed)
    records = make_records(rng.choices(range(3), k=rng.randint(1, 5)) for _ in range(300))
    engine = build_engine(records)
    held_out = {record.path for record in records} - set(get_training_paths(engine))
    assert len(held_out) == len(records) // 10 and get_validation_paths(engine) == held_out
    remaining = group_by_identity(engine.data.table.get_training_records()["site"])
    for identity, group in group_by_identity(records).items():
        assert remaining[identity] == [record for record in group if record.path not in held_out]
        assert len(remaining[identity]) >= min(2, len(group))
        assert len(get_cameras(remaining[identity])) >= min(2, len(get_cameras(group)))


def test_two_images_per_identity_are_all_trained_on():
    records = make_records([(1, 2)] * 100)
    engine = build_engine(records)
    assert get_training_paths(engine) == [record.path for record in records]
    assert engine.data.table.labels["pid"][engine._is_validation].tolist() == list(range(100))
    assert engine.data.table.labels["nuisance"][engine._is_validation].bincount().min() > 35
    _, counts, classes = engine.format_summary()
    assert "trains on 200 images and holds out 0" in counts and "100 training images" in counts
    assert classes.startswith("2 nuisance classes") and classes.count("(100)") == 2


@pytest.mark.parametrize("combineall", [False, True])
def test_validation_list_is_held_out_and_trained_on_only_with_combineall(combineall):
    records = make_records([(1, 2, 1)] * 4)
    val = records[2::3]
    train = [record for record in records if combineall or record not in val]
    engine = build_engine(train, val)
    assert len(get_training_paths(engine)) == 8 and get_validation_paths(engine) == {record.path for record in val}
    assert len(get_training_paths(build_engine(train, val, BaselineEngine))) == (12 if combineall else 8)
    assert len(get_training_paths(build_engine(train, val, BaselineEngine, version=1))) == 12


def test_format_1_checkpoint_resumes_with_its_holdout(train, monkeypatch):
    records = make_records([(1, 2)] * 60)
    engine = build_engine(records, version=1)
    expected = [f"{identity}_{compute_stable_hash(identity) % 2}.png" for identity in range(60)]
    assert engine.data.table.paths[60:] == expected and get_validation_paths(engine) == set(expected)
    with monkeypatch.context() as patch:
        patch.setattr("dg_plugins.data.manager.LATEST_VERSION", 1)
        train("legacy", *BASELINE)
    checkpoint = torch.load("legacy/checkpoint-0002.pth")
    del checkpoint["training_set_version"], checkpoint["record"]["adin_kept_round"]
    torch.save(checkpoint, "format1.pth")
    train("resumed", *BASELINE, "model.resume", "format1.pth")
    expected, actual = (torch.load(f"{name}/checkpoint-0003.pth") for name in ("legacy", "resumed"))
    assert are_weights_equal(expected["state_dict"], actual["state_dict"]) and actual["training_set_version"] == 1


@pytest.mark.parametrize("average_decay", [0, 0.5])
def test_round_below_the_identity_threshold_is_not_saved(train, monkeypatch, average_decay):
    train_epoch = BaselineEngine.train_epoch

    def corrupt_last_round(engine, *args, **options):
        losses = train_epoch(engine, *args, **options)
        if engine.epoch == 2:  # With averaging, only the averaged weights are corrupted.
            state = engine.hooks[0].averages if average_decay else engine.model.state_dict()
            state["head.0.norm.weight"].zero_()
        return losses

    monkeypatch.setattr(BaselineEngine, "train_epoch", corrupt_last_round)
    overrides = [*BASELINE, "dg.train.average_decay", average_decay, "dg.adin.identity_margin", 0.2]
    train("expected", *overrides, "dg.adin.rounds", 1)
    assert train("out", *overrides)["adin_kept_round"] == 1
    assert "ADIN keeps round 1 of 2" in Path("out/train.log").read_text()
    monkeypatch.setattr(ADINEngine, "train_epoch", None)
    assert train("resumed", *overrides, "model.resume", "out/checkpoint-0003.pth")["adin_kept_round"] == 1
    for name in ("out", "resumed"):
        assert are_weights_equal(load_state_dict(Path(name)), load_state_dict(Path("expected")))
