import copy
import importlib.util
import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPO
from PIL import Image

import dg_plugins
from dg_plugins import BACKBONE_REGISTRY, UserError, load_config
from dg_plugins.host import torchreid
from dg_plugins.modeling import build_model
from dg_plugins.modeling.inference_model import InferenceModel

FIXTURES = Path(__file__).parent / "fixtures/format1"


@pytest.fixture(scope="module")
def embedder(finished_run):
    return dg_plugins.load(finished_run / "model.pth")


def test_all_input_types_give_the_same_embedding_and_are_not_modified(embedder, root):
    paths = sorted((root / "c").iterdir())
    image = Image.open(paths[40])
    array = np.asarray(image)  # Read-only
    batch = embedder(paths)
    assert batch.dtype == np.float32 and batch.shape == (96, 256) and embedder([]).shape == (0, 256)
    np.testing.assert_allclose(np.linalg.norm(batch, axis=1), 1, atol=1e-5)
    inputs = [str(paths[40]), image, image.convert("RGBA"), array]
    embeddings = [
        embedder(inputs),
        embedder(iter(inputs)),
        *map(embedder, inputs),
        embedder(array[None]),
        embedder([array[..., ::-1]], bgr=True),
    ]
    np.testing.assert_allclose(np.concatenate(embeddings) - batch[40], 0, atol=1e-4)
    assert image.size == (32, 64) and np.abs(embedder([array[..., ::-1]]) - batch[40]).max() > 1e-2


@pytest.mark.parametrize(
    ("item", "message"),
    [
        (np.zeros((9, 9, 3), np.float32), "range"),
        (np.zeros((3, 64, 32), np.uint8), "channels last"),
        (np.zeros((3, 64, 2), np.uint8), "channels last"),
        (np.zeros((1, 64, 32), np.uint8), "channels last"),
        (np.zeros((40, 0, 3), np.uint8), "no pixels"),
        (torch.zeros(9, 9, 3), "Tensor"),
        (Image.new("F", (9, 9)), "floats"),
        (None, "NoneType"),
        ("missing.jpg", "missing.jpg"),
    ],
)
def test_ambiguous_or_invalid_input_is_refused(embedder, item, message):
    with pytest.raises(UserError, match=message):
        embedder([item])


@pytest.mark.parametrize("shape", [(40, 3, 3), (3, 40, 3), (4, 4, 4), (1, 1, 3), (3, 3), (1, 1)])
def test_small_crops_give_the_embedding_of_the_pil_image(embedder, shape):
    crop = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    np.testing.assert_array_equal(embedder(crop), embedder(Image.fromarray(crop)))


@pytest.mark.parametrize("runtime", ["torch", "onnxruntime", "openvino"])
def test_embedder_is_pickled_and_copied_without_its_file(cli, finished_run, root, runtime):
    if not importlib.util.find_spec(runtime):  # Not imported here, since `load` disables its telemetry first.
        pytest.skip(f"{runtime} is not installed")
    Path("models").mkdir()
    if runtime == "openvino":
        cli("export", finished_run / "model.pth", "-o", path := "models/model.xml")
    else:
        path = shutil.copy(finished_run / "model.pth" if runtime == "torch" else FIXTURES / "model.onnx", "models")
    original, image_paths = dg_plugins.load(path), sorted((root / "a").iterdir())[:3]
    expected = original(image_paths)
    shutil.rmtree("models")
    for duplicate in (pickle.loads(pickle.dumps(original)), copy.deepcopy(original)):
        assert duplicate.run is not original.run and duplicate.fingerprint == original.fingerprint
        np.testing.assert_array_equal(duplicate(image_paths), expected)


def test_embed_command_writes_embeddings_and_paths(cli, finished_run, root, embedder):
    cli("embed", finished_run / "model.pth", root / "a", root / "b/0001_c1_0.png", "-o", "new/v.npz", "--device", "cpu")
    saved = np.load("new/v.npz")
    assert len(saved["paths"]) == 33
    np.testing.assert_allclose(saved["embeddings"], embedder(saved["paths"].tolist()), atol=1e-6)
    assert "ends in .npz" in cli(
        "embed", finished_run / "model.pth", root / "a", "-o", finished_run / "model.pth", status=2
    )


