"""The `check` command."""

import json
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from ..errors import UserError, format_items
from ..evaluation.summary import format_table
from .commands import DATA_OPTIONS, JSON, define_argument, get_data_overrides, register_command


@register_command(
    "Count a data set's images and list its problems",
    define_argument("sources", nargs="+", metavar="SOURCE", help="a data set's name, a directory or a CSV file"),
    *DATA_OPTIONS,
    JSON,
)
def run_check(args: Namespace) -> None:
    """Print a report per data set, then raise a `UserError` if any report lists an error."""
    from ..config import load_config
    from ..data.check import ERROR_TITLES, check_datasets

    reports = check_datasets(args.sources, load_config(args.config_file, get_data_overrides(args)))
    if args.json:
        print(json.dumps(reports, indent=1))
    else:
        for name, report in reports.items():
            print(_format_report(name, report), end="\n\n")
    errors = [
        f"{name} has {title}" for name, report in reports.items() for key, title in ERROR_TITLES.items() if report[key]
    ]
    if errors:
        raise UserError(f"{'; '.join(errors)}. Replace or remove the ones listed.")


def _format_report(name: str, report: Mapping[str, Any]) -> str:
    from ..data.check import ERROR_TITLES, WARNING_TITLES

    rows = [
        [subset, *("" if count is None else count for count in counts.values())]
        for subset, counts in report["parts"].items()
    ]
    lines = [format_table([[name, "identities", "images", "cameras", "published images"], *rows]), report["note"]]
    lines += [
        f"{title}: {len(report[key])}{format_items(report[key], len(report[key]))}"
        for key, title in ERROR_TITLES.items()
    ]
    lines += [f"{title}: {len(report[key])}{format_items(report[key])}" for key, title in WARNING_TITLES.items()]
    return "\n".join(filter(None, lines))
