"""Training runs from a config to their output files."""

import contextlib
import functools
import pickle
import random
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from helpers import ADIN_OVERRIDES, are_weights_equal, load_state_dict
from run_helpers import read_results

import dg_plugins
from dg_plugins import UserError, load_config
from dg_plugins.modeling import build_model
from dg_plugins.modeling.model import read_model_config


def test_demo_outperforms_untrained_model():
    trained = dg_plugins.train(load_config("DG/demo", ["data.save_dir", "trained"]))["mean"]["rank1"]
    untrained = dg_plugins.train(load_config("DG/demo", ["data.save_dir", "untrained", "train.max_epoch", 0]))["mean"][
        "rank1"
    ]
    assert max(0.3, untrained + 0.3) < trained < 1


def test_vehicles_train_and_evaluate_from_config_file(vehicles, cli, tmp_path):
    config = (
        f"_BASE_: DG/demo\ndata:\n  sources: ['{vehicles}']\n  targets: ['{vehicles}']\n  height: 32\n  save_dir: out\n"
    )
    (tmp_path / "own.yml").write_text(config + "dg:\n  data:\n    cameras_as_domains: True\n")
    cli("train", "--config-file", "own.yml")
    scores = read_results(tmp_path / "out")["targets"][vehicles.name]
    assert (scores["queries"], scores["skipped"]) == (120, 0) and scores["rank5"] > 0.12  # Chance is 0.04.


def test_run_directory_contents(finished_run):
    names = {path.name.partition(".out.")[0] for path in finished_run.iterdir()} - {".lock"}
    assert names == {"config.yaml", "model.pth", "results.json", "samples.npz", "train.log", "test.log", "events"} | {
        f"checkpoint-000{n}.pth" for n in (3, 4)
    }
    model = torch.load(finished_run / "model.pth", weights_only=True)
    assert (model["format_version"], model["model_name"], model["config"]["data.height"]) == (
        1,
        "dccdn_tiny_layer1",
        32,
    )
    scores = read_results(finished_run)["targets"]["c"]
    assert (scores["queries"], scores["gallery"], scores["splits"], scores["std"]["mINP"]) == (96, 96, 1, 0)
    assert (
        0 < scores["rank1"] == read_results(finished_run)["mean"]["rank1"] <= scores["rank5"] <= scores["rank10"] <= 1
    )


@pytest.mark.parametrize(
    ("options", "eps"),
    [
        ("model.name dccdn_tiny", 1e-3),
        ("model.name dccdn_test_vit", 10),
        ("model.name dccdn_test_vit dg.dccd.eps 2", 2),
    ],
)
def test_eps_defaults_by_backbone_and_is_stored_resolved(train, make_overrides, options, eps):
    options = [*options.split(), "train.max_epoch", 1, "train.lr", 0.001]
    assert build_model(load_config("DG/demo", make_overrides("out", *options)), 2).neck.eps == eps
    trained = train("out", *options)
    assert trained["config"]["dg.dccd.eps"] == read_model_config(load_state_dict(Path("out")))["dg.dccd.eps"] == eps
    assert train("out", *options, resume=True)["mean"] == trained["mean"]


def test_fine_tuning_keeps_frozen_stage_and_reinitializes_classifier(finished_run, train, tmp_path):
    train(
        "out",
        "model.load_weights",
        finished_run / "model.pth",
        "data.sources",
        "[a, c]",
        "data.targets",
        "[]",
        "dg.train.frozen_stages",
        1,
    )
    before, after = load_state_dict(finished_run), load_state_dict(tmp_path / "out")
    assert torch.equal(*(state["backbone.stages.0.conv1.weight"] for state in (before, after)))
    assert not torch.equal(*(state["backbone.stages.1.layer2_0.conv1.weight"] for state in (before, after)))
    assert len(after["classifier.0.weight"]) == 32


@pytest.mark.parametrize(
    ("overrides", "engine_name"),
    [([], "dccdn"), (ADIN_OVERRIDES, "adin"), (["model.name", "baseline_tiny"], "baseline")],
)
def test_log_header_names_engine(train, tmp_path, overrides, engine_name):
    train("out", *overrides, "train.max_epoch", 1, "dg.train.steps_per_epoch", 1, "data.targets", "[]")
    assert f" with the {engine_name} engine on cpu" in (tmp_path / "out/train.log").read_text().splitlines()[0]


def test_compile_executes_compiled_stages_and_preserves_weights(train, tmp_path, monkeypatch):
    graph_calls = []

    def compile_graph(graph, _example_inputs):
        return lambda *inputs: (graph_calls.append(graph), graph(*inputs))[1]

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=compile_graph))
    overrides = ["train.max_epoch", 1, "dg.train.steps_per_epoch", 2]
    expected = train("eager", *overrides)
    assert not graph_calls
    actual = train("compiled", *overrides, "dg.train.compile", True)
    assert len(graph_calls) >= 2 * len(build_model(load_config("DG/demo"), 2).backbone.stages)
    assert are_weights_equal(load_state_dict(tmp_path / "compiled"), load_state_dict(tmp_path / "eager"))
    assert actual["mean"] == expected["mean"]


@pytest.mark.parametrize("learning_rate", [0.03, 1e30], ids=["success", "divergence"])
def test_train_restores_process_state(train, monkeypatch, request, learning_rate):
    def get_state():
        cuda_states = torch.cuda.get_rng_state_all() if torch.cuda.is_available() else []
        torch_states = [state.tolist() for state in (torch.get_rng_state(), *cuda_states)]
        numpy_state = pickle.dumps(np.random.get_state())
        return random.getstate(), numpy_state, torch_states, torch.backends.cudnn.benchmark, cv2.getNumThreads()

    request.addfinalizer(functools.partial(cv2.setNumThreads, cv2.getNumThreads()))
    cv2.setNumThreads(3)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    expected = get_state()
    with pytest.raises(UserError, match="not finite") if learning_rate > 1 else contextlib.nullcontext():
        train("out", "train.max_epoch", 1, "train.lr", learning_rate)
    assert get_state() == expected
