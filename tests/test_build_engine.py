"""The engines with torchreid's own data manager, model, optimizer and scheduler."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPO
from torch import nn

import dg_plugins
from dg_plugins import UserError, build_engine, load_config
from dg_plugins.data import DataManager, select_data
from dg_plugins.host import torchreid

FLOAT32 = ["dg.train.precision", "float32"]


@pytest.fixture
def build_objects(root):
    """Return a function that builds torchreid's objects: the data manager, model, optimizer and scheduler."""

    def build_host_objects(model_name, sources=("a", "b"), loss="softmax", wrap=False, size=(32, 16), **options):
        manager = torchreid.data.ImageDataManager(
            str(root), list(sources), "c", *size, workers=0, batch_size_train=16, use_gpu=False, **options
        )
        model = torchreid.models.build_model(model_name, manager.num_train_pids, loss, pretrained=False)
        model = nn.DataParallel(model) if wrap else model
        optimizer = torchreid.optim.build_optimizer(model, "sgd", lr=0.02)
        return manager, model, optimizer, torchreid.optim.build_lr_scheduler(optimizer, stepsize=1, gamma=0.5)

    return build_host_objects


def read_printed_rank1(capsys):
    return float(re.findall(r"Rank-1 +: ([\d.]+)%", capsys.readouterr().out)[-1])


@pytest.mark.parametrize(("model_name", "loss"), [("osnet_x0_25", "softmax"), ("baseline_tiny", "triplet")])
def test_baseline_step_equals_that_of_torchreids_engine(build_objects, model_name, loss):
    states = []
    for is_host in (True, False):
        torch.manual_seed(0)
        manager, model, optimizer, scheduler = build_objects(model_name, ["a"], loss, size=(64, 32))
        manager.train_loader = torch.utils.data.DataLoader(manager.train_loader.dataset, 32)
        if is_host:
            engine_class = getattr(torchreid.engine, f"Image{loss.title()}Engine")
            engine = engine_class(manager, model, optimizer, scheduler=scheduler, use_gpu=False)
        else:
            engine = build_engine(
                "baseline", manager, model, optimizer, scheduler, load_config(None, FLOAT32), weight_x=1
            )
        initial = model.classifier.state_dict()[next(iter(model.classifier.state_dict()))].clone()
        torch.manual_seed(1)
        engine.run(save_dir=f"log{is_host}", max_epoch=1)
        states.append(next(model.classifier.parameters()).detach() - initial)
    assert states[0].abs().max() > 1e-4
    torch.testing.assert_close(*states, atol=1e-5, rtol=1e-3)


def test_discriminator_follows_the_schedule_with_its_own_multiplier(build_objects):
    manager, model, optimizer, scheduler = build_objects("dccdn_tiny_layer1")
    cfg = load_config(None, ["dg.adversary.lr_mult", 0.1])
    engine = build_engine("dccdn", manager, model, optimizer, scheduler, cfg)
    engine.run(save_dir="log", max_epoch=2)
    assert engine.parts["discriminator"].optimizer.param_groups[0]["lr"] == pytest.approx(0.02 * 0.5 * 0.1)
    assert optimizer.param_groups[0]["lr"] == 0.005


@pytest.mark.parametrize(("sources", "domain_count"), [(["a"], 2), (["a", "b"], 2)])
def test_dccdn_fills_its_bank_and_its_checkpoint_loads_everywhere(build_objects, root, capsys, sources, domain_count):
    manager, model, optimizer, scheduler = build_objects("dccdn_tiny_layer1", sources)
    cfg = load_config(None, ["dg.test.do_test", "exact", "dg.dccd.eps", 0.1, "dg.train.average_decay", 0.5])
    engine = build_engine("dccdn", manager, model, optimizer, scheduler, cfg)
    engine.run(save_dir="log", max_epoch=2, eval_freq=1, dist_metric="cosine", ranks=[1, 3])
    assert model.neck.seen.tolist() == [True] * domain_count and model.neck.eps == 0.1
    assert list(engine.record["history"][0]["losses"]) == ["identity", "restyled", "discriminator", "adversarial"]
    assert (
        optimizer.param_groups[0]["lr"] == 0.005
        and engine.parts["discriminator"].optimizer.param_groups[0]["lr"] == 0.01
    )
    assert sorted(path.name for path in Path("log/model").iterdir()) == ["model.pth.tar-1", "model.pth.tar-2"]
    rank1 = read_printed_rank1(capsys)

    paths = sorted(map(str, (root / "c").iterdir()))
    embeddings = dg_plugins.load("log/model/model.pth.tar-2")(paths)
    extractor = torchreid.utils.FeatureExtractor(
        "dccdn_tiny_layer1", "log/model/model.pth.tar-2", (32, 16), device="cpu"
    )
    np.testing.assert_allclose(extractor(paths), embeddings, atol=1e-3)
    identities, cameras = zip(*(Path(path).name.split("_")[:2] for path in paths))
    scores = dg_plugins.evaluate(embeddings, embeddings, identities, identities, cameras, cameras)
    assert 100 * scores.cmc[0] == pytest.approx(rank1, abs=0.06)
    assert 100 * engine.test(dist_metric="cosine") == pytest.approx(rank1, abs=0.06)


