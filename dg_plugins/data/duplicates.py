"""Grouping of one identity's copies and adjacent video frames into views.

Two images are compared by the normalized cross-correlation of their band-pass filtered thumbnails, maximized over
translations. Adjacent frames of a walking person correlate less than some vehicles do across two cameras, so no single
threshold separates them: the lower a link's correlation, the more linked images are required as evidence of a video.
Each image is compared with a constant number of others.
"""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy import sparse

from ..utils.progress import track_progress
from .images import map_chunks, read_image, resize_image
from .records import Record, Views, get_view, group_by_identity

_THUMBNAIL_SIZE = 64
_MAX_SHIFT = 6  # In thumbnail pixels.
_MAX_FRAME_GAP = 3  # Frames this far apart in name order are compared, which bridges short occlusions.
_NEIGHBOR_COUNT = 3  # Nearest neighbors by color, which find duplicates regardless of their names.
_MAX_DISTANCE_RATIO = 4  # A link this many times longer than its images' shortest links is a cut between two videos.
_IDENTITIES_PER_CHUNK = 16


class _LinkRule(NamedTuple):
    min_correlation: float
    min_group_size: int
    requires_adjacent_names: bool = False


_DUPLICATE_CORRELATION = 0.93
_LINK_RULES = (_LinkRule(_DUPLICATE_CORRELATION, 2), _LinkRule(0.7, 3), _LinkRule(0.55, 5, True))
# Consecutively numbered files are one video if their median correlation and their count reach one of these rules.
_SEQUENCE_RULES = (_LinkRule(0.5, 8), _LinkRule(0.3, 12))
_MAX_STEP_RATIO = 10  # A gap in the frame numbers of this many median steps starts another video.


