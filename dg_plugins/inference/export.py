"""Export to ONNX and OpenVINO. An export is moved to its output path only after it has matched PyTorch."""

import logging
import random
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.audit import compute_digests
from ..data.datasets.demo import draw_person
from ..data.images import read_image, stack_images
from ..errors import UserError, check_choice, import_extra
from ..modeling.backbones.transformer import is_transformer
from ..modeling.inference_model import InferenceModel
from ..utils.files import StrPath
from ..utils.outputs import Recognizer, check_output_paths
from .embedder import Embedder
from .image_inputs import ImageLike
from .input_formats import INPUT_FORMATS
from .loading import EXPORT_LOADERS, load
from .model_file import list_model_paths
from .onnx_graph import NECK_PREFIX, convert_to_onnx
from .openvino_ir import is_openvino_export, is_weights_file_of, save_openvino
from .runtimes import METADATA_KEY, import_onnxruntime, import_openvino, serialize_metadata
from .torch_loading import build_embedder, load_inference_model

_MIN_FLOAT_COSINE, _MIN_INT8_COSINE = 0.999, 0.9
# The operators of pooling and L2 normalization, which are excluded from quantization.
_FLOAT_OPERATORS = ["ReduceMean", "ReduceL2", "NormalizeL2", "Maximum", "Minimum", "Divide"]
_MIN_INT8_IMAGES, _MAX_INT8_IMAGES = 12, 360  # One sixth of the images are held out for validation.


def export_model(
    source: StrPath,
    output: StrPath,
    int8_images: Sequence[str] = (),
    model_name: str | None = None,
    size: tuple[int, int] | None = None,
    *,
    input_format: str | None = None,
) -> np.ndarray:
    """Export a model and validate the export against PyTorch.

    Args:
        source: A `model.pth`, a checkpoint, or the name of a pretrained backbone.
        output: An `.onnx` file, or an OpenVINO `.xml` file, whose weights are written to a `.bin` file beside it.
        int8_images: Paths of calibration images. If given, the OpenVINO model is quantized to int8.
        model_name: The architecture, for torchreid's own checkpoints.
        size: The input's (height, width), if it differs from the stored or default size.
        input_format: "ultralytics" or "boxmot", for an `.onnx` file with the float32 input [B, 3, H, W] that this
            tracker supplies. By default, the input is uint8 RGB [B, H, W, 3].

    Returns:
        The cosine similarities [N] between the export's and PyTorch's embeddings of the validation images.

    Raises:
        UserError: An argument is invalid, the export differs from PyTorch, or it cannot be written. Existing files
            are unchanged.
    """
    output = Path(output).expanduser()
    _check_arguments(Path(source).expanduser(), output, int8_images, input_format)
    sampled_paths = random.Random(0).sample(list(int8_images), min(len(int8_images), _MAX_INT8_IMAGES))
    compute_digests(sampled_paths)  # Reports unreadable images before the conversion starts.
    validation_count = len(sampled_paths) // 6
    model, cfg, checkpoint = load_inference_model(source, "cpu", model_name, size)
    reference = build_embedder(model, cfg, checkpoint, Path(source))
    try:
        proto = convert_to_onnx(model, input_format)
    except RuntimeError as error:
        raise UserError(f"PyTorch cannot export {reference.model_name} to ONNX: {error.__cause__ or error}") from error
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".export-", dir=output.parent) as staging_directory:
            staged_path = Path(staging_directory, output.name)
            if output.suffix.lower() == ".onnx":
                proto.metadata_props.add(key=METADATA_KEY, value=serialize_metadata(reference, input_format))
                staged_path.write_bytes(proto.SerializeToString())
            else:
                graph = import_openvino().Core().read_model(proto.SerializeToString())
                if sampled_paths:
                    graph = _quantize_graph(graph, sampled_paths[validation_count:], model)
                save_openvino(graph, serialize_metadata(reference), staged_path)
            cosines = _validate_export(reference, load(staged_path), sampled_paths[:validation_count])
            for path in reversed(list_model_paths(staged_path)):
                path.replace(output.with_name(path.name))
    except OSError as error:
        raise UserError(
            f"Cannot write {output}: {error.strerror or error}. Free disk space or choose another -o."
        ) from error
    return cosines


