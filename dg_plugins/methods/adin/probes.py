"""Fitting linear classifiers from scratch on cached embeddings."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from ...modeling.classifiers import Classifiers

_BATCH_SIZE = 256
_MIN_STEPS = 300  # Small data sets need more than `epochs` passes.


def refit_classifiers(
    classifiers: Classifiers,
    embeddings: list[Tensor],
    labels: Tensor,
    epochs: int,
    label_smoothing: float,
    precision: torch.dtype,
) -> None:
    """Reinitialize `classifiers`, and fit each to its entry [N, D] of `embeddings` and to `labels` [N]."""
    classifiers.reset_parameters()
    classifiers.requires_grad_(True)
    device, steps_per_epoch = next(classifiers.parameters()).device, math.ceil(len(labels) / _BATCH_SIZE)
    epochs = max(epochs, math.ceil(_MIN_STEPS / steps_per_epoch))
    # The logits then change by the same amount per step at any embedding scale.
    learning_rate = 0.1 / float(embeddings[0].norm(dim=1).mean().clamp_min(1e-6))
    optimizer = torch.optim.AdamW(classifiers.parameters(), learning_rate, weight_decay=0.05, fused=True)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps_per_epoch)
    for _ in range(epochs):
        for indices in torch.randperm(len(labels), device=labels.device).split(_BATCH_SIZE):
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == torch.bfloat16):
                logits = classifiers([branch[indices].to(device) for branch in embeddings])
            targets = labels[indices].to(device)
            losses = [F.cross_entropy(branch, targets, label_smoothing=label_smoothing) for branch in logits]
            torch.stack(losses).sum().backward()
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()


@torch.no_grad()
def compute_accuracy(classifiers: Classifiers, embeddings: list[Tensor], labels: Tensor) -> float:
    """Return the accuracy of the summed logits of `classifiers` on `embeddings`, each [N, D], for `labels` [N]."""
    device = next(classifiers.parameters()).device
    predictions = [
        torch.stack(classifiers([branch.to(device) for branch in chunk])).sum(0).argmax(1)
        for chunk in zip(*(branch.split(4 * _BATCH_SIZE) for branch in embeddings))
    ]
    return float((torch.cat(predictions).cpu() == labels.cpu()).float().mean())
