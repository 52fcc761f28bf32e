"""When tracklets occur: which pairs overlap in time, and which follow each other."""

from collections.abc import Sequence

import numpy as np

from ...data.readers.tracklets import Tracklet, group_by_video

NEIGHBOR_COUNT = 32  # The pairs of each kind per tracklet. It keeps their number linear.


class Timeline:
    """The frame ranges of N tracklets.

    Attributes:
        first_frames: int [N].
        last_frames: int [N].
        videos: int [N], the index of each tracklet's video.
        members: The tracklet indices of each video, in order of first frame.
    """

    def __init__(self, tracklets: Sequence[Tracklet]) -> None:
        self.first_frames = np.array([tracklet.first_frame for tracklet in tracklets])
        self.last_frames = np.array([tracklet.last_frame for tracklet in tracklets])
        self.members = [
            np.array(indices)[np.argsort(self.first_frames[indices], kind="stable")]
            for indices in group_by_video(tracklets).values()
        ]
        self.videos = np.empty(len(tracklets), int)
        for video, members in enumerate(self.members):
            self.videos[members] = video

    def compute_overlaps(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return bool [len(rows), len(columns)]: whether two tracklets are of one video, and their ranges intersect."""
        return (
            (self.videos[rows, None] == self.videos[columns])
            & (self.first_frames[rows, None] <= self.last_frames[columns])
            & (self.last_frames[rows, None] >= self.first_frames[columns])
        )

    def list_impostor_pairs(self) -> np.ndarray:
        """Return [P, 2]: each tracklet with the first `NEIGHBOR_COUNT` that start while it lasts."""
        return np.concatenate(
            [
                _pair_ranges(members, np.arange(len(members)) + 1, self._find_successors(members))
                for members in self.members
            ]
        )

    def list_successor_pairs(self) -> np.ndarray:
        """Return [P, 2]: each tracklet with the first `NEIGHBOR_COUNT` that start after its last frame."""
        return np.concatenate(
            [
                _pair_ranges(members, self._find_successors(members), np.full(len(members), len(members)))
                for members in self.members
            ]
        )

    def _find_successors(self, members: np.ndarray) -> np.ndarray:
        """Return for each of `members` the position in `members` of the first tracklet that starts after its end."""
        return np.searchsorted(self.first_frames[members], self.last_frames[members], side="right")


def _pair_ranges(members: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Pair each `members[i]` with the first `NEIGHBOR_COUNT` of `members[starts[i]:stops[i]]`."""
    rows, offsets = np.nonzero(np.arange(NEIGHBOR_COUNT) < (stops - starts)[:, None])
    return np.column_stack([members[rows], members[starts[rows] + offsets]])
