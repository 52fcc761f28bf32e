"""Cropping the tracked boxes from a video."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..errors import UserError
from ..utils.progress import track_progress
from .boxes import DEFAULT_MAX_CROPS, clip_boxes
from .crop_directory import CropDirectory, derive_camera, format_crop_name
from .frames import FrameReader
from .readers.mot import Tracks, read_tracks


class CropSummary(NamedTuple):
    """What `write_crops` wrote and left out."""

    list_path: Path
    camera: str
    first_frame: int
    crop_count: int
    tracklet_count: int
    ignored_count: int  # Rows with an ignore flag or a negative id.
    empty_count: int  # Boxes without a pixel in the frame.


def write_crops(
    source: Path,
    tracks_file: Path,
    output_directory: Path,
    camera: str | None = None,
    max_crops: int = DEFAULT_MAX_CROPS,
    first_frame: int | None = None,
) -> CropSummary:
    """Write the crops of one video, and list them in `crops.csv` beside those of other cameras.

    Args:
        source: A video file, or a directory with one image per frame.
        tracks_file: Its MOTChallenge file.
        output_directory: The directory of `crops.csv`.
        camera: The camera's name. Defaults to the name of `source`.
        max_crops: The maximum number of crops per tracklet. They are evenly spaced, and include its first and last box.
        first_frame: The number that `tracks_file` gives the first frame; see `FrameReader`.

    Raises:
        UserError: If an input is invalid, or the tracks do not fit the video. Earlier output is then unchanged.
    """
    if max_crops < 2:
        raise UserError(f"--max-crops is {max_crops}. Set 2 or more, to keep each tracklet's first and last frame.")
    if source.suffix.lower() in (".txt", ".csv"):  # FFmpeg would render a text file as a video.
        raise UserError(f"{source} is a text file. Give the video or frame directory first, and the tracks second.")
    tracks = read_tracks(tracks_file)
    reader = FrameReader(source, tracks, first_frame)
    output = CropDirectory(output_directory, derive_camera(source) if camera is None else camera, source, tracks_file)
    [first_image] = reader.iter_frames([reader.first_frame])
    boxes, is_visible = _clip_tracks(tracks, tracks_file, *first_image.shape[:2])
    rows = np.concatenate([sample_evenly(rows[is_visible[rows]], max_crops) for rows in tracks.group_rows().values()])
    rows = rows[np.argsort(tracks.frames[rows], kind="stable")]
    frames, starts = np.unique(tracks.frames[rows], return_index=True)
    images = track_progress(reader.iter_frames(frames.tolist()), "Cropping", len(frames))
    with output.stage_crops() as directory:
        for image, frame, frame_rows in zip(images, frames, np.split(rows, starts[1:])):
            if image.shape != first_image.shape:
                raise UserError(
                    f"Frame {frame} of {source} is {image.shape[1]}x{image.shape[0]}, but the first is "
                    f"{first_image.shape[1]}x{first_image.shape[0]}. Remove the images that are not its frames."
                )
            for track_id, (left, top, right, bottom) in zip(tracks.track_ids[frame_rows], boxes[frame_rows]):
                crop = Image.fromarray(image[top:bottom, left:right])
                crop.save(directory / format_crop_name(track_id, frame), compress_level=1)
    counts = len(rows), len(set(tracks.track_ids[rows])), tracks.ignored_count, int((~is_visible).sum())
    return CropSummary(output.list_path, output.camera, reader.first_frame, *counts)


def sample_evenly(items: np.ndarray, max_count: int) -> np.ndarray:
    """Return at most `max_count` evenly spaced `items`, from the first to the last."""
    return items[np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)]


def _clip_tracks(tracks: Tracks, tracks_file: Path, height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes as clipped corners [N, 4], and whether each has a pixel [N]."""
    corners, sizes = tracks.boxes[:, :2], tracks.boxes[:, 2:]
    if 0 < sizes.max() <= 1:
        raise UserError(f"No box in {tracks_file} is larger than 1 pixel. Convert normalized coordinates to pixels.")
    boxes = clip_boxes(np.hstack([corners, corners + sizes]), height, width)
    is_visible = (boxes[:, 2:] > boxes[:, :2]).all(1)
    if is_visible.mean() < 0.5:
        raise UserError(
            f"{(~is_visible).sum()} of the {len(boxes)} boxes in {tracks_file} are empty or outside the "
            f"{width}x{height} frame. Give the video that was tracked, at the same resolution."
        )
    return boxes, is_visible
