"""The odds that two tracklets have one identity, from a mixture model that is fitted without labels."""

from typing import NamedTuple

import numpy as np

_TAIL_PROBABILITY = 0.05
_TAIL_LOG_ODDS = np.log(1 / _TAIL_PROBABILITY - 1)
_UNIT_SCALE = np.sqrt(3) / np.pi  # That of a logistic distribution with variance 1.
_UNIT_SCALE_WEIGHT = 10  # In scores of the tail.
_GENUINE_DEVIATION = 1.5
_MIN_GENUINE_MEAN = 3.0  # Without this bound, the fit can ignore appearance and link by timing alone.
_ITERATION_COUNT = 20
_MATCHING_STEPS = 5


class ImpostorTail(NamedTuple):
    """A logistic distribution that fits the highest impostor scores. A normal one underestimates similar clothing."""

    location: float
    scale: float


class Candidates(NamedTuple):
    """Pairs of tracklets that may be linked.

    Attributes:
        pairs: int [P, 2].
        log_priors: [P], the log odds of each link before appearance is considered.
        parameters: [P, 3], each link's mean genuine score and `ImpostorTail`.
    """

    pairs: np.ndarray
    log_priors: np.ndarray
    parameters: np.ndarray


def fit_impostor_tail(scores: np.ndarray) -> ImpostorTail:
    """Fit the top 5% of `scores`, whose mean excess is the scale. With few scores, the result has variance 1."""
    start = np.quantile(scores, 1 - _TAIL_PROBABILITY)
    excesses = scores[scores > start] - start
    total_weight = len(excesses) + _UNIT_SCALE_WEIGHT
    scale = (excesses.sum() + _UNIT_SCALE_WEIGHT * _UNIT_SCALE) / total_weight
    start = (len(excesses) * start + _UNIT_SCALE_WEIGHT * _UNIT_SCALE * _TAIL_LOG_ODDS) / total_weight
    return ImpostorTail(start - scale * _TAIL_LOG_ODDS, scale)


def compute_log_ratios(scores: np.ndarray, parameters: np.ndarray) -> np.ndarray:
    """Return the log-likelihood ratios of one identity to two, given `Candidates.parameters` [P, 3] or [3].

    Genuine scores are normal. Each density is held at its maximum on the side that faces away from the other, so the
    ratio never decreases with the score.
    """
    genuine_means, locations, scales = parameters.T
    shortfalls = np.minimum(scores - genuine_means, 0) / _GENUINE_DEVIATION
    log_genuine = -(shortfalls**2) / 2 - np.log(_GENUINE_DEVIATION * np.sqrt(2 * np.pi))
    excesses = np.maximum(scores - locations, 0) / scales
    return log_genuine + excesses + 2 * np.log1p(np.exp(-excesses)) + np.log(scales)


def fit_candidates(
    pairs: np.ndarray, scores: np.ndarray, priors: np.ndarray, tracklet_count: int, tail: ImpostorTail
) -> Candidates:
    """Estimate by expectation-maximization how frequent links are, of which kind, and how high they score.

    Each tracklet has at most one successor and one predecessor, so its candidates compete, in a mean-field
    approximation. Each estimate has a pseudo-count of 1.

    Args:
        pairs: int [P, 2], directed, with values below `tracklet_count`.
        scores: [P], their appearance scores.
        priors: [P, K], each pair's prior weight under each of K kinds of link.
        tracklet_count: The number of tracklets.
        tail: The distribution of impostors' scores.
    """
    sources, targets = pairs.T
    link_rate, genuine_mean, mixture = 0.5, _MIN_GENUINE_MEAN, np.full(priors.shape[1], 1 / priors.shape[1])
    no_predecessor = np.ones(tracklet_count)
    for _ in range(_ITERATION_COUNT):
        prior = priors @ mixture
        evidence = prior * np.exp(compute_log_ratios(scores, np.array([genuine_mean, *tail])).clip(max=100))
        for _ in range(_MATCHING_STEPS):
            odds = _compute_link_odds(link_rate) * evidence
            no_successor = 1 / (1 + np.bincount(sources, odds * no_predecessor[targets], tracklet_count))
            no_predecessor = 1 / (1 + np.bincount(targets, odds * no_successor[sources], tracklet_count))
            link_rate = ((1 - no_successor).sum() + 1) / (tracklet_count + 2)
        posteriors = odds * no_successor[sources] * no_predecessor[targets]
        genuine_mean = _MIN_GENUINE_MEAN + max(0, posteriors @ (scores - _MIN_GENUINE_MEAN)) / (posteriors.sum() + 1)
        mixture = ((posteriors / prior) @ priors * mixture + 1) / (posteriors.sum() + len(mixture))
    log_priors = np.log(_compute_link_odds(link_rate) * (priors @ mixture))
    return Candidates(pairs, log_priors, np.tile([genuine_mean, *tail], (len(pairs), 1)))


def _compute_link_odds(link_rate: float) -> float:
    """Return the odds of a link against its alternative, in which one identity ends and another begins."""
    return link_rate / (1 - link_rate) ** 2
