"""The closed-form projection: it suppresses the directions in which one individual, or the cameras, vary."""

import numpy as np
import torch
from torch import Tensor

from ..modeling.projection import Projection
from .neighbors import Graph, compute_group_means, compute_principal_axes

_MAX_PAIR_DISTANCE = 0.6
_CAMERA_WEIGHT = 10  # Of the covariance of the cameras' means, relative to the covariance within pairs.
_PRIOR_COUNT = 500  # The weight, in images, of the identity matrix in each covariance.
_MAX_SAMPLE_COUNT = 30_000
_MAX_WIDTH = 4096  # Wider embeddings are first reduced to half as many principal components.


def fit_projection(embeddings: Tensor, cameras: Tensor, graph: Graph) -> Projection:
    """Return the projection for unit-length `embeddings` [N, D], given their `cameras` [N] and Jaccard distances.

    It whitens the differences within close pairs, which come from different cameras if there are enough such pairs.
    It then attenuates the directions whose remaining variance is too low to tell individuals apart.
    """
    graph = graph.select_edges(graph.distances < _MAX_PAIR_DISTANCE)
    is_cross_camera = cameras.numpy()[graph.first] != cameras.numpy()[graph.second]
    graph = graph.select_edges(is_cross_camera) if is_cross_camera.any() else graph
    mean = embeddings.mean(0)
    axes = compute_principal_axes(embeddings, _MAX_WIDTH // 2) if len(mean) > _MAX_WIDTH else None

    def compute_covariance(rows: Tensor) -> Tensor:
        rows = rows if axes is None else rows @ axes
        return (rows.T @ rows).double() / max(1, len(rows))

    pair_covariance = compute_covariance(_sample_pair_differences(embeddings, graph))
    camera_means = compute_group_means(embeddings, cameras)
    camera_covariance = compute_covariance((camera_means - mean)[cameras.unique()])
    total_covariance = compute_covariance(embeddings[:: len(embeddings) // _MAX_SAMPLE_COUNT + 1] - mean)

    identity = torch.eye(len(total_covariance), dtype=torch.double)
    pair_variance = pair_covariance.diagonal().mean().clamp_min(0.01 * total_covariance.diagonal().mean() + 1e-12)
    ridge = pair_variance * (1 + _PRIOR_COUNT / max(1, len(np.union1d(graph.first, graph.second))))
    factor = torch.linalg.cholesky(pair_covariance + _CAMERA_WEIGHT * camera_covariance + ridge * identity)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=False)

    variances, directions = torch.linalg.eigh(whitening @ total_covariance @ whitening.T)
    mean_variance = variances.mean().clamp_min(1e-12)
    variances = torch.lerp(variances, mean_variance, _PRIOR_COUNT / (_PRIOR_COUNT + len(embeddings)))
    weight = ((directions * (variances / (variances + 2 * mean_variance)).sqrt()) @ directions.T @ whitening).float()
    weight *= ridge.sqrt()  # This keeps the outputs in the range of float16.
    weight = weight if axes is None else weight @ axes.T
    return Projection(weight.contiguous(), -weight @ mean)


def _sample_pair_differences(embeddings: Tensor, graph: Graph) -> Tensor:
    """Return rows whose second moment is the covariance within pairs. An image in many pairs weighs less in each."""
    if not len(graph.first):
        return embeddings[:0]
    degrees = np.bincount(np.concatenate([graph.first, graph.second]))
    sample = slice(None, None, len(graph.first) // _MAX_SAMPLE_COUNT + 1)
    first, second = graph.first[sample], graph.second[sample]
    weights = (degrees[first] * degrees[second]) ** -0.5
    return embeddings[first].sub_(embeddings[second]).mul_(torch.tensor(weights / weights.mean() / 2).sqrt()[:, None])
