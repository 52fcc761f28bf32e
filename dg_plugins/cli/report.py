"""`dg-reid report`."""

from argparse import Namespace

from ..errors import import_extra
from .commands import define_argument, parse_path, register_command


@register_command(
    "Write an HTML page that compares finished runs",
    define_argument("runs", nargs="+", type=parse_path, metavar="RUN", help="a run's data.save_dir"),
    define_argument(
        "-o", "--output", type=parse_path, metavar="FILE.html", help="default: report/index.html in the first run"
    ),
)
def run_report(args: Namespace) -> None:
    for module in ("jinja2", "matplotlib", "sklearn"):
        import_extra(module, "report")
    from ..experiments.report.page import write_report

    output_path = args.output or args.runs[0] / "report"
    if output_path.suffix.lower() not in (".html", ".htm"):
        output_path /= "index.html"
    print(write_report(args.runs, output_path))
    print(f"Wrote {output_path}")
