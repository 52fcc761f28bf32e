"""Stored similarity thresholds, and the verdicts that they give at a false-match rate."""

import bisect
import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import UserError
from ..utils.files import check_format, read_json, write_json

CALIBRATION_FORMAT = 2
MAX_IMAGE_COUNT = 10_000  # Per calibration. The number of pairs is quadratic in this.
SAME_CAMERA, CROSS_CAMERA = PAIR_KINDS = ("same_camera", "cross_camera")
VERDICTS = ("match", "uncertain", "no match")  # In descending order of confidence.
_RATE_TOLERANCE = 1 + 1e-9

Curve = list[list[float]]  # [per-pair false-match rate, threshold] points, in descending order of rate.


class OperatingPoint(NamedTuple):
    """The thresholds for one gallery size and one kind of pair.

    Attributes:
        threshold: The lowest similarity of a `match`, or None if the calibration has no such threshold.
        uncertain_threshold: The lowest similarity that is not a `no match`.
        miss_rate: The fraction of true matches below `threshold`, or None if it is unknown.
        is_extrapolated: Whether the required per-pair rate is lower than the calibration measured.
    """

    threshold: float | None
    uncertain_threshold: float
    miss_rate: float | None
    is_extrapolated: bool

    def get_verdict(self, similarity: float) -> str:
        """Return the one of `VERDICTS` that applies to `similarity`."""
        if self.threshold is not None and similarity >= self.threshold:
            return "match"
        return "uncertain" if similarity >= self.uncertain_threshold else "no match"


@dataclasses.dataclass(frozen=True)
class Calibration:
    """The content of a calibration file. An impostor pair is two images of different identities.

    Attributes:
        fingerprint: The model's `Embedder.fingerprint`.
        false_match_rate: The requested rate.
        threshold: The similarity that impostor pairs of either kind reach at no more than `false_match_rate`.
        true_match_rate: The fraction of same-identity, cross-view pairs that reach `threshold`.
        held_out_rate: The false-match rate of each half of the identities, at a threshold fitted on the other half,
            for the kind of pair for which it is higher.
        identities: The number of identities used.
        pairs: The number of impostor pairs.
        curve: The thresholds that hold for either kind of pair. In format 1, those of all pairs together.
        camera_curves: The thresholds for each of `PAIR_KINDS` that the images had enough pairs of.
        min_measured_rate: The rate below which a curve is extrapolated.
        true_match_quantiles: Evenly spaced quantiles of the true matches' similarities, or none if there are none.
        format_version: The version of the file format.
    """

    fingerprint: str
    false_match_rate: float
    threshold: float
    true_match_rate: float
    held_out_rate: float
    identities: int
    pairs: int
    curve: Curve
    camera_curves: dict[str, Curve]
    min_measured_rate: float
    true_match_quantiles: list[float]
    format_version: int = CALIBRATION_FORMAT

    def compute_pair_rate(self, gallery_size: int) -> float:
        """Return the per-pair rate at which an impostor matches any of `gallery_size` entries at `false_match_rate`."""
        return -math.expm1(math.log1p(-self.false_match_rate) / gallery_size) * _RATE_TOLERANCE

    def compute_operating_point(self, gallery_size: int, pair_kind: str | None = None) -> OperatingPoint:
        """Return the thresholds for `gallery_size` entries and `pair_kind`, which is None if a camera is unknown."""
        curve, pair_rate = self.camera_curves.get(pair_kind or "", self.curve), self.compute_pair_rate(gallery_size)
        threshold = _get_threshold(curve, pair_rate)
        uncertain_threshold = _get_threshold(curve, max(pair_rate, self.min_measured_rate))
        miss_rate = None
        if threshold is not None and (quantiles := self.true_match_quantiles):
            miss_rate = bisect.bisect_left(quantiles, threshold) / len(quantiles)
        return OperatingPoint(
            threshold,
            curve[-1][1] if uncertain_threshold is None else uncertain_threshold,
            miss_rate,
            pair_rate < self.min_measured_rate,
        )

    def estimate_identity_count(self, gallery_size: int) -> int:
        """Return how many identities, with as many images each as here, measure the threshold for `gallery_size`."""
        return math.ceil(self.identities * math.sqrt(self.min_measured_rate / self.compute_pair_rate(gallery_size)))


def _get_threshold(curve: Curve, max_rate: float) -> float | None:
    index = bisect.bisect_left(curve, -max_rate, key=lambda point: -point[0])
    return curve[index][1] if index < len(curve) else None


def format_threshold(threshold: float | None, miss_rate: float | None) -> str:
    """Return text such as "0.7312, misses 25%"."""
    text = "unknown" if threshold is None else f"{threshold:.4f}"
    return text if miss_rate is None else f"{text}, misses {miss_rate:.0%}"


def format_data_requirement(identity_count: int) -> str:
    """Return a clause that states the result of `Calibration.estimate_identity_count`."""
    limit = f", but at most {MAX_IMAGE_COUNT:,} images are used" if 2 * identity_count > MAX_IMAGE_COUNT else ""
    return f"measuring it takes about {identity_count:,} identities{limit}"


def get_calibration_path(model_path: Path) -> Path:
    """Return the default path of the calibration of the model at `model_path`."""
    return model_path.with_name(f"{model_path.name}.calibration.json")


def is_calibration_file(path: Path) -> bool:
    """Return whether `write_calibration` wrote `path`, for any model."""
    return {"fingerprint", "false_match_rate", "curve", "format_version"} <= read_json(path).keys()


def write_calibration(path: Path, calibration: Calibration) -> None:
    """Write `calibration` to `path` as JSON."""
    write_json(path, dataclasses.asdict(calibration))


def read_calibration(path: Path) -> Calibration:
    """Read a calibration file, or raise a `UserError` if it is invalid."""
    return parse_calibration(read_json(path), path)


def parse_calibration(content: Any, path: Path) -> Calibration:
    """Validate decoded JSON from the file `path`.

    Raises:
        UserError: `content` is not a calibration, has a later format, or has an invalid entry.
    """
    if not isinstance(content, dict) or "curve" not in content:
        raise UserError(f"{path} is not a calibration. Create one with `dg-reid calibrate`.")
    check_format(path, content.get("format_version"), CALIBRATION_FORMAT)
    try:
        curve = _parse_curve(content["curve"])
        if content["format_version"] == 1:  # It pooled the kinds of pair, and did not extrapolate.
            content = content | {"camera_curves": {}, "min_measured_rate": curve[-1][0], "true_match_quantiles": []}
        calibration = dataclasses.replace(
            Calibration(**content),
            curve=curve,
            camera_curves={kind: _parse_curve(points) for kind, points in dict(content["camera_curves"]).items()},
            true_match_quantiles=sorted(map(float, content["true_match_quantiles"])),
        )
        if 0 < calibration.false_match_rate < 1 and calibration.min_measured_rate > 0 and calibration.identities > 0:
            return calibration
    except (TypeError, ValueError):
        pass
    raise UserError(f"{path} has a missing, unknown or invalid entry. Recreate it with `dg-reid calibrate`.")


def _parse_curve(points: Any) -> Curve:
    curve = sorted(([float(rate), float(threshold)] for rate, threshold in points), reverse=True)
    if not (curve and np.isfinite(curve).all()):
        raise ValueError("The curve is empty or not finite.")
    return curve
