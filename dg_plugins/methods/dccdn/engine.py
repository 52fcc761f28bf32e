"""The DCCDN engine."""

from ...engine import BaselineEngine
from ...objectives import Objective
from ...registry import ENGINE_REGISTRY
from .objectives import DomainAdversary, build_domain_adversary


@ENGINE_REGISTRY.register("dccdn")
class DCCDNEngine(BaselineEngine):
    """DCCDN. Without the DCCD neck, its discriminator acts on the plain embeddings (the paper's equation 1)."""

    def build_objectives(self) -> list[Objective]:
        objectives = super().build_objectives()
        if any(isinstance(objective, DomainAdversary) for objective in objectives):
            return objectives
        return objectives + build_domain_adversary(self.context, self.data.table.compute_frequencies("dsetid"))
