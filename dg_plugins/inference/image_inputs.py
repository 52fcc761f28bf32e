"""Validation of an embedder's arguments, and their conversion to RGB images."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np
from PIL import Image

from ..data.boxes import clip_boxes
from ..data.images import MAX_PIXELS, RgbImage, convert_to_rgb, read_image
from ..errors import UserError
from ..utils.files import StrPath

if TYPE_CHECKING:
    from torch import Tensor

type ImageLike = StrPath | Image.Image | np.ndarray | Tensor
type BoxesLike = np.ndarray | Tensor | Iterable[Any]
ImageLoader = Callable[[], RgbImage]

# The crop of a zero-area box. A zero embedding is no alternative: BoxMOT rejects it, and it has no cosine distance.
_BLACK_CROP = np.zeros((1, 1, 3), np.uint8)


def list_images(images: ImageLike | Iterable[ImageLike]) -> list[Any]:
    """Return the items of a collection or batch of images, or else a list of the single image."""
    if isinstance(images, str | bytes) or not isinstance(images, Iterable) or getattr(images, "ndim", 0) in (2, 3):
        return [images]
    return list(images)


def build_image_loader(image: Any, bgr: bool) -> ImageLoader:
    """Validate `image`, and return a function that converts it to an RGB image, and can run in a worker thread."""
    if isinstance(image, str | os.PathLike):
        return functools.partial(read_image, os.path.expanduser(image))
    if isinstance(image, Image.Image):
        try:
            # Decoded in this thread: a lazily loaded image may occur twice, and its file handle is not thread-safe.
            rgb_image = convert_to_rgb(image)
        except (OSError, UserError) as error:
            raise UserError(f"Cannot read a PIL image: {error}") from error
        return lambda: rgb_image
    return functools.partial(_convert_pixels, _parse_pixels(image), bgr)


def build_crop_loaders(frame: Any, boxes: BoxesLike, bgr: bool) -> list[ImageLoader]:
    """Return a loader for each box's crop of `frame`. Of an array, only the pixels inside the boxes are converted."""
    if isinstance(frame, str | os.PathLike | Image.Image):
        pixels, bgr = np.asarray(build_image_loader(frame, bgr)()), False
    elif isinstance(frame, list | tuple) or getattr(frame, "ndim", 0) > 3:
        raise UserError("boxes apply to a single frame, but got a batch. Call the embedder once per frame.")
    else:
        pixels = _parse_pixels(frame)
    crops = [pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in clip_boxes(_parse_boxes(boxes), *pixels.shape[:2]).tolist()]
    return [functools.partial(_convert_pixels, crop if crop.size else _BLACK_CROP, bgr) for crop in crops]


def _is_tensor(value: object) -> "TypeGuard[Tensor]":
    """Return whether `value` is a tensor, without importing torch, which exported models do not need."""
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _parse_boxes(boxes: BoxesLike) -> np.ndarray:
    """Return `boxes` as float64 [N, 4]."""
    expected = "boxes must be [N, 4], with the pixel coordinates x1, y1, x2, y2 in each row"
    try:
        xyxy = np.asarray(boxes.detach().cpu().double() if _is_tensor(boxes) else boxes, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{expected}: {error}") from error
    if xyxy.shape[:1] != (0,) and xyxy.shape not in ((4,), (*xyxy.shape[:1], 4)):
        raise UserError(
            f"{expected}, but has the shape {xyxy.shape}. Remove score and class columns, and convert oriented boxes "
            "to axis-aligned ones."
        )
    return xyxy.reshape(-1, 4)


def _parse_pixels(image: Any) -> np.ndarray:
    """Return an array or a tensor as uint8 [H, W, C], where C is 1, 3 or 4. An array is not copied."""
    kind = type(image).__name__
    if not (isinstance(image, np.ndarray) or _is_tensor(image)):
        raise UserError(f"Cannot embed a {kind}. Pass paths, PIL images, or uint8 arrays or tensors.")
    if str(image.dtype).removeprefix("torch.") != "uint8":
        raise UserError(
            f"The value range of a {image.dtype} {kind} is ambiguous. Scale it to 0-255 and convert it to uint8."
        )
    shape = tuple(image.shape)
    pixels: Any = image.numpy(force=True) if _is_tensor(image) else image
    if len(shape) == 2:
        pixels = pixels[..., None]
    elif _is_tensor(image) and len(shape) == 3 and (shape[0] == 3 or (shape[0] in (1, 4) and shape[2] != 3)):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4):
        raise UserError(f"An array of shape {shape} is not an image. Pass [height, width, 3], with the channels last.")
    if not pixels.size:
        raise UserError(f"An array of shape {shape} has no pixels. Pass the whole frame with boxes, which are clipped.")
    return pixels


def _convert_pixels(pixels: np.ndarray, bgr: bool) -> RgbImage:
    height, width, channel_count = pixels.shape
    if channel_count == 1:
        pixels = pixels[..., 0]
    elif bgr:
        pixels = pixels[..., ::-1] if channel_count == 3 else pixels[..., [2, 1, 0, 3]]
    return pixels if channel_count == 3 and height * width <= MAX_PIXELS else convert_to_rgb(Image.fromarray(pixels))
