"""Fitting a `Calibration` to the pairwise similarities of labeled images."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from ..config import Config
from ..data import Record, select_data
from ..data.records import Views, compute_stable_hash, get_view, group_by_identity
from ..data.selection import get_test_records
from ..errors import UserError
from ..evaluation.similarity import Similarity
from ..utils.outputs import check_output_paths, check_suffix
from .calibration_file import (
    MAX_IMAGE_COUNT,
    PAIR_KINDS,
    SAME_CAMERA,
    Calibration,
    is_calibration_file,
    write_calibration,
)
from .embedder import Embedder
from .impostor_tail import find_threshold_bins, fit_tail, get_lower_edges, select_level_bins

_BIN_COUNT = 2**17  # Of the histograms over similarities from -1 to 1.
# A rate is measurable if this many false matches are expected among the image pairs, and among the identity pairs.
_MIN_FALSE_IMAGE_PAIRS, _MIN_FALSE_IDENTITY_PAIRS = 10, 3
_CURVE_POINTS_PER_DECADE, _MIN_CURVE_RATE = 25, 1e-12
_MAX_QUANTILE_COUNT = 200
# Pair categories. An impostor pair's is 3 * its index in PAIR_KINDS + its number of odd identity labels.
_TRUE_MATCH, _IGNORED = 6, 7


def calibrate_model(
    embedder: Embedder, cfg: Config, false_match_rate: float, output_path: Path
) -> tuple[Calibration, list[str]]:
    """Calibrate on the single data set in `cfg.data.targets`, and write the result to `output_path`.

    Returns:
        The calibration, and the notes of the data selection, which excludes identities that the model was trained on.

    Raises:
        UserError: `output_path` must not be overwritten, the data is invalid, or it has too few pairs.
    """
    check_suffix(output_path, ".json")
    check_output_paths({output_path: is_calibration_file}, [embedder.path, *cfg.data.targets])
    selection = select_data(cfg, training=False, trained_on=embedder.trained_on)
    (target,) = selection.targets.values()
    calibration = calibrate_threshold(embedder, get_test_records(target), false_match_rate, target.views)
    write_calibration(output_path, calibration)
    notes = list(selection.notes)
    if SAME_CAMERA not in calibration.camera_curves:
        notes.append("Too few impostor pairs are labeled with the same camera. Such pairs can exceed the rate.")
    return calibration, notes


def calibrate_threshold(
    embedder: Embedder, records: Sequence[Record], false_match_rate: float, views: Views | None = None
) -> Calibration:
    """Fit the thresholds that same-camera and cross-camera impostor pairs reach at no more than `false_match_rate`.

    Args:
        embedder: The model.
        records: Labeled images, of which at most `MAX_IMAGE_COUNT` are sampled.
        false_match_rate: A fraction between 0 and 1.
        views: The groups of duplicate images; see `get_view`. A pair within one view is not a true match.

    Raises:
        UserError: There are too few pairs to measure `false_match_rate`.
    """
    identity_groups = _sample_identity_groups(records)
    group_sizes = np.array([len(group) for group in identity_groups])
    pair_count = int(group_sizes.sum() ** 2 - (group_sizes**2).sum()) // 2
    min_rate = _compute_min_rate(len(identity_groups), pair_count)
    if false_match_rate < min_rate:
        required_count = math.ceil(math.sqrt(2 * _MIN_FALSE_IDENTITY_PAIRS / false_match_rate)) + 1
        raise UserError(
            f"Too few pairs to measure a false-match rate of {false_match_rate:g}: {len(identity_groups)} identities "
            f"give {pair_count:,} pairs, which resolve rates down to {min_rate * 1.005:.3g}. Request that rate, or "
            f"provide about {required_count} identities with two or more images each."
        )
    pairs = _ImagePairs(embedder, identity_groups, views)
    impostors, true_matches = pairs.compute_histograms()
    histograms = impostors.sum(1)
    level_bins = [select_level_bins(histogram) for histogram in histograms]
    identity_counts = pairs.count_by_identity(level_bins)
    kinds = [
        kind
        for kind, histogram in enumerate(histograms)
        if histogram.sum() >= min(_MIN_FALSE_IMAGE_PAIRS, pair_count / 2)
    ]
    tails = [fit_tail(histograms[kind], level_bins[kind], identity_counts[kind]) for kind in kinds]
    point_count = int(_CURVE_POINTS_PER_DECADE * math.log10(false_match_rate / _MIN_CURVE_RATE)) + 1
    rates = false_match_rate * 10 ** (-np.arange(point_count) / _CURVE_POINTS_PER_DECADE)
    thresholds = np.array([tail.compute_thresholds(rates) for tail in tails])
    curve, *kind_curves = (np.column_stack([rates, values]).tolist() for values in (thresholds.max(0), *thresholds))
    is_accepted = get_lower_edges(np.arange(_BIN_COUNT) + 0.5, _BIN_COUNT) >= curve[0][1]
    return Calibration(
        fingerprint=embedder.fingerprint,
        false_match_rate=false_match_rate,
        threshold=curve[0][1],
        true_match_rate=float(true_matches[is_accepted].sum() / max(1, true_matches.sum())),
        held_out_rate=max(_compute_held_out_rate(impostors[kind], false_match_rate) for kind in kinds),
        identities=len(identity_groups),
        pairs=pair_count,
        curve=curve,
        camera_curves={PAIR_KINDS[kind]: points for kind, points in zip(kinds, kind_curves) if pairs.has_cameras},
        min_measured_rate=float(max(tail.rates[-1] for tail in tails)),
        true_match_quantiles=_compute_quantiles(true_matches),
    )


class _ImagePairs:
    """All pairs of the images in `identity_groups`. Without camera labels, every pair counts as same-camera."""

    def __init__(self, embedder: Embedder, identity_groups: Sequence[Sequence[Record]], views: Views | None) -> None:
        records = [record for group in identity_groups for record in group]
        self.embeddings = torch.from_numpy(embedder([record.path for record in records]))
        self.identity_labels = np.repeat(np.arange(len(identity_groups)), list(map(len, identity_groups)))
        self.view_labels = np.unique([get_view(record, views) for record in records], return_inverse=True)[1]
        self.camera_labels = np.unique([record.camera or "" for record in records], return_inverse=True)[1]
        self.has_cameras = any(record.camera for record in records)

    def compute_histograms(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the histograms of the impostor pairs, [kinds, 0 to 2 odd identity labels, bins], and true matches."""
        counts = np.zeros((_IGNORED + 1) * _BIN_COUNT, np.int64)
        for _, _, categories, bins in self._iter_blocks():
            counts += np.bincount((bins + categories * np.int32(_BIN_COUNT)).ravel(), minlength=len(counts))
        histograms = counts.reshape(-1, _BIN_COUNT)
        return histograms[:_TRUE_MATCH].reshape(len(PAIR_KINDS), -1, _BIN_COUNT), histograms[_TRUE_MATCH]

    def count_by_identity(self, level_bins: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return per kind [identities, levels], how many of each identity's impostor pairs reach each level."""
        level_offsets = np.cumsum([0, *map(len, level_bins)])
        column_table = np.full((_IGNORED + 1, _BIN_COUNT), level_offsets[-1], np.int32)
        for kind, bins in enumerate(level_bins):
            levels = bins.searchsorted(np.arange(_BIN_COUNT), "right") - 1
            column_table[3 * kind : 3 * kind + 3] = level_offsets[kind] + levels.clip(0)
        counts = np.zeros((self.identity_labels[-1] + 1, level_offsets[-1] + 1), np.int64)
        for *identities, categories, bins in self._iter_blocks():
            columns = column_table[categories, bins]
            for labels in identities:
                indices = labels * counts.shape[1] + columns
                counts += np.bincount(indices.ravel(), minlength=counts.size).reshape(counts.shape)
        return [block[:, ::-1].cumsum(1)[:, ::-1] for block in np.hsplit(counts, level_offsets[1:])[:-1]]

    def _iter_blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the identity labels [B, 1] and [M] of a block of pairs, their categories and their bins [B, M]."""
        for offset, block in Similarity(self.embeddings, "cosine").iter_blocks(self.embeddings):
            rows, columns = np.arange(offset, offset + len(block))[:, None], np.arange(offset, len(self.embeddings))
            first, second = self.identity_labels[rows], self.identity_labels[columns]
            categories = np.int8(3) * (self.camera_labels[rows] != self.camera_labels[columns])
            categories += (first % 2).astype(np.int8) + (second % 2).astype(np.int8)
            categories[first == second] = _TRUE_MATCH
            is_same_view = self.view_labels[rows] == self.view_labels[columns]
            categories[(rows >= columns) | ((first == second) & is_same_view)] = _IGNORED
            bins = ((block[:, offset:].numpy() + 1) * (_BIN_COUNT / 2)).clip(0, _BIN_COUNT - 1).astype(np.int32)
            yield first, second, categories, bins


def _sample_identity_groups(records: Sequence[Record]) -> list[list[Record]]:
    """Return each identity's records in a stable pseudorandom order. Subsampling keeps identities before images."""
    groups_by_identity = group_by_identity(records)
    groups = [groups_by_identity[identity] for identity in sorted(groups_by_identity, key=compute_stable_hash)]
    if sum(map(len, groups)) <= MAX_IMAGE_COUNT:
        return groups
    max_group_size = max(2, MAX_IMAGE_COUNT // len(groups))
    return [
        sorted(group, key=lambda record: compute_stable_hash(Path(record.path).name))[:max_group_size]
        for group in groups[: MAX_IMAGE_COUNT // 2]
    ]


def _compute_min_rate(identity_count: int, pair_count: int) -> float:
    if identity_count < 4:  # Each half of the identities needs an impostor pair.
        return 1.0
    return max(_MIN_FALSE_IMAGE_PAIRS / pair_count, _MIN_FALSE_IDENTITY_PAIRS / math.comb(identity_count, 2))


def _compute_held_out_rate(histograms: np.ndarray, rate: float) -> float:
    """Return the rate of the even and the odd identities' pairs, each at the other half's threshold for `rate`."""
    even, _, odd = histograms
    match_count = sum(
        held_out[find_threshold_bins(fitted, rate * fitted.sum()) :].sum()
        for fitted, held_out in ((even, odd), (odd, even))
        if fitted.any()
    )
    return float(match_count / max(1, even.sum() + odd.sum()))


def _compute_quantiles(histogram: np.ndarray) -> list[float]:
    pair_count = histogram.sum()
    quantile_count = min(pair_count, _MAX_QUANTILE_COUNT)
    bins = histogram.cumsum().searchsorted((np.arange(quantile_count) + 0.5) * pair_count / max(1, quantile_count))
    return get_lower_edges(bins + 0.5, _BIN_COUNT).tolist()
