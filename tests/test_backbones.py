"""Backbones from timm and torchreid: normalization, last stride, DualNorm and pretrained weights."""

import functools
import os
from unittest import mock

import pytest
import timm
import torch
from helpers import REPO
from torch.nn import functional as F

from dg_plugins import UserError, host, load_config
from dg_plugins.data.normalization import Normalize
from dg_plugins.modeling import build_model
from dg_plugins.modeling.backbones.base import get_feature_maps
from dg_plugins.modeling.backbones.strided_convolution import replace_unsafe_convolutions
from dg_plugins.modeling.backbones.transformer import build_transformer_backbone
from dg_plugins.modeling.build import check_pretrained_weights
from dg_plugins.modeling.inference_model import InferenceModel
from dg_plugins.modeling.necks.instance_norm import InstanceNorm


def make_config(name, *overrides):
    defaults = ["model.name", name, "model.pretrained", False, "data.height", 64, "data.width", 32]
    return load_config(None, [*defaults, *overrides])


def compute_stage_outputs(backbone, state):
    return [get_feature_maps(state := stage(state)) for stage in backbone.stages]


@pytest.mark.parametrize(
    ("name", "version", "expected_count"),
    [("mobilenetv2", 2, 14), ("mobilenetv2", 1, 8), ("resnet18", 2, 6)],
)
def test_dualnorm_layer_count(name, version, expected_count):
    backbone = build_model(make_config(f"baseline_{name}_dualnorm", "dg.model.backbone_version", version), 2).backbone
    assert sum(isinstance(layer, InstanceNorm) for layer in backbone.stages[:-1].modules()) == expected_count
    assert not any(isinstance(layer, InstanceNorm) for layer in backbone.stages[-1].modules())


def test_mobilenet_dualnorm_has_instance_norm_and_relu6_after_the_stem_convolution():
    stem = build_model(make_config("baseline_mobilenetv2_dualnorm"), 2).backbone.stages[0][:2].eval()
    images = torch.randn(2, 3, 64, 32)
    torch.testing.assert_close(stem(images), F.relu6(F.instance_norm(stem[0](images))))


@pytest.mark.parametrize(
    ("overrides", "mean", "std"),
    [
        ([], 0.5, 0.5),
        (["data.norm_mean", [0.5] * 3, "data.norm_std", [0.5] * 3], 0.5, 0.5),
        (["data.norm_mean", [0.1] * 3, "data.norm_std", [0.3] * 3], 0.1, 0.3),
        (["data.norm_mean", [0.1] * 3], 0.1, 0.5),
        (["dg.model.backbone_version", 1], [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ],
)
def test_first_stage_receives_the_backbones_normalization_unless_one_is_configured(overrides, mean, std):
    cfg, images = make_config("baseline_test_vit", *overrides), torch.randint(256, (2, 64, 32, 3), dtype=torch.uint8)
    model, stage_inputs = build_model(cfg, 2).eval(), []
    model.backbone.stages[0].register_forward_pre_hook(lambda _, inputs: stage_inputs.extend(inputs))
    model(Normalize(cfg.data.norm_mean, cfg.data.norm_std)(images))
    expected = (images / 255 - torch.tensor(mean)) / torch.tensor(std)
    torch.testing.assert_close(stage_inputs[0], expected.permute(0, 3, 1, 2))


def test_registered_backbone_has_the_normalization_of_its_weights():
    backbone = build_model(make_config("baseline_clip_resnet50"), 2).backbone
    pixels = torch.tensor(timm.data.OPENAI_CLIP_MEAN) + torch.tensor(timm.data.OPENAI_CLIP_STD)
    images = Normalize(timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD)(255 * pixels.view(1, 1, 1, 3))
    torch.testing.assert_close(backbone.input_transform(images), torch.ones(1, 3, 1, 1))


@pytest.mark.parametrize(
    "name", ["baseline_convnext_atto", "baseline_resnetblur18", "dualbranch_test_convnext", "baseline_test_resnet"]
)
def test_last_stride_1_preserves_the_feature_map_size(name):
    cfg = make_config(name, "dg.model.last_stride", 1)
    model, images = build_model(cfg, 2).eval(), torch.randint(256, (2, 64, 32, 3), dtype=torch.uint8)
    inputs = Normalize(cfg.data.norm_mean, cfg.data.norm_std)(images)
    assert model(inputs, return_featuremaps=True).shape[2:] == (4, 2)
    torch.testing.assert_close(InferenceModel(model, cfg)(images), model(inputs), atol=1e-4, rtol=0)


def test_backbone_version_1_keeps_its_unpadded_last_stage():
    model = build_model(make_config("dualbranch_test_convnext", "dg.model.backbone_version", 1), 2)
    assert model(torch.randn(2, 3, 64, 32), return_featuremaps=True).shape[2:] == (3, 1)


@pytest.mark.parametrize(
    ("name", "message"),
    [("test_vit", "no effect"), ("osnet_x0_25", "no effect"), ("test_mambaout", "does not split into stages")],
)
def test_last_stride_1_is_refused_where_it_cannot_apply(name, message):
    with pytest.raises(UserError, match=message):
        build_model(make_config(f"baseline_{name}", "dg.model.last_stride", 1), 2)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deit_tiny_distilled_patch16_224", {}),
        ("vit_tiny_r_s16_p8_224", {}),
        ("vit_tiny_patch16_224", {"reg_tokens": 2, "no_embed_class": True}),
        ("vit_tiny_patch16_224", {"pos_embed": "none"}),
    ],
)
def test_transformer_stages_reproduce_timms_tokens(name, options):
    model, images = timm.create_model(name, depth=4, img_size=(96, 64), **options).eval(), torch.randn(2, 3, 96, 64)
    tokens = model.forward_features(images)
    actual = compute_stage_outputs(build_transformer_backbone(model), images)[-1]
    expected = tokens[:, model.num_prefix_tokens :] + tokens[:, :1]
    torch.testing.assert_close(actual.flatten(2).mT, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("deit_tiny_distilled_patch16_224", {"depth": 1}),
        ("vit_tiny_r_s16_p8_224", {"depth": 1}),
        ("xcit_nano_12_p16_224", {"depth": 1}),
        ("crossvit_9_240", {"depth": [[1, 1, 0]], "img_size": 64}),
        ("fastvit_t8", {"layers": (1, 1, 1, 1)}),
    ],
)
def test_timm_model_trains_and_embeds_in_channels_last_format(name, options, monkeypatch):
    monkeypatch.setattr(timm, "create_model", functools.partial(timm.create_model, **options))
    assert_model_trains_and_embeds(make_config(f"baseline_{name}"))


