"""Running an adaptation from a model file and a site."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config import load_config
from ..errors import UserError
from ..inference.loading import EXPORT_LOADERS
from ..inference.pretrained import build_pretrained_file, is_backbone_name
from ..utils.files import StrPath, get_cached_directory
from .launch import train


def adapt(
    model: StrPath,
    sources: StrPath | Sequence[StrPath],
    output_directory: StrPath,
    *,
    rounds: int | None = None,
    config_file: StrPath = "DG/adapt",
    overrides: Sequence[Any] = (),
    resume: bool = False,
    plugins: Sequence[str] = (),
) -> dict[str, Any]:
    """Adapt a model to a site without reading identity labels, and write `model.pth` to `output_directory`.

    Args:
        model: A `model.pth`, a checkpoint, a pretrained backbone's name, or a torchreid checkpoint, which needs
            `model.name` in `overrides`.
        sources: Directories, CSV files or benchmark names. Cameras and tracklets are used where present.
        output_directory: The run's directory.
        rounds: The number of fine-tuning rounds. 0 only fits the projection. None keeps the config's.
        config_file: A config that builds on `DG/adapt`.
        overrides: Alternating keys and values, such as `["data.root", "reid-data"]`.
        resume: Continue from the last checkpoint in `output_directory`, if there is one.
        plugins: As for `train`.

    Returns:
        The content of results.json. `adaptation.selected_round` is None if the source model's weights were kept.

    Raises:
        UserError: If the model is an export, or as `train` does.
    """
    if os.fspath(model).lower().endswith(tuple(EXPORT_LOADERS)):
        raise UserError(f"{model} is an export, which cannot be trained. Adapt its model.pth, and export the result.")
    model = _cache_pretrained_model(os.fspath(model)) if is_backbone_name(model) else model
    entries = [sources] if isinstance(sources, str | os.PathLike) else sources
    settings: list[Any] = ["model.load_weights", os.fspath(model), "data.save_dir", os.fspath(output_directory)]
    settings += ["data.sources", [os.fspath(entry) for entry in entries]]
    settings += [] if rounds is None else ["train.max_epoch", rounds]
    return train(load_config(config_file, [*settings, *overrides]), resume, plugins=plugins)


def _cache_pretrained_model(name: str) -> Path:
    """Return a file with the pretrained backbone `name`, since a run's `model.load_weights` is a path."""

    def write_model(directory: Path) -> None:
        build_pretrained_file(name, None).write_copy(directory / "model.pth")

    return get_cached_directory("pretrained", name, write_model) / "model.pth"
