"""The extension points, and the properties of the architecture that docs/architecture.md states."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
import torch
from helpers import ADIN_OVERRIDES, REPO, are_weights_equal, load_state_dict
from torch import nn

import dg_plugins
from dg_plugins import UserError, load_config
from dg_plugins.modeling.spec import ModelSpec, iter_registered_names
from dg_plugins.plugins import load_plugins

PACKAGE = REPO / "dg_plugins"
METHOD_PLUGIN = """
import torch
import dg_plugins

@dg_plugins.NECK_REGISTRY.register("domain_shift")
class DomainShift(dg_plugins.Neck):
    def __init__(self, cfg, channels, num_domains):
        super().__init__()
        self.shifts = torch.nn.Parameter(torch.zeros(num_domains, channels, 1, 1))

    def forward(self, feature_maps, domains=None):
        return feature_maps + (self.shifts.mean(0) if domains is None else self.shifts[domains])

@dg_plugins.LOSS_REGISTRY.register("domain_center")
class DomainCenter(dg_plugins.Objective):
    required_labels = ("dsetid",)

    def __init__(self, context):
        super().__init__(context)
        self.centers = torch.nn.Parameter(torch.zeros(context.count_classes("dsetid"), context.widths[0]))
        self.register_buffer("step_count", torch.zeros(()))

    def forward(self, output, batch, progress):
        self.step_count += 1
        return {"domain_center": (output.features[0] - self.centers[batch["dsetid"]]).square().mean()}
