"""The hook that clusters the site again after each round, and has the model judged."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine import Hook
from ..modeling import ReIDNet
from ..modeling.projection import Projection
from .clustering import OUTLIER, find_clusters
from .judging import ModelJudge, Verdict
from .neighbors import build_jaccard_graph, compute_group_means
from .objective import ProxyObjective
from .partition import MIN_IMAGE_COUNT, Partition, partition_site
from .projection import fit_projection

_MIN_CLUSTER_COUNT = 16


class AdaptationRounds(Hook):
    """Writes its findings to `engine.record["adaptation"]`. Round 0 is the projection of the source weights.

    Attributes:
        judge: Holds the best model.
        partition: The site's partition, or None if the site is too small or has not been embedded yet.
        memory: The arguments of `ProxyObjective.reset_memory` for the next round, or None without enough clusters.
    """

    checkpoint_key = "adaptation"

    def __init__(self, engine: Any, objective: ProxyObjective, judge: ModelJudge) -> None:
        super().__init__(engine)
        self.objective, self.judge = objective, judge
        self.partition: Partition | None = None
        self.memory: tuple[Tensor, Tensor, Tensor] | None = None

    def start_adaptation(self) -> None:
        """Partition the site, and run round 0."""
        self.engine.record["adaptation"] = {"rounds": [], "selected_round": None}
        labels = self.engine.data.table.labels
        result = partition_site(self._embed_images, labels["camid"], labels["pid"].numpy(), self.engine.device)
        if result is None:
            print(f"The site has fewer than {MIN_IMAGE_COUNT} distinct images, too few to judge an adapted model on.")
            return
        self.partition, embeddings, held_out_embeddings = result
        print(f"Adapting on {len(embeddings)} images, and judging on {len(held_out_embeddings)}.")
        projection, counts = self._cluster_site(embeddings, refinement_count=2)
        self._record_round(0, counts, self.judge.judge_projection(projection, held_out_embeddings, *self._get_labels()))
        if self.engine.cfg.train.max_epoch and self.memory is None:
            print(f"Fine-tuning is skipped, since it needs at least {_MIN_CLUSTER_COUNT} clusters.")

    def apply_pseudo_labels(self) -> None:
        """Load the memory, and give the sampler the clusters as identities."""
        assert self.memory is not None
        self.objective.reset_memory(*self.memory)
        _, proxy_labels, sample_proxies = self.memory
        clusters = torch.where(sample_proxies == OUTLIER, OUTLIER, proxy_labels[sample_proxies, 0]).tolist()
        dataset = self.engine.train_loader.dataset
        dataset.train = [(item[0], cluster, *item[2:]) for item, cluster in zip(dataset.train, clusters)]

    def before_epoch(self) -> None:
        """Train the function that is used at test time, with the site's BatchNorm statistics."""
        model = self.engine.model.eval()
        for layer in model.modules():
            if isinstance(layer, nn.modules.batchnorm._BatchNorm):
                layer.train()
        if isinstance(model, ReIDNet):
            model.backbone.stages[:-1][:1].requires_grad_(False)

    def after_epoch(self) -> None:
        assert self.partition is not None
        projection, counts = self._cluster_site(self._embed_images(self.partition.trained), refinement_count=1)
        verdict = self.judge.judge_round(projection, self._embed_images(self.partition.held_out), *self._get_labels())
        self._record_round(self.engine.epoch + 1, counts, verdict)

    def state_dict(self) -> dict[str, Any]:
        return {"partition": self.partition and list(self.partition), "memory": self.memory, "judge": self.judge.state}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.partition, self.memory, self.judge.state = Partition(*state["partition"]), state["memory"], state["judge"]

    def _cluster_site(self, embeddings: Tensor, refinement_count: int) -> tuple[Projection, dict[str, int]]:
        """Fit the projection and update `memory`. With too few clusters, the previous round's are kept."""
        assert self.partition is not None
        options, indices = self.engine.cfg.dg.adapt, self.partition.trained
        cameras = self.engine.data.table.labels["camid"][indices]
        graph = build_jaccard_graph(embeddings, cameras, device=self.engine.device)
        for _ in range(refinement_count):
            weight = fit_projection(embeddings, cameras, graph).weight
            graph = build_jaccard_graph(embeddings, cameras, weight, self.engine.device)
        tracklets = self.partition.tracklets[indices].numpy()
        clusters = torch.from_numpy(find_clusters(graph, tracklets, options.eps, options.min_samples))
        counts = {"clusters": int(clusters.max()) + 1, "outliers": int((clusters == OUTLIER).sum())}
        if counts["clusters"] >= _MIN_CLUSTER_COUNT:
            labels, proxy_indices = torch.stack([clusters, cameras], 1).unique(dim=0, return_inverse=True)
            first_index = int((labels[:, 0] == OUTLIER).sum())  # The outliers' rows sort first.
            proxies = F.normalize(compute_group_means(embeddings, proxy_indices)[first_index:])
            sample_proxies = torch.full((len(self.partition.tracklets),), OUTLIER)
            sample_proxies[indices] = (proxy_indices - first_index).clamp_min(OUTLIER)
            self.memory = proxies, labels[first_index:], sample_proxies
        return fit_projection(embeddings, cameras, graph), counts

    def _record_round(self, number: int, counts: dict[str, int], verdict: Verdict) -> None:
        record = self.engine.record["adaptation"]
        record["rounds"].append({"round": number} | counts | verdict)
        record["selected_round"] = number if verdict["is_kept"] else record["selected_round"]
        print(
            f"Round {number}: {counts['clusters']} clusters, {counts['outliers']} outliers. The contrast is "
            f"{verdict['contrast']:.2f}, {verdict['z_score']:+.1f} standard errors from the source model's"
            + (f"; the reciprocity is {verdict['reciprocity_z_score']:+.1f}" if number == 0 else "")
            + (". Kept." if verdict["is_kept"] else ". Not kept.")
        )

    def _get_labels(self) -> tuple[Tensor, Tensor]:
        """Return the cameras and tracklets of the held-out images."""
        assert self.partition is not None
        indices = self.partition.held_out
        return self.engine.data.table.labels["camid"][indices], self.partition.tracklets[indices]

    def _embed_images(self, indices: Tensor | np.ndarray) -> Tensor:
        paths = [self.engine.data.table.paths[index] for index in indices.tolist()]
        return self.engine.data.embed_images(self.engine.build_embedder(), paths)
