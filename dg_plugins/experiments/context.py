"""The process and directory set-up that training and evaluation runs share."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import torch

from ..config import Config
from ..config.checks import check_config
from ..errors import UserError
from ..modeling.build import check_model
from ..utils import distributed
from ..utils.devices import select_device
from ..utils.process_state import preserve_process_state
from ..utils.runtime import configure_allocator, restore_allocator
from ..utils.terminal import sanitize_output
from .run_directory import RunDirectory, capture_log


@contextlib.contextmanager
def set_up_process(cfg: Config) -> Iterator[torch.device]:
    """Validate `cfg`, join the process group and yield the device. The caller's global state is restored on exit."""
    with preserve_process_state(), sanitize_output(), contextlib.ExitStack() as stack:
        check_config(cfg)
        check_model(cfg)
        device = select_device(cfg.dg.device if cfg.use_gpu else "cpu")
        torch.backends.cudnn.benchmark = True
        configure_allocator()
        stack.callback(restore_allocator)
        with distributed.init_process_group(device):
            yield device


@contextlib.contextmanager
def open_run_directory(
    directory: RunDirectory, snapshot: object, log_path: Path, cfg: Config, header: str
) -> Iterator[None]:
    """Create and lock `directory`, start the log with `header`, and write config.yaml. This is a run's first write.

    Args:
        directory: The output directory.
        snapshot: The value of `directory.get_snapshot()` before the run's checks.
        log_path: The file to which standard output is appended.
        cfg: The run's config.
        header: The text to print first.

    Raises:
        UserError: If another run holds the lock, or wrote to the directory after `snapshot` was taken.
    """
    distributed.wait_for_all_ranks()  # Every rank must have read the directory before the main process modifies it.
    with directory.acquire_lock():
        if distributed.is_main_process() and directory.get_snapshot() != snapshot:
            raise UserError(f"Another run just wrote to {directory.path}. Repeat the command.")
        with capture_log(log_path):
            print(header)
            directory.write_config(cfg)
            yield
