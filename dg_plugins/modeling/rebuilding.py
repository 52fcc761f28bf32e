"""Replacing a model's submodules without losing its tensors or invalidating its optimizer silently."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from ..errors import UserError

_DISCARDED_ATTRIBUTE = "_is_discarded_by_rebuild"


@contextlib.contextmanager
def preserve_state(model: nn.Module) -> Iterator[None]:
    """Give the submodules that the body creates the device, mode and equally shaped tensors of those they replace.

    Parameters remain the same objects, so an existing optimizer still updates them. If the body adds a parameter, which
    such an optimizer would miss, none does, and that optimizer raises a `UserError` on its next step.
    """
    parameters, buffers = dict(model.named_parameters()), dict(model.named_buffers())
    stored_keys = model.state_dict().keys()
    with torch.random.fork_rng(devices=[]):
        yield
    model.to(next(iter(parameters.values())).device).train(model.training)
    for name, buffer in model.named_buffers():
        if name in stored_keys and name in buffers and buffers[name].shape == buffer.shape:
            buffer.copy_(buffers[name])
    new_parameters = dict(model.named_parameters())
    has_added_parameters = not new_parameters.keys() <= parameters.keys()
    for name in new_parameters.keys() & parameters.keys():
        previous, new = parameters[name], new_parameters[name]
        if previous.shape != new.shape:
            previous.data, previous.grad = new.data, None
        module_name, _, attribute = name.rpartition(".")
        replacement = nn.Parameter(previous.data, previous.requires_grad) if has_added_parameters else previous
        setattr(model.get_submodule(module_name), attribute, replacement)
    if has_added_parameters:
        for parameter in parameters.values():
            setattr(parameter, _DISCARDED_ATTRIBUTE, True)
        _install_optimizer_check()


def check_optimizer_parameters(optimizer: torch.optim.Optimizer, *_: Any) -> None:
    """Raise a `UserError` if `optimizer` holds parameters that a rebuild has discarded."""
    if any(
        hasattr(parameter, _DISCARDED_ATTRIBUTE) for group in optimizer.param_groups for parameter in group["params"]
    ):
        raise UserError(
            "The model was rebuilt with additional layers after this optimizer was created, so the optimizer holds "
            "none of its parameters. Load the weights, or call dg_plugins.build_model(cfg, num_classes), before you "
            "create the optimizer."
        )


@functools.cache
def _install_optimizer_check() -> None:
    register_optimizer_step_pre_hook(check_optimizer_parameters)
