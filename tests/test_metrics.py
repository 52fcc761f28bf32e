import functools

import numpy as np
import pytest
import torch

from dg_plugins import Record, Split, UserError, evaluate, load_config
from dg_plugins.data import Dataset
from dg_plugins.evaluation import match_ranks, similarity
from dg_plugins.evaluation import rerank as reranking
from dg_plugins.evaluation.evaluator import center_cameras, evaluate_targets
from dg_plugins.evaluation.summary import format_host_log, format_scores
from dg_plugins.host import torchreid
from dg_plugins.utils.matmul import disable_reduced_precision


def generate_problem(seed, query_count=40, gallery_count=150, identity_count=25):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(identity_count, 12))
    ids = rng.integers(identity_count, size=query_count), rng.integers(identity_count - 2, size=gallery_count)
    embeddings = [(centers[labels] + rng.normal(size=(len(labels), 12))).astype(np.float32) for labels in ids]
    return (*embeddings, *ids, rng.integers(3, size=query_count), rng.integers(3, size=gallery_count))


def compute_distances(left, right, metric):
    return torchreid.metrics.compute_distance_matrix(torch.tensor(left), torch.tensor(right), metric).numpy()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("metric", ["cosine", "euclidean"])
@pytest.mark.parametrize("rerank", [False, True])
def test_scores_equal_torchreid_for_any_block_size(seed, metric, rerank, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(similarity, "_BLOCK_ENTRIES", 1500)
        monkeypatch.setattr(similarity, "_CHUNK_COLUMNS", 64)
        monkeypatch.setattr(reranking, "_JACCARD_ENTRIES", 9000)
    if seed > 1:
        monkeypatch.setattr(match_ranks, "_count_with_numpy", match_ranks._count_with_torch)
    query, gallery, *labels = generate_problem(seed)
    matrix = compute_distances(query, gallery, metric)
    if rerank:
        matrix = torchreid.utils.re_ranking(
            matrix, compute_distances(query, query, metric), compute_distances(gallery, gallery, metric)
        )
    cmc, mean_ap = torchreid.metrics.evaluate_rank(matrix, *labels, use_cython=False)
    scores = evaluate(query, gallery, *labels, rerank, metric=metric)
    np.testing.assert_allclose(scores.cmc, cmc, atol=1e-5)
    assert scores.mAP == pytest.approx(mean_ap, abs=1e-5)


@pytest.mark.parametrize("seed", range(4))
def test_trapezoid_minp_and_skipped_match_a_loop(seed):
    query, gallery, query_ids, gallery_ids, query_cams, gallery_cams = arguments = generate_problem(seed)
    areas, inverse_penalties = [], []
    for row, identity, camera in zip(compute_distances(query, gallery, "cosine"), query_ids, query_cams):
        hits = [
            gallery_ids[index] == identity
            for index in row.argsort()
            if (gallery_ids[index], gallery_cams[index]) != (identity, camera)
        ]
        if any(hits):
            precision = [1, *(sum(hits[:rank]) / rank for rank in range(1, len(hits) + 1))]
            areas.append(np.mean([(precision[index] + precision[index + 1]) / 2 for index in np.flatnonzero(hits)]))
            inverse_penalties.append(precision[np.flatnonzero(hits)[-1] + 1])
    scores = evaluate(*arguments)
    assert (scores.mAP_trapezoid, scores.mINP) == pytest.approx((np.mean(areas), np.mean(inverse_penalties)))
    assert scores.skipped == len(query) - len(areas) > 0


@pytest.mark.parametrize("kernel", [match_ranks._count_with_numpy, match_ranks._count_with_torch])
def test_counting_kernels_match_a_loop_with_ties_and_rows_without_thresholds(kernel, monkeypatch):
    monkeypatch.setattr(match_ranks, "_SORT_ENTRIES", 400)
    block = torch.randint(-20, 20, (7, 200), generator=torch.Generator().manual_seed(0)).float()
    thresholds = [np.array(values, np.float32) for values in ([], [], [18, 19], [-21, 0, 0, 3.5], [], [20], [-20])]
    expected = [[int((row >= value).sum()) for value in values] for row, values in zip(block, thresholds)]
    assert [counts.tolist() for counts in kernel(block, thresholds)] == expected


def test_reduced_precision_is_disabled_and_restored(request):
    backend = torch.backends.cuda.matmul
    request.addfinalizer(functools.partial(setattr, backend, "fp32_precision", backend.fp32_precision))
    backend.fp32_precision = "tf32"
    with disable_reduced_precision(torch.device("cpu")):
        assert backend.fp32_precision == "ieee"
    assert backend.fp32_precision == "tf32"
    with torch.autocast("cpu"):
        actual = evaluate(*generate_problem(0))
    np.testing.assert_array_equal(actual.average_precisions, evaluate(*generate_problem(0)).average_precisions)


def test_small_gallery_with_string_labels():
    scores = evaluate([[1, 0], [0, 1]], [[1, 0.1], [1, 0.5], [0, 1]], ["007", "x"], ["7", "007", "b"])
    assert (scores.cmc[0], scores.cmc[1], scores.cmc[19], scores.mAP, scores.skipped) == (0, 1, 1, 0.5, 1)


@pytest.mark.parametrize("value", [0.0, 0.37])
@pytest.mark.parametrize("size", [50, 2500])
def test_a_constant_model_gains_nothing_from_ties(value, size):
    ids = np.arange(size)
    scores = evaluate(np.full((40, 300), value), np.full((size, 300), value), ids[:40], ids)
    assert scores.cmc[0] == 0 and scores.mAP == pytest.approx(1 / size)


@pytest.mark.parametrize("rerank", [False, True])
@pytest.mark.parametrize("query_slice", [slice(None), slice(None, None, -1), slice(10, 60)], ids=str)
@pytest.mark.parametrize("noise", [0, 1e-6])
def test_without_cameras_a_copy_of_the_query_is_ignored(query_slice, noise, rerank):
    _, gallery, _, ids, *_ = generate_problem(0)
    query, image_indices = gallery[query_slice].astype(float) * (1 + noise), np.arange(len(gallery))
    expected = evaluate(query, gallery, ids[query_slice], ids, image_indices[query_slice], image_indices, rerank)
    actual = evaluate(query.tolist(), torch.tensor(gallery), ids[query_slice], ids, rerank=rerank)
    np.testing.assert_array_equal(actual.average_precisions, expected.average_precisions)
    assert actual.cmc[0] == expected.cmc[0] < 0.9


def test_collapsed_embeddings_do_not_match_themselves():
    embeddings, ids = np.ones((6, 3)), [0, 0, 1, 1, 2, 2]
    assert evaluate(embeddings, embeddings.copy(), ids, ids).mAP == pytest.approx(1 / 5)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[np.nan]], [[1]], [0], [0]), "NaN"),
        (([[1, 2]], [[1]], [0], [0]), "dimensions"),
        (([[1]], [[1]], [0, 1], [0]), "one entry"),
        (([[1]], [[1]], [0], [0], [1], [1]), "from another camera"),
        (([[1]], [[1]], [0], [0]), "other than its own copy"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        evaluate(*arguments)


def test_centering_removes_camera_offsets():
    centers, ids = torch.randn(200, 16), range(200)
    embeddings = torch.cat([centers + 2 * torch.randn(16), centers + 2 * torch.randn(16)])
    centered = center_cameras(embeddings, [Record("", "", camera) for camera in "ab" for _ in ids])
    assert evaluate(*centered.chunk(2), ids, ids).cmc[0] > 0.95 > 0.7 > evaluate(*embeddings.chunk(2), ids, ids).cmc[0]


def test_evaluator_takes_any_function_and_labels_reranked_scores(capsys):
    query, gallery, *labels = generate_problem(0)
    embeddings = np.concatenate([query, gallery])
    rows = zip(range(len(embeddings)), np.concatenate(labels[:2]), np.concatenate(labels[2:]))
    records = [Record(*map(str, row)) for row in rows]
    targets = {"site": Dataset([Split(query=records[: len(query)], gallery=records[len(query) :])])}
    cfg = load_config(None, ["test.rerank", True, "test.dist_metric", "cosine"])
    results, samples = evaluate_targets(lambda paths: embeddings[list(map(int, paths))], targets, cfg)
    plain, reranked = (evaluate(query, gallery, *labels, rerank).mAP for rerank in (False, True))
    assert results["without_reranking"]["mean"]["mAP"] == plain != reranked == results["mean"]["mAP"]
    assert len(samples.rankings["site"]) == 6 and not capsys.readouterr().out

    lines = format_scores(results, [1]).splitlines()
    assert lines[0::3] == ["Without re-ranking:", "With k-reciprocal re-ranking:"]
    assert [line.split()[2] for line in lines[2::3]] == [f"{100 * plain:.1f}", f"{100 * reranked:.1f}"]
    assert f"site (re-ranked) #####\n** Results **\nmAP: {reranked:.1%}" in format_host_log(results, [1])
    with pytest.raises(UserError, match=r"shape \[190, D\]"):
        evaluate_targets(lambda paths: embeddings[1:], targets, cfg)
