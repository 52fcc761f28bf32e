"""A neck: any module from maps to maps of the same shape.

dg-reid train --plugin examples/neck.py --config-file DG/demo model.name baseline_tiny dg.model.neck groups
"""

from torch import nn
from yacs.config import CfgNode

import dg_plugins


@dg_plugins.NECK_REGISTRY.register(keys={"count": 8})
def groups(cfg: CfgNode, channels: int, num_domains: int) -> nn.Module:
    return nn.GroupNorm(cfg.dg.groups.count, channels)
