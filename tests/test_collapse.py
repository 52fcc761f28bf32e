from pathlib import Path

import pytest
import torch
from torch import nn

import dg_plugins
from dg_plugins import BACKBONE_REGISTRY, Backbone, BaselineEngine, UserError

SHORT_RUN = ["data.targets", "[]", "train.max_epoch", 1, "dg.train.steps_per_epoch", 2]


def register_backbone(*stages):
    BACKBONE_REGISTRY.register("custom")(lambda _: Backbone([nn.Conv2d(3, 8, 3, 2), *stages], [8] * (len(stages) + 1)))


@pytest.mark.parametrize(
    ("model_name", "key"), [("dccdn_custom", "dg.model.neck_stage"), ("baseline_custom", "dg.model.instance_norm")]
)
def test_normalizing_a_1x1_map_is_rejected_before_training(train, model_name, key):
    register_backbone(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 8, 1))
    with pytest.raises(UserError, match=f"1x1 feature map.* set {key} 1"):
        train("out", *SHORT_RUN, "model.name", model_name, key, 2)
    assert not Path("out/train.log").exists()


@pytest.mark.parametrize("bias", [0, 1])
def test_collapsed_model_is_not_saved(train, monkeypatch, bias):
    train_epoch = BaselineEngine.train_epoch

    def collapse_after_epoch(engine, **options):
        losses = train_epoch(engine, **options)
        nn.init.zeros_(engine.model.head[0].norm.weight)
        nn.init.constant_(engine.model.head[0].norm.bias, bias)
        return losses

    monkeypatch.setattr(BaselineEngine, "train_epoch", collapse_after_epoch)
    with pytest.raises(UserError, match="same embedding"):
        train("out", *SHORT_RUN)
    assert not Path("out/model.pth").exists() and not Path("out/results.json").exists()


def test_unconverged_batch_norm_statistics_are_recomputed(train, root):
    layers = [layer for _ in range(8) for layer in (nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8))]
    for convolution in layers[::2]:
        nn.init.normal_(convolution.weight, std=0.01)
    register_backbone(nn.Sequential(*layers))
    train("out", *SHORT_RUN, "model.name", "baseline_custom", "train.lr", 1e-6)
    assert "were recomputed" in Path("out/train.log").read_text()
    embeddings = torch.as_tensor(dg_plugins.load("out/model.pth")(sorted((root / "c").iterdir())[::8]))
    assert (embeddings @ embeddings.T).min() < 0.9
