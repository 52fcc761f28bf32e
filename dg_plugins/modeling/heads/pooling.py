"""The built-in heads, which pool whole feature maps or horizontal stripes of them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...config import Config
from ...registry import HEAD_REGISTRY
from .base import Head, StageOutputs

_BRANCH_WIDTH = 1024
_STRIPE_COUNT = 4


def split_stripes(maps: Tensor, count: int) -> list[Tensor]:
    """Split feature maps [B, C, H, W] into `count` horizontal stripes. A row on a boundary belongs to both stripes."""
    height = maps.shape[2]
    return [maps[:, :, index * height // count : ((index + 1) * height + count - 1) // count] for index in range(count)]


class PoolingBranch(nn.Module):
    """Pools each stripe of feature maps [B, C, H, W], projects the result to `width` if set, and applies BatchNorm."""

    def __init__(self, channels: int, width: int | None, pooling: str, bn_neck: bool, stripe_count: int = 1) -> None:
        super().__init__()
        self.uses_gem, self.stripe_count = pooling == "gem", stripe_count
        self.width = width or channels * stripe_count
        self.projection = nn.Linear(channels * stripe_count, width, bias=False) if width else nn.Identity()
        self.norm = nn.BatchNorm1d(self.width) if bn_neck else nn.Identity()

    def forward(self, maps: Tensor) -> tuple[Tensor, Tensor]:
        """Return the embeddings [B, width] before and after BatchNorm."""
        pooled = torch.cat([self._pool_maps(stripe) for stripe in split_stripes(maps.float(), self.stripe_count)], 1)
        pooled = self.projection(pooled).float()
        return pooled, self.norm(pooled)

    def _pool_maps(self, maps: Tensor) -> Tensor:
        return maps.clamp_min(1e-6).pow(3).mean((2, 3)).pow(1 / 3) if self.uses_gem else maps.mean((2, 3))


class _PoolingHead(Head, nn.ModuleList):
    """One `PoolingBranch` for each `(channels, width, stripe_count)` in `branches`."""

    def __init__(self, cfg: Config, branches: Sequence[tuple[int, int | None, int]]) -> None:
        options = cfg.dg.model
        modules = [
            PoolingBranch(channels, width, options.pooling, options.bn_neck, stripe_count)
            for channels, width, stripe_count in branches
        ]
        super().__init__(modules)
        self.widths = [module.width for module in modules]

    def forward(self, outputs: StageOutputs) -> list[tuple[Tensor, Tensor]]:
        return [branch(maps) for branch, maps in zip(self, self.select_feature_maps(outputs))]

    def select_feature_maps(self, outputs: StageOutputs) -> list[Tensor]:
        """Return the input of each branch."""
        raise NotImplementedError


@HEAD_REGISTRY.register("baseline")
class GlobalHead(_PoolingHead):
    """One embedding, pooled from the last stage."""

    def __init__(self, cfg: Config, channels: Sequence[int]) -> None:
        super().__init__(cfg, [(channels[-1], None, 1)])

    def select_feature_maps(self, outputs: StageOutputs) -> list[Tensor]:
        return [outputs.last]


@HEAD_REGISTRY.register("dualbranch")
class DualBranchHead(_PoolingHead):
    """A global embedding, and an upper and a lower one from a copy of the last stage (Yuan et al., WACV 2020)."""

    requires_stages = duplicates_last_stage = True

    def __init__(self, cfg: Config, channels: Sequence[int]) -> None:
        super().__init__(cfg, [(channels[-1], _BRANCH_WIDTH, 1)] * 3)

    def select_feature_maps(self, outputs: StageOutputs) -> list[Tensor]:
        assert outputs.local is not None
        return [outputs.last, *split_stripes(outputs.local, 2)]


@HEAD_REGISTRY.register("striped")
class StripedHead(_PoolingHead):
    """A global embedding, and one pooled in four horizontal stripes from the last stage's input."""

    requires_stages = True

    def __init__(self, cfg: Config, channels: Sequence[int]) -> None:
        super().__init__(cfg, [(channels[-1], None, 1), (channels[-2], None, _STRIPE_COUNT)])

    def select_feature_maps(self, outputs: StageOutputs) -> list[Tensor]:
        return [outputs.last, outputs.penultimate]
