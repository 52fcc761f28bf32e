"""How well one tracklet continues another of its video, in time and in position."""

import numpy as np

from ...data.crops import sample_evenly
from .appearance import iter_chunks

_GAP_SCALE = 0.25  # The median gap of a continuation, as a fraction of the mean tracklet duration.
_BOX_NOISE = 0.15  # The error of a tracklet's first and last box, in box heights.
_JUMP_PROBABILITY = 0.1  # That a continuation starts at an unrelated position, as after a camera movement.
_MAX_REFERENCE_BOXES = 256


def compute_continuity(
    first_frames: np.ndarray, last_frames: np.ndarray, end_boxes: np.ndarray | None, pairs: np.ndarray
) -> np.ndarray:
    """Return for each pair the density of the later tracklet's start as a continuation, over that as a new arrival.

    Gaps have a Lomax distribution, and arrivals a constant rate. All scales are relative to the video's own tracklets,
    so the frame rate and the resolution are not needed.

    Args:
        first_frames: [N], of the tracklets of one video.
        last_frames: [N].
        end_boxes: [N, 2, 4], each tracklet's first and last box as left, top, width and height, or None.
        pairs: [P, 2], the indices of an earlier and a later tracklet.
    """
    durations, gaps = last_frames - first_frames, first_frames[pairs[:, 1]] - last_frames[pairs[:, 0]]
    arrival_rate = len(durations) / (last_frames.max() - first_frames.min() + 1)
    gap_scale = max(1.0, _GAP_SCALE * (durations.mean() + 1))
    ratios = gap_scale / (gaps + gap_scale) ** 2 / arrival_rate
    if end_boxes is None:
        return ratios
    return ratios * (
        _JUMP_PROBABILITY + (1 - _JUMP_PROBABILITY) * _compare_positions(end_boxes, durations, pairs, gaps)
    )


def _compare_positions(end_boxes: np.ndarray, durations: np.ndarray, pairs: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Return the density of each later tracklet's first box given the earlier one's last, over that given any end box.

    The denominator discounts positions at which many tracklets start or end, such as a door.
    """
    states = np.concatenate([end_boxes[..., :2] + end_boxes[..., 2:] / 2, end_boxes[..., 3:].clip(1)], -1)
    starts, ends = states[:, 0], states[:, 1]
    references = sample_evenly(states.reshape(-1, 3), _MAX_REFERENCE_BOXES)
    squared_speed = (_square_offsets(starts, ends) / durations.clip(1)[:, None]).sum(0) / max(durations.sum(), 1)
    ratios = np.empty(len(pairs))
    for chunk in iter_chunks(len(pairs)):
        earlier, later = pairs[chunk].T
        variances = _BOX_NOISE**2 + squared_speed * gaps[chunk, None].astype(float) ** 2
        density = _evaluate_kernel(_square_offsets(ends[earlier], starts[later]) / variances)
        background = _evaluate_kernel(_square_offsets(references, starts[later, None]) / variances[:, None])
        ratios[chunk] = density * (len(references) + 1) / (density + background.sum(1))
    return ratios


def _square_offsets(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the squared differences of (x, y, height) states, in units of their mean height."""
    return (2 * (second - first) / (first[..., 2:] + second[..., 2:])) ** 2


def _evaluate_kernel(squared_offsets: np.ndarray) -> np.ndarray:
    """Return the unnormalized density of a trivariate Student's t with 3 degrees of freedom."""
    return (1 + squared_offsets.sum(-1) / 3) ** -3