@pytest.mark.skipif("DG_TIMM_FAMILIES" not in os.environ, reason="set DG_TIMM_FAMILIES to run it; it takes minutes")
@pytest.mark.parametrize("name", (REPO / "tests/fixtures/timm_families.txt").read_text().split())
def test_one_model_of_each_timm_family_trains_and_embeds(name):
    _, height, width = timm.models.get_pretrained_cfg(name).input_size
    assert_model_trains_and_embeds(make_config(f"baseline_{name}", "data.height", height, "data.width", width))


def assert_model_trains_and_embeds(cfg):
    images = torch.randint(256, (2, cfg.data.height, cfg.data.width, 3), dtype=torch.uint8)
    model = build_model(cfg, 2).to(memory_format=torch.channels_last)
    inputs = Normalize(cfg.data.norm_mean, cfg.data.norm_std)(images)
    F.cross_entropy(model(inputs), torch.tensor([0, 1])).backward()
    assert any(parameter.grad is not None and parameter.grad.any() for parameter in model.backbone.parameters())
    torch.testing.assert_close(InferenceModel(model, cfg)(images), model.eval()(inputs), atol=1e-3, rtol=0)


def test_strided_pointwise_convolution_workaround_keeps_the_output():
    layer, images = torch.nn.Conv2d(3, 4, 1, 2), torch.randn(2, 3, 7, 6)
    expected = layer(images)
    replace_unsafe_convolutions(layer)
    assert type(layer) is not torch.nn.Conv2d
    torch.testing.assert_close(layer(images), expected)


def test_fixed_size_model_is_refused_with_its_size():
    with pytest.raises(UserError, match=r"Set data\.height 224 data\.width 224"):
        build_model(make_config("baseline_gmlp_ti16_224"), 2)


@pytest.mark.parametrize("name", ["dccdn_osnet_x0_25", "dualbranch_osnet_ain_x0_25", "striped_shufflenet_v2_x0_5"])
def test_torchreid_backbone_has_the_weights_and_feature_maps_of_torchreids_model(name, tmp_path, monkeypatch):
    backbone_name = name.partition("_")[2]
    host_model = host.MODELS[backbone_name](num_classes=1000, pretrained=False).eval()
    # OSNet's loader reads its cache, where the published files have the format of torch before 1.6.
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "checkpoints").mkdir()
    cache_path = tmp_path / f"checkpoints/{backbone_name}_imagenet.pth"
    torch.save(host_model.state_dict(), cache_path, _use_new_zipfile_serialization=False)
    monkeypatch.setattr("torch.utils.model_zoo.load_url", lambda _: host_model.state_dict())
    backbone = build_model(make_config(name, "model.pretrained", True), 2).backbone.eval()
    outputs = compute_stage_outputs(backbone, images := torch.randn(2, 3, 64, 32))
    torch.testing.assert_close(outputs[-1], host_model.featuremaps(images))
    assert [maps.shape[1] for maps in outputs] == backbone.channels
    assert [maps.shape[2] for maps in outputs[:3]] == [16, 8, 4]


def test_name_in_both_timm_and_torchreid_resolves_to_timm():
    assert "densenet121" in host.MODELS
    with mock.patch("timm.create_model", side_effect=RuntimeError), pytest.raises(UserError, match="timm cannot"):
        build_model(make_config("baseline_densenet121"), 2)


def test_torchreid_model_without_stages_is_refused_as_a_backbone():
    with pytest.raises(UserError, match=r"Set model\.name hacnn"):
        build_model(make_config("baseline_hacnn"), 2)


class TransportError(Exception):
    """Like the exceptions of HTTP clients, which do not derive from OSError."""


@pytest.mark.parametrize("error", [TransportError, ConnectionResetError, EOFError])
@pytest.mark.parametrize(
    ("name", "downloader"),
    [
        ("baseline_test_resnet", "timm.models._hub.hf_hub_download"),
        ("baseline_osnet_x0_25", "gdown.download"),
        ("osnet_x0_25", "gdown.download"),
    ],
)
def test_interrupted_download_is_a_user_error(name, downloader, error, tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    with mock.patch(downloader, side_effect=error("peer closed")), pytest.raises(UserError, match="peer closed"):
        build_model(make_config(name, "model.pretrained", True), 2)


@pytest.mark.parametrize("name", ["mlfn", "shufflenet", "baseline_mobilenetv2_x1_0", "baseline_resnetblur18"])
def test_missing_pretrained_weights_are_refused_without_a_download(name):
    check_pretrained_weights(make_config(name))
    with pytest.raises(UserError, match=r"model\.pretrained False"):
        check_pretrained_weights(make_config(name, "model.pretrained", True))
