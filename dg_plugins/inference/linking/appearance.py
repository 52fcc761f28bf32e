"""The appearance score of two tracklets: their similarity, in standard deviations above the impostors' mean."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from .timeline import NEIGHBOR_COUNT, Timeline

MIN_IMPOSTOR_PAIRS = 10  # Also the weight, in pairs, of all cameras' statistics in those of one camera.
_RIDGE = 3  # Added to the within-tracklet covariance, as a multiple of its mean eigenvalue.
_GLOBAL_MEAN_WEIGHT = 4  # In tracklets. A camera's own mean would erase the appearance of its only tracklet.
_CHUNK_SIZE = 256
_TRACKLETS_PER_UPDATE = 64


class Appearance(NamedTuple):
    """A bilinear score, so that the mean score between two clusters is the score of their mean features.

    Attributes:
        features: float32 [N, D + C], each tracklet's scaled embedding and its camera's one-hot vector.
        weights: float32 [D + C], 1 for the embedding and the negated impostor mean for each camera.
    """

    features: np.ndarray
    weights: np.ndarray

    def score_pairs(self, pairs: np.ndarray) -> np.ndarray:
        """Return the scores [P] of tracklet pairs [P, 2]."""
        scores = np.empty(len(pairs))
        for chunk in iter_chunks(len(pairs)):
            first, second = self.features[pairs[chunk].T]
            scores[chunk] = (first * second) @ self.weights
        return scores

    def list_nearest_pairs(self, timeline: Timeline) -> np.ndarray:
        """Return [P, 2]: each tracklet with its `NEIGHBOR_COUNT` best matches in its video, and as many in others."""
        indices, pairs = np.arange(len(self.features)), []
        neighbor_count = min(NEIGHBOR_COUNT, len(indices))
        for rows in iter_chunks(len(indices)):
            scores = (self.features[rows] * self.weights) @ self.features.T
            is_same_video = timeline.videos[rows, None] == timeline.videos
            for is_allowed in (is_same_video & ~timeline.compute_overlaps(rows, indices), ~is_same_video):
                nearest = np.argpartition(np.where(is_allowed, -scores, np.inf), neighbor_count - 1)[:, :neighbor_count]
                positions, ranks = np.nonzero(np.take_along_axis(is_allowed, nearest, 1))
                pairs.append(np.column_stack([rows[positions], nearest[positions, ranks]]))
        return np.concatenate(pairs)


def iter_chunks(count: int) -> Iterator[np.ndarray]:
    """Yield the indices below `count`, in chunks that bound the size of intermediate arrays."""
    return (np.arange(start, min(start + _CHUNK_SIZE, count)) for start in range(0, count, _CHUNK_SIZE))


def pool_embeddings(crop_embeddings: Iterable[np.ndarray]) -> np.ndarray:
    """Return each tracklet's mean embedding [N, D], whitened to suppress the directions that vary within tracklets.

    Args:
        crop_embeddings: One array [crops, D] per tracklet. Only the means and a [D, D] matrix are kept.
    """
    means, scatter = [], np.zeros(())
    for batch in itertools.batched(crop_embeddings, _TRACKLETS_PER_UPDATE):
        means += [embeddings.mean(0) for embeddings in batch]
        residuals = np.concatenate([embeddings - embeddings.mean(0) for embeddings in batch])
        scatter = scatter + residuals.T @ residuals
    identity = np.eye(len(scatter))
    # The constant keeps the matrix well conditioned if the crops of each tracklet are identical.
    covariance = scatter / (scatter.diagonal().mean() + 1e-8) + _RIDGE * identity
    return np.array(means) @ np.linalg.inv(np.linalg.cholesky(covariance)).T.astype(np.float32)


def normalize_appearance(embeddings: np.ndarray, cameras: np.ndarray, impostor_pairs: np.ndarray) -> Appearance:
    """Center the embeddings per camera, and scale them so that impostors' scores have mean 0 and variance 1.

    Args:
        embeddings: [N, D], one per tracklet.
        cameras: int [N], consecutive from 0.
        impostor_pairs: [P, 2] tracklet pairs, each of one camera. P is at least `MIN_IMPOSTOR_PAIRS`.
    """
    dimension, one_hot = embeddings.shape[1], np.eye(cameras.max() + 1, dtype=np.float32)[cameras]
    centered = embeddings.astype(np.float32)
    centered -= centered.mean(0)
    centered -= (one_hot.T @ centered / (one_hot.sum(0) + _GLOBAL_MEAN_WEIGHT)[:, None])[cameras]
    centered /= np.linalg.norm(centered, axis=1, keepdims=True).clip(1e-6)
    similarities = Appearance(centered, np.ones(dimension, np.float32)).score_pairs(impostor_pairs)
    pair_cameras, pair_count = cameras[impostor_pairs[:, 0]], len(impostor_pairs)

    def average_by_camera(values: np.ndarray) -> np.ndarray:
        sums, counts = (np.bincount(pair_cameras, weights, one_hot.shape[1]) for weights in (values, None))
        return (sums + MIN_IMPOSTOR_PAIRS * values.mean()) / (counts + MIN_IMPOSTOR_PAIRS)

    means = average_by_camera(similarities)
    # The factor gives the variance of Student's predictive distribution. 1 / D is that of random unit vectors.
    variances = average_by_camera((similarities - means[pair_cameras]) ** 2) * (pair_count + 1) / (pair_count - 3)
    deviations = np.sqrt(variances.clip(1 / dimension)).astype(np.float32)
    centered /= np.sqrt(deviations)[cameras, None]
    return Appearance(np.hstack([centered, one_hot]), np.r_[np.ones(dimension), -means / deviations].astype(np.float32))
