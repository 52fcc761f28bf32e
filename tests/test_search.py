import json
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import dg_plugins
from dg_plugins import Gallery
from dg_plugins.inference.gallery import addition, writer


def test_incremental_index_ranks_as_brute_force_after_its_model_is_deleted(cli, finished_run, root):
    shutil.copy(finished_run / "model.pth", "m.pth")
    cli("index", "m.pth", root / "a", "-o", "gallery")
    assert "Added 32 of 64" in cli("index", "m.pth", root / "a", root / "b", "-o", "gallery")
    Path("m.pth").unlink()
    query, paths = root / "c/0001_c1_0.png", sorted(str(path) for site in "ab" for path in (root / site).iterdir())
    (result,) = json.loads(cli("search", "gallery", query, "--top-k", 100, "--json", "--draw", "x.png"))
    embedder = dg_plugins.load(finished_run / "model.pth")
    expected = dict(zip(paths, embedder(paths) @ embedder(query)[0]))
    actual = {match["path"]: match["similarity"] for match in result["matches"]}
    assert actual == pytest.approx(expected, abs=1e-3)
    assert list(actual.values()) == sorted(actual.values(), reverse=True)
    assert result["verdict"] is None and Image.open("x.png").width > 65 * 56


def test_modified_image_replaces_its_embedding(cli, finished_run, root):
    shutil.copytree(root / "a", "a")
    cli("index", finished_run / "model.pth", "a", "-o", "gallery")
    shutil.copy(root / "b/0001_c1_0.png", "a/0001_c1_0.png")
    assert "now holds 32" in cli("index", finished_run / "model.pth", "a", "-o", "gallery")
    old, new = json.loads(cli("search", "gallery", root / "a/0001_c1_0.png", root / "b/0001_c1_0.png", "--json"))
    assert old["matches"][0]["similarity"] < 0.9999 < new["matches"][0]["similarity"] and len(old["matches"]) == 5


def test_failed_additions_leave_the_index_unchanged(cli, finished_run, root, monkeypatch):
    def run_failing_addition(site, module, function_name):
        with monkeypatch.context() as patch:
            patch.setattr(module, function_name, lambda *_: Path("missing/index.json").touch())
            cli("index", model_path, root / site, "-o", "gallery", status=2)

    model_path = finished_run / "model.pth"
    run_failing_addition("b", addition, "write_json")
    assert "is not an index" in cli("search", "gallery", root / "b", status=2)
    cli("index", model_path, root / "a", "-o", "gallery")
    assert "another model" in cli("index", finished_run / "checkpoint-0003.pth", root / "b", "-o", "gallery", status=2)
    assert "is not an index" in cli("index", model_path, root / "b", "-o", ".", status=2)
    run_failing_addition("c", writer.shards, "insert_shard")
    assert len(Gallery("gallery")) == 32
    assert "now holds 64" in cli("index", model_path, root / "b", "-o", "gallery")
    for name in ("part-*.faiss", "entries.sqlite"):
        (path,) = Path("gallery").glob(name)
        path.write_bytes(b"truncated")
        assert f"{path.name} is missing or corrupt" in cli("search", "gallery", root / "b", status=2)


@pytest.mark.parametrize(
    "function_name",
    ["inference.torch_loading.read_checkpoint", "inference.gallery.inputs.compute_digests"],
    ids=["load", "add"],
)
def test_model_replaced_during_indexing_does_not_mix_models(cli, finished_run, root, monkeypatch, function_name):
    def replace_model(*args):
        shutil.copy(finished_run / "checkpoint-0003.pth", "m.pth")
        return function(*args)

    function = pkgutil.resolve_name(f"dg_plugins.{function_name}")
    shutil.copy(finished_run / "model.pth", "m.pth")
    with monkeypatch.context() as patch:
        patch.setattr(f"dg_plugins.{function_name}", replace_model)
        cli("index", "m.pth", root / "a", "-o", "gallery")
    assert Path("gallery/index-model.pth").read_bytes() == (finished_run / "model.pth").read_bytes()
    (result,) = json.loads(cli("search", "gallery", root / "a/0001_c1_0.png", "--json"))
    assert result["matches"][0]["similarity"] == pytest.approx(1, abs=1e-5)
    assert "another model" in cli("index", "m.pth", root / "b", "-o", "gallery", status=2)


