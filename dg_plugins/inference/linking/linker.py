"""From tracklets to identities."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...data.boxes import DEFAULT_MAX_CROPS
from ...data.crops import sample_evenly
from ...data.readers.tracklets import Tracklet
from ...utils.progress import track_progress
from .appearance import MIN_IMPOSTOR_PAIRS, Appearance, normalize_appearance, pool_embeddings
from .clustering import merge_tracklets
from .continuity import compute_continuity
from .odds import Candidates, ImpostorTail, fit_candidates, fit_impostor_tail
from .timeline import Timeline

_TRACKLETS_PER_CALL = 4
_RANDOM_PAIR_COUNT = 20_000
_COMPARED_TAIL_LOG_ODDS = 7  # Tails are compared at the score that about 1 in 1,000 impostors exceeds.


class Linking(NamedTuple):
    """The result of `link_tracklets`.

    Attributes:
        identities: int [N], numbered from 1 in order of first occurrence.
        impostor_pair_count: The number of overlapping pairs that calibrated the scores. Below `MIN_IMPOSTOR_PAIRS`,
            each tracklet is its own identity.
    """

    identities: np.ndarray
    impostor_pair_count: int


def select_crops(tracklet: Tracklet) -> list[str]:
    """Return the paths that `link_tracklets` embeds."""
    return [tracklet.paths[index] for index in sample_evenly(np.arange(len(tracklet.paths)), DEFAULT_MAX_CROPS)]


def link_tracklets(tracklets: Sequence[Tracklet], embed: Callable[[list[str]], np.ndarray]) -> Linking:
    """Group `tracklets` into identities. Two that overlap in time in one video never share one.

    Args:
        tracklets: Those of any number of cameras and videos.
        embed: Maps paths to embeddings [len(paths), D].
    """
    timeline = Timeline(tracklets)
    impostor_pairs = timeline.list_impostor_pairs()
    if len(impostor_pairs) < MIN_IMPOSTOR_PAIRS:
        return Linking(np.arange(len(tracklets)) + 1, len(impostor_pairs))
    crops = [select_crops(tracklet) for tracklet in tracklets]
    cameras = np.unique([tracklet.video.camera for tracklet in tracklets], return_inverse=True)[1]
    appearance = normalize_appearance(pool_embeddings(_iter_embeddings(crops, embed)), cameras, impostor_pairs)
    tail = fit_impostor_tail(appearance.score_pairs(impostor_pairs))
    pairs = np.concatenate([timeline.list_successor_pairs(), appearance.list_nearest_pairs(timeline)])
    is_same_video = timeline.videos[pairs[:, 0]] == timeline.videos[pairs[:, 1]]
    groups = [
        *_fit_within_videos(pairs[is_same_video], appearance, timeline, tracklets, tail),
        _fit_across_videos(pairs[~is_same_video], appearance, timeline, tail),
    ]
    weights = np.sqrt([len(paths) for paths in crops])  # Sublinear, since the crops of a tracklet are correlated.
    labels = merge_tracklets(appearance, weights, timeline, Candidates(*map(np.concatenate, zip(*groups))))
    return Linking(np.unique(labels, return_inverse=True)[1] + 1, len(impostor_pairs))


def _iter_embeddings(crops: Sequence[list[str]], embed: Callable[[list[str]], np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the embeddings of each list in `crops`."""
    for start in track_progress(range(0, len(crops), _TRACKLETS_PER_CALL), "Embedding tracklets"):
        batch = crops[start : start + _TRACKLETS_PER_CALL]
        yield from np.split(
            embed(list(itertools.chain(*batch))), np.cumsum([len(paths) for paths in batch[:-1]], dtype=int)
        )


def _fit_within_videos(
    pairs: np.ndarray, appearance: Appearance, timeline: Timeline, tracklets: Sequence[Tracklet], tail: ImpostorTail
) -> Iterator[Candidates]:
    """Yield each video's candidates. A link is a continuation, or a return, which is as likely for every tracklet."""
    is_reversed = timeline.first_frames[pairs[:, 0]] > timeline.first_frames[pairs[:, 1]]
    pairs = np.unique(np.where(is_reversed[:, None], pairs[:, ::-1], pairs), axis=0)
    pair_videos, positions = timeline.videos[pairs[:, 0]], np.empty(len(tracklets), int)
    for video, members in enumerate(timeline.members):
        positions[members] = np.arange(len(members))
        video_pairs, boxes = pairs[pair_videos == video], [tracklets[index].end_boxes for index in members]
        continuity = compute_continuity(
            timeline.first_frames[members],
            timeline.last_frames[members],
            None if boxes[0] is None else np.array(boxes),
            positions[video_pairs],
        )
        priors = np.column_stack([continuity, np.full(len(video_pairs), 1 / len(members))])
        scores = appearance.score_pairs(video_pairs)
        candidates = fit_candidates(positions[video_pairs], scores, priors, len(members), tail)
        yield candidates._replace(pairs=video_pairs)


def _fit_across_videos(pairs: np.ndarray, appearance: Appearance, timeline: Timeline, tail: ImpostorTail) -> Candidates:
    """Return the candidates between videos. Their prior falls with the number of tracklets in the other videos.

    The known impostors share a scene, and random pairs include true matches. Both overestimate the tail of impostors
    between videos, so the lower estimate is used.
    """
    first, second = np.random.default_rng(0).integers(len(timeline.videos), size=(2, _RANDOM_PAIR_COUNT))
    random_pairs = np.sort(np.column_stack([first, second])[timeline.videos[first] != timeline.videos[second]])
    if len(random_pairs):
        random_tail = fit_impostor_tail(appearance.score_pairs(np.unique(random_pairs, axis=0)))
        tail = min(tail, random_tail, key=lambda fit: fit.location + _COMPARED_TAIL_LOG_ODDS * fit.scale)
    pairs = np.unique(np.sort(pairs), axis=0)
    scores, pairs = np.tile(appearance.score_pairs(pairs), 2), np.concatenate([pairs, pairs[:, ::-1]])
    other_counts = len(timeline.videos) - np.bincount(timeline.videos)[timeline.videos]
    priors = other_counts[pairs].prod(1, keepdims=True) ** -0.5
    return fit_candidates(pairs, scores, priors, len(timeline.videos), tail)
