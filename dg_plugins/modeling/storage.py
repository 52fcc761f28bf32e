"""Writing `model.pth`, and loading weights safely and strictly. docs/formats.md describes the file."""

import io
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..config import Config, Settings, apply_settings, flatten_config, get_default_config
from ..config.keys import get_legacy_settings
from ..errors import UserError, format_items
from ..utils.files import StrPath, check_format, write_atomically
from .build import build_model
from .initialization import RepeatedRowInitialization
from .legacy_format import load_tensor_file
from .model import MODEL_CONFIG_KEY, ReIDNet, read_model_config
from .projection import PROJECTION_LAYER, read_projection, set_projection
from .spec import ModelSpec, get_host_name

FORMAT_VERSION = 1
Checkpoint = dict[str, Any]


def build_checkpoint(
    state: Mapping[str, Tensor], cfg: Config, num_classes: int, num_domains: int, trained_on: list[int]
) -> Checkpoint:
    """Return the content of `model.pth`. `trained_on` holds the digests of the training images."""
    return {
        "format_version": FORMAT_VERSION,
        "model_name": get_host_name(cfg),
        "state_dict": {key: tensor.cpu() for key, tensor in state.items()},
        "config": flatten_config(cfg),
        "num_classes": num_classes,
        "num_domains": num_domains,
        "trained_on": torch.tensor(trained_on, dtype=torch.long),
    }


def write_checkpoint(path: Path, content: Checkpoint) -> None:
    """Save `content` to `path` atomically."""
    torch.save(content, buffer := io.BytesIO())
    write_atomically(path, buffer.getbuffer())


def read_checkpoint(file: StrPath, content: bytes | None = None) -> Checkpoint:
    """Read a file of this package, a torchreid checkpoint or a bare state dict. Only the first has `config`.

    Args:
        file: The file's path.
        content: The file's bytes, if already read. `file` then only appears in error messages.

    Raises:
        UserError: If `file` is missing, corrupt, of a later format, or holds arbitrary Python objects or no weights.
    """
    path = Path(file).expanduser()
    if content is None and not path.is_file():
        raise UserError(f"There is no weights file {path}. Give the path of a model.pth.")
    try:
        loaded = load_tensor_file(path, content)
    except Exception as error:  # Corrupt files raise many exception types.
        raise UserError(
            f"{path} is corrupt, is not a weights file, or holds Python objects that are not safe to load. "
            "Use a model.pth, or a torchreid checkpoint."
        ) from error
    stored = loaded if isinstance(loaded, dict) and "state_dict" in loaded else {"state_dict": loaded}
    if "format_version" in stored:
        check_format(path, stored["format_version"], FORMAT_VERSION)
    else:
        stored.pop("config", None)
    state = stored["state_dict"]
    if not (
        state
        and isinstance(state, dict)
        and all(isinstance(key, str) and isinstance(value, Tensor) for key, value in state.items())
    ):
        raise UserError(f"{path} holds no weights. Use a model.pth, or a torchreid checkpoint.")
    stored["state_dict"] = {key.removeprefix("module."): tensor for key, tensor in state.items()}
    return stored


def get_training_digests(stored: Checkpoint) -> list[int]:
    """Return the digests of the training images, or an empty list if the file does not record them."""
    return stored["trained_on"].tolist() if "trained_on" in stored else []


def get_stored_settings(stored: Checkpoint) -> Settings:
    """Return the migrated stored config, without the keys of plugins that are not loaded."""
    known_keys = flatten_config(get_default_config())
    settings = stored.get("config") or read_model_config(stored["state_dict"])
    return {key: value for key, value in (get_legacy_settings(settings) | settings).items() if key in known_keys}


def inherit_backbone_version(cfg: Config, stored: Checkpoint) -> Config:
    """Return `cfg` with the `dg.model.backbone_version` of the weights in `stored`, for fine-tuning them."""
    version = get_stored_settings(stored).get("dg.model.backbone_version")
    if version is None or ModelSpec.from_config(cfg) is None:
        return cfg
    return apply_settings(cfg.clone(), {"dg.model.backbone_version": version})


