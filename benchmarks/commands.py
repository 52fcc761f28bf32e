"""Commands as whole processes, through the installed console script, with ResNet-50 at 256x128."""

import argparse
import compileall
import functools
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from common import build_config, measure_seconds, run_isolated, run_short_training, write_market_layout

import dg_plugins
from dg_plugins.cli import main
from dg_plugins.modeling.storage import build_checkpoint, write_checkpoint


def time_process(label: str, command: Sequence[object], repeats: int = 1, expected_status: int = 0) -> None:
    def run_process() -> None:
        process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if process.returncode != expected_status:
            sys.exit(process.stderr)

    print(f"{label}: {measure_seconds(run_process, repeats):.2f} s", flush=True)


def write_indexes(root: Path, image_directory: Path) -> None:
    """Write an untrained model in each format, and the index `index.<suffix>` of each."""
    cfg, model_path = build_config(root, "baseline_resnet50"), root / "model.pth"
    write_checkpoint(model_path, build_checkpoint(dg_plugins.build_model(cfg, 751).state_dict(), cfg, 751, 1, []))
    for suffix in ("pth", "onnx", "xml"):
        if suffix != "pth":
            assert main(["export", str(model_path), "-o", f"{root}/model.{suffix}"]) == 0
        assert main(["index", f"{root}/model.{suffix}", str(image_directory), "-o", f"{root}/index.{suffix}"]) == 0


def time_startup(script: Path, root: Path, repeats: int) -> None:
    image_path = Path(write_market_layout(root, 16)[0])
    run_isolated(write_indexes, root, image_path.parent)
    time_command = functools.partial(time_process, repeats=repeats)
    for name in ("torchreid", "dg_plugins"):
        time_command(f"import {name}", [sys.executable, "-c", f"import {name}"])
    time_command("--help", [script, "--help"])
    time_command("train --help", [script, "train", "--help"])
    time_command("a usage error", [script, "search"], expected_status=2)
    time_process("list, which fills its cache if needed", [script, "list"])
    time_command("list", [script, "list"])
    for suffix, label in {"pth": "PyTorch", "onnx": "ONNX", "xml": "OpenVINO"}.items():
        time_command(f"search, one image, {label}", [script, "search", root / f"index.{suffix}", image_path])
        arguments = root / f"model.{suffix}", image_path, "-o", root / "one.npz"
        time_command(f"embed, one image, {label}", [script, "embed", *arguments])
    time_process("remove, one image", [script, "remove", root / "index.pth", "--path", image_path])


def time_bulk_commands(script: Path, root: Path, count: int) -> None:
    image_directory = Path(write_market_layout(root, count)[0]).parent
    run = run_isolated(run_short_training, root, "baseline_resnet50", "data.targets", "market1501")
    model = run / "model.pth"
    for label, arguments in {
        f"check, {count} images": ["check", image_directory],
        f"embed, {count} images": ["embed", model, image_directory, "-o", root / "many.npz"],
        f"index, {count} images": ["index", model, image_directory, "-o", root / "index"],
        "calibrate, 80 images": ["calibrate", model, "market1501", "--root", root, "--false-match-rate", 0.6],
        "export to ONNX": ["export", model, "-o", root / "model.onnx"],
        "export to int8": ["export", model, "-o", root / "model.xml", "--int8", image_directory],
        "report": ["report", run],
    }.items():
        time_process(label, [script, *arguments])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--script", type=Path, default=Path(sysconfig.get_path("scripts"), "dg-reid"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--images", type=int, help="instead of start-up, time the commands on this many images")
    args = parser.parse_args()
    compileall.compile_dir(Path(dg_plugins.__file__).parent, quiet=1)  # As pip does, except in an editable install.
    with tempfile.TemporaryDirectory() as directory:
        if args.images:
            time_bulk_commands(args.script, Path(directory), args.images)
        else:
            time_startup(args.script, Path(directory), args.repeats)
