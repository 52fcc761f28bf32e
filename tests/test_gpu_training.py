import pytest
import torch
from helpers import ADIN_OVERRIDES, REPO, load_state_dict
from run_helpers import read_results
from torch import nn

import dg_plugins
from dg_plugins import BaselineEngine
from dg_plugins.engine import cuda_graphs
from dg_plugins.engine import engine as engine_module
from dg_plugins.plugins import load_plugins

CUDA = ["dg.device", "cuda", "dg.train.precision", "auto"]
GRAPHS = ["dg.train.cuda_graphs", True]
BASELINE = ["model.name", "baseline_tiny", "dg.dccd.separate_bn", False, "dg.model.neck_stage", 2]
CAPTURED_METHODS = {
    "dccdn": [],
    "joint_batch_norm": ["dg.dccd.separate_bn", False, "dg.adversary.weight", 8],
    "adin": [*ADIN_OVERRIDES, "dg.adin.identity_margin", 1, "dg.adin.nuisance_margin", 1],
    "memory": [*BASELINE, "dg.train.losses", "[prototype_memory, triplet]", "dg.prototype_memory.temperature", 0.2],
    "bau": [*BASELINE, "dg.engine", "bau", "dg.train.strong_transforms", "[random_erase]"],
    "frozen": [*BASELINE, "train.fixbase_epoch", 1, "train.open_layers", "[classifier]", "dg.train.average_decay", 0.5],
    "torchreid": [*BASELINE, "model.name", "resnet18", "data.height", 64, "data.width", 32],
}


@pytest.fixture
def replays(monkeypatch):
    """A list with an item for each replayed training step. Epochs of any length are captured."""
    replay, calls = cuda_graphs.GraphedStep._replay, []
    monkeypatch.setattr(engine_module, "MIN_STEP_COUNT", 0)
    monkeypatch.setattr(cuda_graphs.GraphedStep, "_replay", lambda *args: calls.append(None) or replay(*args))
    return calls


@pytest.mark.gpu
@pytest.mark.parametrize("options", CAPTURED_METHODS.values(), ids=CAPTURED_METHODS)
def test_replayed_steps_match_eager_steps(train, tmp_path, replays, monkeypatch, options):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    options = [*options, "dg.device", "cuda", "train.batch_size", 8, "train.lr", 0.001]
    expected = train("eager", *options)
    assert not replays
    actual = train("graphed", *options, *GRAPHS)
    assert len(replays) >= 8
    for actual_epoch, expected_epoch in zip(actual["history"], expected["history"], strict=True):
        assert actual_epoch["losses"] == pytest.approx(expected_epoch["losses"], rel=0.02, abs=0.002)
    weights = (load_state_dict(tmp_path / name) for name in ("graphed", "eager"))
    torch.testing.assert_close(*weights, rtol=0.05, atol=0.05)


@pytest.mark.gpu
@pytest.mark.parametrize("neck", ["mix_style:1", "dsu:1", "mixstyle:1"])
def test_plugins_and_host_randomness_are_not_replayed(train, replays, neck):
    load_plugins([str(REPO / "examples/mixstyle.py")])
    train("out", *BASELINE, *CUDA, *GRAPHS, "train.batch_size", 8, "dg.model.extra_necks", [neck])
    assert not replays


@pytest.mark.gpu
@pytest.mark.parametrize(
    "options", [[], [*ADIN_OVERRIDES, "dg.train.average_decay", 0.9, "train.optim", "adamw", "train.lr", 0.001]]
)
def test_cuda_model_resumes_and_matches_cpu_scores(train, cli, tmp_path, replays, options):
    options = [*options, *CUDA, *GRAPHS, "data.workers", 2]
    train("out", *options)
    trained = train("out", *options, "dg.adin.rounds" if "adin" in options else "train.max_epoch", 3, resume=True)
    cli(
        "train", "--eval-only", "model.load_weights", "out/model.pth", "data.save_dir", "evaluation", "dg.device", "cpu"
    )
    assert read_results(tmp_path / "evaluation")["mean"]["mAP"] == pytest.approx(trained["mean"]["mAP"], abs=0.01)


@pytest.mark.gpu
@pytest.mark.parametrize("options", [[], ADIN_OVERRIDES], ids=["dccdn", "adin"])
def test_cuda_step_does_not_synchronize(train, monkeypatch, options):
    step, checked_steps = BaselineEngine.forward_backward, []

    def forward_backward_without_sync(engine, batch):
        checked_steps.append(engine.batch_idx > 0)
        torch.cuda.set_sync_debug_mode("error" if checked_steps[-1] else "default")
        try:
            return step(engine, batch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(BaselineEngine, "forward_backward", forward_backward_without_sync)
    train("out", *options, *CUDA)
    assert any(checked_steps)


class _UserHook(dg_plugins.Hook):
    pass


class _UserLayer(nn.Identity):
    pass


def test_user_code_prevents_capture():
    model = dg_plugins.build_model(dg_plugins.load_config("DG/demo"), 4, 2)
    optimizer = torch.optim.SGD(model.parameters())
    assert cuda_graphs.has_only_builtin_code([model, optimizer])
    assert not cuda_graphs.has_only_builtin_code([model, _UserHook(None)])
    with model.head.register_forward_hook(print):
        assert not cuda_graphs.has_only_builtin_code([model])
    model.backbone.stages[0].append(_UserLayer())
    assert not cuda_graphs.has_only_builtin_code([model])
