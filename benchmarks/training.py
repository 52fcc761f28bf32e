"""Training at 256x128 in batches of 64, with loading, beside torchreid's softmax engine. The second epoch is timed."""

import tempfile
from pathlib import Path
from typing import Any

import torch
from common import build_config, build_parser, measure_seconds, run_isolated, write_market_layout
from torch.nn import functional as F

import dg_plugins
from dg_plugins.host import torchreid

TRANSFORMS = ["random_flip", "random_crop"]


def measure_plugin(root: Path, name: str, *overrides: object) -> float:
    cfg = build_config(
        root, name, "train.max_epoch", 2, "train.batch_size", 64, "data.transforms", TRANSFORMS, *overrides
    )
    return dg_plugins.train(cfg)["history"][1]["seconds"]


def measure_host(root: Path, name: str, cuda: bool) -> float:
    torch.backends.cudnn.benchmark = True  # As its scripts/main.py does.
    data = torchreid.data.ImageDataManager(root, "market1501", transforms=TRANSFORMS, batch_size_train=64, use_gpu=cuda)
    model = torchreid.models.build_model(name, data.num_train_pids, pretrained=False).to("cuda" if cuda else "cpu")
    engine = torchreid.engine.ImageSoftmaxEngine(data, model, torchreid.optim.build_optimizer(model), use_gpu=cuda)
    engine.epoch, engine.max_epoch = 0, 2
    engine.train()
    return measure_seconds(engine.train)


def measure_bare_loop(name: str, step_count: int) -> float:
    """Time a compiled model with CUDA graphs, bfloat16 and fused Adam on one batch that stays on the GPU."""
    torch.backends.cudnn.benchmark = True
    model = torchreid.models.build_model(name, 750, pretrained=False).to("cuda", memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    compiled = torch.compile(model, mode="reduce-overhead")
    images = torch.randn(64, 3, 256, 128, device="cuda").contiguous(memory_format=torch.channels_last)
    labels = torch.randint(750, (64,), device="cuda")

    def run_steps() -> None:
        for _ in range(step_count):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.bfloat16):
                loss = F.cross_entropy(compiled(images), labels)
            loss.backward()
            optimizer.step()
        torch.cuda.synchronize()

    run_steps()
    return measure_seconds(run_steps)


if __name__ == "__main__":
    parser = build_parser(__doc__)
    parser.add_argument("--backbone", default="resnet50", choices=["resnet18", "resnet34", "resnet50"])
    parser.add_argument("--steps", type=int, help="per epoch (default: 4 on a CPU, and Market-1501's 200 on a GPU)")
    parser.add_argument("--rows", default="", help="a comma-separated subset of torchreid, baseline, dccdn and bare")
    parser.add_argument("overrides", nargs="*", metavar="KEY VALUE", help="for our side")
    args = parser.parse_args()
    is_cuda = args.device == "cuda"
    step_count = args.steps or (200 if is_cuda else 4)
    with tempfile.TemporaryDirectory() as directory:
        count = len(write_market_layout(root := Path(directory), 64 * step_count))
        settings = "dg.device", args.device, "dg.data.cameras_as_domains", True, *args.overrides
        rows: dict[str, tuple[Any, ...]] = {"torchreid": (measure_host, root, args.backbone, is_cuda)}
        rows |= {name: (measure_plugin, root, f"{name}_{args.backbone}", *settings) for name in ("baseline", "dccdn")}
        if is_cuda:
            rows["bare"] = measure_bare_loop, args.backbone, step_count
        for name in args.rows.split(",") if args.rows else rows:
            print(f"{name}: {count / run_isolated(*rows[name]):.1f} images/s", flush=True)
