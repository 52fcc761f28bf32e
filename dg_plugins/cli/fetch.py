"""The `fetch` command."""

from argparse import Namespace

from .commands import ROOT, define_argument, register_command


@register_command(
    "Download a benchmark that its authors offer publicly, or show where to apply",
    define_argument("name", metavar="NAME"),
    ROOT,
    define_argument("--url", default="", help="another URL of the same zip file"),
)
def run_fetch(args: Namespace) -> None:
    """Download the benchmark `args.name` into the data root, and print its directory."""
    from ..config import load_config
    from ..data.datasets import get_data_root
    from ..data.fetch import fetch_benchmark

    root = get_data_root(load_config(None, ["data.root", args.root] if args.root else []))
    print(f"{args.name} is in {fetch_benchmark(args.name, root, args.url)}")
