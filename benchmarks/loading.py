"""The training loader alone, on one core, at 256x128, beside torchreid's."""

import tempfile
from collections import deque
from pathlib import Path

import torch
from common import build_config, measure_seconds, run_isolated, write_market_layout

from dg_plugins.data import DataManager, select_data
from dg_plugins.host import torchreid

IMAGES = 4096


def measure_throughput(side: str, root: Path, transforms: list[str]) -> float:
    torch.set_num_threads(1)
    if side == "ours":
        cfg = build_config(root, "baseline_resnet50", "data.workers", 0, "data.transforms", transforms)
        loader = DataManager(cfg, select_data(cfg), torch.device("cpu")).train_loader
    else:
        loader = torchreid.data.ImageDataManager(root, "market1501", transforms=transforms, workers=0).train_loader
    return IMAGES / measure_seconds(lambda: deque(loader, 0), 3)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        write_market_layout(Path(directory), IMAGES)
        for names in (["random_flip"], ["random_flip", "random_crop", "color_jitter", "random_erase"]):
            for name in ("torchreid", "ours"):
                throughput = run_isolated(measure_throughput, name, Path(directory), names)
                print(f"{name}, {' '.join(names)}: {throughput:.0f} images/s")
