"""Collective operations under `torchrun`. With one process, none of them communicates."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor, nn

from .sharding import COLLECTIVE_TIMEOUT, get_rank, get_world_size
from .sharding import gather_objects as gather_objects
from .sharding import is_main_process as is_main_process


@contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Join the process group that `torchrun` started, if any. `torchrun` terminates all ranks when one fails."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        yield
        return
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=COLLECTIVE_TIMEOUT)
    yield
    dist.barrier()
    dist.destroy_process_group()


def sum_over_ranks(*tensors: Tensor) -> None:
    """Replace each tensor in place with its sum over all ranks."""
    if get_world_size() > 1:
        for tensor in tensors:
            dist.all_reduce(tensor)


def gather_batch(tensor: Tensor, view_count: int = 1) -> Tensor:
    """Concatenate every rank's shard of a batch, with gradients.

    All ranks must compute the same loss from the result. Each backpropagates through its own shard, scaled by the world
    size, so that DistributedDataParallel's mean over ranks equals the single-process gradient.

    Args:
        tensor: This rank's shard [view_count * B, ...], ordered by view. It has the same shape on every rank.
        view_count: The number of augmented views of each image.

    Returns:
        The batch [view_count * world_size * B, ...], ordered by view and then by rank.
    """
    world_size = get_world_size()
    if world_size == 1:
        return tensor
    local_shard = tensor.unflatten(0, (view_count, -1)).contiguous()
    shards = [torch.empty_like(local_shard) for _ in range(world_size)]
    dist.all_gather(shards, local_shard.detach())
    if local_shard.requires_grad:
        local_shard.register_hook(lambda gradient: None if gradient is None else gradient * world_size)
    shards[get_rank()] = local_shard
    return torch.cat(shards, 1).flatten(0, 1)


def wait_for_all_ranks() -> None:
    """Block until every rank has reached this barrier."""
    if get_world_size() > 1:
        dist.barrier()


def broadcast_module(module: nn.Module) -> None:
    """Copy rank 0's parameters and buffers of `module` to every rank."""
    if get_world_size() > 1:
        for tensor in (*module.parameters(), *module.buffers()):
            buffer = tensor.detach().contiguous()
            dist.broadcast(buffer, 0)
            tensor.detach().copy_(buffer)
