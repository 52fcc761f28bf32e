"""The output of `dg-reid crops`: `crops.csv`, and one subdirectory per camera with its crops and tracks."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from ..errors import UserError
from ..utils.outputs import check_output_paths
from .readers.csv_table import read_table
from .readers.observations import CROP_LIST_NAME
from .records import MISSING_MARKERS, normalize_label
from .table_writer import write_table

_COLUMNS = ["path", "camera", "tracklet", "frame", "video", "tracks"]
_TRACKS_NAME = "source_tracks.txt"
_CROP_NAME = re.compile(r"track(\d+)_frame(\d+)\.png")
_GENERIC_DIRECTORY_NAMES = ("img1", "img", "imgs", "images", "frames")


def derive_camera(source: Path) -> str:
    """Return a video's stem or a directory's name. A generic name such as `img1` is replaced by its parent's."""
    path = Path(os.path.abspath(source))
    if not path.is_dir():
        return path.stem
    return path.parent.name if path.name.lower() in _GENERIC_DIRECTORY_NAMES else path.name


def to_file_name(camera: str) -> str:
    """Return `camera` with only characters that are valid in file names on every platform."""
    return re.sub(r"[^\w-]+", "_", camera)


def format_crop_name(track_id: int, frame: int) -> str:
    """Return the file name of a crop."""
    return f"track{track_id:04d}_frame{frame:06d}.png"


class CropDirectory:
    """One camera's part of an output directory, which has one video per camera.

    Raises:
        UserError: If `camera` is invalid, or writing would replace anything but earlier crops of `source`.
    """

    def __init__(self, directory: Path, camera: str, source: Path, tracks_file: Path) -> None:
        self.camera, self.list_path = normalize_label(camera), directory / CROP_LIST_NAME
        # A spreadsheet evaluates a cell that starts with one of = + - @.
        if not re.match(r"\w", self.camera) or self.camera.lower() in MISSING_MARKERS:
            raise UserError(f"'{camera}' cannot name a camera. Set --camera to a name such as 'entrance' or '2'.")
        self._subdirectory = directory / to_file_name(self.camera)
        self._source, self._tracks_file = source.resolve(), tracks_file
        self._check_outputs()

    @contextlib.contextmanager
    def stage_crops(self) -> Iterator[Path]:
        """Yield an empty directory for the crops. They replace the camera's earlier ones if the block succeeds."""
        self.list_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.list_path.parent) as temporary_directory:
            (staged := Path(temporary_directory, "new")).mkdir()
            shutil.copyfile(self._tracks_file, staged / _TRACKS_NAME)
            yield staged
            with FileLock(self.list_path.with_name(f".{CROP_LIST_NAME}.lock")):
                rows = [*self._check_outputs(), *self._list_rows(staged)]
                write_table(new_list := Path(temporary_directory, CROP_LIST_NAME), _COLUMNS, rows)
                if self._subdirectory.exists():
                    self._subdirectory.rename(Path(temporary_directory, "old"))
                staged.rename(self._subdirectory)
                new_list.replace(self.list_path)

    def _list_rows(self, directory: Path) -> list[list[str]]:
        matches = filter(None, map(_CROP_NAME.fullmatch, os.listdir(directory)))
        prefix, tracks = self._subdirectory.name, f"{self._subdirectory.name}/{_TRACKS_NAME}"
        return [
            [f"{prefix}/{name}", self.camera, str(track_id), str(frame), str(self._source), tracks]
            for track_id, frame, name in sorted((int(match[1]), int(match[2]), match[0]) for match in matches)
        ]

    def _check_outputs(self) -> list[list[str]]:
        """Check that the camera's files can be replaced, and return the rows of the other cameras."""
        existing_files = self._subdirectory.iterdir() if self._subdirectory.is_dir() else ()
        outputs = dict.fromkeys([self._subdirectory / _TRACKS_NAME, *existing_files], _is_camera_file)
        check_output_paths({self.list_path: _is_crop_list, **outputs}, [self._source, self._tracks_file])
        has_rows = self.list_path.exists() and self.list_path.stat().st_size
        other_rows = []
        for _, row in read_table(self.list_path, _COLUMNS).rows if has_rows else ():
            if to_file_name(row["camera"]).casefold() != self._subdirectory.name.casefold():
                other_rows.append([row[column] for column in _COLUMNS])
            elif (row["camera"], row["video"]) != (self.camera, str(self._source)):
                raise UserError(
                    f"{self.list_path} already has the camera '{row['camera']}', from {row['video']}. For another "
                    "camera, set another --camera. For another video of that camera, choose another -o."
                )
        return other_rows


def _is_crop_list(path: Path) -> bool:
    table = read_table(path, _COLUMNS)
    return table.header == _COLUMNS and all(len(row) == len(_COLUMNS) for _, row in table.rows)


def _is_camera_file(path: Path) -> bool:
    return path.name == _TRACKS_NAME or bool(_CROP_NAME.fullmatch(path.name))
