"""The neck of "Domain-Class Correlation Decomposition for Generalizable Person Re-Identification" (Yang and Tian).

It departs from the paper in three ways. Equations 9 and 12 are printed with the inverse on the wrong side; here a
restyled map has its new domain's covariance. Covariances are regularized, since they are singular whenever a map has
no more positions than channels. And do-test has a one-pass form, with the mean of the domains' styles.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import UserError
from ...utils.distributed import sum_over_ranks
from ...utils.matmul import matmul_transposed
from .blocked_restyling import restyle_by_blocks
from .whitening import Whitened, compute_cholesky, to_maps, whiten_maps


class DCCD(nn.Module):
    """Stores each domain's style (channel means and covariance) and transfers feature maps [B, C, H, W] between styles.

    Under `torch.distributed`, all ranks must update together, and their memory banks are identical.

    Args:
        channels: C, the number of channels.
        num_domains: K, the number of styles in the memory bank.
        eps: The ridge added to each covariance, relative to its mean variance.
        beta: The momentum of the memory bank: the weight of each new batch.

    Raises:
        UserError: If an argument is out of range.
    """

    means: Tensor  # U, [K, C]
    covariances: Tensor  # V, [K, C, C]
    factors: Tensor  # The Cholesky factor of each V
    seen: Tensor  # [K], whether a domain has occurred in a batch
    # The state of one-pass do-test. These shapes do not depend on K, so torchreid's loader keeps them.
    mean_factor: Tensor
    mean_shift: Tensor
    num_seen: Tensor

    def __init__(self, channels: int, num_domains: int, eps: float = 1e-3, beta: float = 0.3) -> None:
        super().__init__()
        if channels < 1 or num_domains < 1 or eps < 0 or not 0 <= beta <= 1:
            raise UserError("DCCD requires channels >= 1, num_domains >= 1, eps >= 0 and 0 <= beta <= 1.")
        self.eps, self.beta = eps, beta
        self.register_buffer("means", torch.zeros(num_domains, channels))
        self.register_buffer("covariances", torch.eye(channels).repeat(num_domains, 1, 1))
        self.register_buffer("factors", self.covariances.clone())
        self.register_buffer("seen", torch.zeros(num_domains, dtype=torch.bool))
        self.register_buffer("mean_factor", torch.eye(channels))
        self.register_buffer("mean_shift", torch.zeros(channels))
        self.register_buffer("num_seen", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def update(self, maps: Tensor, domains: Tensor) -> None:
        """Equations 10 and 11: update the memory bank with the styles of `maps`, whose labels are `domains` [B]."""
        self._update_bank(whiten_maps(maps, self.eps), self._validate_domains(maps, domains))

    def restyle(self, maps: Tensor, domains: Tensor) -> Tensor:
        """Equations 7 to 9 and 12: transfer each feature map to the style of its entry in `domains` [B]."""
        domains = self._validate_domains(maps, domains)
        if not self.seen[domains].all():
            missing_domains = domains[~self.seen[domains]].unique().tolist()
            raise UserError(
                f"The bank holds no style for domains {missing_domains}. Call update() with their maps first."
            )
        return self._apply_style(whiten_maps(maps, self.eps), domains, maps)

    def intervene(self, maps: Tensor, domains: Tensor) -> tuple[Tensor, Tensor]:
        """Update the memory bank, then return `maps` restyled to uniformly sampled domains, and those domains [B]."""
        whitened = whiten_maps(maps, self.eps)
        self._update_bank(whitened, domains)
        sampled_domains = torch.rand(len(maps), len(self.seen), device=maps.device).add(self.seen).argmax(1)
        return self._apply_style(whitened, sampled_domains, maps), sampled_domains

    def forward(self, maps: Tensor) -> Tensor:
        """One-pass do-test: transfer each feature map to the mean of the domains' styles."""
        if self.is_empty():
            raise UserError("The bank is empty. Call update() or intervene() during training.")
        with torch.autocast(maps.device.type, enabled=False):
            if maps.is_cpu and not torch.is_grad_enabled():
                return restyle_by_blocks(maps, self.eps, self.mean_factor, self.mean_shift)
            whitened = whiten_maps(maps, self.eps).pixels
            restyled = matmul_transposed(whitened.flatten(0, 1), self.mean_factor.to(whitened.dtype))
        return to_maps((restyled + self.mean_shift).view(whitened.shape), maps)

    def restyle_all_domains(self, maps: Tensor) -> list[Tensor]:
        """Exact do-test (equation 14): return `maps` in the style of each domain in the memory bank."""
        if self.seen.sum() != self.num_seen:
            raise UserError(
                "This model uses exact do-test, and torchreid's loader discarded its memory bank. "
                "Load it with dg_plugins.load, or train it with dg.test.do_test one_pass."
            )
        whitened = whiten_maps(maps, self.eps)
        return [self._apply_style(whitened, domain.expand(len(maps)), maps) for domain in self.seen.nonzero()]

    def is_empty(self) -> bool:
        """Return whether the memory bank holds no style."""
        return not self.num_seen

    def clear(self) -> None:
        """Mark every domain as unseen."""
        self.seen.zero_()
        self.num_seen.zero_()

    def _validate_domains(self, maps: Tensor, domains: Tensor) -> Tensor:
        num_domains, channels = self.means.shape
        domains = torch.as_tensor(domains, device=maps.device).long()
        if maps.ndim != 4 or maps.shape[1] != channels:
            raise UserError(f"Expected maps of shape [B, {channels}, H, W], but got {list(maps.shape)}.")
        if domains.shape != maps.shape[:1] or ((domains < 0) | (domains >= num_domains)).any():
            raise UserError(f"Expected one domain from 0 to {num_domains - 1} for each of the {len(maps)} maps.")
        return domains

    @torch.no_grad()
    def _update_bank(self, whitened: Whitened, domains: Tensor) -> None:
        with torch.autocast(domains.device.type, enabled=False):
            membership = F.one_hot(domains, len(self.seen)).T.to(whitened.mean.dtype)
            counts, means = membership.sum(1), membership @ whitened.mean
            covariances = (membership * whitened.variance) @ whitened.covariance.flatten(1)
            sum_over_ranks(counts, means, covariances)
            is_present, dtype = counts > 0, self.means.dtype
            momentum = (is_present * torch.where(self.seen, self.beta, 1.0)).to(dtype)[:, None]
            counts = counts.clamp_min(1)[:, None]
            self.means.lerp_((means / counts).to(dtype), momentum)
            self.covariances.flatten(1).lerp_((covariances / counts).to(dtype), momentum)
            self.seen |= is_present

            variance = self.covariances.diagonal(dim1=1, dim2=2).mean(1, keepdim=True)
            self.factors.copy_(compute_cholesky(self.covariances, self.eps * variance + 1e-20))
            self.num_seen.copy_(self.seen.sum())
            weights = (self.seen / self.num_seen).to(dtype)
            self.mean_factor.copy_(torch.tensordot(weights, self.factors, 1))
            self.mean_shift.copy_(weights @ self.means)

    def _apply_style(self, whitened: Whitened, domains: Tensor, reference: Tensor) -> Tensor:
        """Compute in the dtype of `reference`: unlike whitening, a product does not amplify rounding errors."""
        restyled = matmul_transposed(whitened.pixels.to(reference.dtype), self.factors.to(reference.dtype)[domains])
        return to_maps(restyled + self.means.to(reference.dtype)[domains][:, None], reference)
