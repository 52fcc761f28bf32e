"""The plugin that test_distributed.py loads. Under torchrun, it records each rank's state after every step."""

import os

import torch

from dg_plugins import LOSS_REGISTRY, BaselineEngine, UserError
from dg_plugins.modeling.output import Output
from dg_plugins.utils import distributed

FORWARD_BACKWARD = BaselineEngine.forward_backward


@LOSS_REGISTRY.register("order_sensitive")
def compute_order_sensitive_loss(prediction, cfg):
    return (prediction.logits.softmax(1)[:, 0] * torch.linspace(0, 1, len(prediction.labels))).mean()


def compute_losses_and_gradients(engine):
    """Return each loss and its gradient on a fixed batch of two identities, averaged over the ranks."""
    generator, view_count = torch.Generator().manual_seed(0), 2 if engine.cfg.dg.train.strong_transforms else 1
    weight = torch.randn(5, 16, generator=generator, requires_grad=True)
    inputs, labels = torch.randn(view_count, 8, 5, generator=generator), (torch.arange(8) // 4).expand(view_count, 8)
    rank, world_size = distributed.get_rank(), distributed.get_world_size()
    inputs, labels = (tensor.chunk(world_size, 1)[rank].flatten(0, 1) for tensor in (inputs, labels))
    embeddings = inputs @ weight
    results = {}
    for name, loss in engine.identity_losses(Output([embeddings], [embeddings], [embeddings]), labels).items():
        (gradient,) = torch.autograd.grad(loss, weight, retain_graph=True)
        results[name] = loss.detach() / world_size, gradient / world_size
        distributed.sum_over_ranks(*results[name])
    return results


def record_step(engine, batch):
    rank = distributed.get_rank()
    batch["dsetid"] *= rank  # Rank 0 never receives the second domain.
    if rank == 1 and os.path.exists("fail"):
        raise UserError("one rank failed")
    losses = FORWARD_BACKWARD(engine, batch)
    if (engine.epoch, engine.batch_idx) == (3, engine.num_batches - 1):  # The end of ADIN's last round.
        engine.model.head[0].norm.weight.data.zero_()
    snapshot = {
        "state": dict(engine.model.named_parameters()) | engine.model.neck.state_dict(),
        "rounds": engine.record.get("adin_rounds"),
        "images": batch["img"],
        "losses": compute_losses_and_gradients(engine),
    }
    torch.save(snapshot, f"rank{rank}.pt")
    return losses


if "RANK" in os.environ:
    BaselineEngine.forward_backward = record_step