def _check_arguments(source: Path, output: Path, int8_images: Sequence[str], input_format: str | None) -> None:
    """Raise a `UserError` for invalid arguments, missing dependencies, or output files that must not be replaced."""
    suffix = output.suffix.lower()
    if suffix not in EXPORT_LOADERS or (int8_images and suffix != ".xml"):
        raise UserError(f"Cannot export to {output.name}. End the name in .onnx or, for OpenVINO and int8, in .xml.")
    if input_format is not None:
        check_choice("input format", input_format, INPUT_FORMATS)
        if suffix != ".onnx":
            raise UserError(f"--input-format {input_format} needs an ONNX file. End the name {output.name} in .onnx.")
    if source.suffix.lower() in EXPORT_LOADERS:
        raise UserError(f"Cannot export from {source}, which is already an export. Export from a model.pth.")
    if 0 < len(int8_images) < _MIN_INT8_IMAGES:
        raise UserError(
            f"--int8 needs at least {_MIN_INT8_IMAGES} representative calibration images, but got {len(int8_images)}. "
            "300 are recommended."
        )
    import_onnxruntime()  # Before onnxscript, so that nothing imports it with telemetry enabled.
    import_extra("onnxscript", "onnx")
    recognizers: dict[Path, Recognizer] = {output: _is_onnx_export}
    if suffix == ".xml":
        import_openvino("nncf" if int8_images else "openvino")
        recognizers = {
            output: is_openvino_export,
            output.with_suffix(".bin"): lambda path: is_weights_file_of(path, output),
        }
    check_output_paths(recognizers, [source, *int8_images])


def _is_onnx_export(path: Path) -> bool:
    proto = import_extra("onnx", "onnx").load_from_string(path.read_bytes())
    return any(entry.key == METADATA_KEY for entry in proto.metadata_props)


def _quantize_graph(graph: Any, calibration_paths: Sequence[str], model: InferenceModel) -> Any:
    nncf = import_openvino("nncf")
    nncf.set_log_level(logging.ERROR)
    return nncf.quantize(
        graph,
        nncf.Dataset(calibration_paths, lambda path: stack_images([read_image(path)], model.size)),
        subset_size=len(calibration_paths),
        preset=nncf.QuantizationPreset.MIXED,
        model_type=nncf.ModelType.TRANSFORMER if is_transformer(model) else None,
        ignored_scope=nncf.Scope(patterns=[f"{NECK_PREFIX}.*"], types=_FLOAT_OPERATORS, validate=False),
    )


def _validate_export(reference: Embedder, exported: Embedder, int8_images: Sequence[str]) -> np.ndarray:
    """Return the cosines [N] on the held-out `int8_images`, or else on synthetic images; raise if they are too low."""
    images: Sequence[ImageLike] = int8_images or _generate_validation_images()
    # Two batch sizes, to check that the batch dimension is dynamic.
    differences = reference(images) - np.concatenate([exported(images[:1]), exported(images[1:])])
    cosines = 1 - np.square(differences).sum(1) / 2  # Unlike a dot product, this also penalizes a norm other than 1.
    cosine, threshold = (cosines.mean(), _MIN_INT8_COSINE) if int8_images else (cosines.min(), _MIN_FLOAT_COSINE)
    if not cosine >= threshold:
        advice = "Export without --int8." if int8_images else "Check for a custom layer that ONNX computes differently."
        raise UserError(
            f"The export differs from PyTorch (cosine {cosine:.4f}, below {threshold}), and was discarded. {advice}"
        )
    return cosines


def _generate_validation_images() -> list[Image.Image]:
    rng = random.Random(0)
    noise = np.random.RandomState(0).randint(0, 256, (32, 16, 3), dtype=np.uint8)
    return [Image.fromarray(noise), *(draw_person(rng, rng, (60 + 20 * shade, 120, 110)) for shade in range(6))]
