"""An objective with trainable parameters: the center loss (Wen et al., ECCV 2016).

dg-reid train --plugin examples/objective.py --config-file DG/demo dg.train.losses [center]
"""

import torch
from torch import Tensor, nn

import dg_plugins


@dg_plugins.LOSS_REGISTRY.register("center", keys={"weight": 0.05})
class CenterLoss(dg_plugins.Objective):
    """Pulls each embedding toward a learned center of its identity."""

    def __init__(self, context: dg_plugins.TrainingContext) -> None:
        super().__init__(context)
        self.centers = nn.Parameter(torch.zeros(context.count_classes("pid"), context.widths[0]))

    def forward(self, output: dg_plugins.Output, batch: dict[str, Tensor], progress: float) -> dict[str, Tensor]:
        distances = (output.features[0] - self.centers[batch["pid"]]).square()
        return {"center": self.cfg.dg.center.weight * distances.mean()}
