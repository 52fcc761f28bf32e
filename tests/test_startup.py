"""The console script, which imports only what a command needs. Each test inspects the modules of a new process."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPO
from torch import nn

import dg_plugins
from dg_plugins import listing
from dg_plugins.cli.commands import COMMANDS
from dg_plugins.modeling.initialization import RepeatedRowInitialization
from dg_plugins.utils.imports import defer_module

MODULE_NAME, FUNCTION_NAME = tomllib.loads((REPO / "pyproject.toml").read_text())["project"]["scripts"][
    "dg-reid"
].split(":")
CONSOLE_SCRIPT = f"""
import sys
from {MODULE_NAME} import {FUNCTION_NAME} as main

if __name__ == "__main__":
    try:
        sys.exit(main())
    finally:
        with open("modules.txt", "w") as file:
            print(*(name for name, module in sys.modules.items() if module), file=file)
"""
PLUGIN = """
import torchreid
from dg_plugins import NECK_REGISTRY

@NECK_REGISTRY.register("own")
def build_neck(cfg, channels, num_domains):
    pass

assert "dccdn_resnet50" in vars(torchreid.models)["__model_factory"]
unclosed_file = open("unclosed.txt", "a")
unclosed_file.write("x")
"""
FIXTURES = REPO / "tests/fixtures/format1"


def run_script(*arguments, status=0):
    """Return the standard output of `dg-reid`, and the names of the modules that it imported."""
    Path("dg-reid").write_text(CONSOLE_SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(REPO)}
    environment.pop("PYTHONUNBUFFERED", None)
    command = [sys.executable, "dg-reid", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == status and "Traceback" not in process.stderr, process.stderr
    return process.stdout, set(Path("modules.txt").read_text().split())


@pytest.mark.parametrize(("arguments", "status"), [("--help", 0), ("train --help", 0), ("trian", 2), ("evaluate", 2)])
def test_help_and_usage_errors_import_no_large_library(arguments, status):
    output, modules = run_script(*arguments.split(), status=status)
    assert modules.isdisjoint({"torch", "cv2", "faiss", "scipy", "PIL"})
    assert arguments != "--help" or all(command.summary in output for command in COMMANDS.values())


def test_cached_list_needs_no_torch_and_equals_the_registries(cli, monkeypatch):
    monkeypatch.setenv("DG_PLUGINS_CACHE", "cache")
    first_output, first_modules = run_script("list", "--json")
    cached_output, cached_modules = run_script("list", "--json")
    assert "torch" in first_modules and "torch" not in cached_modules
    assert cached_output == first_output == cli("list", "--json")


def test_list_cache_is_bypassed_if_outdated_corrupt_or_unwritable(monkeypatch):
    def read_components(current):
        monkeypatch.setattr(listing, "_list_components", lambda: current)
        return listing._read_cached_components.__wrapped__()

    monkeypatch.setenv("DG_PLUGINS_CACHE", "cache")
    monkeypatch.setattr(sys.modules["torchreid"].__spec__, "submodule_search_locations", ["host"])
    assert read_components(["first"]) == read_components(["second"]) == ["first"]
    Path("host/models").mkdir(parents=True)
    Path("host/models/new.py").write_text("pass")
    assert read_components(["third"]) == ["third"]
    for path in Path("cache").glob("*/*.json"):
        path.write_text("{")
    assert read_components(["fourth"]) == ["fourth"]
    monkeypatch.setenv("DG_PLUGINS_CACHE", "host/models/new.py")
    assert read_components(["fifth"]) == ["fifth"]


def test_plugin_sees_the_whole_package_and_the_interpreter_is_finalized():
    Path("own_plugin.py").write_text(PLUGIN)
    output, _ = run_script("list", "necks", "--json", "--plugin", "own_plugin.py")
    assert {"own", "dccd"} <= {item["name"] for item in json.loads(output)["necks"]}
    assert Path("unclosed.txt").read_text() == "x"


def test_importing_the_launcher_does_not_defer_the_package():
    """A spawned worker imports the console script, and then the package."""
    script = f"import sys, {MODULE_NAME}; assert 'dg_plugins' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=REPO)


def test_exported_model_and_removal_need_no_torch():
    model_path, image_directory = FIXTURES / "model.onnx", FIXTURES / "site"
    outputs = []
    for arguments in (
        ("embed", model_path, image_directory, "-o", "site.npz"),
        ("index", model_path, image_directory, "-o", "index"),
        ("search", "index", image_directory / "0002_c1_0.png", "--json"),
        ("remove", "index", "--identity", "0002"),
    ):
        output, modules = run_script(*arguments)
        assert "torch" not in modules, arguments
        outputs.append(output)
    expected = dg_plugins.load(model_path)(sorted(image_directory.iterdir()))
    np.testing.assert_allclose(np.load("site.npz")["embeddings"], expected, atol=1e-6)
    assert json.loads(outputs[2])[0]["matches"][0]["path"].endswith("0002_c1_0.png")
    assert outputs[3].startswith("Removed 2 entries")


def test_search_with_pytorch_model_skips_training_libraries(cli, finished_run, root):
    cli("index", finished_run / "model.pth", root / "a", "-o", "index")
    arguments = "search", "index", root / "b/0001_c1_0.png", "--json", "--device", "cpu"
    output, modules = run_script(*arguments)
    assert "timm" in modules and modules.isdisjoint({"torch._dynamo", "sympy", "tensorboard", "gdown"})
    assert output == cli(*arguments)


def test_deferred_module_is_imported_on_first_use(monkeypatch):
    Path("slow_module.py").write_text("CONSTANT = 3\ndef double(value): return 2 * value")
    monkeypatch.syspath_prepend(Path.cwd())
    with defer_module("slow_module", "double"):
        from slow_module import double
    assert "slow_module" not in sys.modules
    assert double(value=2) == 4 and sys.modules.pop("slow_module").CONSTANT == 3
    with defer_module("slow_module", "double"):
        from slow_module import CONSTANT
    assert CONSTANT == 3 and sys.modules.pop("slow_module").double(1) == 2


@pytest.mark.parametrize("row_count", [2, 40])
def test_repeated_row_initialization_keeps_the_scale_and_leaves_other_tensors_alone(row_count):
    expected_weight = nn.Linear(4096, row_count).weight
    with RepeatedRowInitialization():
        weight, table = nn.Linear(4096, row_count).weight, torch.empty(40, 3).normal_()
    assert len(weight.detach().unique(dim=0)) == min(row_count, 13) and len(table.unique(dim=0)) == 40
    torch.testing.assert_close(weight.std(1), expected_weight.std(1), rtol=0.1, atol=0)
