"""`dg-reid evaluate`: every kind of model, and the check against trained-on images."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPO, write_site
from PIL import Image
from run_helpers import read_files, read_results

import dg_plugins
from dg_plugins import UserError
from dg_plugins.experiments.scoring.retrieval import evaluate_model
from dg_plugins.inference.third_party_onnx import OnnxPreprocessing, load_third_party_onnx
from dg_plugins.plugins import load_plugins

FIXTURES = REPO / "tests/fixtures/format1"
WEIGHTS = np.random.default_rng(0).normal(size=(3 * 8 * 4, 5)).astype(np.float32)
IDENTITY_PREPROCESSING = "--mean", 0, 0, 0, "--std", 1, 1, 1


def list_images(directory):
    return sorted(map(str, Path(directory).glob("*.png")))


def read_pixels(paths):
    return np.stack([np.asarray(Image.open(path).resize((4, 8), Image.BILINEAR), np.float32) for path in paths])


def embed_pixels(paths):
    return read_pixels(paths).reshape(len(paths), -1) @ WEIGHTS


def write_onnx(shape, outputs=("features",)):
    """Write a model that multiplies its flattened input by `WEIGHTS`."""
    onnx = pytest.importorskip("onnx")
    helper, float_type = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["features"])],
        "linear",
        [helper.make_tensor_value_info("x", float_type, shape)],
        [helper.make_tensor_value_info(name, float_type, None) for name in outputs],
        [onnx.numpy_helper.from_array(WEIGHTS, "w")],
    )
    onnx.save(helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)]), "other.onnx")
    return Path("other.onnx")


def test_model_embedder_and_stored_embeddings_give_the_scores_of_the_run(cli, finished_run, root):
    expected, model_path = read_results(finished_run), finished_run / "model.pth"
    assert evaluate_model(model_path, "c", root=root)["targets"] == expected["targets"]
    assert evaluate_model(dg_plugins.load(model_path), root / "c")["mean"] == pytest.approx(expected["mean"], abs=1e-3)
    cli("embed", model_path, root / "c", "-o", "c.npz")
    scores = json.loads(cli("evaluate", "c.npz", "c", "--root", root, "--json"))
    assert scores["mean"] == pytest.approx(expected["mean"], abs=1e-3)
    assert f"{100 * expected['mean']['mAP']:.1f}" in cli("evaluate", model_path, root / "c")


def test_trained_on_images_are_not_scored(cli, finished_run, root):
    model_path = finished_run / "model.pth"
    assert "was trained on it" in cli("evaluate", model_path, root / "a", status=2)
    with pytest.raises(UserError, match="was trained on it"):
        evaluate_model(dg_plugins.load(model_path), root / "a")
    shutil.copytree(root / "c", "mixed")
    shutil.copy(root / "a/0001_c1_0.png", "mixed/0002_c1_9.png")
    scores = evaluate_model(model_path, "mixed")
    assert scores["targets"]["mixed"]["queries"] == 23 * 4 and "1 identities are not scored" in scores["notes"][0]

    paths = list_images(root / "a")
    np.savez("a.npz", embeddings=embed_pixels(paths), paths=paths)
    assert "overlap with the targets is not checked" in cli("evaluate", "a.npz", root / "a")
    np.savez("a.npz", embeddings=embed_pixels(paths), paths=paths, trained_on=dg_plugins.load(model_path).trained_on)
    assert "was trained on it" in cli("evaluate", "a.npz", root / "a", status=2)


def test_export_is_scored_like_its_model(cli, root):
    pytest.importorskip("onnxruntime")
    load_plugins([str(REPO / "examples/backbone.py")])
    export_scores, model_scores = (evaluate_model(FIXTURES / name, root / "c") for name in ("model.onnx", "model.pth"))
    assert export_scores["mean"] == pytest.approx(model_scores["mean"], abs=0.011)
    error = cli("evaluate", FIXTURES / "model.onnx", root / "c", *IDENTITY_PREPROCESSING, status=2)
    assert "records its preprocessing" in error


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
def test_torchreid_weights_match_its_feature_extractor(cli, root, metric):
    torchreid = dg_plugins.host.torchreid
    torch.save({"state_dict": torchreid.models.build_model("squeezenet1_1", 3, pretrained=False).state_dict()}, "w.pth")
    extractor = torchreid.utils.FeatureExtractor("squeezenet1_1", "w.pth", (48, 48), device="cpu", verbose=False)
    expected = evaluate_model(extractor, root / "a", settings={"test.dist_metric": metric})["mean"]
    options = "--model-name", "squeezenet1_1", "--size", 48, 48, "--metric", metric, "--json"
    assert json.loads(cli("evaluate", "w.pth", root / "a", *options))["mean"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("shape", "size", "pixel_max", "bgr"),
    [(["N", 3, 8, 4], None, 1, False), ([3, 8, 4, 3], None, 255, True), ([1, 3, "H", "W"], (8, 4), 1, True)],
)
def test_third_party_onnx_gets_the_stated_preprocessing(root, shape, size, pixel_max, bgr):
    paths, mean, std = list_images(root / "a")[:7], [0.1, 0.5, 0.9], [0.2, 0.4, 2]
    embedder = load_third_party_onnx(write_onnx(shape), OnnxPreprocessing(mean, std, pixel_max, bgr), "cpu", size)
    inputs = (read_pixels(paths)[..., [2, 1, 0] if bgr else [0, 1, 2]] * pixel_max / 255 - mean) / std
    expected = (inputs.transpose(0, 3, 1, 2) if shape[1] == 3 else inputs).reshape(7, -1) @ WEIGHTS
    np.testing.assert_allclose(embedder(paths), expected, atol=1e-5 * np.abs(expected).max())


def test_third_party_onnx_requires_complete_options(cli, root):
    command = "evaluate", write_onnx(["N", "H", "W", 3], ["flat", "features"]), root / "a"
    assert "state its --mean and --std" in cli(*command, status=2)
    assert "both --mean and --std" in cli(*command, "--bgr", status=2)
    assert "--pixel-max" in cli(*command, "--mean", 124, 116, 104, "--std", 58, 57, 57, status=2)
    assert "dynamic input size" in cli(*command, *IDENTITY_PREPROCESSING, status=2)
    assert "flat, features" in cli(*command, *IDENTITY_PREPROCESSING, "--size", 8, 4, status=2)
    command = *command, *IDENTITY_PREPROCESSING, "--output-name", "features", "--json"
    assert "fails on an input of [1, 4, 4, 3]" in cli(*command, "--size", 4, 4, status=2)
    expected = evaluate_model(embed_pixels, root / "a")["mean"]
    assert json.loads(cli(*command, "--size", 8, 4))["mean"] == pytest.approx(expected)


@pytest.mark.parametrize("template", ["{}", "a/{}", "..\\a\\{}", "./a/{}"])
def test_stored_paths_may_be_relative_and_in_any_order(root, template):
    paths = list_images(root / "a")[::-1]
    stored_paths = [template.format(Path(path).name).encode() for path in paths]
    np.savez_compressed("e.npz", embeddings=embed_pixels(paths).astype(float), paths=stored_paths)
    assert evaluate_model("e.npz", root / "a")["targets"] == evaluate_model(embed_pixels, root / "a")["targets"]


def test_invalid_stored_embeddings_are_rejected(cli, root, tmp_path):
    paths = list_images(root / "a")
    embeddings, names = embed_pixels(paths), [Path(path).name for path in paths]
    for arrays, message in [
        ({"features": embeddings, "paths": paths}, "lacks the array"),
        ({"embeddings": embeddings, "paths": np.array(paths, object)}, "Python objects"),
        ({"embeddings": embeddings.T, "paths": paths}, "[5, 32]"),
        ({"embeddings": embeddings[1:], "paths": paths[1:]}, "no embedding for 1 of 32"),
        ({"embeddings": embeddings, "paths": list_images(root / "b")}, "no embedding for 32 of 32"),
        ({"embeddings": embeddings, "paths": [paths[1], *paths[1:]]}, "ambiguous"),
        ({"embeddings": embeddings * np.nan, "paths": paths}, "NaN"),
    ]:
        np.savez("e.npz", **arrays)
        assert message in cli("evaluate", "e.npz", root / "a", status=2)
    np.savez("e.npz", embeddings=embeddings, paths=names)
    assert "ambiguous" in cli("evaluate", "e.npz", root / "a", write_site(tmp_path / "other", "other"), status=2)


def test_output_directory_replaces_only_earlier_evaluations(cli, finished_run, root):
    shutil.copytree(finished_run, "run")
    expected_files = read_files("run")
    command = "evaluate", "run/model.pth", root / "c", "-o"
    assert "did not write" in cli(*command, "run", status=2) and read_files("run") == expected_files
    cli(*command, "out", "--rerank")
    cli(*command, "out")
    assert read_results("out")["targets"] == read_results("run")["targets"]
    assert json.loads(str(np.load("out/samples.npz")["camera_matrices"]))["c"]["cameras"] == ["1", "2"]
    assert [line.split()[0] for line in cli("table", "run", "out").splitlines()[1:3]] == ["run", "out"]


def test_settings_outside_the_protocol_are_rejected(root):
    with pytest.raises(UserError, match=r"test protocol: data\.height"):
        evaluate_model(embed_pixels, root / "a", settings={"data.height": 64})
