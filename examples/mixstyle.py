"""A published method in one file: cross-domain MixStyle (Zhou et al., ICLR 2021), after stages 1 and 2.

dg-reid train --plugin examples/mixstyle.py --config-file DG/demo model.name baseline_tiny \
    dg.model.extra_necks [mixstyle:1,mixstyle:2]
"""

import torch
from torch import Tensor
from yacs.config import CfgNode

import dg_plugins


@dg_plugins.NECK_REGISTRY.register("mixstyle", keys={"probability": 0.5, "alpha": 0.1})
class MixStyle(dg_plugins.Neck):
    """Interpolates each image's channel means and standard deviations with those of an image from another domain."""

    def __init__(self, cfg: CfgNode, channels: int, num_domains: int) -> None:
        super().__init__()
        self.probability, self.alpha = cfg.dg.mixstyle.probability, cfg.dg.mixstyle.alpha

    def forward(self, feature_maps: Tensor, domains: Tensor | None = None) -> Tensor:
        if not self.training or domains is None or torch.rand(()) >= self.probability:
            return feature_maps
        variance, mean = torch.var_mean(feature_maps.detach().float(), (2, 3), keepdim=True)
        std = (variance + 1e-6).sqrt()
        is_other_domain = domains[:, None] != domains
        partners = (torch.rand_like(is_other_domain, dtype=torch.float32) + is_other_domain).argmax(1)
        weights = torch.distributions.Beta(self.alpha, self.alpha).sample((len(domains), 1, 1, 1)).to(mean.device)
        mixed = (feature_maps - mean) / std * std.lerp(std[partners], weights) + mean.lerp(mean[partners], weights)
        return mixed.to(feature_maps.dtype)
