"""torchreid's own models under our engines, and our models under torchreid's loaders."""

import json
import sys

import numpy as np
import pytest
import torch
from helpers import REPO

import dg_plugins
from dg_plugins import UserError, host, load_config, plugins
from dg_plugins.config import flatten_config
from dg_plugins.data.normalization import Normalize
from dg_plugins.host import torchreid
from dg_plugins.modeling import build_model
from dg_plugins.modeling.build import get_reinitializable_layers
from dg_plugins.modeling.inference_model import InferenceModel
from dg_plugins.modeling.model import read_model_config
from dg_plugins.modeling.spec import ModelSpec
from dg_plugins.modeling.storage import (
    build_checkpoint,
    inherit_backbone_version,
    load_weights,
    read_checkpoint,
    write_checkpoint,
)

HOST_MODEL_NAMES = [name for name in host.MODELS if not ModelSpec.from_name(name)]
INPUT_SIZES = {"hacnn": (160, 64), "mudeep": (256, 128), "inceptionv4": (96, 96), "inceptionresnetv2": (96, 96)}


def make_config(name, *overrides):
    height, width = INPUT_SIZES.get(name, (64, 32))
    defaults = ["model.name", name, "model.pretrained", False, "data.height", height, "data.width", width]
    return load_config(None, [*defaults, *overrides])


def save_model(path, cfg, is_format_1=False):
    model = build_model(cfg, 3)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.05 * torch.randn_like(parameter))
        model(torch.randn(4, 3, 64, 32))
    new_keys = ("dg.model.backbone_version", "data.norm_") if is_format_1 else ()
    state = model.state_dict()
    settings = {key: value for key, value in read_model_config(state).items() if not key.startswith(new_keys)}
    state["_extra_state"] = torch.tensor(list(json.dumps(settings).encode().ljust(4096)), dtype=torch.uint8)
    checkpoint = build_checkpoint(state, cfg, 3, 1, [])
    checkpoint["config"] = {key: value for key, value in flatten_config(cfg).items() if key not in new_keys}
    write_checkpoint(path, checkpoint)
    return model.eval()


def assert_loaders_reproduce(model, cfg, path):
    images = torch.randint(256, (2, 64, 32, 3), dtype=torch.uint8)
    expected = InferenceModel(model, cfg)(images)
    extractor = torchreid.utils.FeatureExtractor(cfg.model.name, str(path), (64, 32), device="cpu", verbose=False)
    np.testing.assert_allclose(extractor(list(images.numpy())), expected, atol=1e-4)
    np.testing.assert_allclose(dg_plugins.load(path)(list(images.numpy())), expected, atol=1e-4)


@pytest.mark.parametrize("name", HOST_MODEL_NAMES)
def test_every_host_model_builds_and_its_classifiers_are_renewable(name, monkeypatch):
    for initializer in ("kaiming_normal_", "kaiming_uniform_", "uniform_", "normal_", "constant_", "ones_", "zeros_"):
        monkeypatch.setattr(torch.nn.init, initializer, lambda *args, **kwargs: None)  # Slow on the meta device.
    cfg = make_config(name)
    with torch.device("meta"):  # `build_model` runs a channels-last forward pass.
        model, renewable_layers = build_model(cfg, 7), get_reinitializable_layers(cfg)
    assert renewable_layers - {"fc"} == {
        key.partition(".")[0] for key, tensor in model.state_dict().items() if tensor.shape[:1] == (7,)
    }