def test_run_honors_fixbase_rerank_and_test_only(build_objects, capsys):
    manager, model, optimizer, scheduler = build_objects("dccdn_tiny_layer1")
    engine = build_engine("auto", manager, model, optimizer, scheduler)
    stem, classifier = next(model.parameters()), next(model.classifier.parameters())
    initial_stem, initial_classifier = stem.clone(), classifier.clone()
    engine.run(max_epoch=1, fixbase_epoch=1, open_layers=["classifier"], rerank=True)
    assert torch.equal(stem, initial_stem) and not torch.equal(classifier, initial_classifier)
    assert "re-ranking" in capsys.readouterr().out
    trained_classifier = classifier.clone()
    engine.run(save_dir="test", max_epoch=5, test_only=True, visrank=True, visrank_topk=1)
    assert torch.equal(classifier, trained_classifier) and any(Path("test/visrank_c").iterdir())


@pytest.mark.parametrize("model_name", ["baseline_tiny", "osnet_x0_25"])
def test_adin_rounds_follow_max_epoch_and_exclude_held_out_images(build_objects, monkeypatch, model_name):
    manager, model, optimizer, scheduler = build_objects(model_name, size=(64, 32))
    cfg = load_config(None, ["dg.engine", "adin", "dg.adin.rounds", 1, "dg.adin.head_epochs", 1])
    engine = build_engine("adin", manager, model, optimizer, scheduler, cfg)
    trained_paths, compute_losses = set(), engine.losses
    monkeypatch.setattr(
        engine, "losses", lambda batch: (trained_paths.update(batch["impath"]), compute_losses(batch))[1]
    )
    engine.run(max_epoch=1)
    assert [entry["phase"] for entry in engine.record["adin_rounds"]] == ["pretrain", "suppress"]
    assert "cane" in engine.record["history"][1]["losses"] and optimizer.param_groups[0]["lr"] == pytest.approx(0.002)
    assert trained_paths == set(engine.data.table.paths[:58]) and len(engine.data.table.paths) == 64
    assert Path("log/model/model.pth.tar-2").is_file()


@pytest.mark.parametrize("wrap", [False, True])
def test_torchreids_resume_restores_the_bank_and_the_discriminator(build_objects, wrap):
    first = build_engine("dccdn", *build_objects("dccdn_tiny_layer1", wrap=wrap))
    first.run(max_epoch=1)
    manager, model, optimizer, scheduler = build_objects("dccdn_tiny_layer1", wrap=wrap)
    start_epoch = torchreid.utils.resume_from_checkpoint("log/model/model.pth.tar-1", model, optimizer, scheduler)
    second = build_engine("dccdn", manager, model, optimizer, scheduler)
    second.run(max_epoch=1, start_epoch=start_epoch)
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict())
    torch.testing.assert_close(*(engine.parts["discriminator"].module.state_dict() for engine in (first, second)))
    second.run(max_epoch=2, start_epoch=start_epoch)
    assert not torch.equal(next(first.model.parameters()), next(second.model.parameters()))
    assert [entry["epoch"] for entry in second.record["history"]] == [1, 2]


def test_evaluation_keeps_a_bank_of_another_size(build_objects, train):
    train("out", "dg.data.cameras_as_domains", True, "dg.test.do_test", "exact")
    manager, model, optimizer, scheduler = build_objects("dccdn_tiny_layer1")
    torchreid.utils.load_pretrained_weights(model, "out/model.pth")
    build_engine("dccdn", manager, model, optimizer, scheduler).run(test_only=True)
    assert model.neck.seen.tolist() == [True] * 4


