"""Grouping query images into queries, and the results of a search with their verdicts."""

from collections.abc import Sequence
from typing import TypedDict

from ..calibration_file import CROSS_CAMERA, SAME_CAMERA, VERDICTS, Calibration
from .database import Entry
from .ranking import Ranking


class Match(TypedDict):
    """A gallery entry and its similarity to a query. The last three values are None without a calibration."""

    path: str | None
    similarity: float
    identity: str | None
    camera: str | None
    tracklet: str | None
    frame: int | None
    time: str | None
    verdict: str | None
    threshold: float | None
    miss_rate: float | None


class SearchResult(TypedDict):
    """The answer to one query. `query` is the path of its first image, and `verdict` is the strongest of `matches`."""

    query: str | None
    camera: str | None
    tracklet: str | None
    image_count: int
    candidate_count: int
    verdict: str | None
    is_extrapolated: bool | None
    matches: list[Match]


def group_tracklets(entries: Sequence[Entry]) -> list[list[int]]:
    """Return the indices of each tracklet's entries. The entries without a tracklet label form one group."""
    groups: dict[object, list[int]] = {}
    for index, entry in enumerate(entries):
        groups.setdefault(entry.tracklet and (entry.camera, entry.tracklet), []).append(index)
    return list(groups.values())


def build_result(query_entries: Sequence[Entry], ranking: Ranking, calibration: Calibration | None) -> SearchResult:
    """Return the result for the query that consists of the images `query_entries`."""
    cameras = {entry.camera for entry in query_entries}
    camera = cameras.pop() if len(cameras) == 1 else None
    matches, is_extrapolated = [], None
    for entry, similarity in ranking.matches:
        match = Match(
            path=entry.path,
            similarity=similarity,
            identity=entry.identity,
            camera=entry.camera,
            tracklet=entry.tracklet,
            frame=entry.frame,
            time=entry.time,
            verdict=None,
            threshold=None,
            miss_rate=None,
        )
        if calibration:
            point = calibration.compute_operating_point(ranking.candidate_count, _get_pair_kind(camera, entry.camera))
            match.update(
                {"verdict": point.get_verdict(similarity), "threshold": point.threshold, "miss_rate": point.miss_rate}
            )
            is_extrapolated = point.is_extrapolated
        matches.append(match)
    verdicts = {"no match", *(match["verdict"] for match in matches)}
    return SearchResult(
        query=query_entries[0].path,
        camera=camera,
        tracklet=query_entries[0].tracklet,
        image_count=len(query_entries),
        candidate_count=ranking.candidate_count,
        verdict=next(verdict for verdict in VERDICTS if verdict in verdicts) if calibration else None,
        is_extrapolated=is_extrapolated,
        matches=matches,
    )


def _get_pair_kind(first_camera: str | None, second_camera: str | None) -> str | None:
    """Return the kind of a pair, or None if it is unknown. "1" from a file name and "gate" can be the same camera."""
    if first_camera is None or second_camera is None or first_camera.isdecimal() != second_camera.isdecimal():
        return None
    return SAME_CAMERA if first_camera.lstrip("0") == second_camera.lstrip("0") else CROSS_CAMERA
