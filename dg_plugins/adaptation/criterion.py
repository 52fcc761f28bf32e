"""Two measures of retrieval quality that need no labels. Each has one value per held-out image.

Both look at an image's candidates: the images of other cameras or, if there is one camera, of other tracklets.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from .neighbors import compute_group_means

_NEIGHBOR_COUNT = 3


def compute_contrast(embeddings: Tensor, cameras: Tensor, tracklets: Tensor) -> Tensor:
    """Return how far each image's nearest candidates stand out from all of them, in standard deviations [N].

    It rises if a model finds true matches, and falls both with noise and with a collapse to few dimensions. Each
    camera's mean is subtracted first, so recognizing the camera gains nothing.

    Args:
        embeddings: [N, D], of unit length.
        cameras: The camera index [N] of each image.
        tracklets: The tracklet index [N].
    """
    centered = embeddings - compute_group_means(embeddings, cameras)[cameras]
    similarities = _compute_similarities(centered, cameras, tracklets, torch.nan)
    deviations = similarities - similarities.nanmean(1, keepdim=True)
    scores = deviations / deviations.square().nanmean(1, keepdim=True).sqrt().clamp_min(1e-3)
    return scores.nan_to_num(0).topk(_NEIGHBOR_COUNT).values.mean(1)


def compute_reciprocity(embeddings: Tensor, cameras: Tensor, tracklets: Tensor) -> Tensor:
    """Return each image's reciprocal rank [N], among its camera's images, in the list of its nearest candidate.

    It rises if a projection removes the cameras' offsets. It also rises with noise, so it cannot judge fine-tuning.
    """
    similarities = _compute_similarities(embeddings, cameras, tracklets, -torch.inf)
    lists = similarities[similarities.argmax(1)]
    return ((lists >= lists.diagonal()[:, None]) & (cameras[:, None] == cameras)).sum(1).reciprocal()


def compute_z_score(values: Tensor, reference: Tensor) -> float:
    """Return the mean of `values` [N] minus `reference` [N], in units of its standard error."""
    differences = values - reference
    return float(differences.mean() / (differences.std() / len(differences) ** 0.5).clamp_min(1e-9))


def _compute_similarities(embeddings: Tensor, cameras: Tensor, tracklets: Tensor, fill_value: float) -> Tensor:
    """Return the cosine similarities [N, N], with `fill_value` where a column is not a candidate of the row."""
    is_candidate = cameras[:, None] != cameras
    is_candidate = is_candidate if is_candidate.any() else tracklets[:, None] != tracklets
    embeddings = F.normalize(embeddings)
    return (embeddings @ embeddings.T).masked_fill(~is_candidate, fill_value)
