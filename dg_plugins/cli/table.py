"""`dg-reid table`."""

import sys
from argparse import Namespace

from ..evaluation.summary import METRICS
from ..experiments.tables.formats import FORMATTERS
from .commands import define_argument, parse_path, register_command


@register_command(
    "Compare sweeps and runs over seeds, as text, CSV, Markdown or LaTeX",
    define_argument("inputs", nargs="+", type=parse_path, metavar="SWEEP_OR_RUN", help="a directory, or its JSON file"),
    define_argument("--reference", metavar="ROW", help="the row that others are compared with (default: the first)"),
    define_argument("--metric", action="append", choices=METRICS, help="repeatable (default: rank1 and mAP)"),
    define_argument("--format", choices=list(FORMATTERS), default="text", help="the format that is printed"),
    define_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        type=parse_path,
        metavar="FILE",
        help="also write this .csv, .md or .tex file; repeatable",
    ),
)
def run_table(args: Namespace) -> None:
    from ..experiments.tables.export import read_tables, write_tables

    tables, metrics = read_tables(args.inputs, args.reference), list(dict.fromkeys(args.metric or ["rank1", "mAP"]))
    write_tables(tables, metrics, args.output)
    print(FORMATTERS[args.format](tables, metrics), end="")
    notes = [note for table in tables for note in table.notes] if args.format == "csv" else []
    for message in (*notes, *(f"Wrote {path}" for path in args.output)):
        print(message, file=sys.stderr)
