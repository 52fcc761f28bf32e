"""From one 1080p frame's boxes to embeddings, beside BoxMOT's PyTorch backend with the same weights.

BoxMOT is no dependency. Install it elsewhere, and add that directory to PYTHONPATH:
`pip install --no-deps --ignore-requires-python --target DIRECTORY boxmot`
"""

import importlib.util
import random
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from common import build_parser, measure_seconds

import dg_plugins
from dg_plugins.data.datasets.demo import draw_person
from dg_plugins.host import torchreid

FeatureFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def generate_frame(box_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes [N, 4] of people who are 80 to 400 pixels tall, and their BGR frame."""
    rng, frame, boxes = random.Random(box_count), np.full((1080, 1920, 3), 110, np.uint8), []
    for _ in range(box_count):
        height = rng.randint(80, 400)
        width = round(height * rng.uniform(0.3, 0.5))
        left, top = rng.randrange(1920 - width), rng.randrange(1080 - height)
        person = draw_person(rng, rng, (90, 120, 110)).resize((width, height))
        frame[top : top + height, left : left + width] = np.asarray(person)
        boxes.append([left, top, left + width, top + height])
    return np.array(boxes, np.float32), frame


def load_implementations(name: str, device: str, directory: Path) -> dict[str, FeatureFunction]:
    torch.manual_seed(0)
    torch.save(torchreid.models.build_model(name, 1, pretrained=False).state_dict(), path := directory / f"{name}.pt")
    functions: dict[str, FeatureFunction] = {"dg_plugins": dg_plugins.load(path, device, name).get_features}
    if device == "cuda" or torch.cpu._is_avx512_bf16_supported():
        precision = "float16" if device == "cuda" else "bfloat16"
        functions[f"dg_plugins {precision}"] = dg_plugins.load(path, device, name, precision=precision).get_features
    if importlib.util.find_spec("boxmot"):
        backend = importlib.import_module("boxmot.reid.backends.pytorch_backend")
        backend.LOGGER.setLevel("WARNING")
        for label, is_half in {"BoxMOT": False, **({"BoxMOT half": True} if device == "cuda" else {})}.items():
            functions[label] = backend.PyTorchBackend(path, torch.device(device), is_half).get_features
    return functions


def compare_implementations(functions: dict[str, FeatureFunction], box_count: int, warmup_count: int) -> str:
    """Return each function's median time, over rounds that alternate between them and last about a second in all."""
    boxes, frame = generate_frame(box_count)
    outputs = [[function(boxes, frame) for _ in range(warmup_count)][-1] for function in functions.values()]
    durations: dict[str, list[float]] = {label: [] for label in functions}
    while len(durations["dg_plugins"]) < 3 or sum(map(sum, durations.values())) < 1:
        for label, function in functions.items():
            durations[label].append(measure_seconds(lambda: function(boxes, frame)))  # noqa: B023
    milliseconds = [1000 * statistics.median(values) for values in durations.values()]
    return "; ".join(
        f"{label} {duration:.1f} ms"
        + (f" ({duration / milliseconds[0]:.1f}x, cosine {(output * outputs[0]).sum(1).min():.4f})" if index else "")
        for index, (label, duration, output) in enumerate(zip(functions, milliseconds, outputs))
    )


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["osnet_x0_25", "osnet_x1_0", "resnet50"])
    parser.add_argument("--boxes", nargs="+", type=int, default=[4, 32])
    args = parser.parse_args()
    if not importlib.util.find_spec("boxmot"):
        print("The peer is missing: BoxMOT is not on PYTHONPATH.")
    with tempfile.TemporaryDirectory() as directory:
        for name in args.models:
            functions = load_implementations(name, args.device, Path(directory))
            for box_count in args.boxes:
                timings = compare_implementations(functions, box_count, 4 if args.device == "cuda" else 1)
                print(f"{name}, {box_count} boxes: {timings}", flush=True)