def find_duplicate_views(records: Sequence[Record], digests: Mapping[str, int]) -> Views:
    """Find the images of each identity that must not count as matches of one another.

    Byte copies always have one view, even under different camera labels. Images without a camera label are also
    decoded, and grouped with their near duplicates and adjacent video frames.

    Args:
        records: A target's test images, each once.
        digests: The content digest of each record, by path.

    Returns:
        The view label of each image that was merged into another view, for `get_view`.
    """
    groups = [group for group in group_by_identity(records).values() if len(group) > 1]
    chunks = map_chunks(lambda chunk: [_merge_views(group, digests) for group in chunk], groups, _IDENTITIES_PER_CHUNK)
    views: dict[str, str] = {}
    for chunk in track_progress(chunks, "Finding duplicates", -(-len(groups) // _IDENTITIES_PER_CHUNK)):
        for identity_views in chunk:
            views |= identity_views
    return views


def _merge_views(records: Sequence[Record], digests: Mapping[str, int]) -> dict[str, str]:
    """Merge the views of one identity's `records`."""
    originals = {digests[record.path]: record for record in records}
    has_cameras = records[0].camera is not None
    if has_cameras and len(originals) == len(records):
        return {}
    labels = sorted({get_view(record) for record in records})
    indices = {label: index for index, label in enumerate(labels)}
    links = [(get_view(record), get_view(originals[digests[record.path]])) for record in records]
    if not has_cameras and len(originals) > 1:
        paths = sorted((record.path for record in originals.values()), key=_get_natural_sort_key)
        links += [(paths[first], paths[second]) for first, second in _find_links(paths)]
    components = _label_components(np.array([[indices[view] for view in link] for link in links]), len(labels))
    representatives = dict(zip(components, labels))
    return {
        record.path: view
        for record in records
        if (view := representatives[components[indices[get_view(record)]]]) != get_view(record)
    }


def _find_links(paths: Sequence[str]) -> np.ndarray:
    """Return the index pairs [L, 2] of the images that show one view. `paths` is in name order."""
    features = [_extract_features(path) for path in paths]
    pairs = _list_candidate_pairs(np.stack([colors for _, colors in features]))
    correlations = np.array([_compute_correlation(features[first][0], features[second][0]) for first, second in pairs])
    distances, shortest = 1 - correlations, np.ones(len(paths))
    np.minimum.at(shortest, pairs, distances[:, None])
    is_continuous = distances <= _MAX_DISTANCE_RATIO * shortest[pairs].max(1)
    is_continuous |= correlations >= _DUPLICATE_CORRELATION
    has_adjacent_names = pairs[:, 1] - pairs[:, 0] <= _MAX_FRAME_GAP
    links = []
    for rule in _LINK_RULES:
        is_link = is_continuous & (correlations >= rule.min_correlation)
        candidates = pairs[is_link & has_adjacent_names if rule.requires_adjacent_names else is_link]
        components = _label_components(candidates, len(paths))
        links.append(candidates[np.bincount(components)[components[candidates[:, 0]]] >= rule.min_group_size])
    links.extend(_iter_sequence_links(paths, correlations[pairs[:, 1] - pairs[:, 0] == 1]))
    return np.concatenate(links)


def _iter_sequence_links(paths: Sequence[str], correlations: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the links [L, 2] of each numbered video, including those between frames that correlate poorly.

    `correlations[i]` is that of `paths[i]` and `paths[i + 1]`.
    """
    steps = np.array([_compute_frame_step(*pair) for pair in itertools.pairwise(paths)])
    if not steps.any():
        return
    is_consecutive = (steps > 0) & (steps <= _MAX_STEP_RATIO * np.median(steps[steps > 0]))
    for run in np.split(np.arange(len(steps)), np.flatnonzero(np.diff(is_consecutive)) + 1):
        median = np.median(correlations[run])
        is_video = any(
            median >= rule.min_correlation and len(run) + 1 >= rule.min_group_size for rule in _SEQUENCE_RULES
        )
        if is_video and is_consecutive[run[0]]:
            starts = run[1 - correlations[run] <= _MAX_DISTANCE_RATIO * (1 - median)]
            yield np.stack([starts, starts + 1], 1)


def _compute_frame_step(first: str, second: str) -> float:
    """Return the difference of the one number in which two paths differ, or 0 if they differ in any other way."""
    tokens = itertools.zip_longest(_get_natural_sort_key(first), _get_natural_sort_key(second))
    match [pair for pair in tokens if pair[0] != pair[1]]:
        case [(int(start), int(stop))]:
            return float(stop - start)
    return 0.0


def _extract_features(path: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a band-pass filtered grayscale thumbnail, and the mean colors [24] of a 4x2 grid."""
    pixels = resize_image(read_image(path), (_THUMBNAIL_SIZE, _THUMBNAIL_SIZE)).astype(np.float32)
    gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    detail = cv2.GaussianBlur(gray, (0, 0), 1) - cv2.GaussianBlur(gray, (0, 0), 2)
    return detail, cv2.resize(pixels, (2, 4), interpolation=cv2.INTER_AREA).ravel()


def _list_candidate_pairs(colors: np.ndarray) -> np.ndarray:
    """Return the ascending index pairs [P, 2] of the images that are close in name order or in `colors` [N, D]."""
    from scipy.spatial import KDTree  # Deferred, since it adds 0.3 s to every command.

    count = len(colors)
    neighbors = KDTree(colors).query(colors, min(_NEIGHBOR_COUNT + 1, count), eps=1)[1]
    successors = np.minimum(np.arange(count)[:, None] + np.arange(1, _MAX_FRAME_GAP + 1), count - 1)
    partners = np.hstack([neighbors, successors])
    pairs = np.sort(np.stack([np.arange(count).repeat(partners.shape[1]), partners.ravel()], 1))
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    template = second[_MAX_SHIFT:-_MAX_SHIFT, _MAX_SHIFT:-_MAX_SHIFT]
    if min(first.std(), template.std()) < 0.05:  # The correlation of a uniform image is undefined.
        return 0.0
    return float(cv2.matchTemplate(first, template, cv2.TM_CCOEFF_NORMED).max())


def _label_components(links: np.ndarray, node_count: int) -> np.ndarray:
    """Return each node's connected component, given the edges `links` [L, 2]."""
    from scipy.sparse.csgraph import connected_components  # Deferred like KDTree.

    graph = sparse.coo_array((np.ones(len(links), bool), tuple(links.T)), shape=(node_count, node_count))
    return connected_components(graph, directed=False)[1]


def _get_natural_sort_key(path: str) -> list[int | str]:
    """Order `frame_9` before `frame_10`."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", path))]
