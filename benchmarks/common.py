"""Generated inputs, and timing in a fresh process."""

import argparse
import contextlib
import io
import multiprocessing
import random
import resource
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dg_plugins
from dg_plugins.data.datasets.demo import draw_person

SIZES = {"market": (3_368, 15_913, 750), "msmt17": (11_659, 82_161, 3_060), "msmt17x10": (2_048, 821_610, 30_600)}


def build_parser(summary: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=summary)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    return parser


def run_isolated[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a new process, which inherits no caches, allocator state or peak memory."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_run_quietly, function, *arguments).result()


def _run_quietly[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    multiprocessing.set_start_method(None, force=True)  # Loaders start their workers as in any other program.
    with contextlib.redirect_stdout(io.StringIO()):
        return function(*arguments)


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the median duration of `function`."""
    times = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        times.append(time.perf_counter() - start_time)
    return statistics.median(times)


def get_peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux counts in KiB.


def generate_embeddings(size: str) -> tuple[Any, ...]:
    """Return arguments for `evaluate`: clusters of 2,048 dimensions, with enough noise for a realistic mAP."""
    *counts, identity_count = SIZES[size]
    torch.manual_seed(0)
    rng = np.random.RandomState(0)
    centers, basis = torch.randn(identity_count, 64), torch.randn(64, 2048) / 8
    ids, embeddings = [rng.randint(identity_count, size=count) for count in counts], []
    for labels in ids:
        embeddings.append(torch.empty(len(labels), 2048))
        for rows, block_labels in zip(embeddings[-1].split(1024), torch.from_numpy(labels).split(1024)):
            torch.mm(centers[block_labels] + 1.1 * torch.randn(len(block_labels), 64), basis, out=rows)
    return *embeddings, *ids, *(rng.randint(6, size=count) for count in counts)


def write_market_layout(root: Path, count: int) -> list[str]:
    """Write `count` training images and a few to test, as JPEGs of 128x64 in Market-1501's layout."""
    paths = []
    for split, images, first in (
        ("bounding_box_train", count, 1),
        ("query", 16, 1400),
        ("bounding_box_test", 64, 1400),
    ):
        directory = root / "market1501/Market-1501-v15.09.15" / split
        directory.mkdir(parents=True)
        for number in range(images):
            person, camera = first + number // 16 % 750, number % 6 + 1
            paths.append(str(directory / f"{person:04d}_c{camera}s1_{number:06d}_00.jpg"))
            draw_person(random.Random(person), random.Random(f"{split} {number}"), (90, 30 * camera, 110)).save(
                paths[-1]
            )
    return paths[:count]


def build_config(root: Path, name: str, *overrides: object) -> Any:
    """Return the default config for the images of `write_market_layout`, without pretrained weights."""
    defaults = ["model.name", name, "model.pretrained", False, "data.root", root, "data.sources", "market1501"]
    directory = root / f"run-{time.time_ns()}"
    return dg_plugins.load_config(None, [*defaults, "data.targets", "[]", "data.save_dir", directory, *overrides])


def run_short_training(root: Path, name: str, *overrides: object) -> Path:
    """Train for two steps, which fill DCCDN's bank, and return the run directory."""
    schedule = "train.max_epoch", 1, "dg.train.steps_per_epoch", 2, "train.batch_size", 16
    cfg = build_config(root, name, *schedule, "dg.data.cameras_as_domains", True, *overrides)
    dg_plugins.train(cfg)
    return Path(cfg.data.save_dir)
