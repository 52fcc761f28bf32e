"""The backbone interface: a sequence of stages, between which a neck can be inserted."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...errors import UserError


class Tokens(NamedTuple):
    """A vision transformer's state between stages. Necks transform the patch tokens like any other feature maps."""

    maps: Tensor  # The patch tokens, [B, C, H, W]
    prefix: Tensor  # The class, distillation and register tokens, [B, P, C]


State = Tensor | Tokens


def get_feature_maps(state: State) -> Tensor:
    """Return the feature maps [B, C, H, W] of `state`."""
    return state.maps if isinstance(state, Tokens) else state


def replace_feature_maps(state: State, maps: Tensor) -> State:
    """Return `state` with `maps`, whose batch size can be a multiple of the original one."""
    if isinstance(state, Tokens):
        return Tokens(maps, state.prefix.repeat(maps.shape[0] // state.maps.shape[0], 1, 1))
    return maps


def transform_feature_maps(state: State, transform: Callable[[Tensor], Tensor]) -> State:
    """Return `state` with `transform` applied to its feature maps."""
    return state._replace(maps=transform(state.maps)) if isinstance(state, Tokens) else transform(state)


class Backbone(nn.Module):
    """Stages that run sequentially.

    Args:
        stages: Stage `i` outputs feature maps [B, channels[i], H, W]. The first takes images [B, 3, H, W].
        channels: The number of output channels of each stage.
        mean: The RGB mean, from 0 to 1, that the pretrained weights expect to be subtracted. None means ImageNet's.
        std: The corresponding standard deviation.

    Raises:
        UserError: If `stages` is empty or its length differs from that of `channels`.
    """

    def __init__(
        self,
        stages: Sequence[nn.Module],
        channels: Sequence[int],
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        if not stages or len(stages) != len(channels):
            raise UserError("A Backbone needs at least one stage, and the number of output channels of each.")
        self.stages = nn.ModuleList(stages)
        self.channels = list(channels)
        self.mean, self.std = mean, std
        self.input_transform: nn.Module = nn.Identity()  # Applied to images before the first stage.


class Renormalize(nn.Module):
    """Converts images [B, 3, H, W] from one normalization to another. It adds no key to the state dict."""

    scale: Tensor
    shift: Tensor

    def __init__(
        self,
        input_mean: Sequence[float],
        input_std: Sequence[float],
        output_mean: Sequence[float],
        output_std: Sequence[float],
    ) -> None:
        super().__init__()
        statistics = torch.tensor([input_mean, input_std, output_mean, output_std]).view(4, 1, 3, 1, 1)
        self.register_buffer("scale", statistics[1] / statistics[3], persistent=False)
        self.register_buffer("shift", (statistics[0] - statistics[2]) / statistics[3], persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift
