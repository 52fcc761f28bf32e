"""Upper confidence bounds on the false-match rate of a threshold, and their extrapolation to lower rates."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_Z_SCORE = NormalDist().inv_cdf(0.9)  # Of the one-sided confidence bounds.
_LEVELS_PER_DECADE = 50
_MIN_PAIR_COUNT = 10  # Above the highest measured threshold.
_FITTED_PAIR_COUNT = 100  # The most similar pairs, to which the tail's exponent is fitted.
_MIN_DISTANCE = 1e-7  # The rounding error of a float32 cosine.


class ImpostorTail(NamedTuple):
    """The false-match rate as a function of the threshold.

    Above the last of `thresholds`, the rate is taken to be proportional to (1 - threshold) ** `exponent`. That is the
    generalized Pareto tail that reaches farthest, since it ends only at a similarity of 1.

    Attributes:
        thresholds: Ascending similarities.
        rates: The upper confidence bound of the rate at each of `thresholds`, in descending order.
        exponent: The lower confidence bound of the tail's exponent.
    """

    thresholds: np.ndarray
    rates: np.ndarray
    exponent: float

    def compute_thresholds(self, rates: np.ndarray) -> np.ndarray:
        """Return the lowest threshold that holds each of `rates`."""
        measured = np.interp(-np.log(rates), -np.log(self.rates), self.thresholds)
        extrapolated = 1 - (1 - self.thresholds[-1]) * (rates / self.rates[-1]) ** (1 / self.exponent)
        return np.where(rates < self.rates[-1], extrapolated, measured)


def get_lower_edges(bins: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the lowest similarity of each of `bins`, in a histogram of `bin_count` bins from -1 to 1."""
    return 2 * bins / bin_count - 1


def find_threshold_bins(histogram: np.ndarray, pair_counts: np.ndarray | float) -> np.ndarray:
    """Return the lowest bin indices whose upper tails contain at most `pair_counts` pairs."""
    return len(histogram) - np.asarray(histogram[::-1].cumsum().searchsorted(pair_counts, "right"))


def select_level_bins(histogram: np.ndarray) -> np.ndarray:
    """Return the ascending bin indices at which the rate is measured. They are evenly spaced in its logarithm."""
    pair_count = max(1, histogram.sum())
    min_count = min(_MIN_PAIR_COUNT, math.ceil(pair_count / 4))
    level_count = round(_LEVELS_PER_DECADE * math.log10(pair_count / min_count)) + 1
    return np.unique(find_threshold_bins(histogram, np.geomspace(min_count, pair_count, level_count).round()))


def fit_tail(histogram: np.ndarray, level_bins: np.ndarray, identity_counts: np.ndarray) -> ImpostorTail:
    """Fit the tail of one kind of impostor pair.

    Pairs that share an identity are correlated, so standard errors are those of a jackknife over the identities.

    Args:
        histogram: The pairs' similarities.
        level_bins: The result of `select_level_bins`.
        identity_counts: [identities, levels], the number of each identity's pairs that reach each of `level_bins`.
    """
    tail_counts = np.maximum(identity_counts.sum(0) / 2, 1)
    rates = tail_counts / tail_counts[0]
    residuals = identity_counts - identity_counts[:, :1] * rates
    relative_errors = np.sqrt(np.maximum((residuals**2).sum(0), tail_counts * (1 - rates))) / tail_counts
    max_rates = np.minimum.accumulate(rates * np.exp(_Z_SCORE * relative_errors))
    thresholds = get_lower_edges(level_bins, len(histogram))

    # Hill's estimator: the exponent is the reciprocal of the mean log ratio of cosine distances.
    level = int(np.argmax(tail_counts <= max(tail_counts[-1], min(_FITTED_PAIR_COUNT, tail_counts[0] / 4))))
    bins = np.arange(min(level_bins[level], len(histogram) - 1), len(histogram))
    log_ratios = np.log(max(1 - thresholds[level], _MIN_DISTANCE) / (1 - get_lower_edges(bins + 0.5, len(histogram))))
    mean_log_ratio = max(float(histogram[bins] @ log_ratios) / tail_counts[level], _MIN_DISTANCE)
    return ImpostorTail(thresholds, max_rates, 1 / (mean_log_ratio * math.exp(_Z_SCORE * relative_errors[level])))
