"""The time and peak memory of adaptation's first clustering, on generated embeddings of 1,536 dimensions."""

import argparse
import time

import numpy as np
import torch
from common import get_peak_gb
from torch.nn import functional as F

from dg_plugins.adaptation.clustering import OUTLIER, find_clusters
from dg_plugins.adaptation.neighbors import build_jaccard_graph
from dg_plugins.adaptation.partition import partition_site
from dg_plugins.adaptation.projection import fit_projection

WIDTH, IMAGES_PER_IDENTITY, CAMERA_COUNT = 1536, 25, 15


def generate_embeddings(cameras: torch.Tensor) -> torch.Tensor:
    centers, offsets = torch.randn(len(cameras) // IMAGES_PER_IDENTITY + 1, 128), torch.randn(CAMERA_COUNT, 128)
    latents = centers[torch.arange(len(cameras)) // IMAGES_PER_IDENTITY] + offsets[cameras] / 2
    embeddings = (latents + torch.randn_like(latents)) @ torch.randn(128, WIDTH)
    return F.normalize(embeddings, out=embeddings)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=130_000)
    count = parser.parse_args().images
    torch.manual_seed(0)
    cameras, start_time = torch.randint(CAMERA_COUNT, [count]), time.process_time()
    result = partition_site(lambda indices: generate_embeddings(cameras[indices]), cameras, np.arange(count))
    assert result is not None
    partition, embeddings, _ = result
    cameras = cameras[partition.trained]
    graph = build_jaccard_graph(embeddings, cameras)
    graph = build_jaccard_graph(embeddings, cameras, fit_projection(embeddings, cameras, graph).weight)
    labels = find_clusters(graph, partition.tracklets[partition.trained].numpy())
    print(
        f"{count // IMAGES_PER_IDENTITY} identities: {labels.max() + 1} clusters, {(labels == OUTLIER).sum()} "
        f"outliers, {time.process_time() - start_time:.0f} s of CPU time, {get_peak_gb():.1f} GB for the whole process"
    )
