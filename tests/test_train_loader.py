import multiprocessing
import sys
import types
from pathlib import Path

import cv2
import pytest
import torch

from dg_plugins import load_config
from dg_plugins.data import DataManager, select_data
from dg_plugins.engine.training_data import seed_everything


@pytest.fixture
def load_first_batch(make_overrides):
    def load_batch(worker_count):
        cfg = load_config("DG/demo", make_overrides("out", "data.workers", worker_count, "data.targets", "[]"))
        loader = DataManager(cfg, select_data(cfg), torch.device("cpu")).train_loader
        seed_everything(0)
        loader.sample_epoch()
        return next(iter(loader))

    return load_batch


def test_loading_preserves_the_opencv_thread_count(load_first_batch):
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    try:
        load_first_batch(0)
        assert cv2.getNumThreads() == 3
    finally:
        cv2.setNumThreads(original_count)


def test_workers_do_not_rerun_an_unguarded_script(load_first_batch, monkeypatch):
    """Uses spawn, the default on macOS and Windows, which prepares `__main__` as forkserver does."""
    Path("script.py").write_text("open('imported', 'w').close()")
    script = types.ModuleType("__main__")
    script.__file__ = str(Path("script.py").resolve())
    monkeypatch.setitem(sys.modules, "__main__", script)
    monkeypatch.setattr(torch.multiprocessing, "Process", multiprocessing.get_context("spawn").Process)
    monkeypatch.setattr(torch.multiprocessing, "Queue", multiprocessing.get_context("spawn").Queue)
    monkeypatch.setattr(torch.multiprocessing, "Event", multiprocessing.get_context("spawn").Event)
    monkeypatch.setattr("dg_plugins.data.loader.count_cores", lambda: 8)
    torch.testing.assert_close(load_first_batch(1)["img"], load_first_batch(0)["img"])
    assert not Path("imported").exists() and sys.modules["__main__"] is script
