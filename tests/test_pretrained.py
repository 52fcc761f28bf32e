"""Loading a pretrained backbone by name."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import dg_plugins
from dg_plugins import BACKBONE_REGISTRY, Backbone, UserError
from dg_plugins.config.keys import Key, define_keys
from dg_plugins.host import torchreid
from dg_plugins.inference.pretrained import is_backbone_name

PRETRAINED_WEIGHT = torch.randn(16, 3, 4, 4, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _register_backbone(_restore_registries):
    @BACKBONE_REGISTRY.register("one_layer")
    def build_backbone(cfg):
        layer = nn.Conv2d(3, 16, 4, stride=4, bias=False)
        if cfg.model.pretrained:
            layer.load_state_dict({"weight": PRETRAINED_WEIGHT})
        return Backbone([layer, nn.ReLU()], [16, 16])


@pytest.mark.parametrize("size", [None, (32, 16)])
def test_embedding_is_the_average_of_the_pretrained_features(root, size):
    image, rng_state = Image.open(root / "a/0001_c1_0.png"), torch.get_rng_state()
    embedder = dg_plugins.load("one_layer", size=size)
    assert torch.equal(torch.get_rng_state(), rng_state)
    pixels = torchreid.data.transforms.build_transforms(*size or (256, 128))[1](image)[None]
    expected = nn.functional.normalize(torch.conv2d(pixels, PRETRAINED_WEIGHT, stride=4).relu().mean((2, 3)))
    np.testing.assert_allclose(embedder(image), expected, atol=1e-5)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(embedder))(image), embedder(image))


def test_fingerprint_is_independent_of_the_seed_and_of_unrelated_keys():
    expected = dg_plugins.load("one_layer").fingerprint
    torch.manual_seed(5)
    define_keys("dg.unrelated", value=Key(1, "A plugin's key."))
    assert dg_plugins.load("one_layer").fingerprint == expected


def test_adaptation_starts_from_a_backbone(cli, root):
    cli("adapt", "one_layer", root / "a", "-o", "out", "--size", 32, 16)
    image = root / "a/0001_c1_0.png"
    np.testing.assert_array_equal(
        dg_plugins.load("out/model.pth")(image), dg_plugins.load("one_layer", size=(32, 16))(image)
    )


def test_index_accepts_additions_and_does_not_need_the_pretrained_weights(cli, root, monkeypatch):
    for site in "ab":
        cli("index", "one_layer", root / site, "-o", "ix", "--size", 32, 16)
    monkeypatch.setitem(globals(), "PRETRAINED_WEIGHT", None)
    query = root / "b/0001_c1_0.png"
    (result,) = json.loads(cli("search", Path("ix").rename("moved"), query, "--json"))
    assert result["matches"][0]["path"] == str(query)
    assert result["matches"][0]["similarity"] == pytest.approx(1, abs=1e-4)


def test_export_matches_the_pretrained_backbone(cli, root):
    pytest.importorskip("onnxscript")
    cli("export", "one_layer", "-o", "m.onnx", "--size", 32, 16)
    image = root / "a/0001_c1_0.png"
    np.testing.assert_allclose(
        dg_plugins.load("m.onnx")(image), dg_plugins.load("one_layer", size=(32, 16))(image), atol=1e-5
    )


@pytest.mark.parametrize("name", ["resnet18", "resnet18.a1_in1k", "convnext_atto", "osnet_x1_0"])
def test_registered_timm_and_torchreid_backbones_are_recognized(name):
    assert is_backbone_name(name)


@pytest.mark.parametrize(
    "path", ["resnet18.pth", "model.onnx", "resnet18.*", "./one_layer", "log/one_layer", "resnet81"]
)
def test_missing_file_is_not_taken_for_a_backbone(cli, root, path):
    assert "There is no model file" in cli("embed", path, root / "a", "-o", "v.npz", status=2)


def test_existing_directory_is_not_taken_for_a_backbone():
    Path("one_layer").mkdir()
    with pytest.raises(UserError, match="There is no model file"):
        dg_plugins.load("one_layer")


def test_backbone_with_random_weights_is_refused():
    with pytest.raises(UserError, match="without pretrained weights"):
        dg_plugins.load("tiny")
