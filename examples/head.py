"""A head with two embeddings: the spatial mean and the spatial maximum of the last stage.

dg-reid train --plugin examples/head.py --config-file DG/demo model.name meanmax_tiny
"""

from torch import Tensor, nn
from yacs.config import CfgNode

import dg_plugins


@dg_plugins.HEAD_REGISTRY.register("meanmax")
class MeanMaxHead(dg_plugins.Head):
    def __init__(self, cfg: CfgNode, channels: list[int]) -> None:
        super().__init__()
        self.widths = [channels[-1]] * 2
        self.mean_norm, self.max_norm = (nn.BatchNorm1d(width) for width in self.widths)

    def forward(self, outputs: dg_plugins.StageOutputs) -> list[Tensor]:
        maps = outputs.last.float()
        return [self.mean_norm(maps.mean((2, 3))), self.max_norm(maps.amax((2, 3)))]
