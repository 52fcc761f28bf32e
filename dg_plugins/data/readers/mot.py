"""MOTChallenge text files: one box per line, as `frame, id, left, top, width, height[, confidence, ...]`."""

import math
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import UserError
from ...utils.files import read_text

_FIELD_NAMES = ("frame", "id", "left", "top", "width", "height", "confidence")
_FORMAT_ADVICE = "Write each box as: frame, id, left, top, width, height"
_HEADER = re.compile(r"frame[^,]*,[^,]*(id|track)[^,]*,[^,]*(x|left)[^,]*,[^,]*(y|top)[^,]*,(.*width|w),(.*height|h)")
_MAX_VALUE = 2**53  # Larger integers are not exact in float64.


class Tracks(NamedTuple):
    """The tracked boxes of one video, sorted by track id and then by frame.

    Attributes:
        frames: int64 [N].
        track_ids: int64 [N].
        boxes: float64 [N, 4], as left, top, width and height in pixels.
        ignored_count: The number of rows left out for an ignore flag or a negative id.
        has_frame_zero: Whether any row, ignored or not, has the frame number 0.
    """

    frames: np.ndarray
    track_ids: np.ndarray
    boxes: np.ndarray
    ignored_count: int = 0
    has_frame_zero: bool = False

    def group_rows(self) -> dict[int, np.ndarray]:
        """Return the row indices of each track id, in frame order."""
        track_ids, starts = np.unique(self.track_ids, return_index=True)
        return dict(zip(track_ids.tolist(), np.split(np.arange(len(self.frames)), starts[1:])))


def read_tracks(file: Path) -> Tracks:
    """Read a tracker's output or a ground-truth file.

    A row is ignored if its id is negative, or if its 7th field is 0, which is the ground truth's ignore flag. A file
    in which that field is always 0 has no flags.

    Raises:
        UserError: If the file is malformed, has no tracked box, or has two boxes of one track in one frame.
    """
    row_type = np.dtype((np.float64, 1 + len(_FIELD_NAMES)))
    rows: np.ndarray = np.fromiter(
        ((line, *_parse_row(file, line, fields)) for line, fields in _iter_rows(file)), row_type
    )
    if not len(rows):
        raise UserError(f"{file} has no boxes. {_FORMAT_ADVICE}")
    is_flagged = (rows[:, 7] == 0) & rows[:, 7].any()
    tracked = rows[(rows[:, 2] >= 0) & ~is_flagged]
    if not len(tracked):
        raise UserError(f"{file} has no track ids: detections have the id -1. Run a tracker, and give its output.")
    ignored_count, tracked = len(rows) - len(tracked), tracked[np.lexsort((tracked[:, 1], tracked[:, 2]))]
    is_equal = tracked[1:, 1:7] == tracked[:-1, 1:7]
    is_repeated = is_equal[:, :2].all(1)
    if len(conflicts := np.flatnonzero(is_repeated & ~is_equal.all(1))):
        (line, frame, track_id), (other_line, *_) = tracked[conflicts[0] : conflicts[0] + 2, :3].astype(int)
        raise UserError(
            f"{file}: lines {line} and {other_line} give track {track_id} two boxes in frame {frame}. "
            "Use one file per video, and one id per object."
        )
    tracked = tracked[np.r_[True, ~is_repeated]]
    frames, track_ids = tracked[:, 1:3].astype(np.int64).T
    return Tracks(frames, track_ids, tracked[:, 3:7], ignored_count, bool((rows[:, 1] == 0).any()))


def relabel_tracks(file: Path, new_ids: Mapping[int, int]) -> str:
    """Return the rows of a valid `file` as comma-separated text, with each id of 0 or more looked up in `new_ids`."""
    lines = []
    for _, (frame, old_id, *fields) in _iter_rows(file):
        track_id = int(float(old_id))
        lines.append(",".join([frame, str(new_ids[track_id] if track_id >= 0 else track_id), *fields]) + "\n")
    return "".join(lines)


def _iter_rows(file: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the fields of each row, without empty lines, comments and a header."""
    for line, text in enumerate(read_text(file).splitlines(), 1):
        delimiter = next((character for character in ";\t," if character in text), None)
        fields = [field.strip().strip('"') for field in text.split(delimiter)]
        if any(fields) and not fields[0].startswith("#") and not _HEADER.fullmatch(",".join(fields[:6]).lower()):
            yield line, fields


def _parse_row(file: Path, line: int, fields: list[str]) -> list[float]:
    """Return the values of `_FIELD_NAMES`. The confidence defaults to 1."""
    if len(fields) < 6:
        raise UserError(f"{file}, line {line}: expected 6 or more fields, but got {len(fields)}. {_FORMAT_ADVICE}")
    values = []
    for name, field in zip(_FIELD_NAMES, [*fields[:6], "".join(fields[6:7]) or "1"]):
        try:
            value = float(field)
        except ValueError:
            value = math.nan
        is_integer_field = name in ("frame", "id")
        if not abs(value) < _MAX_VALUE or (is_integer_field and value % 1) or (name == "frame" and value < 0):
            expected = {"frame": "an integer of 0 or more", "id": "an integer"}.get(name, "a number such as 12.5")
            raise UserError(f"{file}, line {line}: the {name} is '{field[:40]}', not {expected}. {_FORMAT_ADVICE}")
        values.append(value)
    return values
