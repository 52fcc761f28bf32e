"""The terms that equation 13 adds to the identity loss: `gamma (CE* + adversarial*)`, on the restyled view."""

import math
from collections.abc import Mapping

from torch import Tensor, nn
from torch.nn import functional as F

from ...data.training_set import Batch
from ...engine.loss_log import make_divergence_error
from ...modeling.output import Output
from ...objectives import Adversary, IdentityObjective, Objective, TrainingContext

_MAX_LOSS_OVER_CHANCE = 3  # Stable runs stay below 2 over 40 steps, and diverged ones exceed 5.


class Discriminator(nn.ModuleList):
    """The domain discriminator D, one per embedding: a linear layer with BatchNorm and ReLU.

    Args:
        widths: The dimension of each embedding.
        num_domains: The number of logits.
        normalize: Whether to L2-normalize the embeddings first.
        hidden_width: 0 gives the paper's form, whose BatchNorm bounds the logits. Otherwise the layer has this many
            outputs, and a second linear layer computes unbounded logits from them.
    """

    def __init__(self, widths: list[int], num_domains: int, normalize: bool, hidden_width: int = 0) -> None:
        super().__init__()
        self.normalize = normalize
        for width in widths:
            linear = nn.Linear(width, hidden_width or num_domains, bias=False)
            norm = nn.BatchNorm1d(linear.out_features, track_running_stats=False)
            self.append(network := nn.Sequential(linear, norm, nn.ReLU()))
            if hidden_width:
                network.append(nn.Linear(hidden_width, num_domains))
            else:
                # A learned shift moves every logit below 0, where ReLU has no gradient and the loss stays at ln K.
                norm.register_parameter("bias", None)

    def forward(self, embeddings: list[Tensor]) -> list[Tensor]:
        """Return float32 logits [B, num_domains] for each embedding [B, width]."""
        inputs = [F.normalize(branch) for branch in embeddings] if self.normalize else embeddings
        return [network(branch).float() for network, branch in zip(self, inputs)]


class RestyledIdentity(IdentityObjective):
    """`gamma CE*`."""

    name = "restyled"

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        assert output.extra_view is not None
        return {self.name: self.cfg.dg.dccd.gamma * self.compute_cross_entropy(output.extra_view.logits, batch["pid"])}


class DomainAdversary(Adversary):
    """The discriminator's loss, and `gamma adversarial*`. Without a restyled view, both use the plain one."""

    name = "discriminator"
    required_labels = ("dsetid",)
    disabling_hint = "set dg.adversary.loss none"

    def __init__(self, context: TrainingContext, domain_frequencies: Tensor) -> None:
        options, widths = context.cfg.dg.adversary, context.widths
        discriminator = Discriminator(widths, len(domain_frequencies), options.normalize, options.hidden_width)
        super().__init__(context, discriminator, options.loss, domain_frequencies)
        self.lr_multiplier = options.lr_mult
        self.chance_loss = len(widths) * math.log(len(domain_frequencies))

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        options, view = self.cfg.dg.adversary, output.extra_view or output
        assert view.domains is not None
        weight = self.cfg.dg.dccd.gamma * options.weight * (progress if options.ramp else 1)
        discriminator_loss, adversarial_loss = self.compute_adversarial_losses(view, view.domains)
        return {self.name: discriminator_loss, "adversarial": weight * adversarial_loss}

    def check_losses(self, mean_losses: Mapping[str, float]) -> None:
        if (loss := mean_losses.get(self.name, 0)) > _MAX_LOSS_OVER_CHANCE * self.chance_loss:
            hidden_width_remedy = "set dg.adversary.hidden_width 0, " if self.cfg.dg.adversary.hidden_width else ""
            raise make_divergence_error(
                f"The adversary diverged: the discriminator's loss is {loss:.2f}, against {self.chance_loss:.2f} for "
                "chance, so the extractor is maximizing that loss instead of learning identities",
                f"In a new run, {hidden_width_remedy}lower dg.adversary.weight or train.lr, or use a bounded "
                "dg.adversary.loss such as negative_entropy.",
            )


def build_domain_adversary(context: TrainingContext, domain_frequencies: Tensor) -> list[Objective]:
    """Return a list with the `DomainAdversary`, or an empty one if `dg.adversary.loss` is `none`."""
    return [] if context.cfg.dg.adversary.loss == "none" else [DomainAdversary(context, domain_frequencies)]
