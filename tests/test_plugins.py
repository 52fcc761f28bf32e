"""Plugins from files, modules and entry points."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPO
from run_helpers import read_results, run_children_in_process

from dg_plugins import plugins
from dg_plugins.cli import main

BROKEN_SOURCES = {
    "raise RuntimeError('no license')": "RuntimeError: no license",
    "import absent_dependency": "absent_dependency",
    "def f(:": "SyntaxError",
    "import sys; sys.exit(0)": "SystemExit",
    "open('absent.txt')": "FileNotFoundError",
}


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Returns a function that installs version 1.2 of a distribution with one module and its entry point."""
    monkeypatch.setattr(plugins, "_ENTRY_POINT_VERSIONS", {})
    module_names = []

    def install_distribution(name, source):
        (metadata_directory := tmp_path / f"{name}-site/{name}-1.2.dist-info").mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(f"Name: {name}\nVersion: 1.2\n")
        (metadata_directory / "entry_points.txt").write_text(f"[dg_plugins]\nparts = {name}_module\n")
        (metadata_directory.parent / f"{name}_module.py").write_text(source)
        monkeypatch.syspath_prepend(metadata_directory.parent)
        module_names.append(f"{name}_module")

    yield install_distribution
    for name in module_names:
        sys.modules.pop(name, None)


def read_example_command(name):
    """Return the arguments of the command in the example's docstring."""
    lines = (REPO / f"examples/{name}.py").read_text().replace("\\\n", "").splitlines()
    line = next(line for line in lines if line.startswith("dg-reid"))
    return [str(REPO / word) if word.startswith("examples/") else word for word in line.split()[1:]]


@pytest.mark.parametrize(
    ("name", "is_applied"),
    [
        ("backbone", lambda model, results: len(model["state_dict"]["backbone.stages.0.0.weight"]) == 24),
        (
            "neck",
            lambda model, results: (
                model["model_name"] == "baseline_tiny_groups_layer1" and "neck.weight" in model["state_dict"]
            ),
        ),
        ("head", lambda model, results: {"head.max_norm.weight", "classifier.1.weight"} <= model["state_dict"].keys()),
        ("objective", lambda model, results: results["history"][-1]["losses"]["center"] > 0),
        ("mixstyle", lambda model, results: model["config"]["dg.model.extra_necks"] == ["mixstyle:1", "mixstyle:2"]),
        ("loss", lambda model, results: results["history"][-1]["losses"]["adversarial"] > 0),
        ("engine", lambda model, results: results["history"][-1]["losses"]["centring"] > 0),
        ("dataset", lambda model, results: results["targets"]["my_site"]["queries"] == 96),
    ],
)
def test_example_component_is_selected_by_name(cli, make_overrides, root, tmp_path, name, is_applied):
    command = read_example_command(name)
    cli(*command[:5], *make_overrides("out"), *command[5:], *["dg.my_site.folder", "c"] * (name == "dataset"))
    assert is_applied(torch.load("out/model.pth"), json.loads((tmp_path / "out/results.json").read_text()))
    cli("embed", *command[1:3], "out/model.pth", root / "a", "-o", "v.npz")
    assert len(np.load("v.npz")["embeddings"]) == 32


def test_sweep_varies_plugin_key(cli, make_overrides, tmp_path, monkeypatch):
    run_children_in_process(monkeypatch)
    cli("sweep", *read_example_command("backbone")[1:], *make_overrides("out"), "--vary", "dg.plain.width", "8")
    (model,) = (tmp_path / "out").glob("*/model.pth")
    assert len(torch.load(model)["state_dict"]["backbone.stages.0.0.weight"]) == 8


def test_model_requires_its_plugin_which_an_entry_point_provides(cli, root, install_plugin):
    command = "embed", REPO / "tests/fixtures/format1/model.pth", root / "a", "-o", "v.npz"
    assert "--plugin" in cli(*command, status=2)
    install_plugin("mine", (REPO / "examples/backbone.py").read_text())
    cli(*command)
    assert len(np.load("v.npz")["embeddings"]) == 32


def test_results_list_plugin_versions(cli, make_overrides, install_plugin):
    install_plugin("working", "")
    install_plugin("broken", "raise ValueError")
    cli(*read_example_command("backbone"), *make_overrides("out", "train.max_epoch", 1))
    versions = read_results("out")["versions"]
    assert versions["working"] == "1.2" and versions["backbone"].startswith("source ") and "broken" not in versions


@pytest.mark.parametrize("source", BROKEN_SOURCES)
def test_broken_installed_plugin_is_reported_and_skipped(capsys, install_plugin, source):
    install_plugin("working", (REPO / "examples/backbone.py").read_text())
    install_plugin("broken", source)
    assert main(["list", "backbones", "--json"]) == 0
    stdout, stderr = capsys.readouterr()
    assert "plain" in [item["name"] for item in json.loads(stdout)["backbones"]]
    assert "plugin broken 1.2" in stderr and BROKEN_SOURCES[source] in stderr and stderr.count("\n") == 1


@pytest.mark.parametrize("source", BROKEN_SOURCES)
def test_exception_in_plugin_file_is_reported_with_its_line(cli, source):
    Path("failing.py").write_text(f"\n{source}")
    message = cli("list", "--plugin", "failing.py", status=2)
    assert BROKEN_SOURCES[source] in message and "failing.py, line 2" in message


@pytest.mark.parametrize(
    ("plugin", "message"),
    [("absent.py", "does not exist"), ("absent", "Cannot import"), ("json.py", "Rename"), ("time.py", "Rename")],
)
def test_invalid_plugin_argument_is_rejected(cli, plugin, message):
    for name in ("json.py", "time.py"):
        Path(name).touch()
    assert message in cli("check", "x", "--plugin", plugin, status=2)
