import re
from pathlib import Path

import pytest
from helpers import REPO

from dg_plugins import ENGINE_REGISTRY, ADINEngine, UserError, load_config
from dg_plugins.config import dump_config
from dg_plugins.engine.key_usage import check_unused_keys
from dg_plugins.plugins import load_plugins


def find_rejected_keys(*configs, **options):
    try:
        check_unused_keys(*configs, **options)
    except UserError as error:
        return re.findall(r"(\S+) has no effect", str(error))
    return []


@pytest.mark.parametrize(
    ("context", "setting", "remedy"),
    [
        ("", "dg.adin.weight 3", "dg.engine adin"),
        ("", "dg.adin.loss cane", "dg.engine adin"),
        ("dg.engine dccdn", "dg.adin.rounds 2", "dg.engine adin"),
        ("dg.engine adin", "dg.adin.time_bins 4", "dg.adin.nuisance time"),
        ("model.name baseline_tiny", "dg.adversary.loss cane", "dg.engine dccdn"),
        ("model.name baseline_tiny dg.engine adin", "dg.adversary.weight 2", "dg.model.neck dccd"),
        ("dg.adversary.loss none", "dg.adversary.weight 2", "dg.adversary.loss cane"),
        ("model.name baseline_tiny", "dg.dccd.gamma 1", "dg.engine dccdn"),
        ("model.name baseline_tiny dg.engine dccdn", "dg.dccd.eps 0.1", "model.name dccdn_tiny"),
        ("model.name baseline_tiny", "dg.test.do_test exact", "model.name dccdn_tiny"),
        ("model.name baseline_tiny", "dg.model.neck_stage 3", "dg.model.neck dccd"),
        ("", "dg.uniformity.weight 2", "dg.train.losses uniformity"),
        ("", "loss.triplet.margin 0.5", "dg.train.losses triplet"),
        ("dg.train.losses triplet", "loss.triplet.weight_x 2", "loss.name triplet"),
        ("", "adam.beta1 0.5", "train.optim adamw"),
        ("train.optim adam", "sgd.momentum 0.5", "train.optim rmsprop"),
        ("", "train.stepsize 5", "train.lr_scheduler multi_step"),
        ("", "train.base_lr_mult 0.5", "train.staged_lr True"),
        ("", "train.open_layers head", "train.fixbase_epoch 1"),
        ("", "sampler.num_cams 2", "sampler.train_sampler RandomDomainSampler"),
    ],
)
def test_override_is_rejected_until_its_consumer_is_enabled(context, setting, remedy):
    assert find_rejected_keys(load_config("DG/demo", f"{context} {setting}".split())) == setting.split()[:1]
    assert not find_rejected_keys(load_config("DG/demo", f"{context} {setting} {remedy}".split()))


@pytest.mark.parametrize(
    "overrides", ["", "dg.dccd.separate_bn False", "dg.adversary.loss none", "dg.model.neck_stage 2 train.optim adam"]
)
def test_inherited_and_disabled_keys_are_accepted(overrides):
    assert not find_rejected_keys(load_config("DG/demo", ["model.name", "baseline_tiny", *overrides.split()]))


def test_only_keys_without_effect_in_the_top_level_file_are_rejected():
    Path("own.yml").write_text("_BASE_: DG/demo\ndg.dccd.beta: 0.5\ndg.adin.weight: 3\n")
    Path("child.yml").write_text("_BASE_: own.yml\nmodel.name: baseline_tiny\n")
    assert find_rejected_keys(load_config("own.yml")) == ["dg.adin.weight"]
    assert find_rejected_keys(load_config("own.yml", ["model.name", "baseline_tiny"])) == ["dg.adin.weight"]
    assert not find_rejected_keys(load_config("own.yml", ["dg.engine", "adin"]))
    assert not find_rejected_keys(load_config("child.yml"))


def test_python_assignment_is_explicit_and_survives_cloning():
    cfg = load_config("DG/demo")
    cfg.model.name = "baseline_tiny"
    cfg.dg.adin.nuisance.append("time")
    assert find_rejected_keys(cfg.clone()) == ["dg.adin.nuisance"]


def test_saved_configs_and_resumed_settings_are_accepted():
    baseline = ["model.name", "baseline_tiny"]
    cfg = load_config("DG/demo", [*baseline, "dg.dccd.eps", 0.001])
    Path("config.yaml").write_text(dump_config(cfg))
    assert not find_rejected_keys(load_config("config.yaml"))
    load_plugins([REPO / "examples/backbone.py"])
    assert not find_rejected_keys(load_config(REPO / "tests/fixtures/format1/config.yaml", baseline))
    assert not find_rejected_keys(cfg, stored_settings={"dg.dccd.eps": 0.001})
    assert find_rejected_keys(cfg, stored_settings={"dg.dccd.eps": 0.1}) == ["dg.dccd.eps"]


def test_sweep_key_needs_one_consumer_among_its_rows():
    rows = [load_config(name, ["dg.adin.weight", 3, "adam.beta1", 0.5]) for name in ("DG/demo", "DG/demo_adin")]
    assert find_rejected_keys(*rows) == ["adam.beta1"]


def test_engine_subclass_consumes_the_keys_of_its_base_class():
    ENGINE_REGISTRY.register("custom", keys={"weight": 1.0})(type("CustomEngine", (ADINEngine,), {}))
    overrides = ["dg.adin.weight", 3, "dg.custom.weight", 2]
    assert not find_rejected_keys(load_config("DG/demo", [*overrides, "dg.engine", "custom"]))
    assert find_rejected_keys(load_config("DG/demo", overrides)) == ["dg.adin.weight", "dg.custom.weight"]
