import json

import pytest
import torch
from torch import nn

import dg_plugins
from dg_plugins import UserError, registry
from dg_plugins.modeling import build_model

REGISTRIES = [value for value in vars(registry).values() if isinstance(value, registry.Registry)]


class CustomModule(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, maps):
        return maps


@pytest.mark.parametrize("component_registry", REGISTRIES, ids=lambda value: value.kind)
@pytest.mark.parametrize("name", [None, "custom"])
@pytest.mark.parametrize("component", [CustomModule(), CustomModule, nn.CrossEntropyLoss(), nn.BatchNorm2d, json])
def test_module_registered_instead_of_a_factory_is_refused(component_registry, name, component):
    previous_names = list(component_registry)
    with pytest.raises(UserError, match="Register a factory"):
        component_registry.register(name)(component)
    assert list(component_registry) == previous_names


def test_module_class_with_the_factory_signature_is_a_factory():
    @dg_plugins.NECK_REGISTRY.register("groups")
    class GroupNeck(nn.GroupNorm):
        def __init__(self, cfg, channels, num_domains):
            super().__init__(2, channels)

    assert build_model(dg_plugins.load_config(None, ["model.name", "baseline_tiny_groups"]), 2).neck.num_channels == 64


def test_neck_factory_must_return_a_module():
    dg_plugins.NECK_REGISTRY.register("function")(lambda cfg, channels, num_domains: torch.relu)
    with pytest.raises(UserError, match=r"must return a torch\.nn\.Module"):
        build_model(dg_plugins.load_config(None, ["model.name", "baseline_tiny_function"]), 2)
