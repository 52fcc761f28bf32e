"""Runs the commands of commands.json on each of torchrun's ranks, and records their outcomes for test_sharding.py."""

import contextlib
import functools
import io
import json
import os
from pathlib import Path
from unittest import mock

import torch.distributed as dist

from dg_plugins import UserError
from dg_plugins.cli import main
from dg_plugins.evaluation import similarity
from dg_plugins.inference import Embedder
from dg_plugins.modeling.inference_model import InferenceModel
from dg_plugins.utils import sharding

BLOCK_ROWS = 16


def run_command(name, arguments, rank):
    """Return the command's status, output and share of the work. On rank 1, `*_fails` cannot embed."""
    outcome = {"batch_count": 0, "block_count": 0}

    def count_calls(owner, method, key):
        original = getattr(owner, method)

        def call(*args):
            outcome[key] += 1
            if rank == 1 and name.endswith("_fails"):
                raise UserError("An image is unreadable on rank 1.")
            return original(*args)

        return mock.patch.object(owner, method, call)

    # torchrun's store supports one process group per launch.
    store = {"init_method": Path(f"{name}.store").absolute().as_uri(), "rank": rank, "world_size": 2}
    with (
        mock.patch.object(dist, "init_process_group", functools.partial(dist.init_process_group, **store)),
        count_calls(Embedder, "_load_batch", "batch_count"),
        count_calls(InferenceModel, "embed", "batch_count"),
        count_calls(similarity.Similarity, "_fill_block", "block_count"),
        contextlib.redirect_stdout(io.StringIO()) as stdout,
        contextlib.redirect_stderr(io.StringIO()) as stderr,
    ):
        status = main(arguments)
    return outcome | {"status": status, "stdout": stdout.getvalue(), "stderr": stderr.getvalue()}


if __name__ == "__main__":
    similarity._MAX_ROWS, sharding._GATHERED_ROWS = BLOCK_ROWS, 20
    own_rank, commands = int(os.environ["RANK"]), json.loads(Path("commands.json").read_text())
    outcomes = {
        name: run_command(name, [argument.replace("{rank}", str(own_rank)) for argument in arguments], own_rank)
        for name, arguments in commands.items()
    }
    Path(f"rank{own_rank}.json").write_text(json.dumps(outcomes))
