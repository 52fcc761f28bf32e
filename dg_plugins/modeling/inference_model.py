"""The inference form of a model, which evaluation, `dg_plugins.load` and the exports all run."""

import copy
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..config import Config
from ..data.images import RgbImage, stack_images
from ..data.normalization import Normalize
from ..data.padded_images import PaddedImages, pad_images, resize_padded_images
from ..utils.devices import select_precision
from .acceleration.cuda_graphs import MAX_BATCH_SIZE
from .acceleration.forward import AcceleratedForward, generate_probe, get_float_tolerance
from .backbones.transformer import PatchStem

_CPU_BATCH_VALUES = 2**21  # The limit on the largest feature maps of a batch. Larger ones exceed the CPU cache.


class InferenceModel(nn.Module):
    """A frozen copy of a model, with BatchNorm folded, from uint8 RGB images [B, H, W, 3] to embeddings [B, D].

    Args:
        model: Returns embeddings in evaluation mode.
        cfg: Provides the image size and the normalization.
        unit_length: Whether to L2-normalize the embeddings.
        precision: That of `embed`, as in `dg_plugins.load`.
    """

    def __init__(self, model: nn.Module, cfg: Config, unit_length: bool = True, precision: str = "float32") -> None:
        super().__init__()
        self.size = cfg.data.height, cfg.data.width
        self.device = next(model.parameters()).device
        self.unit_length, self.precision = unit_length, precision
        self.normalize = Normalize(cfg.data.norm_mean, cfg.data.norm_std, cfg.data.width).to(self.device)
        self.model = copy.deepcopy(model).eval()
        with torch.no_grad():
            for layer in self.model.modules():
                if isinstance(layer, PatchStem):
                    layer.set_image_size(*self.size)
            probe = torch.rand(1, 3, *self.size, generator=torch.Generator().manual_seed(0)).to(self.device)
            embeddings, max_value_count = _fold_batch_norms(self.model, probe)
        self.width = embeddings.shape[1]
        self._batch_size = max(1, _CPU_BATCH_VALUES // max_value_count) if probe.is_cpu else MAX_BATCH_SIZE
        self.model.to(memory_format=torch.channels_last)
        self.requires_grad_(False).eval()

    def forward(self, images: Tensor) -> Tensor:
        embeddings = self.model(self.normalize(images)).float()  # A 16-bit norm would not give unit length.
        return F.normalize(embeddings) if self.unit_length else embeddings

    def collate_images(self, images: Iterable[RgbImage]) -> np.ndarray | PaddedImages:
        """Return RGB images of any size as the argument of `embed`. It uses only the host, and is thread-safe."""
        if self._select_half_dtype() == torch.float16:
            return pad_images(images, self.size, pin_memory=True)
        return stack_images(images, self.size)

    @torch.inference_mode()
    def embed(self, images: Tensor | np.ndarray | PaddedImages) -> Tensor:
        """Return `forward` of images [N, H, W, 3] on the CPU, computed by `accelerated_forward`."""
        with torch.autocast(self.device.type, enabled=False):  # The caller's autocast must not change the result.
            if isinstance(images, PaddedImages):
                images = resize_padded_images(images, self.size, self.device)
            batches = torch.as_tensor(images).split(self._batch_size)
            return torch.cat([self.accelerated_forward(batch.to(self.device, non_blocking=True)) for batch in batches])

    @functools.cached_property
    @torch.inference_mode()
    def accelerated_forward(self) -> AcceleratedForward:
        """The form of this model that `embed` runs, built on first use."""
        half_dtype = self._select_half_dtype()
        probe = generate_probe(self.size, 4 if half_dtype else 1).to(self.device)
        # A shallow copy shares the layers. Unlike `self`, it creates no reference cycle that would retain GPU memory.
        return AcceleratedForward(copy.copy(self), probe, half_dtype)

    def _select_half_dtype(self) -> torch.dtype | None:
        if (self.precision, self.device.type) == ("float16", "cuda"):
            return torch.float16
        is_requested = (self.precision, self.device.type) == ("bfloat16", "cpu")
        is_native = is_requested and select_precision("auto", self.device, self.size) == torch.bfloat16
        return torch.bfloat16 if is_native else None

    def __getstate__(self) -> dict[str, Any]:
        """Omit `accelerated_forward` from copies, since reordered weights and CUDA graphs cannot be copied."""
        return {name: value for name, value in super().__getstate__().items() if name != "accelerated_forward"}


def _fold_batch_norms(model: nn.Module, probe: Tensor) -> tuple[Tensor, int]:
    """Fold each BatchNorm into the preceding convolution, unless that changes the output.

    Returns:
        The output for `probe`, and the number of values in the largest feature maps.
    """
    names = {layer: name for name, layer in model.named_modules()}
    pairs: list[tuple[Any, Any]] = []
    last_convolution: list[Any] = [None, None]
    value_counts = [probe.numel()]

    def record_pair(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        value_counts.append(output.numel())
        if type(layer) is nn.Conv2d:
            last_convolution[:] = layer, output
        elif (
            inputs[0] is last_convolution[1] and layer.track_running_stats and (last_convolution[0], layer) not in pairs
        ):
            pairs.append((last_convolution[0], layer))

    hooked_layers = [layer for layer in names if type(layer) is nn.Conv2d or isinstance(layer, nn.BatchNorm2d)]
    hooks = [layer.register_forward_hook(record_pair) for layer in hooked_layers]
    expected = model(probe)
    for hook in hooks:
        hook.remove()
    for convolution, norm in pairs:
        model.set_submodule(names[convolution], fuse_conv_bn_eval(convolution, norm))
        model.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))  # timm's include the activation.
    # A layer that is shared, or whose output is also used elsewhere, cannot be folded.
    if (model(probe) - expected).norm() > get_float_tolerance(probe.device) * expected.norm():
        for layer in (layer for pair in pairs for layer in pair):
            model.set_submodule(names[layer], layer)
    return expected, max(value_counts)
