"""The effect of excluding the query's camera, and the error rates of verdicts on identities outside the calibration."""

import argparse
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import dg_plugins
from dg_plugins.data.readers.observations import read_observations
from dg_plugins.inference.calibration import calibrate_threshold
from dg_plugins.inference.calibration_file import PAIR_KINDS

DRAW_COUNT, GALLERY_SIZES = 20, (1, 30, 120, 500)


class StoredEmbedder:
    """Returns the rows of `embeddings`, whose indices stand for paths, so that each image is embedded once."""

    fingerprint = ""

    def __init__(self, embeddings: np.ndarray) -> None:
        self.embeddings = embeddings

    def __call__(self, paths: list[str]) -> np.ndarray:
        return self.embeddings[list(map(int, paths))]


def print_rank1(model: dg_plugins.Embedder, embeddings: np.ndarray, ids: np.ndarray, cameras: np.ndarray) -> None:
    with tempfile.TemporaryDirectory() as directory:
        gallery = dg_plugins.Gallery(directory, model, calibration=False)
        gallery.add(embeddings, identity=ids, camera=cameras, frame=range(len(ids)))
        for other_cameras in (False, True):
            results = gallery.search(embeddings, 2, query_camera=cameras, other_cameras=other_cameras)
            nearest_ids = [
                next(match["identity"] for match in result["matches"] if match["frame"] != row)
                for row, result in enumerate(results)
            ]
            print(f"rank-1 with other_cameras={other_cameras}: {np.mean(ids == nearest_ids):.1%}")


def print_rates(embeddings: np.ndarray, ids: np.ndarray, cameras: np.ndarray, identity_count: int, rate: float) -> None:
    rng, figures = np.random.default_rng(0), defaultdict(list)
    embedder: Any = StoredEmbedder(embeddings)
    for _ in range(DRAW_COUNT):
        is_used = np.isin(ids, rng.choice(np.unique(ids), identity_count, replace=False))
        records = [dg_plugins.Record(str(row), ids[row], cameras[row]) for row in np.flatnonzero(is_used)]
        calibration = calibrate_threshold(embedder, records, rate)
        similarities = embeddings[~is_used] @ embeddings[~is_used].T
        is_same_id, is_same_camera = (labels[~is_used, None] == labels[~is_used] for labels in (ids, cameras))
        for kind, mask in zip(PAIR_KINDS, (is_same_camera & ~is_same_id, ~is_same_camera & ~is_same_id)):
            for size in GALLERY_SIZES:
                point = calibration.compute_operating_point(size, kind)
                is_match = similarities >= point.threshold
                # The probability that a query matches any of `size` random impostors of this kind.
                false_rate = np.mean(1 - (1 - (is_match & mask).sum(1) / mask.sum(1)) ** size)
                miss_rate = 1 - is_match[is_same_id & ~is_same_camera].mean()
                figures[kind, size].append((false_rate, miss_rate, point.miss_rate))
    for (kind, size), draws in figures.items():
        (false_rate, miss_rate, expected_rate), max_rate = np.array(draws).mean(0), np.array(draws)[:, 0].max()
        print(
            f"{kind}, gallery of {size}: false matches {false_rate:.1%} (worst draw {max_rate:.1%}), "
            f"misses {miss_rate:.0%} (expected {expected_rate:.0%})"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path, help="images with identities and cameras, unseen in training")
    parser.add_argument("--identities", type=int, default=60, help="per calibration; the others are measured")
    parser.add_argument("--false-match-rate", type=float, default=0.05)
    args = parser.parse_args()
    model = dg_plugins.load(args.model)
    paths, ids, cameras, *_ = map(np.array, zip(*read_observations(args.source)))
    embeddings = model(paths.tolist())
    print_rank1(model, embeddings, ids, cameras)
    print_rates(embeddings, ids, cameras, args.identities, args.false_match_rate)
