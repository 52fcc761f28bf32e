"""`dg-reid remove`."""

import sys
from argparse import Namespace

from .commands import define_argument, register_command
from .gallery_arguments import INDEX, TIME_RANGE


@register_command(
    "Erase the entries of a gallery that meet all given conditions",
    INDEX,
    define_argument("--identity", action="append", metavar="ID", help="this identity; can be repeated"),
    define_argument("--path", action="append", help="this image, or those below this directory; can be repeated"),
    define_argument("--camera", action="append", metavar="NAME", help="this camera; can be repeated"),
    define_argument("--tracklet", action="append", metavar="ID", help="this tracklet of --camera; can be repeated"),
    *TIME_RANGE,
    define_argument("--missing", action="store_true", help="only entries whose image file no longer exists"),
    imports_package=False,
)
def run_remove(args: Namespace) -> None:
    from ..inference.gallery.removal import build_criteria, remove_entries

    criteria = build_criteria(
        args.identity, args.path, args.camera, args.tracklet, args.after, args.before, args.missing
    )
    result = remove_entries(args.index, criteria)
    print(f"Removed {result.removed_count} entries. {args.index} now holds {result.remaining_count}")
    if not result.removed_count and (args.identity or args.path or args.camera or args.tracklet):
        print("No entry meets all conditions. `dg-reid search` shows how labels and paths are stored.", file=sys.stderr)
    if result.incomparable_count:
        print(f"Kept {result.incomparable_count} entries that have no comparable time.", file=sys.stderr)
