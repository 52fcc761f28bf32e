import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import REPO, SHORT_RUN, write_site

import dg_plugins
from dg_plugins import host, registry
from dg_plugins.cli import main
from dg_plugins.config.keys import KEYS


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(scope="session", autouse=True)
def _isolate_environment(tmp_path_factory):
    """No download, no file in the user's cache, and one thread, since tests run in parallel."""
    os.environ.update(DG_PLUGINS_CACHE=str(tmp_path_factory.mktemp("cache")), HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seed_generators(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _restore_registries(monkeypatch):
    """A plugin's components and keys last as long as the process, and would reach the configs of later tests."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    components = [value._components for value in vars(registry).values() if isinstance(value, registry.Registry)]
    with contextlib.ExitStack() as stack:
        for table in (KEYS, host.MODELS, host.DATASETS, *components):
            stack.enter_context(mock.patch.dict(table))
        yield
    for example in (REPO / "examples").glob("*.py"):
        sys.modules.pop(example.stem, None)


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """A data root with three small sites, `a`, `b` and `c`, of Market-style names."""
    directory = tmp_path_factory.mktemp("root")
    for site in "abc":
        write_site(directory / site, site, identity_count=24 if site == "c" else 8)
    return directory


@pytest.fixture(scope="session")
def make_overrides(root):
    """Overrides of DG/demo for a run of about a second."""
    return lambda directory, *overrides: [*SHORT_RUN, "data.root", root, "data.save_dir", directory, *overrides]


@pytest.fixture(scope="session")
def train(make_overrides):
    def run_training(directory, *overrides, resume=False):
        return dg_plugins.train(dg_plugins.load_config("DG/demo", make_overrides(directory, *overrides)), resume)

    return run_training


@pytest.fixture(scope="session")
def finished_run(train, tmp_path_factory):
    """The directory of a finished DCCDN run. Tests must not change it."""
    train(directory := tmp_path_factory.mktemp("run"), "train.max_epoch", 4)
    return directory


@pytest.fixture
def cli(capsys):
    """Runs a command, checks its exit status, and returns its output, or its error message."""

    def run_command(*arguments, status=0):
        capsys.readouterr()
        exit_status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_status == status, err
        assert "Traceback" not in err
        return err if status else out

    return run_command


def _get_external_directory(variable, default, description):
    path = Path(os.environ.get(variable) or default)
    if not path.is_dir():
        pytest.skip(f"set {variable} to {description}")
    return path.resolve()


@pytest.fixture(scope="session")
def vehicles():
    return _get_external_directory(
        "DG_VEHICLES", REPO.parent / "shared/vehicles", "the Vehicle Re-ID Dataset's train and test directories"
    )


@pytest.fixture(scope="session")
def real_root():
    return _get_external_directory(
        "DG_REAL_DATA", REPO / "no such directory", "a data root with the open protocol's sets"
    )


@pytest.fixture(scope="session")
def upstream():
    return _get_external_directory("DG_TORCHREID_CLONE", REPO / "no such directory", "a clone of deep-person-reid")


@pytest.fixture(scope="session")
def cli_command():
    return [sys.executable, "-m", "dg_plugins"]
