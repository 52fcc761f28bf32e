"""An optional affine layer after any model's embedding. It is fitted in closed form, and is never trained.

A state dict that has its tensors determines that the model has one, so it needs no config key.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

PROJECTION_LAYER = "embedding_projection"


class Projection(nn.Module):
    """Maps embeddings [B, D] to unit length, applies `weight` [E, D] and `bias` [E], and normalizes again."""

    weight: Tensor
    bias: Tensor

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.register_buffer("bias", bias)

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.normalize(F.linear(F.normalize(embeddings), self.weight, self.bias))


def read_projection(state_dict: Mapping[str, Tensor], prefix: str = "") -> Projection | None:
    """Return a copy of the projection in a model's `state_dict`, if it has one."""
    weight, bias = (state_dict.get(f"{prefix}{PROJECTION_LAYER}.{name}") for name in ("weight", "bias"))
    return None if weight is None or bias is None else Projection(weight.clone(), bias.clone())


def set_projection(model: nn.Module, projection: Projection | None) -> None:
    """Make `model` apply `projection` to its embeddings in evaluation mode. None removes the current one."""
    if projection is not None:
        if _project_output not in model._forward_hooks.values():
            model.register_forward_hook(_project_output)
        model.register_module(PROJECTION_LAYER, projection.to(next(model.parameters()).device))
    elif hasattr(model, PROJECTION_LAYER):
        delattr(model, PROJECTION_LAYER)


def _project_output(model: nn.Module, _inputs: Any, output: Any) -> Any:
    """Logits in training mode and feature maps are returned unchanged."""
    projection = getattr(model, PROJECTION_LAYER, None)
    return output if projection is None or model.training or output.ndim != 2 else projection(output)
