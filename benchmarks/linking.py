"""IDF1 of a tracker's output before and after `dg-reid crops` and `dg-reid link`, with each sequence linked alone.

Each ROOT/mot15/SEQUENCE has the frames in `img1`, the ground truth in `gt/gt.txt` and the tracker's in `tracks.txt`.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torchvision.ops import box_convert, box_iou

from dg_plugins.cli import main
from dg_plugins.data.readers.mot import Tracks, read_tracks

MIN_IOU = 0.5


def count_identity_matches(truth: Tracks, tracks: Tracks) -> int:
    """Return IDTP (Ristani et al. 2016): the matching boxes under the best one-to-one assignment of ids."""
    true_ids, track_ids = (np.unique(item.track_ids, return_inverse=True)[1] for item in (truth, tracks))
    true_boxes, boxes = (box_convert(torch.tensor(item.boxes), "xywh", "xyxy") for item in (truth, tracks))
    counts = np.zeros((true_ids.max() + 1, track_ids.max() + 1), int)
    for frame in np.unique(truth.frames):
        rows, columns = truth.frames == frame, tracks.frames == frame
        counts[np.ix_(true_ids[rows], track_ids[columns])] += (
            box_iou(true_boxes[rows], boxes[columns]).numpy() >= MIN_IOU
        )
    return counts[linear_sum_assignment(counts, maximize=True)].sum()


def link_sequence(model: str, sequence: Path, directory: Path) -> Tracks:
    """Run both commands in the empty `directory`, and return the relabeled tracks."""
    for command in (
        ["crops", sequence / "img1", sequence / "tracks.txt", "-o", directory, "--camera", "camera"],
        ["link", model, directory, "-o", directory / "linked.csv", "--mot-directory", directory],
    ):
        with contextlib.redirect_stdout(sys.stderr):
            if status := main(list(map(str, command))):
                sys.exit(status)
    return read_tracks(directory / "camera.txt")


def print_scores(name: str, counts: np.ndarray) -> None:
    """Print IDF1, given IDTP before and after, and the total number of true and tracked boxes."""
    print(f"{name:<20}{200 * counts[0] / counts[2]:8.1f}{200 * counts[1] / counts[2]:8.1f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--root", type=Path, default="reid-data")
    args = parser.parse_args()
    if not (track_files := sorted(args.root.glob("mot15/*/tracks.txt"))):
        parser.error(f"{args.root} has no mot15/SEQUENCE/tracks.txt. Set --root.")
    print(f"{'IDF1':<20}{'before':>8}{'after':>8}")
    totals = np.zeros(3)
    for track_file in track_files:
        truth, before = read_tracks(track_file.parent / "gt/gt.txt"), read_tracks(track_file)
        with tempfile.TemporaryDirectory() as directory:
            after = link_sequence(args.model, track_file.parent, Path(directory))
        match_counts = [count_identity_matches(truth, tracks) for tracks in (before, after)]
        counts = np.array([*match_counts, len(truth.frames) + len(before.frames)])
        print_scores(track_file.parent.name, counts)
        totals += counts
    print_scores("overall", totals)
