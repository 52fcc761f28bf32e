"""A backbone with a key of its own.

dg-reid train --plugin examples/backbone.py --config-file DG/demo model.name dccdn_plain dg.plain.width 24
"""

from torch import nn
from yacs.config import CfgNode

import dg_plugins


@dg_plugins.BACKBONE_REGISTRY.register(keys={"width": 16})
def plain(cfg: CfgNode) -> dg_plugins.Backbone:
    channels = [cfg.dg.plain.width * 2**stage for stage in range(4)]
    stages = [
        nn.Sequential(
            nn.Conv2d(in_channels, out_channels, 3, 2, 1, bias=False), nn.BatchNorm2d(out_channels), nn.ReLU()
        )
        for in_channels, out_channels in zip([3, *channels], channels)
    ]
    return dg_plugins.Backbone(stages, channels)