def test_search_draws_crops_of_any_aspect_ratio(cli, finished_run, root):
    cli("index", finished_run / "model.pth", root / "a", "-o", "gallery")
    Image.new("RGB", (1, 600), "red").save("column.png")
    cli("search", "gallery", "column.png", "--draw", "x.png")
    assert (np.asarray(Image.open("x.png")) == (255, 0, 0)).all(2).sum() == 128


def test_labels_come_from_file_names_and_are_updated_from_a_csv(cli, finished_run, root):
    model_path, query = finished_run / "model.pth", root / "a/0003_c2_1.png"
    assert "(32 with identity, 32 with camera)" in cli("index", model_path, root / "a", "-o", "gallery")
    assert f"1.000  {query}  identity 0003  camera 2" in cli("search", "gallery", query)
    Path("labels.csv").write_text(f"path,tracklet,frame,time\n{query},7,12,01/02/2024 08:00\n")
    command = "index", model_path, "labels.csv", "-o", "gallery"
    assert "day or the month" in cli(*command, status=2)
    assert "Added 0 of 1 images, and relabeled 1" in cli(*command, "--time-format", "%d/%m/%Y %H:%M")
    (result,) = json.loads(cli("search", "gallery", query, "--after", "2024-02-01", "--before", "2024-02-02", "--json"))
    labels = [
        [match[name] for name in ("identity", "camera", "tracklet", "frame", "time")] for match in result["matches"]
    ]
    assert labels == [["0003", "2", "7", 12, "01/02/2024 08:00"]]


def test_search_command_filters_cameras_and_groups_queries(cli, finished_run, root):
    def search(*arguments):
        return json.loads(cli("search", "gallery", *arguments, "--top-k", 100, "--json"))

    cli("index", finished_run / "model.pth", root / "a", "-o", "gallery")
    queries = [root / "a/0001_c1_0.png", root / "a/0001_c2_0.png"]
    cameras = [[match["camera"] for match in result["matches"]] for result in search(*queries, "--other-cameras")]
    assert cameras == [["2"] * 16, ["1"] * 16]
    assert search(queries[0], "--camera", 2) == search(queries[0], "--exclude-camera", 1)
    (result,) = search(*queries, "--as-tracklet", "--group-by-identity")
    assert (result["image_count"], len(result["matches"]), result["matches"][0]["identity"]) == (2, 8, "0001")
    assert "Unknown camera 'cam1'" in cli("search", "gallery", *queries, "--exclude-camera", "cam1", status=2)
    assert "--query-camera" in cli("search", "gallery", shutil.copy(queries[0], "q.png"), "--other-cameras", status=2)
    assert "`time` column" in cli("search", "gallery", *queries, "--after", "30d", status=2)


def test_approximate_index_command_is_smaller_and_finds_the_nearest_images(cli, finished_run):
    images = np.random.default_rng(0).integers(256, size=(10_050, 4, 2, 3), dtype=np.uint8)
    paths = [Path("queries" if index < 50 else "images", f"{index:05d}.ppm") for index in range(len(images))]
    for path, image in zip(paths, images):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(b"P6 2 4 255\n" + image.tobytes())
    output = cli("index", finished_run / "model.pth", "images", "-o", "gallery", "--approximate")
    reported_recall = float(output.split()[-1].rstrip("%")) / 100
    results = json.loads(cli("search", "gallery", "queries", "--top-k", 10, "--json"))
    retrieved_rows = [[int(Path(match["path"]).stem) - 50 for match in result["matches"]] for result in results]
    queries, gallery = np.split(dg_plugins.load(finished_run / "model.pth")(images), [50])
    assert reported_recall >= 0.95
    assert compute_recall(retrieved_rows, queries, gallery) == pytest.approx(reported_recall, abs=0.04)
    assert Path("gallery/part-00001.faiss").stat().st_size < 0.3 * gallery.nbytes


def compute_recall(retrieved_rows, queries, gallery):
    expected_rows = np.argsort(-queries @ gallery.T)[:, :10]
    return np.mean([len(set(expected) & set(actual)) / 10 for expected, actual in zip(expected_rows, retrieved_rows)])
