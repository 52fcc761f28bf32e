"""Synthetic data for the demos: drawn figures, under cameras that differ in brightness, color and blur."""

import functools
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from ...config import Config
from ...registry import DATASET_REGISTRY
from ...utils.files import get_cached_directory
from ..records import Dataset, Split
from .base import read_named_images

_VERSION = "1"  # Increment it when the images change, to invalidate caches.
_SITES = ("demo_street", "demo_station", "demo_mall", "demo_unseen")
_IDENTITY_COUNT, _CAMERA_COUNT, _IMAGES_PER_CAMERA = 100, 3, 3
_SKIN_COLORS = (240, 200, 170), (200, 150, 110), (140, 95, 65), (90, 60, 45)


def _sample_color(rng: random.Random, low: int = 15, high: int = 240) -> tuple[int, ...]:
    return tuple(rng.randint(low, high) for _ in range(3))


def draw_person(identity_rng: random.Random, image_rng: random.Random, background: tuple[int, ...]) -> Image.Image:
    """Return a 64x128 RGB image. `identity_rng` determines the clothing, and `image_rng` the pose and clutter."""
    image = Image.new("RGB", (64, 128), background)
    canvas = ImageDraw.Draw(image)
    for _ in range(8):
        left_edge, top_edge = image_rng.randint(-10, 60), image_rng.randint(-10, 120)
        shade = tuple(channel + image_rng.randint(-70, 70) for channel in background)
        canvas.rectangle(
            (left_edge, top_edge, left_edge + image_rng.randint(5, 25), top_edge + image_rng.randint(5, 40)), shade
        )
    left, top, scale, stride = (
        image_rng.uniform(27, 37),
        image_rng.uniform(2, 10),
        image_rng.uniform(0.88, 1),
        image_rng.uniform(0, 5),
    )

    def transform_box(x0: float, y0: float, x1: float, y1: float) -> tuple[float, ...]:
        return left + x0 * scale, top + y0 * scale, left + x1 * scale, top + y1 * scale

    skin, hair = identity_rng.choice(_SKIN_COLORS), _sample_color(identity_rng, 10, 110)
    shirt, trim, trousers, shoes, bag = (_sample_color(identity_rng) for _ in range(5))
    half_width, sleeve, hem = (
        identity_rng.randint(11, 16),
        identity_rng.choice((36, 58)),
        identity_rng.choice((84, 112, 112)),
    )
    for x in (-10 - stride, 1 + stride):
        canvas.rectangle(transform_box(x, 60, x + 9, 112), skin)
        canvas.rectangle(transform_box(x, 60, x + 9, hem), trousers)
        canvas.rectangle(transform_box(x - 1, 110, x + 10, 117), shoes)
    for x in (-half_width - 6, half_width):
        canvas.rectangle(transform_box(x, 22, x + 6, 64), skin)
        canvas.rectangle(transform_box(x, 22, x + 6, sleeve), shirt)
    canvas.rectangle(transform_box(-half_width, 20, half_width, 62), shirt)
    stripes, zipper, badge = (
        [(-half_width, y, half_width, y + 5) for y in (26, 38, 50)],
        [(-3, 20, 3, 62)],
        [(-7, 30, 7, 44)],
    )
    for decoration in identity_rng.choice([[], stripes, zipper, badge, [(-half_width, 20, half_width, 36)]]):
        canvas.rectangle(transform_box(*decoration), trim)
    canvas.ellipse(transform_box(-8, 0, 8, 20), skin)
    canvas.pieslice(transform_box(-9, -1, 9, 18), 180, 360, hair)
    if identity_rng.random() < 0.4:
        canvas.rectangle(transform_box(half_width - 2, 48, half_width + 11, 72), bag)
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if image_rng.random() < 0.5 else image


def _generate_site(site: str, directory: Path) -> None:
    site_rng = random.Random(site)
    color_cast, brightness = np.array([site_rng.uniform(0.75, 1.2) for _ in range(3)]), site_rng.uniform(0.75, 1.1)
    for camera in range(1, _CAMERA_COUNT + 1):
        gain = color_cast * brightness * site_rng.uniform(0.7, 1.2) * [site_rng.uniform(0.85, 1.15) for _ in range(3)]
        background, offset, blur_radius = (
            _sample_color(site_rng, 50, 200),
            site_rng.uniform(0, 30),
            site_rng.uniform(0.3, 1.8),
        )
        for identity in range(1, _IDENTITY_COUNT + 1):
            for index in range(_IMAGES_PER_CAMERA):
                image_rng = random.Random(f"{site} {identity} {camera} {index}")
                image = draw_person(random.Random(f"{site} {identity}"), image_rng, background)
                pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(blur_radius)).reduce(2))
                noise = np.random.RandomState(image_rng.getrandbits(32)).normal(offset, 4, pixels.shape)
                output = (pixels * gain * image_rng.uniform(0.9, 1.1) + noise).clip(0, 255).astype(np.uint8)
                Image.fromarray(output).save(directory / f"{identity:04d}_c{camera}_{index}.jpg", quality=92)


def _load_site(site: str, cfg: Config) -> Dataset:
    directory = get_cached_directory(site, _VERSION, functools.partial(_generate_site, site))
    records = read_named_images(directory, r"(?P<identity>\d+)_c(?P<camera>\d+)")
    return Dataset(
        [Split(query=records[::_IMAGES_PER_CAMERA], gallery=records) if site == "demo_unseen" else Split(records)],
        "generated",
    )


for _name in _SITES:
    DATASET_REGISTRY.register(_name)(functools.partial(_load_site, _name))
