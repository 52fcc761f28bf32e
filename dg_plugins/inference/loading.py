"""Loading a model file of any format, or a pretrained backbone, as an `Embedder`. An export needs no torch."""

import dataclasses
import functools

from ..errors import UserError, check_choice
from ..startup import import_for_inference, import_package
from ..utils.files import StrPath
from .embedder import Embedder
from .model_file import ModelFile, is_path, read_model_file
from .runtimes import load_onnx, load_openvino

EXPORT_LOADERS = {".onnx": load_onnx, ".xml": load_openvino}


def load(
    file: StrPath,
    device: str = "cpu",
    model_name: str | None = None,
    size: tuple[int, int] | None = None,
    *,
    precision: str = "float32",
) -> Embedder:
    """Load a model for inference. The file is read once, so replacing it later does not affect the result.

    Args:
        file: A `model.pth`, a checkpoint, or an exported `.onnx` or `.xml` file. If no such path exists, the name of
            a pretrained backbone, such as "resnet18", which is downloaded on first use.
        device: "cpu", "cuda", "cuda:N", "mps" or "auto". Exports support only the devices of their runtime.
        model_name: The architecture, required for a torchreid checkpoint.
        size: The input (height, width) of a torchreid checkpoint or a pretrained backbone, unless it is (256, 128).
        precision: "float16" on CUDA, or "bfloat16" on a CPU that supports it, runs a PyTorch model in that dtype if
            its embeddings of probe images match those in "float32". "float16" also enables CUDA graphs.

    Raises:
        UserError: The file is missing, corrupt or inconsistent with `model_name` or `size`, or `device` is unavailable.
    """
    check_choice("precision", precision, ("float32", "float16", "bfloat16"))
    return _load_model_file(_resolve_model_file(file, size), str(device), model_name, size, precision)


def _resolve_model_file(file: StrPath, size: tuple[int, int] | None) -> ModelFile:
    if is_path(file):
        return read_model_file(file)
    import_package()
    from .torch_loading import resolve_model_file

    return resolve_model_file(file, size)


def _load_model_file(
    model_file: ModelFile, device: str, model_name: str | None, size: tuple[int, int] | None, precision: str
) -> Embedder:
    path = model_file.path
    if path.suffix.lower() in EXPORT_LOADERS:
        embedder = EXPORT_LOADERS[path.suffix.lower()](model_file, device)
        if (model_name or embedder.model_name, tuple(size or embedder.size)) != (embedder.model_name, embedder.size):
            raise UserError(
                f"{path} is an export of {embedder.model_name} with the fixed input size {embedder.size}. "
                "Omit model_name (--model-name) and size (--size)."
            )
    else:
        with import_for_inference():
            from .torch_loading import build_embedder, load_inference_model

            model, cfg, checkpoint = load_inference_model(path, device, model_name, size, model_file.content)
        model.precision = precision
        embedder = build_embedder(model, cfg, checkpoint, path)
    factory = functools.partial(_load_model_file, model_file, device, model_name, size, precision)
    return dataclasses.replace(embedder, model_file=model_file, factory=factory)
