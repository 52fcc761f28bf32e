"""`embed`, `index` and `evaluate` in two processes, against one. All the commands share one launch of torchrun."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import REPO, write_site
from sharding_driver import BLOCK_ROWS

import dg_plugins
from dg_plugins.evaluation import similarity

EXPORT = REPO / "tests/fixtures/format1/model.onnx"
SMALL_SITE_SIZE = 12  # Less than a batch and a block, so rank 1 has no work.


def list_commands(model, site, inputs):
    small_site, image = inputs / "small", site / "0001_c1_0.png"
    commands = {
        "embed": ["embed", model, site, "-o", "model.npz"],
        "embed_export": ["embed", EXPORT, site, "-o", "export.npz"],
        "embed_one": ["embed", model, image, "-o", "one.npz"],
        "index": ["index", model, site, "-o", "model_index"],
        "index_again": ["index", model, site, "-o", "model_index"],
        "index_export": ["index", EXPORT, site, "-o", "export_index"],
        "evaluate": ["evaluate", model, site, "--rerank", "--json", "-o", "scores"],
        "evaluate_export": ["evaluate", EXPORT, site, "--rerank", "--json"],
        "evaluate_small": ["evaluate", model, small_site, "--json"],
        "embed_corrupt": ["embed", model, image, inputs / "corrupt.png", "-o", "failed.npz"],
        "index_corrupt": ["index", model, small_site, inputs / "corrupt.png", "-o", "failed_index"],
        "index_small": ["index", model, small_site, "-o", "small_index"],
        "embed_fails": ["embed", model, site, "-o", "failed.npz"],
        "index_fails": ["index", model, site, "-o", "small_index"],
        "evaluate_fails": ["evaluate", EXPORT, site, "-o", "failed_scores"],
        "missing_model": ["index", inputs / "missing{rank}.pth", site, "-o", "failed_index"],
        "different_models": ["embed", inputs / "different{rank}.pth", site, "-o", "failed.npz"],
    }
    return {name: [*map(str, arguments), "--device", "cpu"] for name, arguments in commands.items()}


@pytest.fixture(scope="module")
def launch(finished_run, tmp_path_factory):
    """The launch's working directory, and by command its arguments and the outcomes on the two ranks."""
    directory, inputs = tmp_path_factory.mktemp("sharded"), tmp_path_factory.mktemp("inputs")
    (inputs / "corrupt.png").write_bytes(b"not an image")
    write_site(site := inputs / "site", "c", identity_count=45)  # More than the default `test.batch_size`.
    (inputs / "small").mkdir()
    for path in sorted(site.iterdir())[:SMALL_SITE_SIZE]:
        shutil.copy(path, inputs / "small")
    for name in ("missing0", "different0"):
        shutil.copy(finished_run / "model.pth", inputs / f"{name}.pth")
    shutil.copy(finished_run / "checkpoint-0004.pth", inputs / "different1.pth")
    commands = list_commands(finished_run / "model.pth", site, inputs)
    (directory / "commands.json").write_text(json.dumps(commands))
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*launcher, "--nproc-per-node=2", REPO / "tests/sharding_driver.py"]
    process = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    ranks = [json.loads((directory / f"rank{rank}.json").read_text()) for rank in (0, 1)]
    return directory, {name: (arguments, ranks[0][name], ranks[1][name]) for name, arguments in commands.items()}


@pytest.fixture
def compare_with_one_process(launch, cli, monkeypatch):
    """Runs a command in this process, asserts that rank 0 alone printed the same, and returns rank 1's outcome."""
    monkeypatch.setattr(similarity, "_MAX_ROWS", BLOCK_ROWS)

    def compare_outputs(name, status=0):
        arguments, first, second = launch[1][name]
        assert first["status"] == status, first["stderr"]
        assert first["stderr" if status else "stdout"] == cli(*arguments, status=status)
        assert (second["status"], second["stdout"], second["stderr"]) == (0, "", "")
        return second

    return compare_outputs


def assert_arrays_equal(name, directory):
    with np.load(name) as expected, np.load(directory / name) as actual:
        np.testing.assert_equal(dict(actual), dict(expected))


@pytest.mark.parametrize(("name", "output"), [("embed", "model"), ("embed_export", "export"), ("embed_one", "one")])
def test_embeddings_equal_one_process(name, output, launch, compare_with_one_process):
    assert bool(compare_with_one_process(name)["batch_count"]) == (name != "embed_one")
    assert_arrays_equal(f"{output}.npz", launch[0])


@pytest.mark.parametrize(("name", "output"), [("index", "model_index"), ("index_export", "export_index")])
def test_index_equals_one_process(name, output, launch, compare_with_one_process):
    assert compare_with_one_process(name)["batch_count"]
    (shard,) = Path(output).glob("*.faiss")
    assert shard.read_bytes() == (launch[0] / shard).read_bytes()
    if name == "index":
        assert not compare_with_one_process("index_again")["batch_count"]


@pytest.mark.parametrize("name", ["evaluate", "evaluate_export", "evaluate_small"])
def test_scores_equal_one_process(name, launch, compare_with_one_process):
    second = compare_with_one_process(name)
    assert bool(second["batch_count"]) == bool(second["block_count"]) == (name != "evaluate_small")
    if name == "evaluate":
        assert_arrays_equal("scores/samples.npz", launch[0])


@pytest.mark.parametrize("name", ["embed_corrupt", "index_corrupt"])
def test_corrupt_image_gives_the_error_of_one_process(name, compare_with_one_process):
    compare_with_one_process(name, status=2)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("embed_fails", "unreadable on rank 1"),
        ("index_fails", "unreadable on rank 1"),
        ("evaluate_fails", "unreadable on rank 1"),
        ("missing_model", "missing1.pth"),
        ("different_models", "differs between the processes"),
    ],
)
def test_error_on_rank_1_is_printed_once_by_rank_0(name, message, launch):
    _, first, second = launch[1][name]
    assert first["status"] == 2 and first["stderr"].count("error: ") == 1 and message in first["stderr"]
    assert not (first["stdout"] or second["stdout"] or second["stderr"] or second["status"])


def test_failed_commands_write_nothing(launch):
    assert not list(launch[0].glob("*failed*"))
    assert len(dg_plugins.Gallery(launch[0] / "small_index")) == SMALL_SITE_SIZE
