"""A run's output directory: its files, its lock and its log."""

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from ..config import Config, dump_config
from ..errors import UserError
from ..modeling.storage import Checkpoint, write_checkpoint
from ..utils import distributed
from ..utils.files import StrPath, write_atomically
from ..utils.outputs import Recognizer, check_output_paths
from ..utils.terminal import SanitizedStream, escape_control_characters

# The start of train.log and eval.log: the model name, then the engine or the weights file, then the device.
_LOG_HEADER = re.compile(rb"\S+ (with the .+ engine |from .+, )?on (cpu|cuda|mps)")


class RunDirectory:
    """The paths of a run's files below `path`. docs/formats.md describes them."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self.config, self.model = self.path / "config.yaml", self.path / "model.pth"
        self.results, self.samples = self.path / "results.json", self.path / "samples.npz"
        self.train_log, self.eval_log = self.path / "train.log", self.path / "eval.log"
        self.test_log = self.path / "test.log"

    def list_checkpoints(self) -> list[Path]:
        """Return the checkpoint paths in ascending order of epoch."""
        matches = (re.fullmatch(r"checkpoint-(\d+)\.pth", path.name) for path in self.path.glob("checkpoint-*"))
        return [self.path / match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]

    def has_training(self) -> bool:
        """Return whether the directory contains weights, or the results of a training run."""
        return (
            bool(self.list_checkpoints()) or self.model.exists() or (self.results.exists() and self.train_log.exists())
        )

    def is_initialized(self) -> bool:
        """Return whether a training or evaluation run has written to the directory."""
        has_log = _is_run_log(self.train_log) or _is_run_log(self.eval_log)
        return has_log or is_results_file(self.results) or bool(self.list_checkpoints())

    def get_output_recognizers(self) -> dict[Path, Recognizer]:
        """Return, for each output path, a function that tests whether a run wrote the existing file."""
        is_initialized = self.is_initialized()
        return {
            self.config: lambda path: is_initialized and _is_config_dump(path),
            self.results: is_results_file,
            self.train_log: _is_run_log,
            self.eval_log: _is_run_log,
            **dict.fromkeys((self.model, self.samples, self.test_log), lambda _: is_initialized),
        }

    def can_replace_files(self, *paths: Path) -> bool:
        """Return whether `check_output_paths` permits writing `paths`, which default to all outputs."""
        recognizers = self.get_output_recognizers()
        try:
            check_output_paths({path: recognizers[path] for path in paths or recognizers})
        except UserError:
            return False
        return True

    def get_next_evaluation_directory(self) -> "RunDirectory":
        """Return the first of the subdirectories `eval-1`, `eval-2`, ... that does not exist."""
        paths = (self.path / f"eval-{index}" for index in itertools.count(1))
        return RunDirectory(next(path for path in paths if not os.path.lexists(path)))

    def get_snapshot(self) -> list[tuple[Path, int]]:
        """Return the paths and modification times of the weights and results, to detect a concurrent run."""
        paths = (self.model, self.results, *self.list_checkpoints())
        return [(path, path.stat().st_mtime_ns) for path in paths if path.exists()]

    def write_checkpoint(self, content: Checkpoint, keep: int) -> None:
        """Write the checkpoint for `content["epoch"]`, then delete all but the latest `keep`."""
        write_checkpoint(self.path / f"checkpoint-{content['epoch']:04d}.pth", content)
        for path in self.list_checkpoints()[:-keep]:
            path.unlink()

    def write_config(self, cfg: Config) -> None:
        """Write config.yaml on the main process, unless a user wrote or annotated the existing one."""
        if distributed.is_main_process() and self.can_replace_files(self.config):
            write_atomically(self.config, dump_config(cfg).encode())

    def write_test_log(self, text: str) -> None:
        """Replace test.log with `text`."""
        write_atomically(self.test_log, escape_control_characters(text).encode(errors="backslashreplace"))

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create the directory and lock it. The operating system releases the lock if the process dies.

        Raises:
            UserError: If another process holds the lock.
        """
        with contextlib.ExitStack() as stack:
            if distributed.is_main_process():
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(FileLock(self.path / ".lock", timeout=0))
                except Timeout:
                    raise UserError(
                        f"Another run is using {self.path}. Wait for it, or set another data.save_dir."
                    ) from None
            yield


@contextlib.contextmanager
def capture_log(path: Path | None) -> Iterator[None]:
    """Also append standard output to `path`, if given. On processes other than the main one, discard the output."""
    with contextlib.ExitStack() as stack:
        streams = [sys.stdout] if distributed.is_main_process() else []
        if path and streams:
            streams.append(stack.enter_context(path.open("a", encoding="utf-8")))
        with contextlib.redirect_stdout(SanitizedStream(*streams)):
            yield


def _is_run_log(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        first_line = file.readline(2**16)
    return not first_line or bool(_LOG_HEADER.match(first_line))


def is_results_file(path: Path) -> bool:
    """Return whether `path` is a results.json that a run wrote."""
    try:
        return "dg_plugins" in json.loads(path.read_bytes())["versions"]
    except (OSError, ValueError, KeyError, TypeError):
        return False


def _is_config_dump(path: Path) -> bool:
    """Return whether `path` is a complete config in the exact layout of `dump_config`, so without comments."""
    try:
        text = path.read_text(encoding="utf-8")
        settings = yaml.safe_load(text)
    except (OSError, ValueError, yaml.YAMLError):
        return False
    is_complete = isinstance(settings, dict) and {"use_gpu", "video", "dg"} <= settings.keys()
    return is_complete and dump_config(Config(settings)) == text
