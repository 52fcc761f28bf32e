"""`dg-reid search`."""

import itertools
import json
import sys
from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from ..errors import UserError, check_choice
from ..inference.calibration_file import Calibration, format_data_requirement, format_threshold
from .commands import JSON, define_argument, parse_path, parse_positive_int, register_command
from .gallery_arguments import INDEX, NAME_PATTERN, SOURCES, TIME_RANGE
from .model_arguments import DEVICE

_LABEL_NAMES = ("identity", "camera", "tracklet", "time")
_SEARCH_OPTIONS = (
    *("group_by_identity", "as_tracklet", "camera", "exclude_camera", "other_cameras", "query_camera"),
    *("after", "before"),
)


@register_command(
    "Find the nearest images in a gallery",
    INDEX,
    SOURCES,
    define_argument("--top-k", type=parse_positive_int, default=5, metavar="K"),
    define_argument("--group-by-identity", action="store_true", help="only the nearest entry of each identity"),
    define_argument("--as-tracklet", action="store_true", help="combine the images of a tracklet into one query"),
    define_argument("--camera", action="append", metavar="NAME", help="search only this camera; can be repeated"),
    define_argument("--exclude-camera", action="append", metavar="NAME", help="skip this camera; can be repeated"),
    define_argument("--other-cameras", action="store_true", help="skip each query's own camera"),
    define_argument("--query-camera", metavar="NAME", help="default: from the CSV or the file names"),
    *TIME_RANGE,
    NAME_PATTERN,
    define_argument(
        "--calibration", type=parse_path, metavar="FILE", help="default: the one beside the model that built the index"
    ),
    define_argument("--no-calibration", action="store_true", help="print similarities without verdicts"),
    define_argument("--draw", type=parse_path, metavar="FILE.png", help="also draw each query and its matches"),
    JSON,
    DEVICE,
    imports_package=False,
)
def run_search(args: Namespace) -> None:
    from ..inference.gallery.manifest import find_calibration, read_manifest
    from ..inference.gallery.resident import Gallery

    if args.calibration and args.no_calibration:
        raise UserError("--calibration and --no-calibration are mutually exclusive. Remove one of them.")
    manifest = read_manifest(args.index)
    if args.draw or args.camera or args.exclude_camera or args.other_cameras:
        _check_arguments(args)
    calibration, note = (
        (None, None) if args.no_calibration else find_calibration(args.index, manifest, args.calibration)
    )
    gallery = Gallery(args.index, device=args.device, calibration=calibration or False)
    options = {name: getattr(args, name) for name in _SEARCH_OPTIONS}
    results = gallery.search(args.images, args.top_k, name_patterns=args.name_pattern, **options)
    print(json.dumps(results, indent=1) if args.json else "\n".join(map(_format_result, results)))
    for text in filter(None, (note, calibration and _format_calibration_note(calibration, results))):
        print(text, file=sys.stderr)
    if args.draw:  # An entry without a file leaves an empty tile.
        from ..experiments.report.ranked_lists import write_search_figure

        for match in (match for result in results for match in result["matches"]):
            match["path"] = match["path"] or ""
        write_search_figure(args.draw, results)


def _check_arguments(args: Namespace) -> None:
    """Check the cameras and the figure against the index's entries, before any image is embedded."""
    from ..experiments.report.ranked_lists import check_search_figure
    from ..inference.gallery.database import count_entries, iter_paths, list_cameras
    from ..inference.gallery.inputs import read_inputs
    from ..inference.gallery.labels import list_labels
    from ..inference.gallery.reader import IndexReader
    from ..inference.gallery.results import group_tracklets

    labels = {"camera": args.query_camera}
    with IndexReader(args.index).open_snapshot() as (manifest, connection, _):
        paths, entries = read_inputs(args.images, manifest["model"]["width"], labels, args.name_pattern)
        if args.camera or args.exclude_camera or args.other_cameras:
            if not (cameras := list_cameras(connection)):
                raise UserError(
                    f"No entry of {args.index} has a camera. Run `dg-reid index` again with a CSV that has a `camera` "
                    "column, with {camera} in --name-pattern, or with --camera."
                )
            for camera in list_labels("--camera", args.camera) + list_labels("--exclude-camera", args.exclude_camera):
                check_choice("camera", camera, cameras)
            new_cameras = sorted({entry.camera for entry in entries if entry.camera} - set(cameras))
            if args.other_cameras and new_cameras:
                print(f"No entry has the query's camera '{new_cameras[0]}', so none is skipped.", file=sys.stderr)
        if args.draw:
            query_count = len(group_tracklets(entries) if args.as_tracklet else entries)
            match_count = min(args.top_k, count_entries(connection))
            check_search_figure(args.draw, query_count, match_count, itertools.chain(paths, iter_paths(connection)))


def _format_result(result: Mapping[str, Any]) -> str:
    title = result["query"] + (f" and {result['image_count'] - 1} more images" if result["image_count"] > 1 else "")
    lines = [title + (f": {result['verdict']}" if result["verdict"] else "")]
    for rank, match in enumerate(result["matches"], 1):
        cells = [f"{rank:>4}", f"{match['similarity']:.3f}", match["path"] or "(no file)"]
        cells += [f"{name} {match[name]}" for name in _LABEL_NAMES if match[name]]
        if match["verdict"]:
            cells.append(f"({match['verdict']})  threshold {format_threshold(match['threshold'], match['miss_rate'])}")
        lines.append("  ".join(cells))
    return "\n".join(lines if result["matches"] else [*lines, "      no entries to search"])


def _format_calibration_note(calibration: Calibration, results: Sequence[Mapping[str, Any]]) -> str | None:
    if not (gallery_size := max(result["candidate_count"] if result["is_extrapolated"] else 0 for result in results)):
        return None
    if calibration.compute_operating_point(gallery_size).threshold is None:
        return f"This calibration has no threshold for {gallery_size:,} entries. Run `dg-reid calibrate` again."
    return (
        f"The threshold for {gallery_size:,} entries is extrapolated from {calibration.identities} identities; "
        f"{format_data_requirement(calibration.estimate_identity_count(gallery_size))}."
    )
