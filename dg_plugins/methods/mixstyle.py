"""MixStyle: "Domain Generalization with MixStyle" (Zhou et al., ICLR 2021).

The authors' cross-domain form pairs the two halves of a two-domain batch. Here each image draws its partner from the
batch's other domains, so it works with any sampler and any number of domains.
"""

import torch
from torch import Tensor

from ..config import Config, Key
from ..modeling.necks.base import Neck
from ..modeling.necks.channel_statistics import transform_channel_statistics
from ..registry import NECK_REGISTRY

_KEYS = {
    "probability": Key(0.5, "Probability that a neck mixes a batch.", minimum=0, maximum=1),
    "alpha": Key(0.1, "The mixing weights follow Beta(alpha, alpha).", minimum=0.01),
    "cross_domain": Key(False, "Mix with an image of another domain if the batch has one, instead of any image."),
}


@NECK_REGISTRY.register("mix_style", keys=_KEYS)  # Copies of examples/mixstyle.py register `mixstyle`.
class MixStyle(Neck):
    """In training, interpolates each image's channel means and standard deviations with another image's."""

    centers_feature_maps = True

    def __init__(self, cfg: Config, channels: int, num_domains: int) -> None:
        super().__init__()
        options = cfg.dg.mix_style
        self.probability, self.alpha, self.requires_domains = options.probability, options.alpha, options.cross_domain

    def forward(self, feature_maps: Tensor, domains: Tensor | None = None) -> Tensor:
        if not self.training or torch.rand(()) >= self.probability:  # A CPU scalar, so the device is not synchronized.
            return feature_maps
        batch_size, device = len(feature_maps), feature_maps.device
        weights = torch.distributions.Beta(self.alpha, self.alpha).sample((batch_size, 1, 1))
        weights = weights.to(device, non_blocking=True)
        if self.requires_domains and domains is not None:
            partners = (torch.rand(batch_size, batch_size, device=device) + (domains[:, None] != domains)).argmax(1)
        else:
            partners = torch.randperm(batch_size, device=device)
        return transform_channel_statistics(
            feature_maps, lambda statistics: weights * statistics + (1 - weights) * statistics[partners], detach=True
        )
