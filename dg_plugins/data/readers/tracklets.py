"""Reading crop lists as tracklets, for `dg-reid link`."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import UserError
from .csv_table import Table, read_table, resolve_row_path
from .mot import read_tracks
from .observations import CROP_LIST_NAME, read_observations


class Video(NamedTuple):
    """The scope of track ids and frame numbers: a camera, subdivided by the optional columns `video` and `tracks`."""

    camera: str
    name: str = ""
    tracks_file: Path | None = None


class Tracklet(NamedTuple):
    """One track id in one video.

    Attributes:
        video: The scope of `track_id`, `first_frame` and `last_frame`.
        track_id: The `tracklet` cell.
        paths: The crops, in frame order.
        first_frame: The first frame with a crop or, if the video has a tracks file, a box.
        last_frame: The last such frame.
        end_boxes: The first and the last box [2, 4], as left, top, width and height, or None without a tracks file.
    """

    video: Video
    track_id: str
    paths: Sequence[str]
    first_frame: int
    last_frame: int
    end_boxes: np.ndarray | None = None


class CropList(NamedTuple):
    """A CSV file, and the index of the tracklet of each of its rows."""

    file: Path
    table: Table
    tracklet_indices: list[int]


def read_tracklets(sources: Sequence[Path]) -> tuple[list[Tracklet], list[CropList]]:
    """Read CSV files, or directories that have a `crops.csv`. No image is opened.

    Raises:
        UserError: If a row lacks a label, or a tracklet is ambiguous or is missing from its tracks file.
    """
    files = [source / CROP_LIST_NAME if source.is_dir() else source for source in sources]
    owners: dict[tuple[Video, str], tuple[int, Path]] = {}
    crops: dict[int, set[tuple[int, str]]] = defaultdict(set)
    crop_lists = []
    for file in {file.resolve(): file for file in files}.values():
        table = read_table(file, ["path", "tracklet", "frame"], ["camera"])
        observations = {observation.path: observation for observation in read_observations(file)}
        has_cameras = any(observation.camera for observation in observations.values())
        tracks_cells = {row.get("tracks", "") for _, row in table.rows} - {""}
        tracks_files = {cell: Path(resolve_row_path(file, cell)).resolve() for cell in tracks_cells}
        crop_lists.append(CropList(file, table, []))
        for line, row in table.rows:
            crop = observations[resolve_row_path(file, row["path"])]
            if crop.tracklet is None or crop.frame is None or (has_cameras and crop.camera is None):
                raise UserError(
                    f"{file}, line {line}: the camera, tracklet or frame is missing. Fill it in, or remove the row."
                )
            video = Video(crop.camera or str(file), row.get("video", ""), tracks_files.get(row.get("tracks", "")))
            track_id = crop.tracklet
            index, owner = owners.setdefault((video, track_id), (len(owners), file))
            if owner != file and not (video.name or video.tracks_file):
                raise UserError(
                    f"{owner} and {file} both have tracklet {track_id} of camera {crop.camera}. Add a column "
                    "`video` that names the video of each row, or give the cameras distinct names."
                )
            crops[index].add((crop.frame, crop.path))
            crop_lists[-1].tracklet_indices.append(index)
    tracklets = []
    for (video, track_id), (index, _) in owners.items():
        frames, paths = zip(*sorted(crops[index]))
        tracklets.append(Tracklet(video, track_id, paths, frames[0], frames[-1]))
    for video, indices in group_by_video(tracklets).items():
        if video.tracks_file:
            for index, tracklet in zip(indices, _add_boxes([tracklets[i] for i in indices], video.tracks_file)):
                tracklets[index] = tracklet
    return tracklets, crop_lists


def group_by_video(tracklets: Sequence[Tracklet]) -> dict[Video, list[int]]:
    """Return the indices of each video's tracklets."""
    groups = defaultdict(list)
    for index, tracklet in enumerate(tracklets):
        groups[tracklet.video].append(index)
    return groups


def _add_boxes(tracklets: Sequence[Tracklet], tracks_file: Path) -> list[Tracklet]:
    """Return `tracklets` with the frame range and the end boxes that `tracks_file` gives them."""
    if not tracks_file.is_file():
        raise UserError(f"{tracks_file}, named in the column `tracks`, does not exist. Restore it, or drop the column.")
    tracks = read_tracks(tracks_file)
    end_rows = {str(track_id): rows[[0, -1]] for track_id, rows in tracks.group_rows().items()}
    completed = []
    for tracklet in tracklets:
        rows = end_rows.get(tracklet.track_id)
        frames = [] if rows is None else tracks.frames[rows].tolist()
        if not frames or frames[0] > tracklet.first_frame or frames[1] < tracklet.last_frame:
            raise UserError(
                f"{tracks_file} has no track {tracklet.track_id} in frames {tracklet.first_frame} to "
                f"{tracklet.last_frame}. Run `dg-reid crops` again, or drop the column `tracks`."
            )
        completed.append(tracklet._replace(first_frame=frames[0], last_frame=frames[1], end_boxes=tracks.boxes[rows]))
    return completed
