"""`dg-reid crops`."""

from argparse import Namespace

from ..data.boxes import DEFAULT_MAX_CROPS
from .commands import define_argument, parse_path, parse_positive_int, register_command


@register_command(
    "Crop a tracker's boxes from a video",
    define_argument("source", type=parse_path, metavar="VIDEO_OR_FRAME_DIRECTORY"),
    define_argument("tracks", type=parse_path, metavar="TRACKS", help="a MOTChallenge text file"),
    define_argument("-o", "--output", type=parse_path, required=True, metavar="DIR", help="can be shared by cameras"),
    define_argument("--camera", metavar="NAME", help="default: the name of the video or directory"),
    define_argument(
        "--max-crops",
        type=parse_positive_int,
        default=DEFAULT_MAX_CROPS,
        metavar="N",
        help="the limit per tracklet (default: %(default)s)",
    ),
    define_argument(
        "--first-frame",
        type=int,
        metavar="N",
        help="the number of the first frame in TRACKS (default: 1, or 0 if TRACKS has a frame 0)",
    ),
)
def run_crops(args: Namespace) -> None:
    from ..data.crops import write_crops

    summary = write_crops(args.source, args.tracks, args.output, args.camera, args.max_crops, args.first_frame)
    print(
        f"Wrote {summary.crop_count} crops of {summary.tracklet_count} tracklets to {summary.list_path} "
        f"(camera '{summary.camera}', frames numbered from {summary.first_frame})"
    )
    if summary.ignored_count:
        print(f"Skipped {summary.ignored_count} rows with a 7th field of 0 or a negative id")
    if summary.empty_count:
        print(f"Skipped {summary.empty_count} boxes that are empty or outside the frame")
