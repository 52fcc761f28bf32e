"""`dg-reid host`."""

import argparse

from .commands import define_argument, parse_path, register_command


@register_command(
    "Run one of torchreid's own scripts, unchanged, with this package's models and data sets registered",
    define_argument("--config-file", metavar="FILE", help="a config whose dg keys select and configure the engine"),
    define_argument("script", type=parse_path, metavar="SCRIPT"),
    define_argument("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="forwarded to the script"),
)
def run_host(args: argparse.Namespace) -> None:
    from ..config import load_config
    from ..experiments.host_script import run_host_script

    run_host_script(args.script, args.arguments, load_config(args.config_file) if args.config_file else None)
