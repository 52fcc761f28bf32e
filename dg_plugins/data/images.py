"""Decoding images to upright 8-bit RGB."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from io import BytesIO
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageOps

from ..errors import UserError
from ..utils.files import StrPath
from ..utils.runtime import count_cores

type RgbImage = Image.Image | np.ndarray  # An array is uint8 [H, W, 3].

MAX_PIXELS = 50_000_000
UNSUPPORTED_SUFFIXES = (
    *(".heic", ".heif", ".hif", ".jxl", ".jp2", ".j2k", ".tga", ".exr", ".dib"),
    *(".dng", ".cr2", ".cr3", ".nef", ".arw"),
)
_MAX_BYTES = 8 * MAX_PIXELS
_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "PPM", "AVIF")
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_SIZE_ERROR = f"it exceeds the limit of {MAX_PIXELS:,} pixels. Crop it to the person or vehicle"


def read_bytes(path: StrPath) -> bytes:
    """Return an image file's content, or raise a `UserError` if it is missing, unreadable or too large."""
    if not os.path.isfile(path):
        raise UserError(f"Cannot read the image {path}: there is no such file. Check the path.")
    try:
        with open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > _MAX_BYTES:
                raise UserError(f"Cannot read the image {path}: {_SIZE_ERROR}.")
            return file.read()
    except OSError as error:
        raise UserError(f"Cannot read the image {path}: {error.strerror}.") from error


def read_image(path: StrPath, content: bytes | None = None) -> Image.Image:
    """Decode the image at `path`, or its `content` if that is already read, as `convert_to_rgb` describes.

    Raises:
        UserError: If the file is missing, corrupt, too large or of an unsupported format.
    """
    if str(path).lower().endswith(UNSUPPORTED_SUFFIXES):
        raise UserError(f"Cannot read the image {path}: its format is not supported. Convert it to JPEG or PNG.")
    content = read_bytes(path) if content is None else content
    Image.init()
    try:
        image: Any = Image.open(BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])
        is_16_bit_color = image.mode == "RGB" and any(";16" in str(tile.args) for tile in image.tile)
        image = convert_to_rgb(image)
        if is_16_bit_color:  # Pillow keeps only the high byte, which is nearly 0 in 10-bit and 12-bit data.
            pixels = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH)
            return image if pixels is None else Image.fromarray(_reduce_bit_depth(pixels))
        return image
    except Image.DecompressionBombError as error:
        raise UserError(f"Cannot read the image {path}: {_SIZE_ERROR}.") from error
    except UserError as error:
        raise UserError(f"Cannot read the image {path}: {error}") from error
    except Exception as error:  # Pillow's decoders raise many types on corrupt files.
        cause = f"it is corrupt, or not one of {', '.join(_FORMATS)}" if content else "the file is empty"
        raise UserError(f"Cannot read the image {path}: {cause}. Replace or remove it.") from error


def convert_to_rgb(image: Image.Image) -> Image.Image:
    """Return `image` as 8-bit RGB, rotated by its EXIF tag and composited on white. `image` is not modified."""
    if image.width * image.height > MAX_PIXELS:
        raise UserError(f"{_SIZE_ERROR}.")
    if image.mode == "F" or not image.width * image.height:
        raise UserError("its pixels are missing, or are floats of unclear range. Give 8-bit or 16-bit pixels.")
    image.load()
    if image.getexif().get(0x0112, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        image = Image.fromarray(_reduce_bit_depth(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _reduce_bit_depth(pixels: np.ndarray) -> np.ndarray:
    """Return integer `pixels` as uint8. Files do not record the sensor's bit depth, so the largest value decides."""
    if pixels.min() < 0 or pixels.max() >= 2**16:
        raise UserError(f"its values range from {pixels.min()} to {pixels.max()}. Scale them to 0-255.")
    is_full_range = not (pixels.astype(np.int32) % 257).any()  # 8-bit data scaled to 16 bits, however dark.
    bit_depth = 16 if is_full_range else next(depth for depth in _BIT_DEPTHS if int(pixels.max()) < 2**depth)
    return (pixels >> (bit_depth - 8)).astype(np.uint8)


def resize_image(image: RgbImage, size: tuple[int, int]) -> np.ndarray:
    """Return uint8 [height, width, 3] for `size`, resized exactly as by torchreid's test transform."""
    if isinstance(image, np.ndarray):
        copy_pixels(image, pixels := np.empty(image.shape, np.uint8))
        image = Image.fromarray(pixels)
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def copy_pixels(source: np.ndarray, destination: np.ndarray) -> None:
    """Copy uint8 [H, W, 3] into `destination`, whose rows are contiguous."""
    if source.strides[1:] == (3, -1):  # The view `bgr[..., ::-1]`, which NumPy would copy byte by byte.
        cv2.cvtColor(source[..., ::-1], cv2.COLOR_BGR2RGB, destination)
    else:
        destination[...] = source


def map_chunks[Item, Result](
    function: Callable[[Sequence[Item]], Result], items: Sequence[Item], size: int
) -> Iterator[Result]:
    """Yield `function` of each chunk of `size` items, in order. Threads prefetch a few chunks."""
    if 0 < len(items) <= size:
        yield function(items)
        return
    thread_count = min(count_cores(), 4)  # More threads only contend for the GIL.
    with ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for start in range(0, len(items), size):
            pending.append(pool.submit(function, items[start : start + size]))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        yield from (job.result() for job in pending)


def stack_images(images: Iterable[RgbImage], size: tuple[int, int]) -> np.ndarray:
    """Return `images` resized to `size`, as uint8 [N, height, width, 3]."""
    return np.stack([resize_image(image, size) for image in images])
