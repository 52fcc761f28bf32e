"""Helpers for the tests of runs, resuming and sweeps."""

import contextlib
import io
import json
from pathlib import Path

from dg_plugins.cli import main
from dg_plugins.experiments.processes import ProcessPool


def read_results(directory):
    return json.loads(Path(directory, "results.json").read_text())


def read_sweep_runs(directory):
    return [run for row in json.loads(Path(directory, "sweep.json").read_text()) for run in row["runs"]]


def read_files(directory):
    """Return the content of every file below `directory`, and None for each subdirectory."""
    return {path: path.read_bytes() if path.is_file() else None for path in Path(directory).rglob("*")}


def run_children_in_process(monkeypatch):
    """Avoid the start-up time of a sweep's child processes. Returns the list that collects their mode flags."""
    mode_flags = []

    def run_command(_pool, command, _environment):
        mode_flags.append("--eval-only" if "--eval-only" in command else "--resume")
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(stderr := io.StringIO()):
            return main(command[command.index("train") :]), stderr.getvalue()

    monkeypatch.setattr(ProcessPool, "run_command", run_command)
    return mode_flags
