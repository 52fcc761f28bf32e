import base64
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REPO
from PIL import Image

from dg_plugins import Embedder, UserError
from dg_plugins.utils.outputs import check_output_paths


def read_tree():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.fixture
def assert_refused(cli, monkeypatch):
    """Returns a function that asserts that a command fails with `message`, before embedding or writing anything."""

    def run_refused_command(message, *arguments):
        expected_files = read_tree()
        with monkeypatch.context() as patch:
            patch.setattr(Embedder, "__call__", lambda *_: pytest.fail("The output was not checked first."))
            assert message in cli(*arguments, status=2)
        assert read_tree() == expected_files

    return run_refused_command


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
def test_input_is_recognized_through_a_link(create_link):
    Path("input").write_text("content")
    create_link("input", "link")
    for output_name, input_name in (("input", "link"), ("link", "input"), ("input", "./input")):
        with pytest.raises(UserError, match="is an input"):
            check_output_paths({Path(output_name): lambda _: True}, ["missing", input_name])


def test_only_new_empty_and_recognized_files_are_replaceable():
    def is_own_file(path):
        return json.loads(path.read_text())["is_own"]

    for name, text in {"empty": "", "own": '{"is_own": true}', "other": '{"is_own": false}', "invalid": "["}.items():
        Path(name).write_text(text)
    Path("directory").mkdir()
    Path("dangling").symlink_to("missing")
    check_output_paths(dict.fromkeys(map(Path, ("new/file", "empty", "own")), is_own_file))
    assert not Path("new").exists()
    for name in ("other", "invalid", "directory", "dangling"):
        with pytest.raises(UserError, match=f"(?s)did not write.*{name}"):
            check_output_paths({Path(name): is_own_file})
    with pytest.raises(UserError, match="not a writable directory"):
        check_output_paths({Path("own/file"): is_own_file})


def test_embed_replaces_only_its_own_output(cli, assert_refused, finished_run, root):
    command = "embed", finished_run / "model.pth", root / "a/0001_c1_0.png"
    for arrays in ({"weights": np.ones(3)}, {"embeddings": np.ones((1, 4), np.float32), "paths": ["x"]}):
        np.savez("out.npz", **arrays)
        assert_refused("did not write", *command, "-o", "out.npz")
    cli(*command, "-o", "own.npz")
    cli(*command, root / "a/0002_c1_0.png", "-o", "own.npz")
    assert len(np.load("own.npz")["paths"]) == 2


def test_calibrate_replaces_only_a_calibration(cli, assert_refused, finished_run, root):
    command = "calibrate", finished_run / "model.pth", root / "c", "--false-match-rate", 0.3, "-o"
    assert_refused("did not write", *command, shutil.copy(finished_run / "results.json", "results.json"))
    cli(*command, shutil.copy(REPO / "tests/fixtures/format1/model.pth.calibration.json", "own.json"))
    assert json.loads(Path("own.json").read_text())["false_match_rate"] == 0.3


@pytest.mark.parametrize(
    "name", ["index.json", "part-00001.json", "part-00001.faiss", "index-model.pth", "entries.sqlite"]
)
def test_index_keeps_foreign_files_that_have_its_file_names(assert_refused, finished_run, root, name):
    Path("gallery").mkdir()
    Path("gallery", name).write_text('{"title": "user data"}')
    assert_refused("did not write", "index", finished_run / "model.pth", root / "a", "-o", "gallery")
    assert_refused("is not an index", "search", "gallery", root / "a")


def test_index_changes_keep_foreign_files_with_the_names_of_shards(cli, finished_run, root):
    cli("index", finished_run / "model.pth", root / "a", "-o", "gallery")
    foreign_paths = [Path("gallery/part-00002.json"), Path("gallery/part-00002.faiss")]
    for path in foreign_paths:
        path.write_text("[]")
    assert "now holds 64" in cli("index", finished_run / "model.pth", root / "b", "-o", "gallery")
    assert "now holds 32" in cli("remove", "gallery", "--path", root / "a")
    assert [path.read_text() for path in foreign_paths] == ["[]", "[]"]


def test_search_draws_only_over_its_own_figure(cli, assert_refused, finished_run, root):
    for name in ("query.png", "indexed.png", "unrelated.png"):
        Image.open(root / "a/0001_c1_0.png").resize((64, 156)).save(name)
    cli("index", finished_run / "model.pth", "indexed.png", "-o", "gallery")
    command = "search", "gallery", "query.png", "--draw"
    assert_refused("is an input", *command, "query.png")
    assert_refused("is an input", *command, "indexed.png")
    assert_refused("did not write", *command, "unrelated.png")
    cli(*command, "own.png")
    cli("search", "gallery", "query.png", "unrelated.png", "--draw", "own.png")
    assert_refused("is an input", "search", "gallery", ".", "--draw", "own.png")
    Image.open("own.png").save("without_metadata.png")  # As written by release 0.1.0.
    cli(*command, "without_metadata.png")
    assert 2 * Image.open("without_metadata.png").height == Image.open("own.png").height


def test_report_replaces_only_its_own_files(cli, assert_refused, finished_run, root):
    pytest.importorskip("matplotlib")
    Path("run").mkdir()
    shutil.copy(finished_run / "results.json", "run")
    command = "report", "run", "-o", "notes.html"
    for name in ("notes.html", "notes.md", "notes-cmc.png", "notes-run1-training.png"):
        shutil.copy(root / "a/0001_c1_0.png" if name.endswith(".png") else REPO / "README.md", name)
        assert_refused(name, *command)
        Path(name).unlink()
    cli(*command)
    expected_files = read_tree()
    Path("notes.html").unlink()
    cli(*command)
    assert read_tree() == expected_files

    # Release 0.1.0 wrote figures without metadata, which the page embeds.
    shutil.copy(root / "a/0001_c1_0.png", "notes-cmc.png")
    with open("notes.html", "ab") as file:
        file.write(b'<img src="data:image/png;base64,%s">' % base64.b64encode(Path("notes-cmc.png").read_bytes()))
    cli(*command)
    assert read_tree() == expected_files

    with open("notes.md", "a") as file:
        file.write("\nThe user's conclusions.\n")
    assert_refused("notes.md", *command)