def test_rebuild_keeps_an_existing_optimizer_valid_or_invalidates_it_loudly(build_objects):
    def load_other_model(model, *overrides):
        cfg = load_config(None, ["model.name", "baseline_tiny", *overrides])
        model.load_state_dict(dg_plugins.build_model(cfg, model.num_classes).state_dict())

    manager, model, optimizer, _ = build_objects("baseline_tiny")
    load_other_model(model, "dg.model.pooling", "gem", "dg.model.bn_neck", False)
    assert set(model.parameters()) <= set(optimizer.param_groups[0]["params"])
    load_other_model(model)
    for action in (optimizer.step, lambda: build_engine("baseline", manager, model, optimizer)):
        with pytest.raises(UserError, match="rebuilt with additional layers"):
            action()


@pytest.mark.parametrize(
    ("name", "model_name", "overrides", "message"),
    [
        ("dccdn", "osnet_x0_25", [], "Prefix the model's name with 'dccdn_'"),
        ("baseline", "dccdn_tiny", [], r'build_engine\("dccdn"'),
        ("baseline", "baseline_tiny", ["dg.adin.rounds", 3], "has no effect without dg.engine adin"),
        ("baseline", "baseline_tiny", ["dg.train.steps_per_epoch", 3], "no effect on torchreid's data manager"),
        ("baseline", "osnet_x0_25", ["dg.model.pooling", "gem"], "no effect on torchreid's OSNet"),
        ("adn", "baseline_tiny", [], "'adin'"),
    ],
)
def test_invalid_combination_is_rejected(build_objects, name, model_name, overrides, message):
    with pytest.raises(UserError, match=message):
        build_engine(name, *build_objects(model_name), cfg=load_config(None, overrides))


def test_optimizer_of_another_model_is_rejected(build_objects):
    manager, model, _, _ = build_objects("baseline_tiny")
    with pytest.raises(UserError, match="none of the model's parameters"):
        build_engine("baseline", manager, model, build_objects("baseline_tiny")[2])


def test_engines_without_domain_labels_refuse_to_train_dccdn(build_objects, cli, make_overrides):
    manager, model, optimizer, scheduler = build_objects("dccdn_tiny_layer1")
    with pytest.raises(UserError, match="build_engine"):
        torchreid.engine.ImageSoftmaxEngine(manager, model, optimizer, scheduler, use_gpu=False).run(max_epoch=1)
    command = "train", "--plugin", REPO / "examples/engine.py", "--config-file", "DG/demo"
    assert "build_engine" in cli(*command, *make_overrides("out", "dg.engine", "centred"), status=2)
    assert not list(Path("out").glob("*.pth"))


@pytest.mark.parametrize("engine_name", ["ImageSoftmaxEngine", "ImageTripletEngine"])
def test_host_command_substitutes_the_engine(cli, root, engine_name):
    Path("script.py").write_text(f"""
import torchreid
manager = torchreid.data.ImageDataManager({str(root)!r}, ["a", "b"], "c", 32, 16, workers=0, batch_size_train=16)
model = torchreid.models.build_model("dccdn_tiny_layer1", manager.num_train_pids)
engine = torchreid.engine.{engine_name}(manager, model, torchreid.optim.build_optimizer(model), use_gpu=False)
engine.run(max_epoch=1)
""")
    original_class = getattr(torchreid.engine, engine_name)
    assert "restyled" in cli("host", "script.py") and getattr(torchreid.engine, engine_name) is original_class
    assert torch.load("log/model/model.pth.tar-1")["state_dict"]["neck.seen"].tolist() == [True, True]


def test_own_data_manager_has_torchreids_test_loaders_and_batch_format(make_overrides):
    cfg = load_config("DG/demo", make_overrides("out"))
    manager = DataManager(cfg, select_data(cfg), torch.device("cpu"))
    assert [len(subset) for subset in manager.fetch_test_loaders("c")] == [96, 96]
    for batch in (next(iter(manager.train_loader)), next(iter(manager.test_loader["c"]["query"]))):
        assert batch["img"].shape[1:] == (3, 32, 16) and batch["img"].min() < 0
        assert len(batch["impath"]) == len(batch["pid"]) == len(batch["img"])
    engine = dg_plugins.DCCDNEngine(cfg, manager, dg_plugins.build_model(cfg, 16))
    engine.run(max_epoch=1)
    assert engine.model.neck.seen.tolist() == [True, True]


def test_torchreid_script_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["torchreid_script.py", "2"])
    runpy.run_path(str(REPO / "examples/torchreid_script.py"), run_name="__main__")
    assert read_printed_rank1(capsys) > 5  # Chance is 1%.
