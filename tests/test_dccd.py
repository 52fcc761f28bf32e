import pytest
import torch

from dg_plugins import DCCD, UserError
from dg_plugins.modeling.necks.whitening import whiten_maps
from dg_plugins.utils.matmul import matmul_transposed


def make_styled_maps(batch_size, channels=6, size=(8, 5), dtype=torch.float64):
    mixing = torch.randn(batch_size, channels, channels, dtype=dtype)
    pixels = mixing @ torch.randn(batch_size, channels, size[0] * size[1], dtype=dtype) + torch.randn(
        batch_size, channels, 1, dtype=dtype
    )
    return pixels.unflatten(2, size)


def compute_moments(feature_map):
    return feature_map.flatten(1).mean(1), torch.cov(feature_map.flatten(1), correction=0)


def compute_factor(covariance, eps):
    return torch.linalg.cholesky(covariance + eps * covariance.diag().mean() * torch.eye(len(covariance)))


def restyle_reference(feature_map, mean, covariance, eps):
    source_mean, source_covariance = compute_moments(feature_map)
    whitened = torch.linalg.inv(compute_factor(source_covariance, eps)) @ (
        feature_map.flatten(1) - source_mean[:, None]
    )
    return (compute_factor(covariance, eps) @ whitened + mean[:, None]).view_as(feature_map)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float32, 3e-3)])
@pytest.mark.parametrize("channels", [6, 50])
def test_restyle_and_its_gradient_match_the_equations(dtype, tolerance, channels):
    neck, domains = DCCD(channels, 2, eps=1e-2).to(dtype), torch.tensor([0, 1, 1])
    neck.update(make_styled_maps(3, channels, dtype=dtype), domains)
    maps = make_styled_maps(3, channels, dtype=dtype).requires_grad_()
    actual = neck.restyle(maps, domains)
    expected = torch.stack(
        [
            restyle_reference(feature_map, neck.means[domain], neck.covariances[domain], 1e-2)
            for feature_map, domain in zip(maps, domains)
        ]
    )
    torch.testing.assert_close(actual, expected, atol=tolerance, rtol=tolerance)
    output_gradient = torch.randn_like(actual)
    gradients = [torch.autograd.grad((result * output_gradient).sum(), maps)[0] for result in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=10 * tolerance, rtol=tolerance)


@pytest.mark.parametrize("seed", range(5))
def test_a_restyled_map_has_its_new_domains_moments(seed):
    torch.manual_seed(seed)
    neck = DCCD(6, 2, eps=1e-10).double()
    neck.update(make_styled_maps(4), torch.tensor([0, 0, 1, 1]))
    mean, covariance = compute_moments(neck.restyle(make_styled_maps(1), torch.tensor([1]))[0])
    torch.testing.assert_close(mean, neck.means[1])
    torch.testing.assert_close(covariance, neck.covariances[1], atol=1e-3, rtol=1e-3)


def test_the_bank_starts_from_the_first_batch_then_moves_by_beta_and_skips_absent_domains():
    neck, first, second = DCCD(6, 3).double(), make_styled_maps(3), make_styled_maps(1)
    neck.update(first.requires_grad_(), torch.tensor([0, 0, 1]))
    neck.update(second, torch.tensor([0]))
    for bank, sample_a, sample_b, other_domain, later_sample in zip(
        (neck.means, neck.covariances), *map(compute_moments, [*first, *second])
    ):
        torch.testing.assert_close(bank[0], 0.7 * (sample_a + sample_b) / 2 + 0.3 * later_sample)
        torch.testing.assert_close(bank[1], other_domain)
        assert not bank.requires_grad
    with pytest.raises(UserError, match=r"no style for domains \[2\]"):
        neck.restyle(second, torch.tensor([2]))


def test_one_pass_is_the_mean_of_every_seen_style():
    neck, maps = DCCD(6, 4).double(), make_styled_maps(3)
    neck.update(make_styled_maps(3), torch.tensor([0, 1, 3]))
    styles = neck.restyle_all_domains(maps)
    assert len(styles) == 3
    torch.testing.assert_close(neck(maps), torch.stack(styles).mean(0))


def test_new_domains_are_drawn_uniformly_from_those_seen():
    domains = torch.tensor([0] * 590 + [2] * 10)
    sampled_domains = DCCD(2, 3).intervene(torch.randn(600, 2, 2, 2), domains)[1]
    assert sampled_domains.bincount().tolist() == pytest.approx([300, 0, 300], abs=45)


@pytest.mark.parametrize("maps", [torch.zeros(2, 8, 2, 2), torch.full((2, 8, 4, 4), 1e4), torch.ones(2, 8, 1, 1)])
def test_constant_maps_are_restyled_to_the_bank_mean_with_finite_gradients(maps):
    restyled = DCCD(8, 1).intervene(maps.requires_grad_(), torch.tensor([0, 0]))[0]
    restyled.square().sum().backward()
    torch.testing.assert_close(restyled, maps)
    assert maps.grad.isfinite().all()


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_whitening_ignores_scale_and_mixed_precision(scale):
    maps = make_styled_maps(2, 64, (4, 4), torch.float32)
    with torch.autocast("cpu", torch.bfloat16):
        scaled = whiten_maps(scale * maps, 1e-3).pixels
    torch.testing.assert_close(scaled, whiten_maps(maps, 1e-3).pixels, atol=2e-2, rtol=0)


def test_large_products_equal_matmul():
    left, right = torch.randn(2, 300, 256), torch.randn(2, 280, 256)
    torch.testing.assert_close(matmul_transposed(left, right), left @ right.mT, atol=1e-3, rtol=0)
