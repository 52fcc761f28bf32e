"""A faster random initialization, for a model whose parameters are about to be overwritten."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_RANDOM_FUNCTIONS = (nn.init.kaiming_uniform_, nn.init.normal_, Tensor.normal_, Tensor.uniform_)
_SAMPLED_ROW_COUNT = 13  # A prime, so that no split or shuffle of the channels maps the pattern to itself.


class RepeatedRowInitialization(TorchFunctionMode):
    """In this context and thread, a parameter's random initialization samples its first rows and repeats them.

    The parameters cannot stay uninitialized or zero, because building a backbone compares outputs to find its stages.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        parameter = args[0] if args else kwargs.get("tensor")
        if not (func in _RANDOM_FUNCTIONS and isinstance(parameter, nn.Parameter) and parameter.ndim > 1):
            return func(*args, **kwargs)
        values = parameter.detach()
        options = {name: value for name, value in kwargs.items() if name != "tensor"}
        rows = func(values[:_SAMPLED_ROW_COUNT].clone(), *args[1:], **options)
        torch.index_select(rows, 0, torch.arange(len(values), device=rows.device) % _SAMPLED_ROW_COUNT, out=values)
        return parameter
