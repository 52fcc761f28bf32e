"""timm's vision transformers (CLIP, DINOv2, DeiT, hybrids) as four stages whose patch tokens are feature maps."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import Backbone, Tokens


class PatchStem(nn.Module):
    """Maps images of any size to tokens. The position embedding keeps its pretrained grid and is resampled on use."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.cnn = getattr(model.patch_embed, "backbone", nn.Identity())  # Only hybrid transformers have one.
        self.projection, self.patch_size = model.patch_embed.proj, model.patch_embed.patch_size
        self.patch_norm, self.norm = getattr(model.patch_embed, "norm", nn.Identity()), model.norm_pre
        tokens = [getattr(model, name, None) for name in ("cls_token", "dist_token", "reg_token")]
        prefix = torch.cat([torch.zeros(1, 0, model.embed_dim), *(token for token in tokens if token is not None)], 1)
        positions = model.pos_embed
        if positions is not None and not model.no_embed_class:
            prefix, positions = prefix + positions[:, : prefix.shape[1]], positions[:, prefix.shape[1] :]
        self.prefix = nn.Parameter(prefix.detach())
        self.positions: nn.Parameter | None = None
        if positions is not None:
            self.positions = nn.Parameter(positions.detach().mT.unflatten(2, model.patch_embed.grid_size).contiguous())

    def forward(self, images: Tensor) -> Tokens:
        patches = self.patch_norm(self._project_patches(images).permute(0, 2, 3, 1))
        if self.positions is not None:
            patches = patches + _resample_positions(self.positions, patches.shape[1:3]).permute(0, 2, 3, 1)
        prefix = self.prefix.expand(images.shape[0], -1, -1)
        return Tokens(self.norm(patches).permute(0, 3, 1, 2), self.norm(prefix))

    def set_image_size(self, height: int, width: int) -> None:
        """Resample the position embedding once, for inference at one size. The module must be in evaluation mode."""
        if self.positions is not None:
            grid_size = self._project_patches(self.positions.new_zeros(1, 3, height, width)).shape[2:]
            self.positions = nn.Parameter(_resample_positions(self.positions, grid_size))

    def _project_patches(self, images: Tensor) -> Tensor:
        maps = self.cnn(images)
        maps = maps if isinstance(maps, Tensor) else maps[-1]
        patch_height, patch_width = self.patch_size
        return self.projection(F.pad(maps, (0, -maps.shape[3] % patch_width, 0, -maps.shape[2] % patch_height)))


def _resample_positions(positions: Tensor, grid_size: tuple[int, ...]) -> Tensor:
    if positions.shape[2:] == grid_size:
        return positions
    return F.interpolate(positions, grid_size, mode="bicubic", antialias=True)


class _TransformerBlocks(nn.Module):
    def __init__(self, blocks: nn.Module) -> None:
        super().__init__()
        self.blocks = blocks

    def forward(self, state: Tokens) -> Tokens:
        prefix_length = state.prefix.shape[1]
        tokens = self.blocks(torch.cat([state.prefix, state.maps.flatten(2).mT], 1))
        return Tokens(tokens[:, prefix_length:].mT.unflatten(2, state.maps.shape[2:]), tokens[:, :prefix_length])


class _Readout(nn.Module):
    """Adds the class token to every patch token, so that the pooled feature map includes both."""

    def forward(self, state: Tokens) -> Tensor:
        return state.maps + state.prefix[:, 0, :, None, None] if state.prefix.shape[1] else state.maps


def build_transformer_backbone(model: Any) -> Backbone:
    """Split a `timm.models.VisionTransformer` into four stages with equal numbers of blocks."""
    boundaries = [round(len(model.blocks) * index / 4) for index in range(5)]
    block_groups = [list(model.blocks)[start:stop] for start, stop in itertools.pairwise(boundaries)]
    block_groups[-1].append(model.norm)
    stages = [nn.Sequential(_TransformerBlocks(nn.Sequential(*blocks))) for blocks in block_groups]
    stages[0].insert(0, PatchStem(model))
    stages[-1].append(_Readout())
    return Backbone(stages, [model.embed_dim] * 4)


def is_transformer(model: nn.Module) -> bool:
    """Return whether `model` contains a backbone from `build_transformer_backbone`."""
    return any(isinstance(layer, PatchStem) for layer in model.modules())
