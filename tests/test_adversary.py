"""DCCDN's discriminator, and the main config's training settings."""

import math
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from dg_plugins import UserError, load_config, train
from dg_plugins.methods.dccdn.objectives import Discriminator

# Only the data, the backbone and the schedule's length differ from the main config.
SMALL_MAIN_RUN = [
    *("data.sources", "[demo_street, demo_station, demo_mall]", "data.targets", "demo_unseen", "data.save_dir", "out"),
    *("model.name", "dccdn_tiny", "data.height", 64, "data.width", 32, "train.max_epoch", 3),
]


def test_main_config_learns_with_its_own_optimizer_and_adversary():
    results = train(load_config("DG/dccdn_r50", SMALL_MAIN_RUN))
    first, *_, last = (entry["losses"] for entry in results["history"])
    assert last["identity"] < first["identity"] / 2 and results["mean"]["rank1"] > 0.1  # Chance is 0.01.
    assert 1e-4 < abs(last["discriminator"] - math.log(3)) < 0.2  # A discriminator with constant logits gives ln 3.


def test_diverging_adversary_stops_the_run_with_a_diagnosis():
    overrides = ["dg.adversary.hidden_width", 512, "train.staged_lr", False]
    with pytest.raises(UserError, match=r"adversary diverged.*1\.10 for chance.*hidden_width 0"):
        train(load_config("DG/dccdn_r50", [*SMALL_MAIN_RUN, *overrides]))
    assert not Path("out/model.pth").exists()


def test_discriminator_is_one_linear_layer_with_batch_norm_and_relu():
    discriminator, embeddings = Discriminator([5], 3, normalize=False), torch.randn(8, 5)
    weight, scale = discriminator.parameters()
    projected = embeddings @ weight.T
    expected = (scale * (projected - projected.mean(0)) / (projected.var(0, correction=0) + 1e-5).sqrt()).relu()
    torch.testing.assert_close(discriminator([embeddings]), [expected])


def test_discriminator_still_learns_after_a_period_without_signal():
    discriminator = Discriminator([16], 3, normalize=False)
    optimizer = torch.optim.SGD(discriminator.parameters(), 0.05, momentum=0.9)
    for signal in [0] * 400 + [3] * 200:
        domains = torch.randint(3, (32,))
        loss = F.cross_entropy(discriminator([torch.randn(32, 16) + signal * F.one_hot(domains, 16)])[0], domains)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    assert loss < 0.5
