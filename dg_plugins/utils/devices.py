"""Selecting the device and the training precision."""

import os

import torch

from ..errors import UserError

_DEVICE_TYPES = ("cuda", "mps", "cpu")  # In order of preference.


def select_device(name: str = "auto") -> torch.device:
    """Resolve `auto`, `cpu`, `cuda`, `cuda:N` or `mps`. Under `torchrun`, `cuda` is the GPU at `LOCAL_RANK`.

    Raises:
        UserError: If the device does not exist or is not usable.
    """
    if name == "auto":
        name = next(device_type for device_type in _DEVICE_TYPES if _count_devices(device_type))
    if name == "cuda":
        name = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    device_type, _, index = name.partition(":")
    if not (index or "0").isdecimal() or int(index or 0) >= _count_devices(device_type):
        available = ", ".join(f"{other} ({count} found)" for other in _DEVICE_TYPES if (count := _count_devices(other)))
        raise UserError(f"Device '{name}' is not available. This machine has: {available}.")
    return torch.device(name)


def _count_devices(device_type: str) -> int:
    if device_type == "cuda":  # `device_count` includes GPUs that an incompatible driver cannot initialize.
        return torch.cuda.device_count() if torch.cuda.is_available() else 0
    return int(torch.backends.mps.is_available() if device_type == "mps" else device_type == "cpu")


def select_precision(name: str, device: torch.device, size: tuple[int, int]) -> torch.dtype:
    """Return the dtype for training on images of `size`. `auto` is bfloat16 if natively supported, else float32.

    Raises:
        UserError: If `name` is bfloat16 on a CPU, and the height or width is below 32.
    """
    # oneDNN's bfloat16 gradient of a strided convolution reads out of bounds if a feature map is one pixel wide.
    if device.type == "cpu" and min(size) < 32:
        if name == "bfloat16":
            raise UserError("On a CPU, bfloat16 needs images of 32x32 or more. Set dg.train.precision auto.")
        return torch.float32
    if name != "auto":
        return getattr(torch, name)
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32
