import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from dg_plugins import UserError, load_config
from dg_plugins.modeling import build_model
from dg_plugins.modeling.heads.pooling import PoolingBranch
from dg_plugins.modeling.necks.instance_norm import InstanceNorm, apply_instance_norm


@pytest.mark.parametrize("dtype, tolerance", [(torch.float64, 1e-9), (torch.float32, 1e-4), (torch.bfloat16, 2e-2)])
def test_instance_norm_matches_torch_in_value_and_gradient_and_keeps_the_layout(dtype, tolerance):
    maps = (3 * torch.randn(3, 5, 6, 4) + 10).to(dtype, memory_format=torch.channels_last).requires_grad_()
    output_gradient = torch.randn_like(maps)
    actual, expected = apply_instance_norm(maps), F.instance_norm(maps.double().contiguous())
    gradients = [
        torch.autograd.grad(output, maps, output_gradient.to(output.dtype))[0] for output in (actual, expected)
    ]
    torch.testing.assert_close(
        [actual, gradients[0]], [expected.to(dtype), gradients[1]], atol=tolerance, rtol=tolerance
    )
    assert actual.stride() == gradients[0].stride() == maps.stride()


def test_instance_norm_of_a_constant_map_is_zero():
    assert not apply_instance_norm(torch.full((2, 3, 2, 2), 7.0)).any()


def test_instance_norm_layer_loads_group_norm_weights():
    group_norm, instance_norm, maps = torch.nn.GroupNorm(5, 5), InstanceNorm(5), torch.randn(3, 5, 6, 4)
    for parameter in group_norm.parameters():
        torch.nn.init.normal_(parameter)
    instance_norm.load_state_dict(group_norm.state_dict())
    torch.testing.assert_close(instance_norm(maps), group_norm(maps))


@pytest.mark.parametrize("pooling, power", [("average", 1), ("gem", 3)])
def test_stripe_pooling_matches_a_reference_loop(pooling, power):
    for height, count in itertools.product(range(1, 10), (1, 2, 4)):
        maps, expected = torch.rand(2, 3, height, 2) + 0.1, []
        for index in range(count):
            rows = range(math.floor(index * height / count), math.ceil((index + 1) * height / count))
            expected.append((sum(maps[:, :, row].pow(power).mean(2) for row in rows) / len(rows)).pow(1 / power))
        torch.testing.assert_close(PoolingBranch(3, None, pooling, False, count)(maps)[1], torch.cat(expected, 1))


@pytest.mark.parametrize("backbone, width", [("tiny", 256 + 4 * 128), ("test_vit", 5 * 64), ("tiny_dccd", 768)])
def test_the_striped_form_adds_four_stripes_of_the_last_stages_input(backbone, width):
    model = build_model(load_config(None, ["model.name", f"striped_{backbone}", "model.pretrained", False]), 3)
    assert model.eval()(torch.randn(2, 3, 64, 32)).shape == (2, width)


def test_a_backbone_of_one_stage_cannot_be_striped():
    with pytest.raises(UserError, match="does not split into stages"):
        build_model(
            load_config(None, ["model.name", "striped_swin_tiny_patch4_window7_224", "model.pretrained", False]), 3
        )
