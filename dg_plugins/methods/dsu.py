"""DSU: "Uncertainty Modeling for Out-of-Distribution Generalization" (Li et al., ICLR 2022).

The authors' ResNet also has the module twice in the stem and once after the last stage, where no neck can be placed.
"""

import torch
from torch import Tensor

from ..config import Config, Key
from ..modeling.necks.base import Neck
from ..modeling.necks.channel_statistics import VARIANCE_EPS, transform_channel_statistics
from ..registry import NECK_REGISTRY


@NECK_REGISTRY.register(
    "dsu", keys={"probability": Key(0.5, "Probability that a neck perturbs a batch.", minimum=0, maximum=1)}
)
class DSU(Neck):
    """In training, adds Gaussian noise to each image's channel statistics, with their variance over the batch."""

    requires_domains = False
    centers_feature_maps = True

    def __init__(self, cfg: Config, channels: int, num_domains: int) -> None:
        super().__init__()
        self.probability = cfg.dg.dsu.probability

    def forward(self, feature_maps: Tensor, domains: Tensor | None = None) -> Tensor:
        if not self.training or torch.rand(()) >= self.probability:  # A CPU scalar, so the device is not synchronized.
            return feature_maps
        return transform_channel_statistics(feature_maps, _add_noise, detach=False)


def _add_noise(statistics: Tensor) -> Tensor:
    return statistics + torch.randn_like(statistics) * (statistics.var(0) + VARIANCE_EPS).sqrt()
