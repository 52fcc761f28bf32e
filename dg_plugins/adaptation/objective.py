"""The contrastive loss against a memory with one proxy per cluster and camera (Wang et al., AAAI 2021)."""

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.training_set import Batch
from ..modeling.output import Output
from ..objectives import Objective, TrainingContext
from ..objectives.memory import PrototypeMemory

SAMPLE_LABEL = "sample_index"


class ProxyObjective(Objective):
    """Pulls an embedding toward every proxy of its cluster, and away from the other proxies of that proxy's camera.

    Normalizing per camera avoids most false negatives: clustering usually splits an individual between cameras.
    """

    name = "proxy"
    required_labels = ()
    requires_features = False
    uses_global_batch = True  # Every rank then applies the same update to the memory.
    has_unused_parameters = True

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.proxy_clusters = self.proxy_cameras = self.sample_proxies = torch.zeros(0)

    def reset_memory(self, proxies: Tensor, proxy_labels: Tensor, sample_proxies: Tensor) -> None:
        """Start a round.

        Args:
            proxies: The unit-length proxies [P, D].
            proxy_labels: The cluster and the camera [P, 2] of each.
            sample_proxies: The proxy index of each training sample.
        """
        device = self.context.device
        self.memory = PrototypeMemory(len(proxies), proxies.shape[1], self.cfg.dg.adapt.momentum).to(device)
        self.memory.prototypes.copy_(proxies)
        self.memory.is_initialized.fill_(True)
        self.proxy_clusters, self.proxy_cameras = proxy_labels.to(device).unbind(1)
        self.sample_proxies, self.camera_count = sample_proxies.to(device), int(proxy_labels[:, 1].max()) + 1

    def forward(self, output: Output, batch: Batch, progress: float) -> dict[str, Tensor]:
        options, own_proxies = self.cfg.dg.adapt, self.sample_proxies[batch[SAMPLE_LABEL]]
        with torch.autocast(self.context.device.type, enabled=False):
            embeddings = F.normalize(output.features[0].float())
            is_positive = self.proxy_clusters[own_proxies, None] == self.proxy_clusters
            logits = self.memory(embeddings) / options.temperature
            sums = logits.new_zeros(len(logits), self.camera_count).index_add(1, self.proxy_cameras, logits.exp())
            log_probabilities = logits - sums[:, self.proxy_cameras].log()
            loss = -((log_probabilities * is_positive).sum(1) / is_positive.sum(1)).mean()
            self.memory.update(embeddings, own_proxies)
        return {self.name: loss}
