"""Weights files from torch before 1.6."""

from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import REPO, are_weights_equal

from dg_plugins import UserError
from dg_plugins.modeling.legacy_format import allow_legacy_checkpoints
from dg_plugins.modeling.storage import read_checkpoint


def save_legacy_file(content):
    torch.save(content, "legacy.pth", _use_new_zipfile_serialization=False)
    return Path("legacy.pth")


def test_legacy_checkpoint_loads_every_dtype_view_and_scalar():
    matrix = torch.randn(4, 6)
    state = {"transposed": matrix.T, "slice": matrix[1:, ::2], "parameter": torch.nn.Parameter(matrix[2])}
    state |= {"scalar": torch.tensor(3), "empty": torch.zeros(0)}
    state |= {str(dtype): matrix.to(dtype) for dtype in (torch.half, torch.double, torch.bool, torch.int32)}
    scheduler = torch.optim.lr_scheduler.MultiStepLR(torch.optim.Adam([state["parameter"]]), [20])
    path = save_legacy_file({"state_dict": state, "rank1": np.float32(0.9375), "scheduler": scheduler.state_dict()})
    checkpoint = read_checkpoint(path)
    torch.testing.assert_close(checkpoint["state_dict"], state, atol=0, rtol=0)
    assert (checkpoint["rank1"], checkpoint["scheduler"]) == (0.9375, scheduler.state_dict())
    with allow_legacy_checkpoints():
        assert are_weights_equal(torch.load(path)["state_dict"], state)


def test_python_2_checkpoint_loads():
    """The fixture is Python 2.7's cPickle output for stand-ins of CUDA tensors and a NumPy scalar."""
    checkpoint = read_checkpoint(REPO / "tests/fixtures/legacy/python2.pth")
    expected = {"fc.weight": torch.arange(6.0).view(2, 3), "fc.bias": torch.tensor([6.0, 7.0])}
    assert are_weights_equal(checkpoint["state_dict"], expected)
    assert (checkpoint["epoch"], checkpoint["rank1"]) == (60, 0.9375)


def test_pickled_code_is_refused_and_not_executed():
    class FileCreator:
        def __reduce__(self):
            return open, ("created", "w")

    with pytest.raises(UserError, match="not safe to load"):
        read_checkpoint(save_legacy_file({"state_dict": {"weight": torch.ones(2)}, "extra": FileCreator()}))
    assert not Path("created").exists()


@pytest.mark.parametrize("missing_byte_count", [1, 400, 420])
def test_truncated_file_is_refused(missing_byte_count):
    path = save_legacy_file({"weight": torch.ones(100)})
    path.write_bytes(path.read_bytes()[:-missing_byte_count])
    with pytest.raises(UserError, match="is corrupt"):
        read_checkpoint(path)