def get_model_settings(stored: Checkpoint) -> Settings:
    """Return the stored settings that determine the architecture and the preprocessing."""
    settings = get_stored_settings(stored)
    spec = ModelSpec.from_config(apply_settings(get_default_config(), settings))
    keys = {"model.name", "loss.name", "data.height", "data.width", "data.norm_mean", "data.norm_std"}
    keys.update(spec.settings if spec else ())
    return {key: value for key, value in settings.items() if key in keys}


def count_stored_classes(stored: Checkpoint) -> int:
    """Return the number of identities that the classifier in `stored` has, or 1 if there is no classifier."""
    state = stored["state_dict"]
    classifiers = (tensor for key, tensor in state.items() if key.startswith("classifier") and tensor.ndim == 2)
    return stored.get("num_classes") or len(next(classifiers, [0]))


def restore_model(stored: Checkpoint, cfg: Config, origin: StrPath) -> nn.Module:
    """Build the model of `cfg` in evaluation mode, with the weights of `stored`. `origin` is for error messages."""
    state = stored["state_dict"]
    with torch.random.fork_rng(devices=[]), RepeatedRowInitialization():
        model = build_model(cfg, count_stored_classes(stored), stored.get("num_domains") or 1, pretrained=False)
    if isinstance(model, ReIDNet) and (num_domains := model.count_stored_domains(state)) != model.num_domains:
        model.reconfigure(cfg, num_domains)
    load_weights(model, state, cfg, origin)
    return model.eval()


def load_weights(
    model: nn.Module, state: Mapping[str, Tensor], cfg: Config, origin: StrPath, reinitializable: Collection[str] = ()
) -> list[str]:
    """Load `state` into `model` strictly, except for the top-level layers named in `reinitializable`.

    Args:
        model: The model that `cfg` describes.
        state: The state dict to load.
        cfg: Provides the model name for error messages.
        origin: The path of the weights file, for error messages.
        reinitializable: Layers that keep their initial weights if any of their tensors does not match. If there
            are any, the load is for fine-tuning, and discards a projection, which fits only the stored weights.

    Returns:
        The sorted names of the layers that kept their initial weights.

    Raises:
        UserError: If another tensor is missing, unexpected or of a different shape, or is not finite and differs
            from the model's own.
    """
    if reinitializable:
        state = {key: tensor for key, tensor in state.items() if _get_layer_name(key) != PROJECTION_LAYER}
    set_projection(model, read_projection(state))
    model_state = model.state_dict()
    state = {key: model_state[key] for key in model_state if key.endswith("num_batches_tracked")} | dict(state)
    if MODEL_CONFIG_KEY in model_state:
        state[MODEL_CONFIG_KEY] = model_state[MODEL_CONFIG_KEY]  # `cfg` has already determined the architecture.
    mismatched_keys = [
        key
        for key in {**model_state, **state}
        if key not in model_state or key not in state or model_state[key].shape != state[key].shape
    ]
    if invalid_keys := [key for key in mismatched_keys if _get_layer_name(key) not in reinitializable]:
        raise UserError(
            f"The weights in {origin} do not fit {get_host_name(cfg)}. Set model.name to the model they belong to. "
            f"These tensors are missing, unexpected or of a different shape:{format_items(invalid_keys, 4)}"
        )
    # A buffer can be infinite by design, as an unset clipping bound is.
    if not all(_is_finite(tensor) or _is_equal(tensor, model_state.get(key)) for key, tensor in state.items()):
        raise UserError(f"The weights in {origin} hold NaN or infinity. Use an earlier checkpoint.")
    skipped_layers = set(map(_get_layer_name, mismatched_keys))
    model.load_state_dict(
        {key: (model_state if _get_layer_name(key) in skipped_layers else state)[key] for key in model_state}
    )
    return sorted(skipped_layers.intersection(map(_get_layer_name, model_state)))


def _is_finite(tensor: Tensor) -> bool:
    """A finite sum implies finite values, and is much faster to compute. The sum can also overflow."""
    return bool(tensor.sum().isfinite() or tensor.isfinite().all())


def _is_equal(tensor: Tensor, other: Tensor | None) -> bool:
    return other is not None and torch.equal(tensor.cpu(), other.cpu())


def _get_layer_name(key: str) -> str:
    return key.partition(".")[0]
