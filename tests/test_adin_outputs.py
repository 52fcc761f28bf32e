"""ADIN's scores of its pre-trained model, and CSV columns as its nuisance."""

from pathlib import Path

import pytest
from helpers import ADIN_OVERRIDES, write_site
from run_helpers import read_results

import dg_plugins
from dg_plugins import UserError, load_config

SHORT_ADIN = [*ADIN_OVERRIDES, "model.name", "baseline_tiny", "train.max_epoch", 1, "dg.adin.rounds", 1]


@pytest.fixture
def write_source(root):
    """Returns a function that lists site `a` in site.csv, with a `Weather` column computed from the row index."""

    def write_csv(get_weather, extra_rows=()):
        paths = sorted((root / "a").iterdir())
        rows = [(index, get_weather(index)) for index in range(len(paths))] + list(extra_rows)
        lines = [f"{paths[i]},{paths[i].name[:4]},{paths[i].name[6]},{weather}\n" for i, weather in rows]
        Path("site.csv").write_text("".join(["path,identity,camera,Weather\n", *lines]))
        return ["data.sources", "site.csv"]

    return write_csv


def test_pretrained_scores_equal_a_run_without_rounds_and_follow_the_test_data(train, tmp_path):
    overrides = [*SHORT_ADIN, "data.targets", write_site(tmp_path / "site", 0), "dg.train.average_decay", 0.9]
    pretrained = train("out", *overrides, "dg.adin.rounds", 0)
    assert "snapshots" not in pretrained
    train("out", *overrides, resume=True)
    assert read_results("out")["snapshots"] == {"pretrained": {key: pretrained[key] for key in ("targets", "mean")}}
    assert "The pretrained model:\ntarget" in Path("out/train.log").read_text()
    (tmp_path / "site/0001_c1_0.png").unlink()
    assert "snapshots" not in train("out", *overrides, resume=True)


def test_csv_column_is_the_nuisance_and_is_fingerprinted(train, cli, make_overrides, write_source):
    overrides = [*SHORT_ADIN, *write_source(lambda index: "rain" if index % 4 else "light  snow")]
    combined = make_overrides("out", *overrides, "dg.adin.nuisance", "[weather, camera]")
    output = cli("train", "--config-file", "DG/demo", "--dry-run", *combined)
    assert "3 nuisance classes" in output
    assert all(label in output for label in ("site/1/light snow (8)", "site/1/rain (8)", "site/2/rain (16)"))

    overrides += ["dg.adin.nuisance", "Weather"]
    train("out", *overrides, "dg.adin.rounds", 0)
    assert "site/rain (24)" in Path("out/train.log").read_text()
    write_source(lambda index: "rain" if index % 2 else "fog")
    with pytest.raises(UserError, match="inputs changed"):
        train("out", *overrides, resume=True)


@pytest.mark.parametrize(
    ("nuisance", "get_weather", "extra_rows", "message"),
    [
        ("wether", str, [], "Did you mean 'weather'"),
        ("identity", str, [], "cannot include identity"),
        ("[]", str, [], "is empty"),
        ("weather", str, [], "32 values for 32 images"),
        ("weather", lambda index: "rain" * (index != 3), [], "line 5: the weather is empty"),
        ("weather", lambda index: "rain", [(0, "fog")], "line 34: an earlier row"),
        ("weather", lambda index: "rain", [], "single"),
    ],
)
def test_invalid_nuisance_column_is_rejected(train, write_source, nuisance, get_weather, extra_rows, message):
    with pytest.raises(UserError, match=message):
        train("out", *SHORT_ADIN, *write_source(get_weather, extra_rows), "dg.adin.nuisance", nuisance)
    assert not Path("out").exists()


def test_nuisance_column_requires_csv_sources_and_this_package_loader(train, root):
    with pytest.raises(UserError, match=r"Did you mean 'camera'.* is not a CSV file"):
        train("out", *SHORT_ADIN, "dg.adin.nuisance", "camra")
    torchreid = dg_plugins.host.torchreid
    manager = torchreid.data.ImageDataManager(str(root), "a", "b", height=32, width=16, workers=0)
    model, cfg = torchreid.models.build_model("baseline_tiny", 8), load_config(None, ["dg.adin.nuisance", "weather"])
    with pytest.raises(UserError, match="CSV columns need dg-reid train"):
        dg_plugins.build_engine("adin", manager, model, None, cfg=cfg)
