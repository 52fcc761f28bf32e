"""The check of stored weights for NaN and infinity."""

import pytest
import torch
from torch import nn

from dg_plugins import UserError, load_config
from dg_plugins.modeling.storage import load_weights


def test_only_values_that_became_non_finite_are_rejected():
    model, cfg = nn.Linear(2, 1), load_config()
    model.register_buffer("upper_bound", torch.tensor(torch.inf))
    overflowing_weight = torch.full((1, 2), 3e38)  # Its sum is infinite.
    load_weights(model, model.state_dict() | {"weight": overflowing_weight}, cfg, "model.pth")
    assert torch.equal(model.weight, overflowing_weight)
    for key, value in ("bias", [torch.inf]), ("bias", [torch.nan]), ("upper_bound", torch.nan):
        with pytest.raises(UserError, match="NaN or infinity"):
            load_weights(model, model.state_dict() | {key: torch.tensor(value)}, cfg, "model.pth")
