"""Scores for each ordered pair of cameras: one camera's queries against another camera's gallery images."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..data.records import Split, find_unmatched_queries
from .splits import EmbeddedTarget

MAX_CAMERAS = 30


def compute_camera_matrix(target: EmbeddedTarget) -> dict[str, Any] | None:
    """Return the matrix for the `MAX_CAMERAS` cameras with the most images, or None if no pair has a match.

    Returns:
        `cameras`, the names; `camera_count`, which includes the omitted ones; and `cells`, indexed by query camera and
        then by gallery camera. A cell has `rank1`, `mAP` and the number of `queries` that have a match in the gallery
        camera, pooled over the splits. It is None if there are no such queries.
    """
    image_counts = Counter(record.camera for record in target.records if record.camera is not None)
    cameras = sort_cameras(camera for camera, _ in image_counts.most_common(MAX_CAMERAS))
    outcomes: dict[tuple[str | None, str], list[tuple[bool, float]]] = defaultdict(list)
    for split in target.dataset.splits:
        for camera in cameras:
            gallery = [record for record in split.gallery if record.camera == camera]
            queries = [record for record in split.query if record.camera != camera and record.camera in cameras]
            unmatched = set(find_unmatched_queries(Split(query=queries, gallery=gallery), target.dataset.views))
            if queries := [record for record in queries if record not in unmatched]:
                scores = target.score_split(Split(query=queries, gallery=gallery))
                for query, rank, precision in zip(queries, scores.first_match_ranks, scores.average_precisions):
                    outcomes[query.camera, camera].append((rank == 1, precision))
    if not outcomes:
        return None
    cells = {
        pair: dict(zip(("rank1", "mAP"), np.mean(values, 0).tolist()), queries=len(values))
        for pair, values in outcomes.items()
    }
    return {
        "cameras": cameras,
        "camera_count": len(image_counts),
        "cells": [[cells.get((row, column)) for column in cameras] for row in cameras],
    }


def sort_cameras(cameras: Iterable[str]) -> list[str]:
    """Return `cameras` in natural order, in which `c2` precedes `c10`."""
    return sorted(cameras, key=lambda name: re.sub(r"\d+", lambda match: match[0].zfill(20), name))
