"""Child processes that end when their parent does."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Self

_PARENT_PID_VARIABLE = "DG_PLUGINS_PARENT_PID"
_POLL_INTERVAL_SECONDS = 0.2


class ProcessPool:
    """Runs up to `job_count` tasks concurrently, each of which may start child processes.

    Leaving the context, also by SIGINT or SIGTERM, cancels the pending tasks and kills the running children. After
    SIGKILL, a child that called `exit_with_parent` kills itself.
    """

    def __init__(self, job_count: int) -> None:
        self._executor = ThreadPoolExecutor(job_count)
        self._children: set[subprocess.Popen[str]] = set()
        self._lock = threading.Lock()
        self._is_closed = False
        self._handles_sigterm = (
            threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
        )

    def __enter__(self) -> Self:
        if self._handles_sigterm:
            signal.signal(signal.SIGTERM, _raise_system_exit)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._is_closed = True
            for child in self._children:
                child.kill()  # Checkpoints are written atomically, so a run needs no clean-up.
        if self._handles_sigterm:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
        self._executor.shutdown(cancel_futures=True)

    def run_tasks[Item](self, task: Callable[[Item], None], items: Iterable[Item]) -> None:
        """Call `task` on each of `items`, and wait for all. A task's exception is raised here."""
        list(self._executor.map(task, items))

    def run_command(self, command: Sequence[str], environment: Mapping[str, str]) -> tuple[int, str]:
        """Run `command` with `environment` added to this process's, and return its exit status and standard error.

        Raises:
            CancelledError: If the pool is closed.
        """
        with self._lock:
            if self._is_closed:
                raise CancelledError
            child = subprocess.Popen(
                command,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                errors="backslashreplace",
                env={**os.environ, **environment, _PARENT_PID_VARIABLE: str(os.getpid())},
            )
            self._children.add(child)
        stderr = child.communicate()[1]
        with self._lock:
            self._children.remove(child)
            if self._is_closed:
                raise CancelledError
        return child.returncode, stderr


def exit_with_parent() -> None:
    """If a `ProcessPool` started this process, start a thread that kills it once the parent is gone."""
    if parent_pid := os.environ.pop(_PARENT_PID_VARIABLE, None):
        threading.Thread(target=_watch_parent, args=[int(parent_pid)], daemon=True).start()


def _watch_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(_POLL_INTERVAL_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)


def _raise_system_exit(signal_number: int, _: object) -> None:
    raise SystemExit(128 + signal_number)
