"""From JPEG files to embeddings at 256x128, beside torchreid's FeatureExtractor."""

import functools
import operator
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from common import build_config, build_parser, measure_seconds, run_isolated, write_market_layout
from torch.utils.flop_counter import FlopCounterMode

import dg_plugins
from dg_plugins.host import torchreid
from dg_plugins.inference.export import export_model
from dg_plugins.modeling.storage import build_checkpoint
from dg_plugins.utils.matmul import matmul_transposed

_MAX_HOST_IMAGES = 400


def measure_embedding(embed: Callable[[list[str]], object], paths: list[str], warmup_count: int) -> str:
    embed(paths[:warmup_count])
    bulk_seconds, single_seconds = (
        measure_seconds(lambda: embed(paths), 3),
        measure_seconds(lambda: embed(paths[:1]), 21),
    )
    return f"{len(paths) / bulk_seconds:.1f} images/s; one image {1000 * single_seconds:.1f} ms"


def measure_plugin(file: Path, device: str, paths: list[str], precision: str = "float32") -> str:
    embedder = dg_plugins.load(file, device, precision=precision)
    return measure_embedding(embedder, paths, 16 if device == "cpu" else len(paths))


def describe_arithmetic(backbone: str) -> str:
    """Return the operation count of one image, and the rate of a plain float32 matrix product on the CPU."""
    with FlopCounterMode(display=False) as counter:
        torchreid.models.build_model(backbone, 1, pretrained=False).eval()(torch.zeros(1, 3, 256, 128))
    matrix = torch.randn(2048, 2048)
    seconds = min(
        measure_seconds(functools.partial(multiply, matrix, matrix), 3) for multiply in (torch.mm, matmul_transposed)
    )
    image_gflop, product_rate = counter.get_total_flops() / 1e9, 2 * len(matrix) ** 3 / seconds / 1e9
    return f"{image_gflop:.2f} GFLOP per image; a matrix product runs at {product_rate:.0f} GFLOP/s"


def measure_host(backbone: str, device: str, step: int, paths: list[str]) -> str:
    build_model = functools.partial(_build_without_download, torchreid.models.build_model)
    with mock.patch.object(torchreid.utils.feature_extractor, "build_model", build_model):
        extractor = torchreid.utils.FeatureExtractor(backbone, device=device, verbose=False)
    return measure_embedding(
        lambda batch_paths: [
            extractor(batch_paths[start : start + step]).cpu() for start in range(0, len(batch_paths), step)
        ],
        paths[:_MAX_HOST_IMAGES],
        step,
    )


def _build_without_download(build: Callable[..., object], name: str, **options: object) -> object:
    return build(name, **options | {"pretrained": False})


def write_model(root: Path, name: str) -> Path:
    """Save an untrained model after one forward pass in training mode, which fills DCCDN's memory bank."""
    torch.manual_seed(0)
    model: Any = dg_plugins.build_model(cfg := build_config(root, name), 2, 2)
    with torch.no_grad():
        model.forward_train(torch.randn(2, 3, 256, 128), torch.arange(2))
    checkpoint = build_checkpoint(model.state_dict(), cfg, num_classes=2, num_domains=2, trained_on=[])
    torch.save(checkpoint, path := root / f"{name}.pth")
    return path


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--backbone", default="resnet50", choices=["resnet18", "resnet34", "resnet50"])
    parser.add_argument("--images", type=int, help="default: 96 on a CPU, 2560 on a GPU")
    parser.add_argument("--exports", action="store_true", help="also time ONNX, OpenVINO and int8 on the CPU")
    args = parser.parse_args()
    # The state of the host's allocator affects only the CPU's timings.
    run: Any = run_isolated if args.device == "cpu" else operator.call
    if args.device == "cpu":
        print(describe_arithmetic(args.backbone))
    with tempfile.TemporaryDirectory() as directory:
        images = write_market_layout(root := Path(directory), args.images or (96 if args.device == "cpu" else 2560))
        # It takes a list as one batch. 100 is torchreid's test.batch_size.
        for batch in (100, 16, 4) if args.device == "cpu" else (100, 400):
            print(f"torchreid, in batches of {batch}: {run(measure_host, args.backbone, args.device, batch, images)}")
        for method in ("baseline", "dccdn"):
            files = {"": write_model(root, f"{method}_{args.backbone}")}
            exports = {", ONNX": ("a.onnx", []), ", OpenVINO": ("a.xml", []), ", int8": ("b.xml", images[:60])}
            for kind, (name, sample) in exports.items() if args.exports else ():
                run_isolated(export_model, files[""], files.setdefault(kind, root / name), sample)
            for kind, file in files.items():
                print(f"{method}{kind}: {run(measure_plugin, file, args.device, images)}", flush=True)
            if args.device == "cuda" or torch.cpu._is_avx512_bf16_supported():
                precision = "float16" if args.device == "cuda" else "bfloat16"
                print(f"{method}, {precision}: {run(measure_plugin, files[''], args.device, images, precision)}")
