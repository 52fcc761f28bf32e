"""The report's camera matrix and worst failures, against brute-force references."""

import itertools

import numpy as np
import pytest

from dg_plugins import load_config
from dg_plugins.data.records import Dataset, Record, Split
from dg_plugins.evaluation.evaluator import evaluate_targets

CAMERAS = ["c1", "c2", "c10"]


def sample_target(seed, metric, cameras=CAMERAS, noise=1):
    """Return the samples, the splits, and a function that ranks the gallery for a query."""
    generator = np.random.default_rng(seed)
    identities = generator.integers(14, size=90)
    embeddings = generator.normal(size=(14, 6))[identities] + noise * generator.normal(size=(90, 6))
    records = [
        Record(str(row), str(identity) if identity else None, generator.choice(cameras))
        for row, identity in enumerate(identities)
    ]
    splits = [Split(query=records[:30], gallery=records[20:]), Split(query=records[60:], gallery=records[:60])]
    cfg = load_config(None, ["test.dist_metric", metric])
    samples = evaluate_targets(lambda paths: embeddings[list(map(int, paths))], {"site": Dataset(splits)}, cfg).samples
    points = embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True) if metric == "cosine" else embeddings

    def rank_gallery(query, gallery):
        valid = [record for record in gallery if record[1:3] != query[1:3]]
        return sorted(valid, key=lambda record: np.linalg.norm(points[int(record.path)] - points[int(query.path)]))

    return samples, splits, rank_gallery


def find_match_ranks(query, ranked):
    return [rank for rank, record in enumerate(ranked, 1) if query.identity and record.identity == query.identity]


@pytest.mark.parametrize(("seed", "metric"), [(0, "cosine"), (1, "euclidean")])
def test_camera_matrix_matches_reference(seed, metric):
    samples, splits, rank_gallery = sample_target(seed, metric)
    matrix = samples.camera_matrices["site"]
    assert matrix["cameras"] == CAMERAS
    for row, column in itertools.product(range(3), repeat=2):
        query_ranks = [
            ranks
            for split in splits
            for query in split.query
            for gallery in [[record for record in split.gallery if record.camera == CAMERAS[column]]]
            if query.camera == CAMERAS[row] and (ranks := find_match_ranks(query, rank_gallery(query, gallery)))
        ]
        if row == column:
            assert matrix["cells"][row][column] is None
            continue
        precisions = [np.mean([hits / rank for hits, rank in enumerate(ranks, 1)]) for ranks in query_ranks]
        rank1 = np.mean([ranks[0] == 1 for ranks in query_ranks])
        expected = {"rank1": rank1, "mAP": np.mean(precisions), "queries": len(query_ranks)}
        assert matrix["cells"][row][column] == pytest.approx(expected)


@pytest.mark.parametrize(("seed", "metric"), [(0, "cosine"), (1, "euclidean")])
def test_worst_failures_match_reference(seed, metric):
    samples, (split, _), rank_gallery = sample_target(seed, metric)
    worst_ranks = {}
    for query in split.query:
        if (ranks := find_match_ranks(query, rank_gallery(query, split.gallery))) and ranks[0] > 1:
            worst_ranks[query.identity] = max(worst_ranks.get(query.identity, 0), ranks[0])
    failures = samples.failures["site"]
    assert [failure["rank"] for failure in failures] == sorted(worst_ranks.values(), reverse=True)[:8] != []
    for failure in failures:
        ranked = [record[:3] for record in rank_gallery(Record(*failure["query"]), split.gallery)]
        assert failure["true_match"] == ranked[failure["rank"] - 1]
        assert failure["impostors"] == ranked[: failure["rank"] - 1][:5]


def test_separable_target_without_cameras_has_no_matrix_and_no_failures():
    samples = sample_target(0, "cosine", [None], noise=0.01)[0]
    assert samples.camera_matrices == {"site": None} and samples.failures == {"site": []}
