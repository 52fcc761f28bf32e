"""Loading exported models into ONNX Runtime or OpenVINO, and the metadata that exports store."""

import base64
import functools
import hashlib
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import UserError, import_extra
from ..utils.files import check_format
from ..utils.runtime import count_cores
from .embedder import Embedder
from .input_formats import INPUT_FORMATS
from .model_file import ModelFile

EXPORT_FORMAT = 2  # Adds `input_format`. An export with the uint8 input is still written as format 1.
METADATA_KEY, WEIGHTS_DIGEST_KEY = "dg_plugins", "dg_plugins_weights"
_SUPPORTS_TF32_KEY = "supports_tf32"  # Absent from earlier exports, which can compute NaN under TF32 rounding.
_CPU_BATCH_SIZE, _CUDA_BATCH_SIZE = 8, 128
_PROVIDERS = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}


def serialize_metadata(embedder: Embedder, input_format: str | None = None) -> str:
    """Return the JSON that an export of `embedder` stores under `METADATA_KEY`."""
    return json.dumps(
        {
            "format_version": EXPORT_FORMAT if input_format else 1,
            "input_format": input_format,
            "model_name": embedder.model_name,
            "size": embedder.size,
            "width": embedder.width,
            "trained_on": base64.b64encode(np.array(embedder.trained_on, "<i8").tobytes()).decode(),
            _SUPPORTS_TF32_KEY: True,
        }
    )


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with telemetry disabled. It reads `ORT_DISABLE_TELEMETRY` during the import."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    runtime = import_extra("onnxruntime", "onnx")
    runtime.disable_telemetry_events()
    return runtime


def import_openvino(module: str = "openvino") -> ModuleType:
    """Import OpenVINO or NNCF with telemetry disabled. They send it unless `openvino_telemetry` fails to import."""
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    imported = import_extra(module, "openvino")
    _get_openvino_core()
    return imported


@functools.cache
def _get_openvino_core() -> Any:
    """Return a `Core` that keeps the CPU plugin loaded for the life of the process.

    The plugin installs an alternate signal stack. If another thread unloads it, as the garbage collector can, that
    stack is freed while still installed, and the next signal crashes the process.
    """
    core = import_extra("openvino", "openvino").Core()
    core.get_versions("CPU")  # Loads the plugin.
    return core


def select_onnx_device(device: str) -> str:
    """Resolve "auto" to "cuda" or "cpu", and raise a `UserError` if ONNX Runtime does not support `device`."""
    providers = import_onnxruntime().get_available_providers()
    devices = [name for name, provider in _PROVIDERS.items() if provider in providers]
    device = devices[-1] if device == "auto" else device
    if device not in devices:
        raise UserError(
            f"This ONNX Runtime cannot use '{device}'. Choose {' or '.join(devices)}; cuda needs onnxruntime-gpu."
        )
    return device


def create_onnx_session(path: Path, device: str, content: bytes | None = None) -> Any:
    """Load the ONNX model `content`, or else the file at `path` with any external weights, on "cpu" or "cuda"."""
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.intra_op_num_threads = max(1, count_cores() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    options.log_severity_level = 4  # Errors are raised, not logged.
    try:
        return runtime.InferenceSession(path if content is None else content, options, _build_providers(device))
    except Exception as error:  # ONNX Runtime's exceptions have no common base class.
        raise UserError(f"{path} is missing, damaged or not an ONNX model. Export it again.\n{error}") from error


def _build_providers(device: str, **options: str) -> list[tuple[str, dict[str, str]]]:
    """Return the execution providers for `device`. Under `torchrun`, "cuda" is the GPU at `LOCAL_RANK`."""
    device_options = {"device_id": os.environ.get("LOCAL_RANK", "0")} if device == "cuda" else {}
    return [(_PROVIDERS[device], device_options | options)]


def load_onnx(model_file: ModelFile, device: str) -> Embedder:
    """Return an embedder that runs an exported `.onnx` file in ONNX Runtime.

    Args:
        model_file: The file's content.
        device: "cpu", "cuda", or "auto" for CUDA if the runtime supports it.

    Raises:
        UserError: `device` is unavailable, or the file is corrupt or was not exported by dg_plugins.
    """
    device = select_onnx_device(device)
    session = create_onnx_session(model_file.path, device, model_file.content)
    metadata = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    if device == "cuda" and metadata and not json.loads(metadata).get(_SUPPORTS_TF32_KEY):
        session.set_providers(_build_providers(device, use_tf32="0"))
    return _build_embedder(
        model_file.path,
        metadata,
        lambda pixels: session.run(None, {"images": pixels})[0],
        _CUDA_BATCH_SIZE if device == "cuda" else _CPU_BATCH_SIZE,
    )


def load_openvino(model_file: ModelFile, device: str) -> Embedder:
    """Return an embedder that runs an exported `.xml` file in OpenVINO, in float32 on the CPU.

    Args:
        model_file: The content of the `.xml` file and of its `.bin` file.
        device: "cpu" or "auto".

    Raises:
        UserError: `device` is another device, or the files are corrupt, mismatched or not exported by dg_plugins.
    """
    if device not in ("cpu", "auto"):
        raise UserError(f"dg_plugins runs OpenVINO models on the CPU only, but device is '{device}'. Use cpu.")
    import_openvino()
    core, path, weights = _get_openvino_core(), model_file.path, model_file.weights or b""
    weights_path = path.with_suffix(".bin")
    try:
        model = core.read_model(model_file.content, weights)
    except RuntimeError as error:
        raise UserError(f"{path} or {weights_path.name} is damaged. Export the model again.") from error
    metadata, weights_digest = (
        model.get_rt_info(key).astype(str) if model.has_rt_info(key) else None
        for key in (METADATA_KEY, WEIGHTS_DIGEST_KEY)
    )
    if metadata and weights_digest != hashlib.sha256(weights).hexdigest():
        raise UserError(f"{weights_path} does not belong to {path.name}. Copy both files, or export again.")
    compiled = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return _build_embedder(
        path, metadata, lambda pixels: compiled.create_infer_request().infer(pixels)[0], _CPU_BATCH_SIZE
    )


def _build_embedder(
    path: Path, serialized_metadata: str | None, run_batch: Callable[[np.ndarray], np.ndarray], batch_size: int
) -> Embedder:
    if serialized_metadata is None:
        raise UserError(
            f"{path} was not written by `dg-reid export`, so its input format is unknown. Export from the model.pth."
        )
    metadata = json.loads(serialized_metadata)
    check_format(path, metadata["format_version"], EXPORT_FORMAT)
    trained_on = np.frombuffer(base64.b64decode(metadata["trained_on"]), "<i8").tolist()
    height, width = metadata["size"]
    input_format = metadata.get("input_format")

    def run(pixels: np.ndarray) -> np.ndarray:
        return run_batch(INPUT_FORMATS[input_format].convert_pixels(pixels) if input_format else pixels)

    return Embedder(run, path, metadata["model_name"], (height, width), metadata["width"], trained_on, batch_size)
