"""BAU: "Generalizable Person Re-identification via Balancing Alignment and Uniformity" (Cho et al., NeurIPS 2024).

The terms and their weights follow the authors' code. docs/methods.md lists the differences from it.
"""

import torch
from torch import Tensor

from ..config import Key
from ..data.training_set import Batch
from ..engine import BaselineEngine
from ..errors import UserError
from ..losses.metric import compute_alignment, compute_uniformity
from ..modeling.output import Output
from ..objectives import Objective, TrainingContext
from ..objectives.memory import MemoryObjective, PrototypeMemory
from ..registry import ENGINE_REGISTRY

_KEYS = {
    "alignment_weight": Key(1.5, "Weight of the alignment loss (lambda).", minimum=0),
    "uniformity_weight": Key(1.0, "Weight of the uniformity loss.", minimum=0),
    "domain_uniformity_weight": Key(1.0, "Weight of the domain-specific uniformity loss.", minimum=0),
    "neighbor_count": Key(10, "Size of the neighborhoods that weight the alignment pairs (k).", minimum=2),
    "momentum": Key(0.1, "Weight of the previous prototype in an update.", minimum=0, maximum=0.999),
}


@torch.no_grad()
def compute_jaccard_weights(embeddings: Tensor, neighbor_count: int) -> Tensor:
    """Return the Jaccard similarity [B, B] of the k-reciprocal neighbors of each weak view and each strong view.

    Args:
        embeddings: Unit-length embeddings [2 * B, D]: the weak views, then the strong views.
        neighbor_count: k. Each embedding is its own nearest neighbor.
    """
    similarities = embeddings @ embeddings.T
    neighbors = similarities.topk(min(neighbor_count, len(embeddings))).indices
    is_neighbor = torch.zeros_like(similarities).scatter_(1, neighbors, 1.0)
    weak_sets, strong_sets = (is_neighbor * is_neighbor.T).chunk(2)
    intersections = weak_sets @ strong_sets.T
    return intersections / (weak_sets.sum(1, keepdim=True) + strong_sets.sum(1) - intersections).clamp_min(1)


def compute_domain_uniformity(similarities: Tensor, is_candidate: Tensor) -> Tensor:
    """Return `log mean exp(-2 d^2)` over each row's B nearest candidate prototypes, or 0 if there is none.

    Args:
        similarities: The output [B, K] of a `PrototypeMemory`.
        is_candidate: [B, K], whether a prototype is of the row's domain and of another identity.
    """
    nearest = similarities.masked_fill(~is_candidate, -torch.inf).topk(min(similarities.shape)).values
    pair_count = nearest.isfinite().sum()
    kernel_sum = torch.exp(4 * nearest - 4).sum()  # For unit vectors, d^2 = 2 - 2 cos.
    return ((kernel_sum + (pair_count == 0)) / pair_count.clamp_min(1)).log()


class BAUObjective(MemoryObjective):
    """Weighted alignment between the two views, and each view's uniformity overall and within its domain."""

    name = "bau"
    disabling_hint = "set dg.engine auto"
    is_in_domain: Tensor  # [domains, identities]. With cameras as domains, an identity is in several.

    def __init__(self, context: TrainingContext) -> None:
        if not context.cfg.dg.train.strong_transforms:
            raise UserError(
                "The bau engine needs a second view of each image. Train with dg-reid train, and set "
                "dg.train.strong_transforms, for example to [random_light, random_erase]."
            )
        super().__init__(context, context.cfg.dg.bau.momentum)
        is_in_domain = torch.zeros(context.count_classes("dsetid"), context.count_classes("pid"), dtype=torch.bool)
        is_in_domain[context.table.labels["dsetid"], context.table.labels["pid"]] = True
        self.register_buffer("is_in_domain", is_in_domain, persistent=False)

    def compute_branch_losses(self, memory: PrototypeMemory, embeddings: Tensor, batch: Batch) -> dict[str, Tensor]:
        options, views = self.cfg.dg.bau, embeddings.chunk(2)
        labels, domains = (batch[name].chunk(2)[0] for name in ("pid", "dsetid"))
        pair_weights = compute_jaccard_weights(embeddings, options.neighbor_count) * (labels[:, None] == labels)
        is_candidate = self.is_in_domain[domains].scatter(1, labels[:, None], False)
        uniformity = torch.stack([compute_uniformity(view) for view in views]).mean()
        domain_uniformity = torch.stack(
            [compute_domain_uniformity(memory(view), is_candidate) for view in views]
        ).mean()
        memory.update(views[0], labels)
        return {
            "alignment": options.alignment_weight * compute_alignment(views[0], views[1], pair_weights),
            "uniformity": options.uniformity_weight * uniformity,
            "domain_uniformity": options.domain_uniformity_weight * domain_uniformity,
        }


class _WeakViewObjective(Objective):
    """Applies `objective` to the first half of the batch."""

    def __init__(self, objective: Objective) -> None:
        super().__init__(objective.context)
        self.objective, self.name, self.uses_global_batch = objective, objective.name, objective.uses_global_batch

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        view_size = len(batch["pid"]) // 2
        weak_output = output.map_tensors(lambda tensor: tensor[:view_size])
        return self.objective(weak_output, {name: value[:view_size] for name, value in batch.items()}, progress)


@ENGINE_REGISTRY.register("bau", keys=_KEYS)
class BAUEngine(BaselineEngine):
    """Adds BAU's alignment and uniformity terms, and restricts the identity and triplet losses to the weak view."""

    def build_objectives(self) -> list[Objective]:
        objectives = [
            _WeakViewObjective(objective) if objective.name in ("identity", "triplet") else objective
            for objective in super().build_objectives()
        ]
        return [*objectives, BAUObjective(self.context)]
