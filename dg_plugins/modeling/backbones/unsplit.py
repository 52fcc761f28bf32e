"""Any timm model as a backbone with a single stage."""

from typing import Any

import torch
from torch import Tensor, nn

from ...errors import UserError
from .base import Backbone


class _UnsplitStage(nn.Module):
    """Maps images to the output of `model.forward_features`, as feature maps [B, C, H, W]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        features = self.model.forward_features(images)
        if not isinstance(features, Tensor):  # One output per branch, as in CrossViT. The model's head merges them.
            return self.model.forward_head(features, pre_logits=True)[..., None, None]
        if features.ndim == 3:
            return features.mT[..., None]
        return features.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", None) == "NHWC" else features


@torch.no_grad()
def build_unsplit_backbone(model: Any, name: str, image_size: tuple[int, int]) -> Backbone:
    """Wrap the timm model `name`, in evaluation mode, for images of `image_size` (height, width).

    Raises:
        UserError: If the model rejects that size.
    """
    stage = _UnsplitStage(model).eval()
    try:
        if hasattr(model, "set_input_size"):
            model.set_input_size(image_size)
        return Backbone([stage], [stage(torch.zeros(1, 3, *image_size)).shape[1]])
    except (AssertionError, RuntimeError, ValueError) as error:
        _, height, width = model.pretrained_cfg["input_size"]
        raise UserError(
            f"{name} cannot take {image_size[0]}x{image_size[1]} images: {error}\n"
            f"Set data.height {height} data.width {width}, or choose another backbone."
        ) from error
