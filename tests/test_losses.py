import math

import pytest
import torch

from dg_plugins import LOSS_REGISTRY, Prediction, cane_loss, load_config
from dg_plugins.host import torchreid

CLASS_FREQUENCIES = [0.5, 0.3, 0.15, 0.05]
REFERENCE_LOSSES = {
    "negative_entropy": lambda p, y: sum(q * math.log(q) for q in p),
    "reverse_gradient": lambda p, y: math.log(p[y]),
    "cane": lambda p, y: 4 * sum(w * q * math.log(q) for w, q in zip(CLASS_FREQUENCIES, p)),
    "cane_shifted": lambda p, y: 4 * sum(w * q * math.log(4 * q) for w, q in zip(CLASS_FREQUENCIES, p)),
    "cane_per_sample": lambda p, y: 4 * CLASS_FREQUENCIES[y] * (math.log(4) + sum(q * math.log(q) for q in p)),
}


def compute_loss(name, logits=None, features=None, labels=(0, 1, 2, 3, 0, 1, 2, 3), overrides=()):
    prediction = Prediction(logits, torch.tensor(labels), torch.tensor(CLASS_FREQUENCIES), features)
    return LOSS_REGISTRY.get(name)(prediction, load_config(None, overrides))


@pytest.mark.parametrize("name", REFERENCE_LOSSES)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_adversarial_losses_match_reference_loop(name, dtype):
    logits = 3 * torch.randn(8, 4, dtype=dtype)
    expected = (
        sum(REFERENCE_LOSSES[name](row.double().softmax(0).tolist(), index % 4) for index, row in enumerate(logits)) / 8
    )
    assert compute_loss(name, logits).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", REFERENCE_LOSSES)
@pytest.mark.parametrize("scale", [1e4, 1e30])
def test_adversarial_losses_reach_their_limits_at_extreme_logits(name, scale):
    logits = (scale * torch.randn(8, 4)).requires_grad_()
    (loss := compute_loss(name, logits)).backward()
    labels, frequencies = torch.arange(8) % 4, torch.tensor(CLASS_FREQUENCIES)
    expected = {  # The softmax is one-hot, so every p log p is 0.
        "reverse_gradient": (logits[range(8), labels] - logits.amax(1)).mean(),
        "cane_shifted": 4 * math.log(4) * frequencies[logits.argmax(1)].mean(),
        "cane_per_sample": 4 * math.log(4) * frequencies[labels].mean(),
    }
    torch.testing.assert_close(loss, expected.get(name, torch.zeros(())))
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_cane_loss_is_unscaled(dtype):
    logits = torch.randn(5, 4).to(dtype)
    expected = sum(REFERENCE_LOSSES["cane"](row.double().softmax(0).tolist(), 0) for row in logits) / 5 / 4
    assert cane_loss(logits, CLASS_FREQUENCIES).item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", ["negative_entropy", "cane_per_sample"])
def test_uniform_prediction_minimizes_the_loss(name):
    assert all(compute_loss(name, torch.randn(8, 4)) > compute_loss(name, torch.zeros(8, 4)) for _ in range(10))


def test_triplet_matches_torchreid():
    features = torch.randn(8, 5)
    expected = torchreid.losses.TripletLoss(0.3)(features, torch.arange(8) % 4)
    torch.testing.assert_close(compute_loss("triplet", features=features), expected)


def test_alignment_and_uniformity_match_reference_loop():
    features, labels, views = torch.randn(8, 5), (0, 0, 1, 2) * 2, ["dg.train.strong_transforms", "random_light"]
    weak, strong = (features / features.norm(dim=1, keepdim=True)).chunk(2)
    pairs = [(weak[i] - strong[j]).square().sum() for i in range(4) for j in range(4) if labels[i] == labels[j]]
    torch.testing.assert_close(compute_loss("alignment", None, features, labels, views), 1.5 * sum(pairs) / len(pairs))
    expected = sum(torch.pdist(view).square().mul(-2).exp().mean().log() for view in (weak, strong))
    torch.testing.assert_close(compute_loss("uniformity", None, features, labels, views), expected)
