"""Indexing MSMT17's 126,441 entries, and ten times as many, from generated lists and empty files."""

import tempfile
from pathlib import Path

from common import measure_seconds, run_isolated

import dg_plugins
from dg_plugins.data import catalog
from dg_plugins.host import torchreid

SPLIT_SIZES = {"train": 30_248, "val": 2_373, "query": 11_659, "gallery": 82_161}


def write_lists(directory: Path, scale: int) -> None:
    for split, count in SPLIT_SIZES.items():
        names = [
            f"{n // 30:04d}/{n // 30:04d}_{n:03d}_{n % 15 + 1:02d}_0303noon_0006_{split}.jpg"
            for n in range(count * scale)
        ]
        for name in names:
            path = directory / ("train" if split in ("train", "val") else "test") / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        (directory / f"list_{split}.txt").write_text("".join(f"{name} {n // 30}\n" for n, name in enumerate(names)))


def measure_listing(side: str, root: str) -> float:
    if side == "torchreid":
        return measure_seconds(lambda: torchreid.data.datasets.init_image_dataset("msmt17", root=root))
    cfg = dg_plugins.load_config(None, ["data.root", root])
    return measure_seconds(lambda: catalog.load_dataset(catalog.resolve_entries(["msmt17"], cfg)[0], cfg, True, True))


if __name__ == "__main__":
    for times in (1, 10):
        with tempfile.TemporaryDirectory() as data_root:
            write_lists(Path(data_root, "msmt17/MSMT17_V1"), times)
            for name in ("torchreid", "ours"):
                seconds = run_isolated(measure_listing, name, data_root)
                print(f"{name}, {times * sum(SPLIT_SIZES.values()):,} entries: {seconds:.2f} s")
