"""Splitting work among the processes of `torchrun`. With one process, nothing here communicates or imports torch."""

import contextlib
import datetime
import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..errors import UserError

COLLECTIVE_TIMEOUT = datetime.timedelta(hours=2)  # It covers rank 0's own work, such as building a large index.
_GATHERED_ROWS = 2**12  # Per rank and collective, which bounds the memory of the transfer.
_REPORTED_ERRORS = (UserError, OSError)  # Those that a command prints without a traceback.


class _Failure(NamedTuple):
    """What a rank that failed sends to `gather_objects` instead of a value."""

    error: Exception


def get_world_size() -> int:
    """Return the number of processes, which is 1 outside a process group."""
    dist = sys.modules.get("torch.distributed")  # There is no process group unless it is imported.
    return dist.get_world_size() if dist and dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    """Return this process's rank, which is 0 outside a process group."""
    return sys.modules["torch.distributed"].get_rank() if get_world_size() > 1 else 0


def is_main_process() -> bool:
    """Return whether this is rank 0, which writes the logs and files."""
    return get_rank() == 0


def select_shard[Item](items: Sequence[Item], rank: int | None = None) -> Sequence[Item]:
    """Return the round-robin shard of `items` for `rank`, by default this process's. It can be empty."""
    return items[get_rank() if rank is None else rank :: get_world_size()]


def gather_objects[Value](value: Value) -> list[Value]:
    """Return every rank's picklable `value`, in rank order, or raise the error that a rank sent in `share_errors`."""
    values = [value] * get_world_size()
    if len(values) > 1:
        sys.modules["torch.distributed"].all_gather_object(values, value)
    for other in values:
        if isinstance(other, _Failure):
            vars(other.error)["is_shared"] = True
            raise other.error
    return values


def merge_shards[Value](shard: dict[int, Value]) -> list[Value]:
    """Return the values of every rank's `shard`, in the order of their keys."""
    merged = {key: value for other in gather_objects(shard) for key, value in other.items()}
    return [merged[key] for key in sorted(merged)]


@contextlib.contextmanager
def share_errors() -> Iterator[None]:
    """Raise a `UserError` or `OSError` of this block on all ranks, whose next collective must be `gather_objects`."""
    try:
        yield
    except _REPORTED_ERRORS as error:
        if get_world_size() > 1 and "is_shared" not in vars(error):
            gather_objects(_Failure(error))
        raise


def embed_sharded(
    embed: Callable[[Sequence[str]], np.ndarray], paths: Sequence[str], batch_size: int, main_only: bool = False
) -> np.ndarray:
    """Return `embed(paths)`, of which each rank computes a shard. All ranks must make the same call.

    Args:
        embed: From N paths, possibly none, to embeddings [N, D]. It processes consecutive batches of `batch_size`.
        paths: The images.
        batch_size: The unit of sharding, so that each batch has the same images for any number of ranks.
        main_only: Whether ranks other than 0 return no rows, to save memory.

    Raises:
        UserError: On every rank, if `embed` raises it on any.
    """
    if get_world_size() == 1:
        return embed(paths)
    batches = list(itertools.batched(range(len(paths)), batch_size))
    indices_by_rank = [list(itertools.chain(*select_shard(batches, rank))) for rank in range(get_world_size())]
    with share_errors():
        shard = embed([paths[index] for index in indices_by_rank[get_rank()]])
    keeps_rows = is_main_process() or not main_only
    embeddings = np.empty((len(paths) if keeps_rows else 0, shard.shape[1]), shard.dtype)
    for start in range(0, max(1, len(indices_by_rank[0])), _GATHERED_ROWS):  # Rank 0 has the largest shard.
        chunk = slice(start, start + _GATHERED_ROWS)
        for indices, rows in zip(indices_by_rank, gather_objects(shard[chunk])):
            if keeps_rows:
                embeddings[indices[chunk]] = rows
    return embeddings


@contextlib.contextmanager
def shard_command() -> Iterator[None]:
    """Under `torchrun`, run the block in a process group. Its only collective must be `gather_objects`.

    A `UserError` or `OSError` on any rank ends the block on all, and is raised on rank 0 alone. The other ranks return
    normally, since `torchrun` would otherwise terminate rank 0 before it has cleaned up and printed the error.
    """
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["WORLD_SIZE"] == "1":
        yield
        return
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=COLLECTIVE_TIMEOUT)
    try:
        with share_errors():
            yield
            gather_objects(None)  # Receives an error that follows the block's last collective.
    except _REPORTED_ERRORS:
        if is_main_process():
            raise
    finally:
        dist.destroy_process_group()
