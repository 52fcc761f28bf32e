import pytest
import torch
from helpers import REPO, write_site

from dg_plugins import BaselineEngine, UserError, load_config, train
from dg_plugins.config import dump_config, flatten_config

CONFIGS = sorted(path.relative_to(REPO / "configs").as_posix() for path in (REPO / "configs").rglob("*.yml"))


class StepCompleted(Exception):
    pass


@pytest.fixture(scope="module")
def timestamped_sources(tmp_path_factory):
    directory = tmp_path_factory.mktemp("timed")
    for site in "ab":
        write_site(directory / site, site, identity_count=2, name="{person}_c{camera}_{shot}.png")
    return ["data.root", directory, "data.sources", "[a, b]", "dg.data.name_patterns", "{identity}_c{camera}_{time}"]


def check_training_step(config, timestamped_sources, monkeypatch):
    """Assert that one step updates every trainable weight. For ADIN, the step is in the suppress phase."""
    step = BaselineEngine.forward_backward

    def check_gradients(engine, batch):
        if hasattr(engine, "phase"):
            engine.phase = "suppress"
        parameters = {
            f"{module_name}.{name}": p
            for module_name, module in engine._models.items()
            for name, p in module.named_parameters()
            if p.requires_grad
        }
        initial_parameters = {name: parameter.clone() for name, parameter in parameters.items()}
        step(engine, batch)
        assert not [name for name, p in parameters.items() if p.grad is None or not p.grad.isfinite().all()]
        assert not [
            name
            for name, p in parameters.items()
            if p.ndim > 1 and (torch.equal(p, initial_parameters[name]) or not p.grad.any())
        ]
        raise StepCompleted

    monkeypatch.setattr(BaselineEngine, "forward_backward", check_gradients)
    overrides = """data.height 32 data.width 32 train.batch_size 4 sampler.num_instances 2 data.workers 0
        data.targets [] model.pretrained False dg.train.precision float32 dg.device cpu"""
    with pytest.raises(StepCompleted):
        train(load_config(config, [*timestamped_sources, *overrides.split()]))


@pytest.mark.parametrize("name", [name for name in CONFIGS if name != "DG/adapt.yml"])  # test_adapt.py trains that one.
def test_every_shipped_config_updates_all_trainable_weights(name, timestamped_sources, monkeypatch):
    check_training_step(name, timestamped_sources, monkeypatch)


def test_torchreid_configs_and_defaults(upstream, timestamped_sources, monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(upstream / "scripts")
    from default_config import get_default_config

    assert flatten_config(get_default_config()).items() <= flatten_config(load_config()).items()
    for file in (upstream / "configs").glob("im_*.yaml"):
        with monkeypatch.context() as patch:
            check_training_step(file, timestamped_sources, patch)


def test_main_config_has_the_paper_settings():
    cfg = load_config("DG/dccdn_r50")
    assert (cfg.train.lr, cfg.train.max_epoch, cfg.train.stepsize, cfg.dg.dccd.beta, cfg.dg.dccd.gamma) == (
        0.05,
        70,
        [40],
        0.3,
        0.25,
    )
    assert set(cfg.data.sources) - set(load_config("DG/protocol1").data.sources) == {"dukemtmcreid"}


def test_handwritten_and_dumped_config_files_load(tmp_path):
    text = "\ufeff_BASE_: DG/demo\r\ntrain:\r\n  lr: 1e-3\r\ndata:\r\n  sources: 007\r\n  save_dir: 2024\r\ntest:\r\n"
    (tmp_path / "typed.yml").write_text(text)
    cfg = load_config("typed.yml", ["data.targets", "['a b', no, é]"])
    assert (cfg.train.lr, cfg.data.sources, cfg.data.save_dir, cfg.data.targets) == (
        1e-3,
        ["007"],
        "2024",
        ["a b", "no", "é"],
    )
    (tmp_path / "saved.yml").write_text(dump_config(cfg))
    assert load_config("saved.yml") == cfg


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("_BASE_: bad.yml", "itself"),
        ("train:\n\tlr: 1", "not valid YAML"),
        ("train.lr: 1\ntrain: {lr: 2}", "twice"),
        ("", "no settings"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    (tmp_path / "bad.yml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config("bad.yml")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("train.max_epochs 1", "'train.max_epoch'"),
        ("model.name dccdn_resnet5", "'dccdn_resnet50'"),
        ("data.transforms random_flop", "'random_flip'"),
        ("data.targets vyper", "'viper'"),
        ("dg.adversary.loss cain", "'cane'"),
        ("dg.engine adn", "'adin'"),
        ("train.optim sdg", "'sgd'"),
        ("train.staged_lr True train.new_layers clasifier", "'classifier'"),
        ("train.lr fast", "takes a number"),
        ("train.lr", "KEY VALUE"),
        ("dg.adin.weight 3", "no effect without dg.engine adin"),
        ("dg.dccd.beta 2", "between 0 and 1"),
        ("data.load_train_targets True", "not supported"),
        ("dg.device cuda:99", "not available"),
        ("dg.model.neck_stage 4", "at most 3"),
        ("data.sources a", "cameras_as_domains"),
        ("train.batch_size 100", "train.batch_size 64"),
        ("sampler.train_sampler RandomIdentitySampler train.batch_size 128", "train.batch_size 64"),
        ("sampler.train_sampler RandomDatasetSampler sampler.num_datasets 3", "num_datasets 2"),
        ("model.load_weights nothing.pth", "no weights file"),
    ],
)
def test_invalid_override_is_rejected_with_its_remedy_before_training(
    cli, make_overrides, tmp_path, overrides, message
):
    assert message in cli("train", "--config-file", "DG/demo", *make_overrides("out", *overrides.split()), status=2)
    assert not (tmp_path / "out/train.log").exists()
