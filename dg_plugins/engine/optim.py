"""Optimizers and learning rate schedules: torchreid's, plus `adamw` and `one_cycle`."""

import inspect
import math
from collections.abc import Callable

import torch
from torch import nn
from torch.optim import Optimizer

from .. import host
from ..config import Config
from ..errors import check_choice

_WARMUP_FRACTION = 0.15


def check_optimizer_config(cfg: Config) -> None:
    """Raise a `UserError` if `train.optim` or `train.lr_scheduler` is unknown."""
    check_choice("train.optim", cfg.train.optim, [*host.OPTIMIZERS, "adamw"])
    check_choice("train.lr_scheduler", cfg.train.lr_scheduler, [*host.SCHEDULERS, "one_cycle"])


def build_optimizer(model: nn.Module, cfg: Config, staged: bool) -> Optimizer:
    """Build `train.optim`. If `staged`, the layers outside `train.new_layers` have a lower learning rate."""
    train = cfg.train
    for layer in train.new_layers if staged else []:
        check_choice("layer in train.new_layers", layer, dict(model.named_children()))
    optimizer = host.build_optimizer(
        model,
        optim="adam" if train.optim == "adamw" else train.optim,
        lr=train.lr,
        weight_decay=train.weight_decay,
        momentum=cfg.sgd.momentum,
        sgd_dampening=cfg.sgd.dampening,
        sgd_nesterov=cfg.sgd.nesterov,
        rmsprop_alpha=cfg.rmsprop.alpha,
        adam_beta1=cfg.adam.beta1,
        adam_beta2=cfg.adam.beta2,
        staged_lr=staged,
        new_layers=list(train.new_layers),
        base_lr_mult=train.base_lr_mult,
    )
    if train.optim == "adamw":
        groups = [
            {key: group[key] for key in ("params", "lr", "betas", "weight_decay")} for group in optimizer.param_groups
        ]
        optimizer = torch.optim.AdamW(groups)
    for group in optimizer.param_groups:
        group["fused" if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW) else "foreach"] = True
    return optimizer


def clone_optimizer(optimizer: Optimizer, module: nn.Module) -> Optimizer:
    """Return an optimizer for `module` with the class of `optimizer` and the options of its last parameter group."""
    accepted_names = inspect.signature(type(optimizer)).parameters.keys() - {"params"}
    options = {name: value for name, value in optimizer.param_groups[-1].items() if name in accepted_names}
    return type(optimizer)(module.parameters(), **options)


def align_state_layout(optimizer: Optimizer) -> None:
    """Give each state tensor the memory layout of its parameter, which fused steps require."""
    for parameter, state in optimizer.state.items():
        for name, value in state.items():
            if getattr(value, "ndim", 0) == 4 and value.shape == parameter.shape:
                state[name] = torch.empty_like(parameter).copy_(value)


def build_lr_schedule(cfg: Config) -> Callable[[float], float]:
    """Return a stateless function from the elapsed epochs, which can be fractional, to the learning rate factor."""
    train = cfg.train
    if train.lr_scheduler == "one_cycle":
        return lambda epochs: compute_one_cycle_factor(epochs / train.max_epoch)
    probe = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    scheduler = host.build_lr_scheduler(
        probe, train.lr_scheduler, list(train.stepsize), train.gamma, max(1, train.max_epoch)
    )
    factors = []
    for _ in range(train.max_epoch):
        factors.append(probe.param_groups[0]["lr"])
        probe.step()
        scheduler.step()
    return lambda epochs: factors[int(epochs)]


def compute_one_cycle_factor(progress: float) -> float:
    """Return the learning rate factor at `progress`, from 0 to 1: a linear warm-up, then a cosine to zero."""
    if progress < _WARMUP_FRACTION:
        return 0.04 + 0.96 * progress / _WARMUP_FRACTION
    return (1 + math.cos(math.pi * (progress - _WARMUP_FRACTION) / (1 - _WARMUP_FRACTION))) / 2
