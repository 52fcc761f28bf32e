"""Saving and restoring the process-wide state that training modifies."""

import contextlib
import random
from collections.abc import Iterator

import cv2
import numpy as np
import torch


@contextlib.contextmanager
def preserve_process_state() -> Iterator[None]:
    """On exit, restore the Python, NumPy and torch random generators, the cuDNN flags and OpenCV's thread count."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    devices = range(torch.accelerator.device_count() if accelerator else 0)  # `torch.manual_seed` seeds all of them.
    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state(legacy=False))
        stack.enter_context(torch.random.fork_rng(devices, device_type=accelerator.type if accelerator else "cuda"))
        for flag in ("benchmark", "deterministic"):
            stack.callback(setattr, torch.backends.cudnn, flag, getattr(torch.backends.cudnn, flag))
        stack.callback(cv2.setNumThreads, cv2.getNumThreads())
        yield
