"""Scoring, re-ranking and neighbor search on a CUDA GPU, against the CPU."""

import numpy as np
import pytest
import torch

from dg_plugins import evaluate
from dg_plugins.adaptation.neighbors import search_neighbors
from dg_plugins.evaluation import similarity

pytestmark = pytest.mark.gpu


def generate_problem(dimension=130):
    """Return arguments for `evaluate` that span two blocks of queries and three chunks of the gallery."""
    rng = np.random.default_rng(0)
    centers, ids = rng.normal(size=(300, dimension)), [rng.integers(300, size=1100), rng.integers(290, size=5000)]
    embeddings = [centers[labels] + 1.8 * rng.normal(size=(len(labels), dimension)) for labels in ids]
    cameras = [rng.integers(3, size=len(labels)) for labels in ids]
    return *(torch.tensor(rows, dtype=torch.float32) for rows in embeddings), *ids, *cameras


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("rerank", [False, True])
def test_scores_match_the_cpu(metric, rerank):
    problem = generate_problem()
    expected, actual = (evaluate(*problem, rerank, metric=metric, device=device) for device in ("cpu", "cuda"))
    assert actual.skipped == expected.skipped > 0 and 0.1 < expected.mAP < 0.99
    assert (actual.mAP, actual.mINP) == pytest.approx((expected.mAP, expected.mINP), abs=2e-4)
    assert (actual.first_match_ranks == expected.first_match_ranks).mean() > 0.99


@pytest.mark.parametrize("use_cameras", [False, True])
def test_cuda_tensors_are_scored_on_their_device(use_cameras):
    query, gallery, *labels = generate_problem()
    labels = labels[: 4 if use_cameras else 2]
    expected = evaluate(query, gallery, *labels, metric="euclidean")
    query, gallery = query.cuda(), gallery.cuda()
    torch.cuda.reset_peak_memory_stats()
    actual = evaluate(query, gallery, *labels, metric="euclidean")
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() > 4 * 1024 * len(gallery)
    assert actual.mAP == pytest.approx(expected.mAP, abs=2e-4)


@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize(("size", "dimension"), [(50, 300), (2500, 301), (5001, 2048)])
def test_equal_embeddings_tie(size, dimension, metric):
    ids, gallery = np.arange(size), torch.randn(dimension).repeat(size, 1)
    scores = evaluate(torch.randn(40, dimension), gallery, ids[:40], ids, metric=metric, device="cuda")
    assert (scores.first_match_ranks == size).all()


def test_products_ignore_tf32_and_autocast(request):
    backend = torch.backends.cuda.matmul
    request.addfinalizer(lambda: setattr(backend, "allow_tf32", False))
    backend.allow_tf32 = True
    rows = torch.nn.functional.normalize(torch.randn(512, 256, device="cuda"))
    with torch.autocast("cuda"):
        ((_, block),) = similarity.Similarity(rows, "cosine").iter_blocks(rows)
    assert (block - rows.double() @ rows.double().T).abs().max() < 5e-6
    assert backend.allow_tf32


def test_embeddings_too_large_for_the_gpu_stay_on_the_cpu(monkeypatch):
    rows = torch.ones(1000, 256)
    assert similarity.move_to_scoring_device(torch.device("cuda"), rows)[0].is_cuda
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (rows.nbytes, 2 * rows.nbytes))
    assert similarity.move_to_scoring_device(torch.device("cuda"), rows)[0].is_cpu


def test_neighbor_search_matches_brute_force():
    points = generate_problem()[0]
    expected = torch.cdist(points.double(), points.double()).square().topk(21, largest=False)
    distances, indices = search_neighbors(points, 20, "cuda")
    np.testing.assert_allclose(distances, expected.values[:, 1:].numpy(), rtol=1e-4)
    assert (indices == expected.indices[:, 1:].numpy()).mean() > 0.99