@pytest.mark.parametrize("name", ["pcb_p4", "mudeep"])
def test_host_model_that_flattens_with_view_accepts_channels_last_input(name, monkeypatch):
    if name == "mudeep":  # Its fully connected layer has 134 million parameters at full width.
        linear_class, batch_norm_class = torch.nn.Linear, torch.nn.BatchNorm1d
        monkeypatch.setattr(torch.nn, "Linear", lambda *sizes: linear_class(*(8 if n == 4096 else n for n in sizes)))
        monkeypatch.setattr(torch.nn, "BatchNorm1d", lambda _: batch_norm_class(8))
    cfg = make_config(name)
    model = build_model(cfg, 3)
    monkeypatch.undo()
    images = torch.randint(256, (1, cfg.data.height, cfg.data.width, 3), dtype=torch.uint8)
    with torch.no_grad():
        expected = model.eval()(Normalize(cfg.data.norm_mean, cfg.data.norm_std)(images).contiguous())
    torch.testing.assert_close(InferenceModel(model, cfg, False)(images), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(("name", "message"), [("mudeep", r"data\.height 256"), ("squeezenet1_0", "cannot take 16x16")])
def test_unsupported_image_size_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        build_model(make_config(name, "data.height", 16, "data.width", 16), 3)


def test_fine_tuning_hacnn_reinitializes_only_its_classifiers():
    cfg = make_config("hacnn")
    state, model = build_model(cfg, 5).state_dict(), build_model(cfg, 3)
    skipped_layers = load_weights(model, state, cfg, "start.pth", get_reinitializable_layers(cfg))
    assert skipped_layers == ["classifier_global", "classifier_local"]
    assert torch.equal(model.fc_global[0].weight, state["fc_global.0.weight"])


@pytest.mark.parametrize("name", ["baseline_mobilenetv2_dualnorm", "baseline_test_vit", "dualbranch_test_convnext"])
def test_format_1_model_loads_as_backbone_version_1(name, tmp_path):
    cfg = make_config(name, "dg.model.backbone_version", 1)
    assert_loaders_reproduce(save_model(tmp_path / "model.pth", cfg, is_format_1=True), cfg, tmp_path / "model.pth")
    assert inherit_backbone_version(make_config(name), read_checkpoint("model.pth")) == cfg


@pytest.mark.parametrize("name", ["baseline_test_vit", "striped_osnet_x0_25"])
def test_feature_extractor_needs_no_registration_or_normalization_arguments(name, tmp_path):
    cfg = make_config(name)
    assert_loaders_reproduce(save_model(tmp_path / "model.pth", cfg), cfg, tmp_path / "model.pth")


def test_feature_extractor_loads_an_installed_backbone_with_a_non_default_key(tmp_path, monkeypatch):
    (tmp_path / "mine-1.dist-info").mkdir()
    (tmp_path / "mine-1.dist-info/METADATA").write_text("Name: mine\nVersion: 1\n")
    (tmp_path / "mine-1.dist-info/entry_points.txt").write_text("[dg_plugins]\nmine = backbone\n")
    sys.path += [str(tmp_path), str(REPO / "examples")]
    monkeypatch.setattr(plugins, "_ENTRY_POINT_VERSIONS", {})
    assert "baseline_plain" not in host.MODELS
    assert torchreid.models.build_model("baseline_plain", 3).backbone.channels[0] == 16
    cfg = make_config("baseline_plain", "dg.plain.width", 24)
    assert_loaders_reproduce(save_model(tmp_path / "model.pth", cfg), cfg, tmp_path / "model.pth")


def test_unknown_backbone_does_not_suggest_its_own_name():
    with pytest.raises(UserError, match=r"'baseline_tinny'\. Did you mean 'baseline_tiny'"):
        torchreid.models.build_model("baseline_tinny", 3)


def test_rebuilding_on_load_keeps_the_parameters_of_an_existing_optimizer(tmp_path):
    stored_model = save_model(tmp_path / "model.pth", make_config("baseline_tiny"), is_format_1=True)
    model = torchreid.models.build_model("baseline_tiny", 3)  # With torchreid's default, pretrained=True.
    parameters = list(model.parameters())
    model.load_state_dict(read_checkpoint("model.pth")["state_dict"])
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert all(map(torch.equal, parameters, stored_model.parameters()))
