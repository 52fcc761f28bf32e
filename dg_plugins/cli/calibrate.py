"""`dg-reid calibrate`."""

import json
from argparse import ArgumentTypeError, Namespace
from collections.abc import Mapping
from typing import Any

from ..inference.calibration_file import (
    PAIR_KINDS,
    Calibration,
    format_data_requirement,
    format_threshold,
    get_calibration_path,
)
from .commands import DATA_OPTIONS, JSON, define_argument, get_data_overrides, parse_path, register_command
from .model_arguments import DEVICE, MODEL_ARGUMENTS, load_embedder

_GALLERY_SIZES = (1, 10, 100, 1000, 10_000, 1_000_000)
_TABLE_KEYS = ("curve", "camera_curves", "true_match_quantiles")
_ROW_FORMAT = "{:>9}  {:>9}  {:<20}  {:<20}  {}"


def _parse_rate(text: str) -> float:
    message = f"expected a fraction between 0 and 1, such as 0.001 or 0.1%, but got '{text}'"
    try:
        rate = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError as error:
        raise ArgumentTypeError(message) from error
    if not 0 < rate < 1:
        raise ArgumentTypeError(message)
    return rate


@register_command(
    "Fit the similarity threshold for a false-match rate",
    *MODEL_ARGUMENTS,
    define_argument("source", metavar="SOURCE", help="labeled images from the cameras where the model is deployed"),
    define_argument("--false-match-rate", type=_parse_rate, required=True, metavar="R"),
    define_argument(
        "-o", "--output", type=parse_path, metavar="FILE.json", help="default: beside the model, where search finds it"
    ),
    *DATA_OPTIONS,
    JSON,
    DEVICE,
)
def run_calibrate(args: Namespace) -> None:
    from ..config import load_config
    from ..inference.calibration import calibrate_model

    embedder = load_embedder(args)
    output_path = args.output or get_calibration_path(args.model)
    cfg = load_config(args.config_file, [*get_data_overrides(args), "data.targets", [args.source]])
    calibration, notes = calibrate_model(embedder, cfg, args.false_match_rate, output_path)
    operating_points = [_describe_operating_point(calibration, size) for size in _GALLERY_SIZES]
    if args.json:
        summary = {key: value for key, value in vars(calibration).items() if key not in _TABLE_KEYS}
        print(json.dumps(summary | {"operating_points": operating_points, "notes": notes}, indent=1))
        return
    print(
        *notes,
        f"threshold: {calibration.threshold:.5f}, for a false-match rate of {calibration.false_match_rate:g}",
        f"measured on {calibration.pairs:,} pairs of {calibration.identities} identities",
        f"false-match rate on held-out identities: {calibration.held_out_rate:.3g}",
        f"true-match rate: {calibration.true_match_rate:.1%}"
        if calibration.true_match_quantiles
        else "no true matches",
        "A larger gallery needs a stricter rate per pair. The thresholds, with the fraction of true matches missed:",
        _ROW_FORMAT.format("gallery", "pair rate", "same camera", "cross camera", "basis"),
        *map(_format_operating_point, operating_points),
        f"Wrote {output_path}",
        sep="\n",
    )


def _describe_operating_point(calibration: Calibration, gallery_size: int) -> dict[str, Any]:
    points = {kind: calibration.compute_operating_point(gallery_size, kind) for kind in PAIR_KINDS}
    return {
        "gallery_size": gallery_size,
        "pair_rate": calibration.compute_pair_rate(gallery_size),
        "is_extrapolated": any(point.is_extrapolated for point in points.values()),
        "required_identities": calibration.estimate_identity_count(gallery_size),
    } | {kind: {"threshold": point.threshold, "miss_rate": point.miss_rate} for kind, point in points.items()}


def _format_operating_point(point: Mapping[str, Any]) -> str:
    cells = [format_threshold(**point[kind]) for kind in PAIR_KINDS]
    basis = f"extrapolated; {format_data_requirement(point['required_identities'])}"
    return _ROW_FORMAT.format(
        f"{point['gallery_size']:,}",
        f"{point['pair_rate']:.2g}",
        *cells,
        basis if point["is_extrapolated"] else "measured",
    )
