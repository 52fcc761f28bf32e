"""`dg-reid list`."""

import json
from argparse import Namespace

from ..config import load_config
from ..errors import check_choice
from ..listing import KINDS, Item, list_items
from ..startup import import_package
from .commands import JSON, ROOT, define_argument, register_command

_TIMM_NOTE = "Any timm model name is also a backbone."
_NOTES = {"models": f"A name is <method>_<backbone>. {_TIMM_NOTE}", "backbones": _TIMM_NOTE}


@register_command(
    "List the shipped configs, and the registered models, data sets and other components",
    define_argument("kinds", nargs="*", metavar="KIND", help=f"any of {', '.join(KINDS)} (default: all)"),
    ROOT,
    define_argument("--config-file", help="read the root and plugins' keys from this config"),
    JSON,
    imports_package=False,
)
def run_list(args: Namespace) -> None:
    for kind in args.kinds:
        check_choice("kind", kind, KINDS)
    if args.config_file:
        import_package()  # The components declare config keys.
    cfg = load_config(args.config_file, ["data.root", args.root] if args.root else [])
    listings = {kind: list_items(kind, cfg) for kind in args.kinds or KINDS}
    if args.json:
        print(json.dumps(listings, indent=1))
    else:
        print("\n\n".join(_format_listing(kind, items) for kind, items in listings.items()))


def _format_listing(kind: str, items: list[Item]) -> str:
    name_width = max((len(item["name"]) for item in items), default=0)
    lines = [f"{kind}: {_NOTES.get(kind, '')}"]
    for item in items:
        status = {True: "present  ", False: "missing  ", None: ""}[item.get("present")]
        lines.append(f"  {item['name']:<{name_width}}  {status}{item['summary']}")
    return "\n".join(line.rstrip() for line in lines)
