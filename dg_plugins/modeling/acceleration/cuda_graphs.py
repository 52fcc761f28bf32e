"""Replaying a forward pass as CUDA graphs, since launching its kernels takes longer than running them."""

import functools
import logging
import threading
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ...utils.cuda_capture import capture_graph, run_warmup

_BATCH_SIZES = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128)  # A batch is padded to the next of these.
MAX_BATCH_SIZE = _BATCH_SIZES[-1]
_EAGER_CALL_COUNT = 2  # Per batch size. A short job does not repay a capture.

logger = logging.getLogger(__name__)


class _Capture(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    outputs: Tensor


class GraphedForward:
    """Runs `forward` on CUDA batches of up to `MAX_BATCH_SIZE` rows, and returns its output on the CPU.

    It is thread-safe. A `forward` that synchronizes with the host, or cannot be captured, keeps running eagerly.
    """

    def __init__(self, forward: Callable[[Tensor], Tensor]) -> None:
        self._forward, self._is_capturable = forward, True
        self._call_counts: Counter[int] = Counter()
        self.captures: dict[int, _Capture] = {}

    def __call__(self, batch: Tensor) -> Tensor:
        row_count = len(batch)
        batch_size = next(size for size in _BATCH_SIZES if size >= row_count)
        with _get_device_lock(batch.device), torch.cuda.device(batch.device):
            if batch_size not in self.captures:
                # Eager calls are padded too, so that they select the same kernels and give the same result.
                inputs = batch.new_zeros(batch_size, *batch.shape[1:])
                inputs[:row_count] = batch
                self._call_counts[batch_size] += 1
                if self._is_capturable and self._call_counts[batch_size] > _EAGER_CALL_COUNT:
                    self._is_capturable = self._capture_graph(inputs)
                if batch_size not in self.captures:
                    return self._forward(inputs)[:row_count].cpu()
            graph, inputs, outputs = self.captures[batch_size]
            inputs[:row_count] = batch
            graph.replay()
            return outputs[:row_count].cpu()

    def _capture_graph(self, inputs: Tensor) -> bool:
        """Add the graph for `inputs` to `captures` if possible, and return whether it was."""
        _, has_synchronized = run_warmup(lambda: self._forward(inputs))
        if has_synchronized:
            return False
        # The graphs share their memory, since each output is copied before the next replay.
        pool = next((capture.graph.pool() for capture in self.captures.values()), None)
        try:
            with capture_graph(pool) as graph:
                outputs = self._forward(inputs)
        except RuntimeError as error:
            logger.warning("The model cannot be captured as a CUDA graph, and runs eagerly: %s", error)
            return False
        self.captures[len(inputs)] = _Capture(graph, inputs, outputs)
        return True


@functools.cache
def _get_device_lock(device: torch.device) -> "threading.Lock":
    """Return a lock for the graphs of `device`, which share the capture stream's cuBLAS workspace."""
    return threading.Lock()
