"""The arguments that the subcommands for an index share."""

from .commands import define_argument, parse_path

INDEX = define_argument("index", type=parse_path, metavar="INDEX")
SOURCES = define_argument("images", nargs="+", metavar="IMAGE_DIRECTORY_OR_CSV")
NAME_PATTERN = define_argument(
    "--name-pattern",
    action="append",
    default=[],
    help="the format of labels in file names, with any of {identity}, {camera}, {tracklet} and {time}",
)
TIME_RANGE = (
    define_argument("--after", metavar="TIME", help="only entries from this time on, such as 2024-05-31T14:30 or 12h"),
    define_argument("--before", metavar="TIME", help="only entries older than this, such as 2024-05-31 or 30d"),
)
