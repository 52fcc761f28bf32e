"""Building torchreid's own models."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import host
from ..config import Config
from ..errors import UserError
from .legacy_format import allow_legacy_checkpoints

# torchreid's factories return these with random weights even if `pretrained` is True.
_PREFIXES_WITHOUT_DOWNLOAD = ("mobilenetv2_", "mlfn", "hacnn", "mudeep")
_NAMES_WITHOUT_DOWNLOAD = ("shufflenet", "shufflenet_v2_x1_5", "shufflenet_v2_x2_0")
_REQUIRED_SIZES = {"hacnn": (160, 64), "mudeep": (256, 128)}
_WEIGHTS_REMEDY = "Give a file as model.load_weights, or set model.pretrained False."


def check_host_weights(name: str) -> None:
    """Raise `UserError` if torchreid has no download for the pretrained weights of the model `name`."""
    if name.startswith(_PREFIXES_WITHOUT_DOWNLOAD) or name in _NAMES_WITHOUT_DOWNLOAD:
        raise UserError(
            f"torchreid cannot download weights for {name}, and would start from random ones. {_WEIGHTS_REMEDY}"
        )


def create_host_model(name: str, num_classes: int, loss: str = "softmax", pretrained: bool = False) -> nn.Module:
    """Call torchreid's factory for `name`.

    Raises:
        UserError: If `pretrained` is True and the weights cannot be downloaded or read.
    """
    arguments = {"num_classes": num_classes, "loss": loss, "pretrained": pretrained, "use_gpu": False}
    if not pretrained:
        return host.MODELS[name](**arguments)
    check_host_weights(name)
    try:
        with allow_legacy_checkpoints():
            return host.MODELS[name](**arguments)
    except Exception as error:  # Each model has its own downloader, with its own exception types.
        raise UserError(
            f"torchreid could not download the weights of {name}: {error}\nRun the command again. {_WEIGHTS_REMEDY}"
        ) from error


def build_host_model(cfg: Config, num_classes: int) -> nn.Module:
    """Build torchreid's model `cfg.model.name`, adapted to any device and to channels-last input.

    Raises:
        UserError: If the model rejects the configured image size, or its pretrained weights are unavailable.
    """
    name, size = cfg.model.name, (cfg.data.height, cfg.data.width)
    if (required_size := _REQUIRED_SIZES.get(name, size)) != size:
        raise UserError(
            f"{name} has a fixed input size. Set data.height {required_size[0]} data.width {required_size[1]}."
        )
    model = create_host_model(name, num_classes, cfg.loss.name, cfg.model.pretrained)
    if hasattr(model, "use_gpu"):
        model.register_forward_pre_hook(_update_gpu_flag)
    if _find_forward_error(model, size):
        # `Tensor.view` cannot flatten channels-last feature maps, as PCB and MuDeep require.
        for child in model.children():
            if not isinstance(child, nn.Conv2d | nn.BatchNorm2d | nn.ReLU):
                child.register_forward_hook(_make_output_contiguous)
        if error := _find_forward_error(model, size):
            raise UserError(f"{name} cannot take {size[0]}x{size[1]} images: {error}\nSet data.height and data.width.")
    return model


def find_class_dependent_layers(name: str) -> set[str]:
    """Return the top-level layers of torchreid's model `name` with a tensor whose shape depends on `num_classes`."""
    with torch.random.fork_rng(devices=[]):
        first_shapes, second_shapes = (
            {(key, tensor.shape) for key, tensor in create_host_model(name, num_classes).state_dict().items()}
            for num_classes in (2, 3)
        )
    return {key.partition(".")[0] for key, _ in first_shapes ^ second_shapes}


@torch.no_grad()
def _find_forward_error(model: nn.Module, size: tuple[int, int]) -> Exception | None:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.random.fork_rng(devices=[]):
            model.eval()(torch.zeros(1, 3, *size).to(memory_format=torch.channels_last))
    except (AssertionError, RuntimeError, ValueError) as error:
        return error
    finally:
        for module, is_training in modes.items():
            module.training = is_training
    return None


def _update_gpu_flag(model: Any, inputs: tuple[Tensor, ...]) -> None:
    """HACNN allocates tensors on the device that its `use_gpu` attribute selects."""
    model.use_gpu = inputs[0].is_cuda


def _make_output_contiguous(_module: nn.Module, _inputs: Any, output: Any) -> Any:
    return output.contiguous() if isinstance(output, Tensor) else output
