"""Training transforms, on uint8 arrays [H, W, 3]. The first five have torchreid's names and distributions."""

import math
import random
from collections.abc import Callable, Sequence

import cv2
import numpy as np
from PIL import Image

from ..config import Config
from ..errors import check_choice
from .images import resize_image

TRANSFORMS = (
    "random_flip",
    "random_crop",  # With probability 0.5: enlarge by an eighth, then crop.
    "random_patch",  # With probability 0.5: paste a region of another training image.
    "color_jitter",  # Brightness by up to 20%, contrast by up to 15%.
    "random_erase",  # With probability 0.5: fill a rectangle with a constant.
    "always_crop",  # random_crop with probability 1.
    "random_light",  # Random exposure, white balance, gamma, contrast and saturation.
    "random_blur",  # With probability 0.5: reduce the resolution by up to two thirds.
)
_LEVELS = np.arange(256, dtype=np.float32)[:, None]


class TrainTransform:
    """Applies the transforms `names`. All randomness comes from `rng`, so a batch is the same in every process."""

    def __init__(self, names: Sequence[str], cfg: Config, sample_image: Callable[[random.Random], Image.Image]) -> None:
        self.names = {name.lower() for name in names}
        for name in self.names:
            check_choice("transform", name, TRANSFORMS)
        self.size, self.sample_image = (cfg.data.height, cfg.data.width), sample_image
        # torchreid erases after normalising, to the value of the mean.
        self.erase_color = [
            min(255, max(0, round(255 * m * (1 + s)))) for m, s in zip(cfg.data.norm_mean, cfg.data.norm_std)
        ]

    def __call__(self, image: Image.Image, rng: random.Random, output: np.ndarray) -> None:
        names, (height, width) = self.names, self.size
        crop = "always_crop" in names or ("random_crop" in names and rng.random() < 0.5)
        pixels = _scale_image(image, (round(height * 1.125), round(width * 1.125)) if crop else self.size)
        pixels = pixels[_sample_region(pixels, height, width, rng)]
        if "random_flip" in names and rng.random() < 0.5:
            pixels = cv2.flip(pixels, 1)
        output[:] = pixels
        if "random_patch" in names and rng.random() < 0.5:
            patch_image, shape = self.sample_image(rng), _sample_shape(self.size, (0.01, 0.5), 0.1, rng)
            if rng.random() < 0.5:
                patch_image = patch_image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            pixels = _scale_image(
                patch_image.rotate(rng.randint(-10, 10)) if rng.random() < 0.5 else patch_image, self.size
            )
            output[_sample_region(output, *shape, rng)] = pixels[_sample_region(pixels, *shape, rng)]
        if "random_blur" in names and rng.random() < 0.5:
            factor = rng.uniform(1 / 3, 1)
            cv2.resize(
                cv2.resize(output, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA), (width, height), output
            )
        if "color_jitter" in names:
            _apply_tone_curves(output, _LEVELS * rng.uniform(0.8, 1.2), rng.uniform(0.85, 1.15))
        if "random_light" in names:
            gray = cv2.cvtColor(cv2.cvtColor(output, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
            cv2.addWeighted(output, saturation := rng.uniform(0.6, 1.3), gray, 1 - saturation, 0, output)
            gains = rng.uniform(0.7, 1.3) * np.array([rng.uniform(0.87, 1.13) for _ in range(3)])
            _apply_tone_curves(
                output, 255 * (_LEVELS / 255) ** math.exp(rng.uniform(-0.35, 0.35)) * gains, rng.uniform(0.7, 1.25)
            )
        if "random_erase" in names and rng.random() < 0.5:
            output[_sample_region(output, *_sample_shape(self.size, (0.02, 0.4), 0.3, rng), rng)] = self.erase_color


def _scale_image(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """Resize `image`. OpenCV's upsampling matches Pillow's and is faster, but it downsamples without antialiasing."""
    if image.height <= size[0] and image.width <= size[1]:
        return cv2.resize(np.asarray(image), size[::-1])
    return resize_image(image, size)


def _sample_region(pixels: np.ndarray, height: int, width: int, rng: random.Random) -> tuple[slice, slice]:
    top, left = rng.randint(0, pixels.shape[0] - height), rng.randint(0, pixels.shape[1] - width)
    return slice(top, top + height), slice(left, left + width)


def _sample_shape(
    size: tuple[int, int], area_fractions: tuple[float, float], ratio: float, rng: random.Random
) -> tuple[int, int]:
    for _ in range(100):
        area, aspect = rng.uniform(*area_fractions) * size[0] * size[1], rng.uniform(ratio, 1 / ratio)
        height, width = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if height < size[0] and width < size[1]:
            return height, width
    return 0, 0


def _apply_tone_curves(pixels: np.ndarray, curves: np.ndarray, contrast: float) -> None:
    """Map the levels through `curves` [256, 1 or 3], then scale them about the mean."""
    curves = curves.clip(0, 255)
    mean = curves[round(sum(cv2.mean(pixels)) / 3)].mean()
    table = ((curves - mean) * contrast + mean + 0.5).clip(0, 255).astype(np.uint8)
    cv2.LUT(pixels, table[:, None], pixels)
