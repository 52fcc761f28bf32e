"""MixStyle, DSU, IBN, BAU and the prototype memory, against slow references and in training runs."""

import itertools
import math
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import REPO, are_weights_equal, load_state_dict
from torch import nn
from torch.nn import functional as F

import dg_plugins
from dg_plugins import NECK_REGISTRY, Output, Record, TrainingContext, UserError, load_config
from dg_plugins.config import flatten_config
from dg_plugins.data.labels import LabelTable
from dg_plugins.methods.bau import BAUObjective
from dg_plugins.methods.ibn import InstanceBatchNorm, build_ibn_backbone
from dg_plugins.modeling.training_model import TrainingModel
from dg_plugins.objectives.memory import PrototypeMemory, PrototypeMemoryLoss
from dg_plugins.plugins import load_plugins

BAU_OVERRIDES = ["dg.engine", "bau", "dg.train.strong_transforms", "random_light"]
WIDTH = 6


def build_neck(name, *overrides):
    return NECK_REGISTRY.get(name)(load_config(None, [f"dg.{name}.probability", 1, *overrides]), 3, 2)


def compute_statistics(maps):
    return maps.mean((2, 3), keepdim=True), (maps.var((2, 3), keepdim=True) + 1e-6).sqrt()


def assert_values_and_gradients_close(actual, expected, inputs):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-4)
    output_gradient = torch.randn_like(actual)
    gradients = [torch.autograd.grad(value, inputs, output_gradient, retain_graph=True) for value in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def build_context(*overrides, device="cpu"):
    """Two sources of 6 identities. Identity i is seen by cameras i % 3 and (i + 1) % 3."""
    cfg = load_config(None, overrides)
    records = {
        source: [Record(f"{source}{i}{c}", str(i), str((i + c) % 3)) for i in range(6) for c in range(2)]
        for source in "ab"
    }
    model = TrainingModel(SimpleNamespace(classifier=[nn.Linear(WIDTH, 12)]))
    return TrainingContext(cfg, model, LabelTable(records, cfg.dg.data.cameras_as_domains), torch.device(device))


def sample_batch(context, size, view_count):
    indices = torch.randint(context.table.train_count, (size,)).repeat(view_count)
    features = torch.randn(len(indices), WIDTH, requires_grad=True)
    return Output([features], [features], []), {name: column[indices] for name, column in context.table.labels.items()}


def update_reference_prototypes(prototypes, embeddings, labels, momentum, hardest_only):
    for label in set(labels):
        prototype = prototypes.get(label, torch.zeros(WIDTH))
        members = [embedding.detach() for embedding, other in zip(embeddings, labels) if other == label]
        for member in [min(members, key=prototype.dot)] if hardest_only else members:
            prototype = momentum * prototype + (1 - momentum) * member
        prototypes[label] = prototype / prototype.norm()


def test_mixstyle_matches_reference_loop():
    maps = torch.randn(5, 3, 4, 2).mul(3).add(2).requires_grad_()
    with torch.random.fork_rng():
        actual = build_neck("mix_style", "dg.mix_style.alpha", 0.7)(maps)
    torch.rand(())
    weights, partners = torch.distributions.Beta(0.7, 0.7).sample((5,)), torch.randperm(5)
    mean, std = compute_statistics(maps.detach())
    expected = [
        (maps[i] - mean[i]) / std[i] * (w * std[i] + (1 - w) * std[j]) + w * mean[i] + (1 - w) * mean[j]
        for i, (w, j) in enumerate(zip(weights, partners))
    ]
    assert_values_and_gradients_close(actual, torch.stack(expected), maps)


def test_cross_domain_mixstyle_interpolates_toward_another_domain():
    neck = build_neck("mix_style", "dg.mix_style.alpha", 1e4, "dg.mix_style.cross_domain", True)
    domains, maps = torch.tensor([0, 0, 0, 0, 0, 1]), torch.randn(6, 3, 8, 4)
    maps = maps - maps.mean((2, 3), keepdim=True) + 10 * domains.view(6, 1, 1, 1)
    torch.testing.assert_close(neck(maps, domains).mean((2, 3)), torch.full((6, 3), 5.0), atol=0.2, rtol=0)


def test_dsu_matches_reference_loop():
    maps = torch.randn(5, 3, 4, 2).mul(3).add(2).requires_grad_()
    with torch.random.fork_rng():
        actual = build_neck("dsu")(maps)
    torch.rand(())
    noise, (mean, std) = torch.randn(5, 2, 3), compute_statistics(maps)
    expected = torch.zeros_like(maps)
    for i, c in itertools.product(range(5), range(3)):
        new_mean = mean[i, c] + noise[i, 0, c] * (mean[:, c].var() + 1e-6).sqrt()
        new_std = std[i, c] + noise[i, 1, c] * (std[:, c].var() + 1e-6).sqrt()
        expected[i, c] = (maps[i, c] - mean[i, c]) / std[i, c] * new_std + new_mean
    assert_values_and_gradients_close(actual, expected, maps)


@pytest.mark.parametrize("name", ["mix_style", "dsu"])
def test_style_neck_applies_with_its_probability_and_only_in_training(name):
    neck, maps = build_neck(name), torch.ones(4, 3, 2, 2, dtype=torch.bfloat16, requires_grad=True)
    (output := neck(maps)).sum().backward()
    assert output.dtype == torch.bfloat16 and output.isfinite().all() and maps.grad.isfinite().all()
    neck.probability = 0.25
    assert 30 < sum(neck(maps) is not maps for _ in range(200)) < 70
    assert all(neck.eval()(maps) is maps for _ in range(50))


def test_mixstyle_example_loads_beside_the_built_in_neck():
    load_plugins([str(REPO / "examples/mixstyle.py")])
    assert NECK_REGISTRY.get("mixstyle") is not NECK_REGISTRY.get("mix_style")


@pytest.mark.parametrize("is_training", [True, False])
def test_instance_batch_norm_matches_torch_layers(is_training):
    pretrained, maps = nn.BatchNorm2d(7), torch.randn(4, 7, 3, 2).mul(2).add(1).requires_grad_()
    for tensor in (pretrained.weight, pretrained.bias, pretrained.running_mean, pretrained.running_var):
        nn.init.uniform_(tensor, 0.5, 2)
    actual = InstanceBatchNorm(pretrained).train(is_training)(maps)
    first = F.instance_norm(maps, weight=pretrained.weight, bias=pretrained.bias)[:, :3]
    assert_values_and_gradients_close(actual, torch.cat([first, pretrained.train(is_training)(maps)[:, 3:]], 1), maps)


def test_ibn_resnet50_has_the_layers_of_torchreid_ibn_a():
    backbone = dg_plugins.BACKBONE_REGISTRY.get("resnet50_ibn")(load_config(None, ["model.pretrained", False]))
    with torch.device("meta"):
        reference = dg_plugins.host.MODELS["resnet50_ibn_a"](1, pretrained=False)
    expected = [layer.half for layer in reference.modules() if type(layer).__name__ == "IBN"]
    assert [layer.split_index for layer in backbone.modules() if isinstance(layer, InstanceBatchNorm)] == expected
    assert len(expected) == 13


@pytest.mark.parametrize("hardest_only", [True, False])
def test_prototype_memory_loss_matches_reference_loop(hardest_only):
    context = build_context("dg.prototype_memory.hardest_only", hardest_only, "dg.prototype_memory.weight", 0.5)
    objective, prototypes = PrototypeMemoryLoss(context), {}
    for _ in range(5):
        output, batch = sample_batch(context, 8, 1)
        embeddings, labels = F.normalize(output.features[0]), batch["pid"].tolist()
        terms = [
            torch.stack([embedding @ prototype / 0.01 for prototype in prototypes.values()]).logsumexp(0)
            - embedding @ prototypes[label] / 0.01
            for embedding, label in zip(embeddings, labels)
            if label in prototypes
        ]
        expected = 0.5 * sum(terms, 0 * embeddings.sum()) / max(1, len(terms))
        assert_values_and_gradients_close(objective(output, batch, 0)["prototype_memory"], expected, output.features)
        update_reference_prototypes(prototypes, embeddings, labels, 0.2, hardest_only)
    assert expected > 0


def test_prototype_memory_without_momentum_keeps_the_last_embedding():
    memory, embeddings = PrototypeMemory(3, WIDTH, 0.0), F.normalize(torch.randn(3, WIDTH))
    memory.update(embeddings, torch.tensor([2, 0, 2]))
    torch.testing.assert_close(memory.prototypes[[0, 2]], embeddings[1:])
    assert memory(embeddings)[:, 1].tolist() == [-math.inf] * 3


def compute_reference_bau_losses(embeddings, labels, domains, prototypes, memberships, neighbor_count):
    def compute_log_mean_kernel(distances):
        return torch.stack(distances).mul(-2).exp().mean().log() if distances else 0 * embeddings.sum()

    size, rows = len(embeddings) // 2, range(len(embeddings))
    distance = [[(left - right).square().sum() for right in embeddings] for left in embeddings]
    nearest = [sorted(rows, key=distance[i].__getitem__)[:neighbor_count] for i in rows]
    reciprocal = [{j for j in nearest[i] if i in nearest[j]} for i in rows]
    pairs = [(i, j) for i in rows[:size] for j in rows[size:] if labels[i] == labels[j]]
    weights = [len(reciprocal[i] & reciprocal[j]) / len(reciprocal[i] | reciprocal[j]) for i, j in pairs]
    alignment = sum(weight * distance[i][j] for weight, (i, j) in zip(weights, pairs)) / (sum(weights) or 1)
    uniformity = domain_uniformity = 0
    for view in (rows[:size], rows[size:]):
        uniformity += compute_log_mean_kernel([distance[i][j] for i, j in itertools.combinations(view, 2)]) / 2
        distances = []
        for i in view:
            others = [p for label, p in prototypes.items() if label != labels[i] and (domains[i], label) in memberships]
            distances += sorted((embeddings[i] - prototype).square().sum() for prototype in others)[:size]
        domain_uniformity += compute_log_mean_kernel(distances) / 2
    return {"alignment": 1.5 * alignment, "uniformity": uniformity, "domain_uniformity": domain_uniformity}


@pytest.mark.parametrize(
    ("size", "neighbor_count", "cameras_as_domains"), [(8, 10, False), (3, 2, False), (4, 10, True)]
)
def test_bau_matches_reference_loop(size, neighbor_count, cameras_as_domains):
    overrides = "dg.bau.neighbor_count", neighbor_count, "dg.data.cameras_as_domains", cameras_as_domains
    context = build_context(*BAU_OVERRIDES, *overrides)
    objective, prototypes = BAUObjective(context), {}
    memberships = set(zip(context.table.labels["dsetid"].tolist(), context.table.labels["pid"].tolist()))
    for _ in range(8):
        output, batch = sample_batch(context, size, 2)
        embeddings, labels, domains = F.normalize(output.features[0]), batch["pid"].tolist(), batch["dsetid"].tolist()
        expected = compute_reference_bau_losses(embeddings, labels, domains, prototypes, memberships, neighbor_count)
        actual = objective(output, batch, 0)
        for name in expected:
            assert_values_and_gradients_close(actual[name], expected[name], output.features)
        update_reference_prototypes(prototypes, embeddings[:size], labels[:size], 0.1, False)


def test_steps_run_on_the_meta_device_where_reading_a_value_raises():
    context = build_context(*BAU_OVERRIDES)
    output, batch = sample_batch(context, 4, 2)
    output, batch = output.map_tensors(lambda tensor: tensor.to("meta")), {k: v.to("meta") for k, v in batch.items()}
    maps = torch.randn(8, 4, 2, 2, device="meta")
    results = [InstanceBatchNorm(nn.BatchNorm2d(4)).to("meta")(maps), build_neck("dsu")(maps)]
    results += [build_neck("mix_style", "dg.mix_style.cross_domain", flag)(maps, batch["dsetid"]) for flag in (0, 1)]
    for objective in (BAUObjective(context), PrototypeMemoryLoss(context)):
        results += objective.to("meta")(output, batch, 0).values()
    assert all(result.is_meta for result in results)


def test_bau_requires_a_second_view(train):
    with pytest.raises(UserError, match=r"dg\.train\.strong_transforms"):
        train("out", "dg.engine", "bau")


def test_bau_identity_and_triplet_losses_use_only_the_weak_view(train, monkeypatch):
    compute_output = TrainingModel.compute_output

    def compute_hooked_output(model, images, domains):
        output = compute_output(model, images, domains)
        pooled = output.pooled[0].clone()
        for tensor in (output.logits[0], pooled):
            tensor.register_hook(lambda gradient: has_gradient.append([half.any() for half in gradient.chunk(2)]))
        return output._replace(pooled=[pooled])

    has_gradient = []
    monkeypatch.setattr(TrainingModel, "compute_output", compute_hooked_output)
    overrides = "dg.train.losses", "triplet", "loss.triplet.margin", 100, "train.max_epoch", 1
    train("out", "model.name", "baseline_tiny", *BAU_OVERRIDES, *overrides)
    assert has_gradient == [[True, False]] * 8


def test_combined_methods_resume_exactly_and_export(train, cli, root):
    dg_plugins.BACKBONE_REGISTRY.register("tiny_ibn")(lambda cfg: build_ibn_backbone("tiny", cfg))
    overrides = ["model.name", "baseline_tiny_ibn", *BAU_OVERRIDES]
    overrides += ["dg.model.extra_necks", "[mix_style:1, dsu:2]", "dg.train.losses", "[triplet, prototype_memory]"]
    overrides += ["dg.train.steps_per_epoch", 2]
    losses = train("out", *overrides)["history"][-1]["losses"]
    assert list(losses) == ["identity", "triplet", "prototype_memory", "alignment", "uniformity", "domain_uniformity"]
    train("resumed", *overrides, "model.resume", "out/checkpoint-0001.pth")
    assert are_weights_equal(load_state_dict(Path("resumed")), load_state_dict(Path("out")))
    cli("export", "out/model.pth", "-o", "model.onnx")
    images = [str(path) for path in sorted((root / "c").iterdir())[:3]]
    np.testing.assert_allclose(*(dg_plugins.load(file)(images) for file in ("model.onnx", "out/model.pth")), atol=2e-3)


@pytest.mark.parametrize("name", ["mixstyle", "dsu", "ibn", "bau"])
def test_open_config_keeps_the_data_and_schedule_of_the_baseline(name):
    baseline, settings = (flatten_config(load_config(f"DG/open/{stem}")) for stem in ("baseline", name))
    changed_keys = {key for key in baseline if baseline[key] != settings[key]} - {"data.save_dir"}
    assert changed_keys and not any(key.startswith(("train.", "data.", "dg.train.steps")) for key in changed_keys)
