"""`index.json`, which names an index's format and model. Writing it is what creates or migrates an index."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...errors import UserError
from ...utils.files import check_format, read_json
from ..calibration_file import Calibration, get_calibration_path, parse_calibration, read_calibration

if TYPE_CHECKING:
    from ..embedder import Embedder

INDEX_FORMAT = 2
MANIFEST_NAME = "index.json"
MODEL_COPY_STEM = "index-model"

Manifest = dict[str, Any]


def is_manifest(content: object) -> bool:
    """Return whether decoded JSON has the keys of a manifest."""
    return isinstance(content, dict) and {"format_version", "model", "approximate"} <= content.keys()


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest, or raise a `UserError` if `directory` is not an index or has a later format."""
    path = directory / MANIFEST_NAME
    manifest = read_json(path) if path.is_file() else {}
    if isinstance(manifest, dict) and "format_version" in manifest:
        check_format(path, manifest["format_version"], INDEX_FORMAT)
    if not is_manifest(manifest):
        raise UserError(f"{directory} is not an index. Create one with: dg-reid index MODEL IMAGES -o INDEX")
    return manifest


def build_manifest(embedder: "Embedder") -> Manifest:
    """Return the manifest of a new index."""
    suffix = embedder.path.suffix.lower()
    model = {
        "file": MODEL_COPY_STEM + (suffix if suffix in (".onnx", ".xml") else ".pth"),
        "name": embedder.model_name,
        "size": list(embedder.size),
        "width": embedder.width,
        "fingerprint": embedder.fingerprint,
    }
    return {"format_version": INDEX_FORMAT, "model": model, "approximate": False}


def get_model_path(directory: Path, manifest: Manifest) -> Path:
    """Return the path of the index's copy of the model."""
    return directory / Path(manifest["model"]["file"]).name


def check_model(directory: Path, manifest: Manifest, fingerprint: str, model_path: Path) -> None:
    """Raise a `UserError` unless the index was built with the model that has `fingerprint`."""
    if fingerprint != manifest["model"]["fingerprint"]:
        raise UserError(
            f"{directory} was built with another model than {model_path}, and their embeddings are not comparable. "
            f"Use {get_model_path(directory, manifest)}, or create a new index."
        )


def record_origin(directory: Path, manifest: Manifest, model_path: Path) -> None:
    """Store `model_path` and a copy of its calibration in `manifest`, for `find_calibration`."""
    model = manifest["model"]
    if model_path.resolve() != get_model_path(directory, manifest).resolve():
        model["origin"] = str(model_path)
        model["relative_origin"] = os.path.relpath(model_path.parent.resolve() / model_path.name, directory.resolve())
    calibration_path = get_calibration_path(model_path)
    if calibration_path.is_file() and read_calibration(calibration_path).fingerprint == model["fingerprint"]:
        manifest["calibration"] = read_json(calibration_path)


def find_calibration(
    directory: Path, manifest: Manifest, path: Path | None = None
) -> tuple[Calibration | None, str | None]:
    """Find the calibration of the index's model.

    Args:
        directory: The index.
        manifest: Its manifest.
        path: A calibration file. By default, the first match among the file beside the index's copy of the model, the
            file beside the original model, and the copy that `record_origin` stored.

    Returns:
        The calibration, and a note for the user if it is None or the manifest's copy.

    Raises:
        UserError: A calibration is invalid, or all that were found belong to other models.
    """
    model, copy_path = manifest["model"], get_model_path(directory, manifest)
    # The relative origin remains valid if the index and the model are moved together.
    model_paths = [copy_path, *(directory / model[key] for key in ("relative_origin", "origin") if key in model)]
    default_paths = [get_calibration_path(model_path) for model_path in model_paths]
    candidate_paths = [path] if path else [candidate for candidate in default_paths if candidate.is_file()]
    for candidate_path in candidate_paths:
        if (calibration := read_calibration(candidate_path)).fingerprint == model["fingerprint"]:
            return calibration, None
    if not path and "calibration" in manifest:
        calibration = parse_calibration(manifest["calibration"], directory / MANIFEST_NAME)
        return calibration, (
            f"Using the calibration stored in the index, with a false-match rate of {calibration.false_match_rate:g}: "
            f"{default_paths[-1]} is missing or belongs to another model."
        )
    remedy = f"Run `dg-reid calibrate` on {copy_path}, or pass its calibration with --calibration"
    if candidate_paths:
        raise UserError(
            f"The calibration {candidate_paths[0]} belongs to another model than the one in {directory}. "
            f"{remedy}. To search without verdicts, pass --no-calibration."
        )
    return None, f"No verdicts: there is no calibration {default_paths[-1]}. {remedy}."
