"""Capturing CUDA graphs, and the warm-up that shows whether a function can be captured."""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

_CAPTURE_LOCK = threading.Lock()  # PyTorch supports one capture at a time in a process.


def run_warmup[Result](function: Callable[[], Result]) -> tuple[Result, bool]:
    """Call `function` on the current device's capture stream. Return its result and whether it synchronized."""
    stream, debug_mode = _get_capture_stream(torch.cuda.current_device()), torch.cuda.get_sync_debug_mode()
    with _CAPTURE_LOCK, warnings.catch_warnings(record=True, action="always") as caught:
        stream.wait_stream(torch.cuda.current_stream())
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with torch.cuda.stream(stream):
                result = function()
        finally:
            torch.cuda.set_sync_debug_mode(debug_mode)
        stream.synchronize()
    return result, any("called a synchronizing" in str(warning.message) for warning in caught or ())


@contextlib.contextmanager
def capture_graph(pool: Any = None) -> Iterator[torch.cuda.CUDAGraph]:
    """Yield a graph that records the kernels launched in this context, with its tensors in the memory `pool`."""
    graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(torch.cuda.current_device())
    # The outer context restores the current stream if the capture fails. In the default error mode, threads that pin
    # memory would invalidate the capture.
    capture = torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local")
    with _CAPTURE_LOCK, torch.cuda.stream(stream), capture:
        yield graph


@functools.cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream per device, since the allocator and cuBLAS keep memory for every stream that was used."""
    return torch.cuda.Stream(device_index)