"""


def test_method_with_trainable_loss_and_two_domain_aware_necks_is_one_plugin_file(train, root):
    Path("method_plugin.py").write_text(METHOD_PLUGIN)
    load_plugins(["method_plugin.py"])
    overrides = ["model.name", "baseline_tiny_domain_shift", "dg.model.extra_necks", "domain_shift:2"]
    overrides += ["dg.train.losses", "domain_center"]
    train("out", *overrides)
    state, part = load_state_dict(Path("out")), torch.load("out/checkpoint-0002.pth")["parts"]["domain_center"][0]
    for shifts in (state["neck.shifts"], state["extra_necks.0.shifts"], part["centers"]):
        assert len(shifts) == 2 and shifts[0].any() and not torch.equal(*shifts)
    assert part["step_count"] == 8

    train("resumed", *overrides, "model.resume", "out/checkpoint-0001.pth")
    assert are_weights_equal(load_state_dict(Path("resumed")), state)
    torch.testing.assert_close(torch.load("resumed/checkpoint-0002.pth")["parts"]["domain_center"][0], part)
    image = str(root / "c/0001_c1_0.png")
    extractor = dg_plugins.host.torchreid.utils.FeatureExtractor(overrides[1], "out/model.pth", (32, 16), device="cpu")
    torch.testing.assert_close(extractor(image).numpy(), dg_plugins.load("out/model.pth")(image), atol=1e-4, rtol=0)


def test_dccdn_and_adin_combine_through_the_config(train):
    results = train("out", *ADIN_OVERRIDES, "dg.adin.rounds", 1)
    expected = ["identity", "restyled", "discriminator", "adversarial", "nuisance", "cane"]
    assert list(results["history"][-1]["losses"]) == expected and load_state_dict(Path("out"))["neck.seen"].all()


def test_generic_code_does_not_branch_on_a_method():
    pattern = re.compile(r"dccd|(?<![a-z])adin|dualbranch|striped|tiny", re.IGNORECASE)
    conditions = [
        f"{path.relative_to(PACKAGE)}: {ast.unparse(condition)}"
        for path in PACKAGE.rglob("*.py")
        if {"methods", "necks", "heads"}.isdisjoint(path.parts)
        for node in ast.walk(ast.parse(path.read_text()))
        for condition in [
            getattr(node, "test", None),
            *getattr(node, "ifs", ()),
            isinstance(node, ast.Compare) and node,
        ]
        if condition and pattern.search(ast.unparse(condition))
    ]
    assert conditions == []


def test_package_imports_have_no_cycles():
    def iter_imported_packages(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(path.relative_to(PACKAGE).parts):
                yield from [node.module.partition(".")[0]] if node.module else [alias.name for alias in node.names]

    graph = {}
    for path in PACKAGE.rglob("*.py"):
        graph.setdefault(path.relative_to(PACKAGE).parts[0].removesuffix(".py"), set()).update(
            iter_imported_packages(path)
        )
    order = list(graphlib.TopologicalSorter(graph).static_order())
    layers = ["config", "data", "modeling", "objectives", "engine", "methods"]
    assert sorted(layers, key=order.index) == layers


def test_model_spec_round_trips_through_its_name_and_its_settings():
    for name in iter_registered_names():
        assert ModelSpec.from_name(name).name == name
    overrides = ["model.name", "striped_tiny", "dg.model.neck", "dccd", "dg.model.neck_stage", 1, "train.lr", 9]
    spec = ModelSpec.from_config(load_config(None, overrides))
    assert spec.name == "striped_tiny_dccd_layer1" and "train.lr" not in spec.settings
    assert ModelSpec.from_config(spec.to_config()) == spec


@pytest.mark.parametrize(("necks", "message"), [("dccd:1", "At most one"), ("dccd", "name:stage"), ("dcd:1", "'dccd'")])
def test_invalid_extra_neck_is_rejected(necks, message):
    with pytest.raises(UserError, match=message):
        dg_plugins.build_model(load_config(None, ["model.name", "dccdn_tiny", "dg.model.extra_necks", necks]), 2)


@pytest.mark.parametrize("key", ["dg.train.losses", "dg.adversary.loss"])
def test_registered_loss_module_is_trained_and_receives_domains(train, key):
    class DomainScale(nn.Module):
        def __init__(self):
            super().__init__()
            self.scales = nn.Parameter(torch.ones(2))

        def forward(self, prediction, cfg):
            return self.scales[prediction.domains].square().mean()

    registered = dg_plugins.LOSS_REGISTRY.register("domain_scale")(DomainScale())
    train("out", key, "domain_scale")
    parts = torch.load("out/checkpoint-0002.pth")["parts"]
    (weights,) = (weights for name, (weights, _) in parts.items() if name.endswith("domain_scale"))
    assert (weights["function.scales"] < 0.999).all() and (registered.scales == 1).all()


def test_add_part_trains_parameters_and_restores_buffers(train):
    @dg_plugins.ENGINE_REGISTRY.register("with_parts")
    class EngineWithParts(dg_plugins.BaselineEngine):
        def __init__(self, cfg, datamanager, model):
            super().__init__(cfg, datamanager, model)
            self.statistics, self.projection = nn.BatchNorm1d(256, affine=False), nn.Linear(256, 1)
            nn.init.ones_(self.projection.bias)
            self.add_part("statistics", self.statistics)
            self.add_part("projection", self.projection)

        def losses(self, batch):
            output = self.outputs(batch["img"])
            penalty = self.projection(self.statistics(output.features[0])).square().mean()
            return self.identity_losses(output, batch["pid"]) | {"penalty": 0.01 * penalty}

    overrides = ["model.name", "baseline_tiny", "dg.engine", "with_parts"]
    train("out", *overrides)
    train("resumed", *overrides, "model.resume", "out/checkpoint-0001.pth")
    expected, actual = (torch.load(f"{name}/checkpoint-0002.pth")["parts"] for name in ("out", "resumed"))
    assert actual["statistics"][0]["num_batches_tracked"] == 8 and actual["projection"][0]["bias"] < 1
    torch.testing.assert_close(*({name: part[0] for name, part in parts.items()} for parts in (actual, expected)))


def test_hook_example_averages_epochs_across_a_resume(train):
    load_plugins([str(REPO / "examples/hook.py")])
    train("out", "dg.train.hooks", "epoch_average")
    train("resumed", "dg.train.hooks", "epoch_average", "model.resume", "out/checkpoint-0001.pth")
    first, second = (
        torch.load(f"out/checkpoint-000{epoch}.pth")["state_dict"]["classifier.0.weight"] for epoch in (1, 2)
    )
    for name in ("out", "resumed"):
        torch.testing.assert_close(load_state_dict(Path(name))["classifier.0.weight"], (first + second) / 2)


def test_mixstyle_example_interpolates_toward_another_domain():
    load_plugins([str(REPO / "examples/mixstyle.py")])
    neck = dg_plugins.NECK_REGISTRY.get("mixstyle")(
        load_config(None, ["dg.mixstyle.probability", 1, "dg.mixstyle.alpha", 1e4]), 3, 2
    )
    domains = torch.tensor([0, 0, 0, 1])
    maps = torch.randn(4, 3, 8, 4)
    maps = maps - maps.mean((2, 3), keepdim=True) + 10 * domains.view(4, 1, 1, 1)
    torch.testing.assert_close(neck(maps, domains).mean((2, 3)), torch.full((4, 3), 5.0), atol=0.2, rtol=0)
    assert neck.eval()(maps) is maps
