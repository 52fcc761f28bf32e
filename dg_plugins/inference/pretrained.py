"""Models that are loaded by name: a backbone with its published weights, and no re-identification training."""

import io
import os
from pathlib import Path

import torch

from ..config import Config, apply_settings, get_default_config
from ..config.checks import check_config
from ..errors import UserError
from ..modeling.backbones.factory import is_backbone
from ..modeling.build import build_model
from ..modeling.spec import ModelSpec
from ..modeling.storage import build_checkpoint, get_model_settings
from ..plugins import load_plugins
from ..utils.files import StrPath
from .model_file import ModelFile, is_path


def is_backbone_name(file: StrPath) -> bool:
    """Return whether `file` is the name of a backbone, and not a path.

    An existing file or directory takes precedence, so that a run directory's name never selects an untrained model.
    """
    name = os.fspath(file)
    if is_path(name):
        return False
    import timm  # Deferred, since it is slow to import.

    load_plugins()
    # timm parses the suffix of a file name such as `resnet18.pth` as a tag, and `is_model` ignores tags.
    if "." in name and timm.is_model(name):
        return name in timm.list_pretrained(name)
    return is_backbone(name)


def build_pretrained_file(name: str, size: tuple[int, int] | None) -> ModelFile:
    """Return an in-memory `model.pth` that averages the last feature maps of the pretrained backbone `name`.

    The bytes are reproducible, so an index or a calibration recognizes the model when it is loaded again. The path is
    `name` in the working directory, where no file exists.

    Raises:
        UserError: The weights cannot be downloaded, or do not cover every layer.
    """
    settings = {"model.name": ModelSpec("baseline", name).name, **dict(zip(("data.height", "data.width"), size or ()))}
    check_config(cfg := apply_settings(get_default_config(), settings))
    # A tensor that depends on the seed was initialized randomly, and not from the published weights.
    if (content := _serialize_model(cfg, seed=0)) != _serialize_model(cfg, seed=1):
        raise UserError(
            f"{name} has layers without pretrained weights. Train it, or load a pretrained backbone such as resnet18."
        )
    return ModelFile(Path(name).absolute(), content)


def _serialize_model(cfg: Config, seed: int) -> bytes:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        state = build_model(cfg, num_classes=1).state_dict()
    for key in state:
        if key.startswith("classifier."):
            state[key].zero_()
    checkpoint = build_checkpoint(state, cfg, num_classes=1, num_domains=1, trained_on=[])
    checkpoint["config"] = get_model_settings(checkpoint)  # The other keys depend on the loaded plugins.
    torch.save(checkpoint, buffer := io.BytesIO())
    return buffer.getvalue()
