"""Sampling of an epoch's image order, with torchreid's samplers, `BalancedSampler` or `CrossCameraSampler`."""

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from .. import host
from ..config import Config
from ..errors import UserError, check_choice

Item = tuple[str, int, int, int]  # path, pid, camid, dsetid


def sample_epoch_indices(items: Sequence[Item], cfg: Config) -> list[int]:
    """Return indices into `items`, in consecutive batches of `train.batch_size`. Uses the global random generators."""
    options = cfg.sampler
    if options.train_sampler == "BalancedSampler":
        return _sample_balanced_indices(items, cfg.train.batch_size, options.num_instances)
    if options.train_sampler == "CrossCameraSampler":
        return _sample_cross_camera_indices(items, cfg.train.batch_size, options.num_instances)
    counts = options.num_instances, options.num_cams, options.num_datasets
    return [
        int(index) for index in host.build_train_sampler(items, options.train_sampler, cfg.train.batch_size, *counts)
    ]


def check_sampler(items: Sequence[Item], cfg: Config) -> None:
    """Raise a `UserError`, with settings that fit, if the configured sampler cannot fill a batch from `items`."""
    name, batch_size, instance_count = cfg.sampler.train_sampler, cfg.train.batch_size, cfg.sampler.num_instances
    check_choice("sampler", name, [*host.SAMPLERS, "BalancedSampler", "CrossCameraSampler"])
    if name == "CrossCameraSampler":  # It samples with replacement.
        return
    identity_count = len({item[1] for item in items})
    if identity_count < 2:
        raise UserError("Training needs at least two identities, but the sources have one. Check how they are labeled.")
    if name in ("RandomIdentitySampler", "BalancedSampler"):
        if batch_size % instance_count or not 2 <= batch_size // instance_count <= identity_count:
            valid_batch_size = instance_count * min(identity_count, max(2, batch_size // instance_count))
            raise UserError(
                f"{name} fills a batch with {instance_count} images of each of two or more identities, and the sources "
                f"have {identity_count}. A batch of {batch_size} does not fit: set train.batch_size {valid_batch_size}."
            )
    elif name in ("RandomDomainSampler", "RandomDatasetSampler"):
        key, column = ("num_cams", 2) if name == "RandomDomainSampler" else ("num_datasets", 3)
        group_sizes = Counter(item[column] for item in items)
        group_count = cfg.sampler[key] if cfg.sampler[key] > 0 else len(group_sizes)
        if (
            group_count > len(group_sizes)
            or batch_size % group_count
            or batch_size // group_count > min(group_sizes.values())
        ):
            group_count = min(group_count, len(group_sizes))
            valid_batch_size = group_count * max(1, min(batch_size // group_count, *group_sizes.values()))
            raise UserError(
                f"{name} cannot fill a batch of {batch_size} equally: it has {len(group_sizes)} groups, the smallest "
                f"of {min(group_sizes.values())} images. Set sampler.{key} {group_count} and train.batch_size "
                f"{valid_batch_size}."
            )
    elif batch_size > len(items):
        raise UserError(
            f"The sources have {len(items)} images, fewer than one batch of {batch_size}. "
            f"Set train.batch_size {len(items)} or less."
        )


def _sample_balanced_indices(items: Sequence[Item], batch_size: int, instance_count: int) -> list[int]:
    """Sample identities from the domains in shuffled round-robin order, without replacement within each cycle."""
    domains: dict[int, dict[int, list[int]]] = {}
    for index, (_, pid, _, domain) in enumerate(items):
        domains.setdefault(domain, {}).setdefault(pid, []).append(index)
    domain_cycle = _cycle_shuffled(list(domains))
    pid_cycles = {domain: _cycle_shuffled(list(indices_by_pid)) for domain, indices_by_pid in domains.items()}
    order: list[int] = []
    for _ in range(max(1, len(items) // batch_size)):
        batch_pids: set[int] = set()
        while len(batch_pids) < batch_size // instance_count:
            if (pid := next(pid_cycles[domain := next(domain_cycle)])) not in batch_pids:
                batch_pids.add(pid)
                index_cycle = _cycle_shuffled(domains[domain][pid])
                order += [next(index_cycle) for _ in range(instance_count)]
    return order


def _sample_cross_camera_indices(items: Sequence[Item], batch_size: int, instance_count: int) -> list[int]:
    """Sample each identity once per camera in a cycle, with its images from different cameras where possible.

    Items with a negative pid are skipped.
    """
    identities: dict[int, dict[int, list[int]]] = {}
    for index, (_, pid, camid, _) in enumerate(items):
        if pid >= 0:
            identities.setdefault(pid, {}).setdefault(camid, []).append(index)
    pid_cycle = _cycle_shuffled([pid for pid, cameras in identities.items() for _ in cameras])
    index_cycles = {pid: list(map(_cycle_shuffled, cameras.values())) for pid, cameras in identities.items()}
    sample_count = max(1, len(items) // batch_size) * batch_size
    order: list[int] = []
    while len(order) < sample_count:
        cycles = index_cycles[next(pid_cycle)]
        cycles = random.sample(cycles, len(cycles))
        order += [next(cycles[instance % len(cycles)]) for instance in range(instance_count)]
    return order[:sample_count]


def _cycle_shuffled(values: list[int]) -> Iterator[int]:
    """Yield `values` indefinitely, reshuffled for each cycle."""
    while True:
        yield from random.sample(values, len(values))
