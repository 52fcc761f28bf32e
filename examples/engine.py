"""An engine that overrides `losses`.

dg-reid train --plugin examples/engine.py --config-file DG/demo model.name baseline_tiny dg.engine centred
"""

from torch import Tensor

import dg_plugins


@dg_plugins.ENGINE_REGISTRY.register("centred", keys={"weight": 0.1})
class CentredEngine(dg_plugins.BaselineEngine):
    """Pulls each domain's mean embedding toward zero."""

    def losses(self, batch: dict[str, Tensor]) -> dict[str, Tensor]:
        output = self.outputs(batch["img"])
        same_domain = (batch["dsetid"][:, None] == batch["dsetid"]).float()
        means = same_domain @ output.features[0] / same_domain.sum(1, keepdim=True)
        centring = self.cfg.dg.centred.weight * means.square().mean()
        return self.identity_losses(output, batch["pid"]) | {"centring": centring}
