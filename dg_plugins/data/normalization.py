"""The conversion from decoded images to a model's input."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalize(nn.Module):
    """Converts uint8 RGB images [B, H, W, 3] to normalized channels-last input [B, 3, H, W].

    `width` is 1 or W. With W, the constants span a whole row, which vectorizes several times better on a CPU.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], width: int = 1) -> None:
        super().__init__()
        constants = {"scale": 1 / (255 * torch.tensor(std)), "shift": -torch.tensor(mean) / torch.tensor(std)}
        for name, values in constants.items():
            self.register_buffer(name, values.repeat(1, 1, width, 1).permute(0, 3, 1, 2))

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2).float().mul_(self.scale).add_(self.shift)
