"""The files of `dg-reid link`: the labeled CSV, and the relabeled MOTChallenge files."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...data.audit import compute_digest
from ...data.crop_directory import to_file_name
from ...data.readers.csv_table import read_table, resolve_row_path
from ...data.readers.mot import relabel_tracks
from ...data.readers.tracklets import CropList, Tracklet, Video, group_by_video
from ...data.table_writer import write_table
from ...errors import UserError
from ...utils.files import StrPath, read_json, write_atomically, write_json
from ...utils.outputs import check_output_paths, check_suffix

_ADDED_COLUMNS = ["identity", "tracklet_count"]
_PATH_COLUMNS = ("path", "tracks")
_DIGESTS_NAME = ".link-digests.json"  # MOTChallenge files have no comments that could mark them as output.


class LinkOutputs:
    """The output files, which are checked on construction so that no work precedes an error.

    Raises:
        UserError: If a file cannot be written without data loss, or `mot_directory` is set and a video has no tracks.
    """

    def __init__(
        self,
        tracklets: Sequence[Tracklet],
        crop_lists: Sequence[CropList],
        csv_path: Path,
        mot_directory: Path | None,
        model_path: StrPath,
    ) -> None:
        self._tracklets, self._crop_lists, self._csv_path = tracklets, crop_lists, csv_path
        self._videos = group_by_video(tracklets)
        input_paths = [model_path, *(crop_list.file for crop_list in crop_lists)]
        input_paths += [video.tracks_file for video in self._videos if video.tracks_file]
        check_suffix(csv_path, ".csv")
        check_output_paths({csv_path: _is_link_table}, input_paths)
        self.mot_paths = _name_mot_files(list(self._videos), mot_directory) if mot_directory else {}
        check_output_paths(dict.fromkeys(self.mot_paths, _has_recorded_digest), input_paths, "--mot-directory")

    def write_files(self, identities: Sequence[int]) -> None:
        """Write all files, given the identity of each tracklet."""
        header: dict[str, str] = {}
        for name in itertools.chain.from_iterable(crop_list.table.header for crop_list in self._crop_lists):
            header.setdefault(name.lower(), name)
        if "identity" in header:
            header.setdefault("previous_identity", "previous_identity")
        header = {column: name for column, name in header.items() if column not in _ADDED_COLUMNS}
        write_table(self._csv_path, [*header.values(), *_ADDED_COLUMNS], self._iter_rows(list(header), identities))
        unused_ids = itertools.count(max(identities) + 1)  # For the tracks that have no crop.
        for path, (video, tracks_file) in self.mot_paths.items():
            new_ids = {int(self._tracklets[index].track_id): identities[index] for index in self._videos[video]}
            content = relabel_tracks(tracks_file, defaultdict(unused_ids.__next__, new_ids)).encode()
            write_json(path.with_name(_DIGESTS_NAME), sorted({*_read_digests(path), compute_digest(content)}))
            write_atomically(path, content)

    def _iter_rows(self, columns: Sequence[str], identities: Sequence[int]) -> Iterator[list[object]]:
        tracklet_counts, directory = Counter(identities), self._csv_path.parent
        for file, table, tracklet_indices in self._crop_lists:
            for (_, row), index in zip(table.rows, tracklet_indices):
                paths = {name: _rebase_path(row[name], file, directory) for name in _PATH_COLUMNS if row.get(name)}
                cells = {"previous_identity": row.get("identity", ""), **row, **paths}
                identity = identities[index]
                yield [*(cells.get(column, "") for column in columns), identity, tracklet_counts[identity]]


def _rebase_path(cell: str, file: Path, directory: Path) -> str:
    """Return the path in a `cell` of `file`, as a cell of a file in `directory`. An absolute path is unchanged."""
    if os.path.isabs(cell):
        return cell
    path = Path(os.path.relpath(resolve_row_path(file, cell), directory)).as_posix()
    return path if re.match(r"[\w.]", path) else f"./{path}"  # A spreadsheet would evaluate a leading = + - or @.


def _name_mot_files(videos: Sequence[Video], directory: Path) -> dict[Path, tuple[Video, Path]]:
    """Return each video and its tracks file, by output path. A camera's further videos get the suffixes .2, .3."""
    paths, name_counts = {}, Counter[str]()
    for video in videos:
        if video.tracks_file is None:
            raise UserError(
                f"--mot-directory needs the MOTChallenge file of camera {video.camera}. Give its path in a column "
                "`tracks`, as `dg-reid crops` does."
            )
        name = to_file_name(video.camera)
        name_counts[name.casefold()] += 1
        count = name_counts[name.casefold()]
        paths[directory / (f"{name}.txt" if count == 1 else f"{name}.{count}.txt")] = video, video.tracks_file
    return paths


def _is_link_table(path: Path) -> bool:
    return read_table(path, ["path"]).header[-len(_ADDED_COLUMNS) :] == _ADDED_COLUMNS


def _has_recorded_digest(path: Path) -> bool:
    return compute_digest(path.read_bytes()) in _read_digests(path)


def _read_digests(mot_path: Path) -> list[int]:
    """Return the digests of the files that were written to the directory of `mot_path`."""
    digests_path = mot_path.with_name(_DIGESTS_NAME)
    return read_json(digests_path) if digests_path.exists() else []
