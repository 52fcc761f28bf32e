"""The arguments that the inference subcommands share."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .commands import define_argument, parse_path, parse_positive_int

if TYPE_CHECKING:
    from ..inference import Embedder


def _parse_model(text: str) -> Path:
    """Return `text` as a path. `Path` would reduce `./resnet18` to a backbone's name, so that becomes absolute."""
    path = parse_path(text)
    return path.absolute() if str(path) == path.name != text else path


MODEL_ARGUMENTS = (
    define_argument(
        "model",
        type=_parse_model,
        metavar="MODEL",
        help="a model.pth, an export, a torchreid checkpoint, or a pretrained backbone such as resnet18",
    ),
    define_argument("--model-name", help="the architecture of a torchreid checkpoint"),
    define_argument(
        "--size",
        type=parse_positive_int,
        nargs=2,
        metavar=("HEIGHT", "WIDTH"),
        help="the input size of a torchreid checkpoint or a pretrained backbone (default: 256 128)",
    ),
)
IMAGES = define_argument("images", nargs="+", metavar="IMAGE_OR_DIRECTORY")
DEVICE = define_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def load_embedder(args: Namespace) -> "Embedder":
    """Load the model that `MODEL_ARGUMENTS` and `DEVICE` specify in `args`."""
    from ..inference import load

    return load(args.model, args.device, args.model_name, args.size)
