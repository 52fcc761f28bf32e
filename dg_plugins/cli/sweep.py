"""`dg-reid sweep`."""

from argparse import Namespace
from typing import Any

import yaml

from ..errors import UserError
from .commands import OVERRIDES, define_argument, parse_path, parse_positive_int, register_command


@register_command(
    "Run many configs, values or seeds, and print tables; run it again to resume",
    define_argument(
        "--config-file",
        action="append",
        required=True,
        metavar="FILE_OR_DIRECTORY",
        help="each directory of configs is a table",
    ),
    define_argument(
        "--vary", nargs=2, action="append", default=[], metavar=("KEY", "VALUES"), help="such as: dg.dccd.beta 0.1,0.3"
    ),
    define_argument(
        "--seeds", type=parse_positive_int, metavar="N", help="seeds per row (default: each config's dg.sweep_seeds)"
    ),
    define_argument(
        "--leave-one-out", action="store_true", help="evaluate on each source in turn, after training on the others"
    ),
    define_argument("--jobs", type=parse_positive_int, default=1, help="the number of concurrent runs"),
    define_argument("-o", "--output", type=parse_path, default="log/sweep", metavar="DIR"),
    OVERRIDES,
)
def run_sweep_command(args: Namespace) -> None:
    from ..config import read_settings
    from ..experiments.sweep import run_sweep
    from ..experiments.sweep_plan import plan_sweep
    from ..experiments.sweep_tables import format_tables

    overrides = read_settings(None, args.overrides) | ({"dg.sweep_seeds": args.seeds} if args.seeds else {})
    varied = {key: _parse_values(text) for key, text in args.vary}
    rows = plan_sweep(args.config_file, varied, overrides, args.leave_one_out)
    summary = run_sweep(rows, parse_path(overrides.get("data.save_dir", args.output)), args.jobs, args.plugin)
    print(format_tables(summary))
    if failure_count := sum("error" in run for row in summary for run in row["runs"]):
        raise UserError(f"{failure_count} runs failed, as listed below their tables. Fix them and repeat the command.")


def _parse_values(text: str) -> list[Any]:
    try:
        values = yaml.load(f"[{text}]", yaml.BaseLoader)
    except yaml.YAMLError:
        values = []
    if not values:
        raise UserError(f"--vary takes comma-separated values, such as 0.1,0.3 or [a],[a,b], but got '{text}'.")
    return values
