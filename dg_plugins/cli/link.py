"""`dg-reid link`."""

from argparse import Namespace

from .commands import define_argument, parse_path, register_command
from .model_arguments import DEVICE, MODEL_ARGUMENTS, load_embedder


@register_command(
    "Group tracklets into identities, within and across cameras",
    *MODEL_ARGUMENTS,
    define_argument("sources", type=parse_path, nargs="+", metavar="CSV", help="crops.csv, or its directory"),
    define_argument("-o", "--output", type=parse_path, required=True, metavar="FILE.csv"),
    define_argument(
        "--mot-directory",
        type=parse_path,
        metavar="DIR",
        help="also write each camera's tracks, with identities as ids",
    ),
    DEVICE,
)
def run_link(args: Namespace) -> None:
    from ..data.audit import compute_digests
    from ..data.readers.tracklets import read_tracklets
    from ..inference.linking.appearance import MIN_IMPOSTOR_PAIRS
    from ..inference.linking.linker import link_tracklets, select_crops
    from ..inference.linking.outputs import LinkOutputs

    tracklets, crop_lists = read_tracklets(args.sources)
    outputs = LinkOutputs(tracklets, crop_lists, args.output, args.mot_directory, args.model)
    embedder = load_embedder(args)
    compute_digests(path for tracklet in tracklets for path in select_crops(tracklet))
    identities, impostor_pair_count = link_tracklets(tracklets, embedder)
    outputs.write_files(identities.tolist())
    if impostor_pair_count < MIN_IMPOSTOR_PAIRS:
        print(
            f"Nothing was linked: there are too few impostor pairs. {impostor_pair_count} pairs of tracklets overlap "
            f"in time in one camera, and calibration needs {MIN_IMPOSTOR_PAIRS}. Add the crops of a video in which "
            "several people or vehicles are visible at once."
        )
    else:
        print(
            f"Linked {len(tracklets)} tracklets into {identities.max()} identities, "
            f"calibrated on {impostor_pair_count} impostor pairs"
        )
    for path in (args.output, *outputs.mot_paths):
        print(f"Wrote {path}")
