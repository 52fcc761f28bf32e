"""`dg-reid adapt`, from a model file and unlabeled images to an ordinary model file."""

import csv
import math
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import are_weights_equal, load_state_dict, write_site

import dg_plugins
from dg_plugins import host
from dg_plugins.adaptation import judging, rounds
from dg_plugins.adaptation.site import select_site_data
from dg_plugins.data.audit import compute_digests
from dg_plugins.data.labels import encode_labels

QUICK = ["dg.train.steps_per_epoch", 2, "dg.train.precision", "float32", "data.workers", 0]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return write_site(tmp_path_factory.mktemp("site"), "site", identity_count=60, cameras=3, shots=2)


@pytest.fixture(autouse=True)
def _train_on_few_clusters(monkeypatch):
    monkeypatch.setattr(rounds, "_MIN_CLUSTER_COUNT", 2)


def keep_round(judge, projection, *_):
    judge._keep_model(projection)
    return {"contrast": 0.0, "z_score": 0.0, "is_kept": True}


@pytest.fixture
def _accept_every_round(monkeypatch):
    monkeypatch.setattr(judging, "_MIN_CONTRAST_Z_SCORE", -math.inf)
    monkeypatch.setattr(judging.ModelJudge, "judge_round", keep_round)


def embed_sample(model, site, **options):
    return dg_plugins.load(model, **options)(sorted(site.iterdir())[:8])


@pytest.mark.usefixtures("_accept_every_round")
def test_identity_labels_and_row_order_have_no_effect_and_a_run_resumes(finished_run, site):
    paths = sorted(site.iterdir())
    for name, seed in (("first", 0), ("second", 1)):
        rng = random.Random(seed)
        rows = [(path, rng.choice(paths).name[:4], path.name[6]) for path in rng.sample(paths, len(paths))]
        with open(f"{name}.csv", "w", newline="") as file:
            csv.writer(file).writerows([("path", "identity", "camera"), *rows])
    results = dg_plugins.adapt(finished_run / "model.pth", "first.csv", "first", rounds=2, overrides=QUICK)
    assert results["adaptation"]["selected_round"] == 2
    overrides = [*QUICK, "model.resume", "first/checkpoint-0001.pth", "data.sources", "first.csv"]
    dg_plugins.adapt(finished_run / "model.pth", "first.csv", "resumed", rounds=2, overrides=overrides)
    dg_plugins.adapt(finished_run / "model.pth", "second.csv", "second", rounds=2, overrides=QUICK)
    adapted, source = load_state_dict(Path("first")), load_state_dict(finished_run)
    assert are_weights_equal(adapted, load_state_dict(Path("second")))
    assert are_weights_equal(adapted, load_state_dict(Path("resumed")))
    changed = {key for key in source if not torch.equal(source[key], adapted[key])}
    assert "head.0.norm.weight" in changed and not any(key.startswith(("neck.", "classifier.")) for key in changed)
    assert dg_plugins.adapt(finished_run / "model.pth", "first.csv", "first", rounds=2, overrides=QUICK, resume=True)


@pytest.mark.usefixtures("_accept_every_round")
def test_projection_alone_takes_no_step_and_gives_an_ordinary_model(finished_run, site, cli, train):
    assert "with a projection" in cli("adapt", finished_run / "model.pth", site, "-o", "out", "--rounds", 0)
    state = load_state_dict(Path("out"))
    weight, bias = (state.pop(f"embedding_projection.{name}").numpy() for name in ("weight", "bias"))
    assert are_weights_equal(state, load_state_dict(finished_run))
    expected = embed_sample(finished_run / "model.pth", site) @ weight.T + bias
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(embed_sample("out/model.pth", site), expected, atol=1e-4)

    cli("export", "out/model.pth", "-o", "model.onnx")
    np.testing.assert_allclose(embed_sample("model.onnx", site), expected, atol=2e-3)
    seen = {
        *compute_digests(map(str, site.iterdir())).values(),
        *dg_plugins.load(finished_run / "model.pth").trained_on,
    }
    assert set(dg_plugins.load("out/model.pth").trained_on) == seen
    train("tuned", "model.load_weights", "out/model.pth", "train.max_epoch", 1)
    assert load_state_dict(Path("tuned")).keys() == state.keys()


