"""`dg-reid adapt`."""

from argparse import Namespace
from typing import Any

from .commands import DATA_OPTIONS, define_argument, get_data_overrides, parse_path, register_command
from .model_arguments import DEVICE, MODEL_ARGUMENTS


@register_command(
    "Adapt a model to a site without identity labels",
    *MODEL_ARGUMENTS,
    define_argument("sources", nargs="+", metavar="SOURCE", help="a directory, a CSV file or a benchmark"),
    define_argument("-o", "--output", type=parse_path, required=True, metavar="DIR"),
    define_argument("--rounds", type=int, metavar="N", help="rounds of fine-tuning; 0 only fits the projection"),
    define_argument("--resume", action="store_true", help="continue from the last checkpoint in DIR, if there is one"),
    define_argument(
        "--set", action="append", nargs=2, default=[], metavar=("KEY", "VALUE"), help="override a setting of DG/adapt"
    ),
    *DATA_OPTIONS,
    DEVICE,
)
def run_adapt(args: Namespace) -> None:
    from ..experiments.adaptation import adapt

    overrides: list[Any] = [*get_data_overrides(args), "dg.device", args.device]
    overrides += ["model.name", args.model_name] if args.model_name else []
    overrides += ["data.height", args.size[0], "data.width", args.size[1]] if args.size else []
    adapt(
        args.model,
        args.sources,
        args.output,
        rounds=args.rounds,
        config_file=args.config_file or "DG/adapt",
        overrides=overrides + [item for setting in args.set for item in setting],
        resume=args.resume,
        plugins=args.plugin,
    )
