"""Ranked lists as a PNG: one row per query, followed by its matches."""

import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageOps
from PIL.PngImagePlugin import PngInfo

from ...data.images import read_image
from ...errors import UserError
from ...utils.files import StrPath, write_atomically
from ...utils.outputs import check_output_paths, check_suffix

# Values of a PNG's `Software` text chunk, which identifies the command that wrote it.
REPORT_SOFTWARE, _SEARCH_SOFTWARE = "dg_plugins report", "dg_plugins search"
_TILE_HEIGHT, _BORDER_WIDTH, _GAP, _CAPTION_HEIGHT = 128, 3, 6, 16
_ROW_HEIGHT = _TILE_HEIGHT + 2 * _BORDER_WIDTH + _CAPTION_HEIGHT + _GAP
_BORDER_COLORS = {True: "#009e73", False: "#d55e00", None: "#888888"}
_MAX_SEARCH_TILES = 100  # Per row and per column.


class Tile(NamedTuple):
    """An image in a ranked list. `is_match` selects the border color, and is None for a query or if unknown."""

    path: str
    caption: str
    is_match: bool | None = None


def draw_ranked_lists(rows: Sequence[Sequence[Tile]], software: str) -> bytes:
    """Return a PNG of `rows`, with `software` in its metadata. An unreadable image leaves an empty tile."""
    first_image = _read_tile_image(rows[0][0].path)
    tile_width = min(max(round(_TILE_HEIGHT * first_image.width / first_image.height), 56), 170)
    column_width = tile_width + 2 * _BORDER_WIDTH + _GAP
    canvas = Image.new("RGB", (column_width * max(map(len, rows)) + 2 * _GAP, _ROW_HEIGHT * len(rows)), "white")
    drawing = ImageDraw.Draw(canvas)
    for row, tiles in enumerate(rows):
        for column, tile in enumerate(tiles):
            left, top = column * column_width + 2 * _GAP * (column > 0), row * _ROW_HEIGHT
            image = _fit_image(_read_tile_image(tile.path), tile_width)
            canvas.paste(ImageOps.expand(image, _BORDER_WIDTH, _BORDER_COLORS[tile.is_match]), (left, top))
            drawing.text((left + _BORDER_WIDTH, top + _TILE_HEIGHT + 2 * _BORDER_WIDTH + 2), tile.caption, "black")
    (metadata := PngInfo()).add_text("Software", software)
    canvas.save(buffer := io.BytesIO(), "PNG", compress_level=3, pnginfo=metadata)
    return buffer.getvalue()


def read_png_software(path: Path) -> str | None:
    """Return the `Software` text chunk of a PNG file, or None if it has none."""
    with Image.open(path, formats=["PNG"]) as image:
        return image.info.get("Software")


def check_search_figure(path: Path, query_count: int, match_count: int, input_paths: Iterable[StrPath]) -> None:
    """Raise a `UserError` if `write_search_figure` must not write `path`, or the figure would be too large."""
    check_suffix(path, ".png")
    if max(query_count, match_count) > _MAX_SEARCH_TILES:
        raise UserError(
            f"--draw shows at most {_MAX_SEARCH_TILES} queries and {_MAX_SEARCH_TILES} matches per query. "
            "Pass fewer queries, or a lower --top-k."
        )
    check_output_paths({path: _is_search_figure}, input_paths, "--draw")


def write_search_figure(path: Path, results: Sequence[Mapping[str, Any]]) -> None:
    """Draw the `results` of `search_images`, and write the PNG to `path`."""
    is_match = {"match": True, "no match": False}
    rows = [
        [Tile(result["query"], "query")]
        + [
            Tile(match["path"], f"{match['similarity']:.3f}", is_match.get(match["verdict"]))
            for match in result["matches"]
        ]
        for result in results
    ]
    write_atomically(path, draw_ranked_lists(rows, _SEARCH_SOFTWARE))


def _is_search_figure(path: Path) -> bool:
    if software := read_png_software(path):
        return software == _SEARCH_SOFTWARE
    # Release 0.1.0 wrote no metadata. Its figures are identified by the left border of each row's query tile.
    expected_rows = np.full((_ROW_HEIGHT, 3), 255)
    expected_rows[: _TILE_HEIGHT + 2 * _BORDER_WIDTH] = ImageColor.getrgb(_BORDER_COLORS[None])
    with Image.open(path) as image:
        return bool((np.asarray(image)[:, 0].reshape(-1, _ROW_HEIGHT, 3) == expected_rows).all())


def _read_tile_image(path: str) -> Image.Image:
    try:
        return read_image(path)
    except UserError:
        return Image.new("RGB", (1, 2), "white")


def _fit_image(image: Image.Image, tile_width: int) -> Image.Image:
    """Scale `image` to fit a tile, and center it. Unlike in `ImageOps.pad`, no side is rounded to 0 pixels."""
    scale = min(tile_width / image.width, _TILE_HEIGHT / image.height)
    image = image.resize((max(1, round(scale * image.width)), max(1, round(scale * image.height))))
    tile = Image.new("RGB", (tile_width, _TILE_HEIGHT), "white")
    tile.paste(image, ((tile_width - image.width) // 2, (_TILE_HEIGHT - image.height) // 2))
    return tile
