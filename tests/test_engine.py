"""The training step, its schedules and its devices."""

import shutil
from types import SimpleNamespace

import pytest
import torch
from helpers import ADIN_OVERRIDES, are_weights_equal, load_state_dict
from torch.nn import functional as F

from dg_plugins import BaselineEngine, DCCDNEngine, UserError, load_config
from dg_plugins.data import DataManager, select_data
from dg_plugins.engine.hooks import WeightAveraging
from dg_plugins.engine.optim import build_lr_schedule
from dg_plugins.host import Engine, ImageDataManager
from dg_plugins.modeling import build_model


def test_equation_13_and_gradient_routing(make_overrides):
    cfg = load_config(
        "DG/demo",
        make_overrides(
            "out",
            "dg.adversary.loss",
            "reverse_gradient",
            "dg.adversary.ramp",
            False,
            "dg.adversary.weight",
            1,
            "dg.dccd.separate_bn",
            False,
            "dg.dccd.gamma",
            0.25,
        ),
    )
    data = DataManager(cfg, select_data(cfg), torch.device("cpu"))
    engine = DCCDNEngine(cfg, data, model := build_model(cfg, 16, 2))
    assert isinstance(engine, Engine) and isinstance(data, ImageDataManager)
    batch = {"img": torch.randn(8, 3, 32, 16), "pid": torch.arange(8), "dsetid": torch.arange(8) % 2}
    torch.manual_seed(1)
    losses = engine.losses(batch)

    model.neck.clear()
    torch.manual_seed(1)
    restyled, sampled_domains = model.neck.intervene(maps := model.backbone.stages[0](batch["img"]), batch["dsetid"])
    last_maps = torch.nn.Sequential(*model.backbone.stages[1:])(torch.cat([maps, restyled]))
    features = model.head[0].norm(last_maps.mean((2, 3)))
    discriminator = engine.parts["discriminator"].module
    plain, restyled_loss = (
        F.cross_entropy(half, batch["pid"], label_smoothing=0.1) for half in model.classifier[0](features).chunk(2)
    )
    domain = F.cross_entropy(discriminator([features[8:]])[0], sampled_domains)
    torch.testing.assert_close(
        losses, {"identity": plain, "restyled": restyled_loss / 4, "discriminator": domain, "adversarial": -domain / 4}
    )
    parameters = [next(model.parameters()), next(discriminator.parameters())]
    for term, expected in {"discriminator": [False, True], "adversarial": [True, False]}.items():
        assert [
            gradient is not None
            for gradient in torch.autograd.grad(losses[term], parameters, retain_graph=True, allow_unused=True)
        ] == expected


@pytest.mark.parametrize("method", [[], ADIN_OVERRIDES], ids=["dccdn", "adin"])
def test_targets_workers_and_evaluations_do_not_change_the_weights(train, tmp_path, monkeypatch, method):
    train("expected", *method)
    monkeypatch.setattr("dg_plugins.data.loader.count_cores", lambda: 16)
    train("actual", *method, "data.targets", "[]", "data.workers", 2, "test.eval_freq", 1)
    assert are_weights_equal(load_state_dict(tmp_path / "expected"), load_state_dict(tmp_path / "actual"))


@pytest.mark.parametrize("core_count", [2, 16])
def test_image_corrupted_during_training_is_named(train, root, tmp_path, monkeypatch, core_count):
    site, step = shutil.copytree(root / "a", tmp_path / "a"), BaselineEngine.forward_backward
    monkeypatch.setattr("dg_plugins.data.loader.count_cores", lambda: core_count)
    monkeypatch.setattr(
        BaselineEngine, "forward_backward", lambda *args: ((site / "0001_c1_0.png").write_bytes(b""), step(*args))[1]
    )
    with pytest.raises(UserError, match=r"^Cannot read the image .*0001_c1_0\.png"):
        train("out", "data.sources", [site, "b"], "data.workers", 1)


def test_lr_schedule_factors():
    steps = build_lr_schedule(
        load_config(None, ["train.lr_scheduler", "multi_step", "train.stepsize", [2, 4], "train.max_epoch", 5])
    )
    assert [steps(epoch + 0.5) for epoch in range(5)] == pytest.approx([1, 1, 0.1, 0.1, 0.01])
    cycle = build_lr_schedule(load_config(None, ["train.lr_scheduler", "one_cycle", "train.max_epoch", 20]))
    assert [cycle(epochs) for epochs in (0, 3, 11.5, 20)] == pytest.approx([0.04, 1, 0.5, 0])


def test_weight_average_matches_reference_loop():
    layer, expected = torch.nn.Linear(1, 1), 0.0
    average = WeightAveraging(SimpleNamespace(model=layer, cfg=load_config(None, ["dg.train.average_decay", 0.5])))
    average.before_epoch()
    for step in range(20):
        layer.bias.data.fill_(step**2)
        average.after_step()
        expected += (1 - min(0.5, step / (step + 9))) * (step**2 - expected)
    assert average.get_weight_overrides()["bias"].item() == pytest.approx(expected)