class UnsafeObject:
    def __reduce__(self):
        return os.mkdir, ("side_effect",)


def test_loading_is_safe_and_strict(finished_run):
    checkpoint = torch.load(finished_run / "model.pth")
    incomplete_state = {key: value for key, value in checkpoint["state_dict"].items() if key != "neck.mean_factor"}
    for change, message in [
        ({"x": UnsafeObject()}, "not safe"),
        ({"format_version": 2}, "Upgrade"),
        ({"state_dict": incomplete_state}, "mean_factor"),
    ]:
        torch.save(checkpoint | change, "changed.pth")
        with pytest.raises(UserError, match=message):
            dg_plugins.load("changed.pth")
    assert not os.path.exists("side_effect")


@pytest.mark.parametrize("name", ["osnet_x0_25", "dualbranch_tiny"])
def test_torchreid_checkpoint_with_a_numpy_scalar_loads(root, name):
    model = torchreid.models.build_model(name, 7, pretrained=False).eval()
    torch.save(
        {"state_dict": torch.nn.DataParallel(model).state_dict(), "epoch": 1, "rank1": np.float32(0.5)},
        "model.pth.tar-1",
    )
    with pytest.raises(UserError, match=r"do not fit|holds dualbranch"):
        dg_plugins.load("model.pth.tar-1", model_name="resnet18")
    image = Image.open(root / "a/0001_c1_0.png")
    expected = torch.nn.functional.normalize(
        model.cpu()(torchreid.data.transforms.build_transforms(256, 128)[1](image)[None])
    )
    np.testing.assert_allclose(
        dg_plugins.load("model.pth.tar-1", model_name=name)([image]), expected.detach(), atol=1e-4
    )


@pytest.mark.parametrize(
    "backbone", [*BACKBONE_REGISTRY, "convnext_atto", "efficientnet_lite0", "vit_tiny_patch16_224"]
)
def test_batch_norm_folding_preserves_the_embeddings_of_every_backbone(backbone):
    name = f"{'baseline' if backbone == 'convnext_atto' else 'dccdn'}_{backbone}"
    cfg = load_config(None, ["model.name", name, "model.pretrained", False, "data.height", 64, "data.width", 32])
    model, images = build_model(cfg, 3, 2), torch.randint(256, (4, 64, 32, 3), dtype=torch.uint8)
    with torch.no_grad():
        model.forward_train(torch.randn(4, 3, 64, 32), torch.tensor([0, 0, 1, 1]))
        inference_model = InferenceModel(model, cfg)
        assert ((inference_model(images) * model.eval()(inference_model.normalize(images))).sum(1) > 0.9999).all()
    unfolded = [name for name, layer in inference_model.named_modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    # IBN's BatchNorm reads only half of a convolution's channels.
    assert "resnet" not in backbone or all(name.endswith("bn1.batch_norm") for name in unfolded)


def test_format_1_files_load(cli, tmp_path):
    expected, image = json.loads((FIXTURES / "expected.json").read_text()), min((FIXTURES / "site").iterdir())
    for model in ("model.pth", "checkpoint-0002.pth", "model.onnx"):
        cli("embed", "--plugin", REPO / "examples/backbone.py", FIXTURES / model, image, "-o", "v.npz")
        np.testing.assert_allclose(np.load("v.npz")["embeddings"][0], expected["vector"], atol=1e-3)
    calibration = "--calibration", FIXTURES / "model.pth.calibration.json"
    (result,) = json.loads(cli("search", FIXTURES / "index", image, "--top-k", 3, "--json", *calibration))
    assert [Path(match["path"]).name for match in result["matches"]] == expected["nearest"] and result["verdict"]
    command = "train", "--config-file", FIXTURES / "config.yaml", "--resume", "data.root", FIXTURES
    shutil.copytree(FIXTURES, "run")
    assert "is finished" in cli(*command)
    cli(*command, "train.max_epoch", 3)
    assert [entry["epoch"] for entry in json.loads((tmp_path / "run/results.json").read_text())["history"]] == [1, 2, 3]
