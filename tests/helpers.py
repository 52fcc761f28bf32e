import random
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dg_plugins import load_config
from dg_plugins.data import catalog
from dg_plugins.data.datasets.demo import draw_person

REPO = Path(__file__).parents[1]
SHORT_RUN = [
    *("data.sources", "[a, b]", "data.targets", "[c]", "data.height", 32, "data.width", 16, "data.workers", 0),
    *(
        "train.max_epoch",
        2,
        "train.batch_size",
        16,
        "train.lr",
        0.03,
        "dg.train.precision",
        "float32",
        "dg.device",
        "cpu",
    ),
]
ADIN_OVERRIDES = ["dg.engine", "adin", "dg.adin.rounds", 2]


def write_site(directory, seed, identity_count=8, cameras=2, shots=2, name="{person:04d}_c{camera}_{shot}.png"):
    for person in range(1, identity_count + 1):
        for camera in range(1, cameras + 1):
            for shot in range(shots):
                path = directory / name.format(person=person, camera=camera, shot=shot)
                path.parent.mkdir(parents=True, exist_ok=True)
                pose = random.Random(f"{seed} {person} {camera} {shot}")
                draw_person(random.Random(f"{seed} {person}"), pose, (90, 60 + 30 * camera % 150, 110)).reduce(2).save(
                    path, "PNG"
                )
    return directory


def write_images(directory, names):
    """Write an image with distinct content for each of `names`."""
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.frombuffer(random.Random(str(directory / name)).randbytes(8 * 8 * 3), np.uint8)
        Image.fromarray(pixels.reshape(8, 8, 3)).save(directory / name, "PNG")
    return directory


def load_entry(entry, *overrides, trained=True, tested=True):
    cfg = load_config(None, overrides)
    return catalog.load_dataset(catalog.resolve_entries([str(entry)], cfg)[0], cfg, trained, tested)


def load_state_dict(directory):
    return torch.load(directory / "model.pth", weights_only=True)["state_dict"]


def are_weights_equal(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)
