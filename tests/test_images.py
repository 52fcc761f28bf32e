import random

import cv2
import numpy as np
import pytest
from PIL import Image

from dg_plugins import UserError, load_config
from dg_plugins.data.images import read_image, resize_image
from dg_plugins.data.readers.scan import find_images
from dg_plugins.data.transforms import TRANSFORMS, TrainTransform

PIXELS = np.random.default_rng(0).integers(256, size=(12, 8, 3), dtype=np.uint8)
GRAY = PIXELS[..., 0]


def make_rotated_image():
    image = Image.fromarray(np.rot90(PIXELS))
    (exif := Image.Exif())[0x0112] = 6
    return image, {"exif": exif}


def make_palette_image():
    image = Image.fromarray(np.arange(96, dtype=np.uint8).reshape(12, 8))
    image.putpalette(PIXELS.tobytes())
    return image, {}


def make_transparent_image():
    return Image.fromarray(np.dstack([PIXELS, np.where(GRAY > 128, 255, 0).astype(np.uint8)])), {}


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ((Image.fromarray(GRAY), {}), np.dstack([GRAY] * 3)),
        ((Image.fromarray(GRAY.astype(np.uint16) * 257), {}), np.dstack([GRAY] * 3)),
        ((Image.fromarray(GRAY.astype(np.uint16) << 4), {}), np.dstack([GRAY] * 3)),
        ((Image.fromarray(GRAY.astype(np.uint16) // 32 * 257), {}), np.dstack([GRAY // 32] * 3)),
        (make_palette_image(), PIXELS),
        (make_transparent_image(), np.where(GRAY[..., None] > 128, PIXELS, 255)),
        (make_rotated_image(), PIXELS),
    ],
)
def test_images_are_converted_to_upright_rgb(saved, expected, suffix):
    saved[0].save(f"image.{suffix}", **saved[1])
    np.testing.assert_array_equal(read_image(f"image.{suffix}"), expected)


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "webp"])
@pytest.mark.parametrize("fraction", [0, 0.1, 0.7])
def test_an_empty_or_truncated_image_is_named(tmp_path, suffix, fraction):
    Image.fromarray(np.tile(PIXELS, (9, 9, 1))).rotate(10).save(file := tmp_path / f"cut.{suffix}")
    file.write_bytes(file.read_bytes()[: int(fraction * file.stat().st_size)])
    with pytest.raises(UserError, match=file.name):
        read_image(file)


@pytest.mark.parametrize("side", [7100, 14000])
def test_a_huge_image_is_refused(side):
    Image.new("1", (side, side)).save("huge.png")
    with pytest.raises(UserError, match="50,000,000 pixels"):
        read_image("huge.png")


def test_scanning_skips_system_files_and_survives_a_loop(tmp_path):
    (directory := tmp_path / "a [1]").mkdir()
    for name in ("x.JPG", "y.jpg.jpg", "ü z.png", ".DS_Store", "._x.jpg", "Thumbs.db"):
        (directory / name).touch()
    (directory / "loop").symlink_to(tmp_path)
    assert find_images([tmp_path, directory / "x.JPG"]) == [
        str(directory / name) for name in ("x.JPG", "y.jpg.jpg", "ü z.png")
    ]


def apply_transforms(names, seed):
    output, image = np.empty((32, 16, 3), np.uint8), Image.fromarray(PIXELS)
    TrainTransform(names, load_config(None, ["data.height", 32, "data.width", 16]), lambda _: image.rotate(180))(
        image, random.Random(seed), output
    )
    return output


def test_empty_transform_list_matches_the_test_resize():
    np.testing.assert_allclose(apply_transforms([], 0), resize_image(Image.fromarray(PIXELS), (32, 16)), atol=2)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_each_transform_changes_images_and_follows_its_seed(name):
    assert sum((apply_transforms([name], seed) != apply_transforms([], seed)).any() for seed in range(20)) >= 5
    assert all((apply_transforms([name], seed) == apply_transforms([name], seed)).all() for seed in range(5))


def test_int32_tiff_keeps_8_bit_values_and_rejects_an_unknown_range():
    Image.fromarray(GRAY.astype(np.int32)).save("image.tiff")
    np.testing.assert_array_equal(read_image("image.tiff"), np.dstack([GRAY] * 3))
    Image.fromarray(GRAY.astype(np.int32) << 12).save("image.tiff")
    with pytest.raises(UserError, match="Scale them to 0-255"):
        read_image("image.tiff")


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("shift", [2, 4, 8])
def test_color_image_with_16_bit_samples(suffix, shift):
    cv2.imwrite(f"image.{suffix}", PIXELS[..., ::-1].astype(np.uint16) << shift)
    np.testing.assert_array_equal(read_image(f"image.{suffix}"), PIXELS)


@pytest.mark.parametrize("name", ["a.heif", "a.HEIC", "a.jxl", "a.dng"])
def test_unsupported_image_is_reported_instead_of_skipped(tmp_path, name):
    (tmp_path / name).write_bytes(b"content")
    with pytest.raises(UserError, match=f"{name}: its format is not supported"):
        read_image(*find_images([tmp_path]))
