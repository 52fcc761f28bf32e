"""A memory with one prototype per identity, and the identity loss against it.

The loss has the settings of MUVA's code (RikoLi/MUVA). That code and BAU's fill the memory with an extra pass over the
training set. Here a prototype starts from its identity's first batch, and no loss reads it before then.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Key
from ..data.training_set import Batch
from ..modeling.output import Output
from ..registry import LOSS_REGISTRY
from .base import Objective, TrainingContext

_IGNORE_INDEX = -100


class PrototypeMemory(nn.Module):
    """A unit-length exponential moving average of each class's embeddings. It takes no gradient.

    Args:
        class_count: K, the number of prototypes.
        width: D, the embedding dimension.
        momentum: The weight of the previous prototype in each update.
    """

    prototypes: Tensor  # [K, D]
    is_initialized: Tensor  # [K], whether a class has occurred in a batch

    def __init__(self, class_count: int, width: int, momentum: float) -> None:
        super().__init__()
        self.momentum = momentum
        self.register_buffer("prototypes", torch.zeros(class_count, width))
        self.register_buffer("is_initialized", torch.zeros(class_count, dtype=torch.bool))

    def forward(self, embeddings: Tensor) -> Tensor:
        """Return the cosine similarities [B, K] of unit-length `embeddings`: -inf for an uninitialized prototype."""
        prototypes = self.prototypes.clone()  # The backward pass needs their values from before `update`.
        return (embeddings @ prototypes.T).masked_fill(~self.is_initialized, -torch.inf)

    @torch.no_grad()
    def update(self, embeddings: Tensor, labels: Tensor, hardest_only: bool = False) -> None:
        """Average unit-length `embeddings` [B, D] into the prototypes `labels` [B] in batch order, then normalize.

        With `hardest_only`, each class uses only its embedding that is least similar to its prototype.
        """
        previous, is_used = self.prototypes[labels], labels[:, None] == labels
        if hardest_only:
            hardest = torch.where(is_used, (previous * embeddings).sum(1), torch.inf).argmin(1, keepdim=True)
            is_used = hardest == torch.arange(len(labels), device=labels.device)
        counts = is_used.sum(1, keepdim=True)
        weights = is_used * (1 - self.momentum) * self.momentum ** (counts - is_used.cumsum(1))
        updated = F.normalize(self.momentum**counts * previous + weights.to(embeddings.dtype) @ embeddings)
        self.prototypes.index_copy_(0, labels, updated)
        self.is_initialized.index_fill_(0, labels, True)


class MemoryObjective(Objective):
    """The base class of objectives with a `PrototypeMemory` of the identities for each embedding of the head."""

    uses_global_batch = True  # Every rank then holds the same prototypes.

    def __init__(self, context: TrainingContext, momentum: float) -> None:
        super().__init__(context)
        identity_count = context.count_classes("pid")
        self.memories = nn.ModuleList(PrototypeMemory(identity_count, width, momentum) for width in context.widths)

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        with torch.autocast(self.context.device.type, enabled=False):
            branches = [
                self.compute_branch_losses(memory, F.normalize(features.float()), batch)  # type: ignore[arg-type]
                for memory, features in zip(self.memories, output.features)
            ]
        reduce_losses = self.context.model.reduce_branch_losses
        return {name: reduce_losses(losses[name] for losses in branches) for name in branches[0]}

    def compute_branch_losses(self, memory: PrototypeMemory, embeddings: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Return the loss terms of unit-length float32 `embeddings` [B, D], and then update `memory`."""
        raise NotImplementedError


@LOSS_REGISTRY.register(
    "prototype_memory",
    keys={
        "weight": Key(1.0, "Weight of the loss.", minimum=0),
        "temperature": Key(0.01, "Divisor of the cosine similarities.", minimum=0.0001),
        "momentum": Key(0.2, "Weight of the previous prototype in an update.", minimum=0, maximum=0.999),
        "hardest_only": Key(True, "Update a prototype with its least similar image of the batch, instead of all."),
    },
)
class PrototypeMemoryLoss(MemoryObjective):
    """The cross-entropy of each embedding's cosine similarities to the identities' prototypes."""

    name = "prototype_memory"

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context, context.cfg.dg.prototype_memory.momentum)

    def compute_branch_losses(self, memory: PrototypeMemory, embeddings: Tensor, batch: Batch) -> dict[str, Tensor]:
        options, labels = self.cfg.dg.prototype_memory, batch["pid"]
        has_prototype = memory.is_initialized[labels]
        logits = (memory(embeddings) / options.temperature).masked_fill(~has_prototype[:, None], 0)
        targets = labels.masked_fill(~has_prototype, _IGNORE_INDEX)
        total = F.cross_entropy(logits, targets, ignore_index=_IGNORE_INDEX, reduction="sum")
        memory.update(embeddings, labels, options.hardest_only)
        return {self.name: options.weight * total / has_prototype.sum().clamp_min(1)}