@pytest.mark.usefixtures("_accept_every_round")
def test_torchreid_checkpoint_adapts_and_loads_in_torchreid(site, cli):
    def build_model():
        return host.torchreid.models.build_model("squeezenet1_1", 5, pretrained=False)

    torch.save({"state_dict": build_model().state_dict()}, "model.pth.tar")
    assert "--model-name" in cli("adapt", "model.pth.tar", site, "-o", "out", status=2)
    overrides = [*QUICK, "model.name", "squeezenet1_1", "data.height", 48, "data.width", 32]
    assert dg_plugins.adapt("model.pth.tar", site, "out", rounds=1, overrides=overrides)["history"]
    host.torchreid.utils.load_pretrained_weights(model := build_model(), "out/model.pth")
    assert are_weights_equal(model.state_dict(), load_state_dict(Path("out")))
    assert embed_sample("out/model.pth", site).shape == (8, 512)


@pytest.mark.parametrize("identity_count", [1, 150])
def test_site_without_repeated_individuals_keeps_the_source_model(finished_run, cli, identity_count):
    write_site(Path("site"), "unique", identity_count, cameras=1, shots=1, name="frame{person}.png")
    assert "cannot be shown to help" in cli("adapt", finished_run / "model.pth", "site", "-o", "out", "--rounds", 1)
    assert are_weights_equal(load_state_dict(Path("out")), load_state_dict(finished_run))


def test_diverging_round_is_not_kept(finished_run, site):
    results = dg_plugins.adapt(finished_run / "model.pth", site, "out", rounds=1, overrides=[*QUICK, "train.lr", 30])
    assert len(results["history"]) == 1 and results["adaptation"]["selected_round"] != 1


def test_test_split_is_scored_and_never_adapted_on(finished_run):
    for split in ("train", "test"):
        write_site(Path("site", split), split, name=split + "{person}_c{camera}_{shot}.png")
    results = dg_plugins.adapt(finished_run / "model.pth", "site", "out", overrides=["data.targets", "site"])
    assert results["targets"]["site"]["queries"] == 32
    test_digests = compute_digests(map(str, Path("site/test").iterdir())).values()
    assert set(dg_plugins.load("out/model.pth").trained_on).isdisjoint(test_digests)


def test_tracklets_are_scoped_to_their_camera_and_video(site):
    labels = ["gate,1.mp4,7", "gate,1.mp4,7", "gate,2.mp4,7", "hall,1.mp4,7", "hall,1.mp4,"]
    rows = [f"{path},{row}" for path, row in zip(sorted(site.iterdir()), labels)]
    Path("site.csv").write_text("\n".join(["path,camera,video,tracklet", *rows]))
    (source,) = select_site_data(dg_plugins.load_config("DG/adapt", ["data.sources", "site.csv"]), []).sources.values()
    assert encode_labels(record.identity for record in sorted(source.train))[0] == [0, 0, 1, 2, 3]


def test_invalid_input_is_rejected_before_anything_is_written(finished_run, site, cli):
    model = finished_run / "model.pth"
    assert "is an export" in cli("adapt", "model.onnx", site, "-o", "out", status=2)
    assert "at least 0" in cli("adapt", model, site, "-o", "out", "--rounds", -1, status=2)
    assert "no effect" in cli("adapt", model, site, "-o", "out", "--set", "dg.train.losses", "triplet", status=2)
    assert "is missing" in cli("adapt", model, "no/site", "-o", "out", status=2)
    assert "already contains a run" in cli("adapt", model, site, "-o", finished_run, status=2)
    assert "model.load_weights" in cli("train", "--config-file", "DG/adapt", "data.save_dir", "out", status=2)
    assert not Path("out").exists()


def test_two_processes_adapt(finished_run, site):
    Path("few_clusters.py").write_text("from dg_plugins.adaptation import rounds\nrounds._MIN_CLUSTER_COUNT = 2\n")
    settings = [item for pair in zip(QUICK[::2], QUICK[1::2]) for item in ("--set", *pair)]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node",
        2,
        "-m",
        "dg_plugins",
    ]
    command += ["adapt", finished_run / "model.pth", site, "-o", "out", "--rounds", 1, "--device", "cpu", *settings]
    command += ["--plugin", "few_clusters.py"]
    output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stdout
    assert output.count("Round 0:") == output.count("Round 1:") == 1
    assert embed_sample("out/model.pth", site).shape[0] == 8
