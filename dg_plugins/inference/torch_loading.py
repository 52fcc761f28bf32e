"""Loading a PyTorch file or a pretrained backbone. The package's components must be registered."""

from pathlib import Path

from ..config import Config, apply_settings, get_default_config
from ..config.checks import check_config
from ..errors import UserError
from ..modeling.inference_model import InferenceModel
from ..modeling.spec import get_host_name
from ..modeling.storage import Checkpoint, get_model_settings, get_training_digests, read_checkpoint, restore_model
from ..plugins import load_plugins
from ..utils.devices import select_device
from ..utils.files import StrPath
from .embedder import Embedder
from .model_file import ModelFile, read_model_file
from .pretrained import build_pretrained_file, is_backbone_name


def resolve_model_file(file: StrPath, size: tuple[int, int] | None) -> ModelFile:
    """Return the content of `file`, or of the pretrained backbone of that name with the input `size`."""
    return build_pretrained_file(str(file), size) if is_backbone_name(file) else read_model_file(file)


def load_inference_model(
    path: StrPath, device: str, model_name: str | None, size: tuple[int, int] | None, content: bytes | None = None
) -> tuple[InferenceModel, Config, Checkpoint]:
    """Return the model in a PyTorch file or the pretrained backbone `path`, its config and the file's decoded content.

    If `content` is given, it is parsed instead of the file at `path`. The other arguments and errors are as in `load`.
    """
    load_plugins()
    checkpoint = read_checkpoint(path, resolve_model_file(path, size).content if content is None else content)
    settings = get_model_settings(checkpoint)
    if not (settings or model_name):
        raise UserError(f"{path} does not record its architecture. Set model_name (--model-name), such as osnet_x1_0.")
    cfg = apply_settings(get_default_config(), settings or {"model.name": model_name})
    if model_name not in (None, cfg.model.name, get_host_name(cfg)):
        raise UserError(f"{path} holds {get_host_name(cfg)}, not {model_name}. Omit model_name (--model-name).")
    check_config(apply_settings(cfg, dict(zip(("data.height", "data.width"), size or ()))))
    return InferenceModel(restore_model(checkpoint, cfg, path).to(select_device(device)), cfg), cfg, checkpoint


def build_embedder(model: InferenceModel, cfg: Config, checkpoint: Checkpoint, path: Path) -> Embedder:
    """Wrap the results of `load_inference_model` for the file at `path` in an `Embedder`."""
    batch_size = 32 if model.device.type == "cpu" else 128
    return Embedder(
        lambda pixels: model.embed(pixels).numpy(),
        path,
        get_host_name(cfg),
        model.size,
        model.width,
        get_training_digests(checkpoint),
        batch_size,
        collate=model.collate_images,
    )
