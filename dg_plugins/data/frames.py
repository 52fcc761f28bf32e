"""Reading numbered frames from a video file or a directory of images, one at a time."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from ..errors import UserError
from .images import read_image
from .readers.mot import Tracks
from .readers.scan import find_images


class FrameReader:
    """The frames of a video or directory, numbered as its tracks number them.

    Args:
        source: A video file, or a directory with one image per frame.
        tracks: The boxes to be cropped from it.
        first_frame: The number that `tracks` gives the first frame. By default it is 1, or 0 if `tracks` has a frame
            0. File names that are not consecutive from 0 or 1 are then the frame numbers, if they include every frame.

    Attributes:
        first_frame: The number of the first frame.

    Raises:
        UserError: If `source` is missing, or is a directory that does not fit `tracks`.
    """

    def __init__(self, source: Path, tracks: Tracks, first_frame: int | None = None) -> None:
        self._source, self._last_tracked_frame = source, int(tracks.frames.max())
        self.first_frame = int(not tracks.has_frame_zero) if first_frame is None else first_frame
        self._paths: dict[int, str] = {}
        if source.is_dir():
            paths = _list_frames(source)
            numbers = _parse_frame_numbers(paths, set(tracks.frames.tolist())) if first_frame is None else None
            self._paths = dict(zip(numbers or range(self.first_frame, self.first_frame + len(paths)), paths))
            self.first_frame = min(self._paths)
            if self._last_tracked_frame > max(self._paths):
                raise self._make_length_error(max(self._paths))
        elif not source.is_file():
            raise UserError(f"{source} does not exist. Give a video file, or a directory with one image per frame.")
        if tracks.frames.min() < self.first_frame:
            raise UserError(
                f"--first-frame is {first_frame}, but the tracks have frame {tracks.frames.min()}. Lower it."
            )

    def iter_frames(self, frames: Sequence[int]) -> Iterator[np.ndarray]:
        """Yield each of `frames`, which must be strictly ascending, as uint8 RGB [H, W, 3].

        Raises:
            UserError: If a frame cannot be decoded, or the video ends before it.
        """
        if self._paths:
            yield from (np.asarray(read_image(self._paths[frame])) for frame in frames)
            return
        with contextlib.ExitStack() as stack:
            capture = cv2.VideoCapture(str(self._source.absolute()), cv2.CAP_FFMPEG)
            stack.callback(capture.release)
            if not capture.isOpened():
                raise UserError(f"Cannot decode the video {self._source}. Convert it to H.264, or extract its frames.")
            current_frame = self.first_frame - 1
            for frame in frames:
                # Seeking by frame number is inexact in many containers, so every frame is decoded.
                while current_frame < frame and capture.grab():
                    current_frame += 1
                is_decoded, pixels = capture.retrieve() if current_frame == frame else (False, None)
                if not is_decoded or pixels is None:
                    raise self._make_length_error(min(current_frame, frame - 1))
                yield pixels[..., ::-1]

    def _make_length_error(self, last_frame: int) -> UserError:
        return UserError(
            f"{self._source} has {last_frame - self.first_frame + 1} readable frames, numbered from "
            f"{self.first_frame}, but the tracks continue to frame {self._last_tracked_frame}. Give the complete video "
            "that was tracked, set --first-frame, or remove the later rows."
        )


def _list_frames(directory: Path) -> list[str]:
    """Return the images of `directory` in natural order, in which `9.jpg` precedes `10.jpg`."""
    paths = find_images([directory])
    if len(parents := sorted({os.path.dirname(path) for path in paths})) > 1:
        raise UserError(f"{directory} has images in both {parents[0]} and {parents[1]}. Give the one with the frames.")
    return sorted(
        paths, key=lambda path: [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", path)]
    )


def _parse_frame_numbers(paths: Sequence[str], tracked_frames: set[int]) -> list[int] | None:
    """Return the last number in each name if it is the frame number, or None if frames are numbered by position."""
    numbers = [int(digits) for path in paths for digits in re.findall(r"\d+", Path(path).stem)[-1:]]
    if len(numbers) < len(paths) or numbers != sorted(set(numbers)):
        return None
    if (numbers[0] <= 1 and numbers[-1] - numbers[0] == len(numbers) - 1) or tracked_frames.isdisjoint(numbers):
        return None
    if missing_frames := tracked_frames.difference(numbers):
        raise UserError(
            f"The images in {os.path.dirname(paths[0])} are numbered from {numbers[0]} to {numbers[-1]}, without the "
            f"tracked frame {min(missing_frames)}. Add the missing frames, or set --first-frame to number the images "
            "by their position."
        )
    return numbers
