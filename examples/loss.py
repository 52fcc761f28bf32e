"""A loss, which can be added to the identity loss or used by an adversary.

dg-reid train --plugin examples/loss.py --config-file DG/demo dg.adversary.loss even_odds
"""

from torch import Tensor
from yacs.config import CfgNode

import dg_plugins


@dg_plugins.LOSS_REGISTRY.register(keys={"weight": 1.0})
def even_odds(prediction: dg_plugins.Prediction, cfg: CfgNode) -> Tensor:
    return -cfg.dg.even_odds.weight * prediction.logits.log_softmax(1).mean()
