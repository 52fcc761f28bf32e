"""Running an ONNX model that another program exported, with the preprocessing that the user states."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, check_choice
from .embedder import Embedder
from .runtimes import METADATA_KEY, create_onnx_session, select_onnx_device

_INPUT_DTYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(uint8)": np.uint8}
_DYNAMIC_BATCH_SIZE = 16


@dataclass(frozen=True)
class OnnxPreprocessing:
    """The input of a third-party ONNX model: images are resized bilinearly, then `(pixel - mean) / std` is applied.

    Attributes:
        mean: One value per channel, in the model's channel order.
        std: One value per channel.
        pixel_max: The value of a white pixel before normalization: 1 or 255.
        bgr: Whether the model takes BGR instead of RGB.
        output_name: The output that holds the embeddings, if the model has several.
    """

    mean: Sequence[float]
    std: Sequence[float]
    pixel_max: int = 1
    bgr: bool = False
    output_name: str | None = None

    def __post_init__(self) -> None:
        if self.pixel_max not in (1, 255):
            raise UserError(f"pixel_max (--pixel-max) must be 1 or 255, but is {self.pixel_max}.")
        if (len(self.mean), len(self.std)) != (3, 3) or not all(0 < value < math.inf for value in self.std):
            raise UserError("mean (--mean) and std (--std) need three numbers each, and std must be positive.")
        if not all(0 <= value <= self.pixel_max for value in self.mean):
            raise UserError(
                f"mean (--mean) is {list(self.mean)}, but pixels range from 0 to {self.pixel_max}. For values on the "
                "scale of 0 to 255, set pixel_max (--pixel-max) to 255."
            )


def load_third_party_onnx(
    path: Path, preprocessing: OnnxPreprocessing, device: str, size: tuple[int, int] | None
) -> Embedder:
    """Return an embedder of the model's flattened output, which is not L2-normalized.

    Args:
        path: A model with one input, [N, 3, H, W] or [N, H, W, 3]. N may be static.
        preprocessing: The model's preprocessing.
        device: "cpu", "cuda", or "auto" for CUDA if the runtime supports it.
        size: The input (height, width), required if the model's is dynamic.

    Raises:
        UserError: The file is not such a model, or is inconsistent with the arguments.
    """
    session = create_onnx_session(path, select_onnx_device(device))
    if METADATA_KEY in session.get_modelmeta().custom_metadata_map:
        raise UserError(f"{path} was written by `dg-reid export`, and records its preprocessing. Do not state one.")
    model_input, is_channels_first, size = _inspect_input(session, path, size)
    output_names = [output.name for output in session.get_outputs()]
    if preprocessing.output_name is None and len(output_names) > 1:
        raise UserError(f"{path} has the outputs {', '.join(output_names)}. Set output_name (--output-name) to one.")
    check_choice("output", output_name := preprocessing.output_name or output_names[0], output_names)
    dtype, static_batch_size = _INPUT_DTYPES[model_input.type], _get_static_size(model_input.shape[0])
    mean, std = (np.array(values, np.float32) for values in (preprocessing.mean, preprocessing.std))
    if dtype is np.uint8 and (preprocessing.pixel_max == 1 or mean.any() or (std != 1).any()):
        raise UserError(f"{path} takes uint8 pixels. State --mean 0 0 0 --std 1 1 1 --pixel-max 255.")

    def run_batch(pixels: np.ndarray) -> np.ndarray:
        batch = (pixels[..., ::-1] if preprocessing.bgr else pixels) / np.float32(255 / preprocessing.pixel_max)
        batch = np.resize((batch - mean) / std, (static_batch_size or len(pixels), *pixels.shape[1:]))
        inputs = np.ascontiguousarray(batch.transpose(0, 3, 1, 2) if is_channels_first else batch, dtype)
        try:
            (output,) = session.run([output_name], {model_input.name: inputs})
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise UserError(
                f"{path} fails on an input of {list(inputs.shape)}. Check size (--size).\n{error}"
            ) from error
        if np.ndim(output) < 2 or len(output) != len(inputs) or sum(length > 1 for length in output.shape[1:]) != 1:
            raise UserError(
                f"The output '{output_name}' of {path} is {list(np.shape(output))} for {len(inputs)} images. "
                "Export a model that returns one embedding per image."
            )
        return output.reshape(len(inputs), -1)[: len(pixels)]

    width = run_batch(np.zeros((1, *size, 3), np.uint8)).shape[1]
    return Embedder(run_batch, path, path.stem, size, width, batch_size=static_batch_size or _DYNAMIC_BATCH_SIZE)


def _inspect_input(session: Any, path: Path, size: tuple[int, int] | None) -> tuple[Any, bool, tuple[int, int]]:
    """Return the model's input, whether it is NCHW, and its (height, width)."""
    inputs = session.get_inputs()
    shape = [_get_static_size(length) for length in inputs[0].shape] if len(inputs) == 1 else []
    if len(shape) != 4 or 3 not in shape[1::2] or inputs[0].type not in _INPUT_DTYPES:
        descriptions = ", ".join(f"{item.name}: {item.type} {item.shape}" for item in inputs)
        raise UserError(
            f"{path} has the inputs {descriptions}. Export a model with one float32, float16 or uint8 input of shape "
            "[N, 3, H, W] or [N, H, W, 3]."
        )
    is_channels_first = shape[1] == 3
    static_size = shape[2:] if is_channels_first else shape[1:3]
    height, width = size or static_size
    if not (height and width):
        raise UserError(
            f"{path} has a dynamic input size. Set size (--size HEIGHT WIDTH) to the one it was trained at."
        )
    if any(static not in (None, length) for static, length in zip(static_size, (height, width))):
        raise UserError(f"{path} has the fixed input size {tuple(static_size)}. Omit size (--size).")
    return inputs[0], is_channels_first, (height, width)


def _get_static_size(dimension: int | str | None) -> int | None:
    return dimension if isinstance(dimension, int) and dimension > 0 else None
