"""The mathematics of adaptation, against slow references."""

import random
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score
from torch.nn import functional as F

from dg_plugins import Output, evaluate, load_config
from dg_plugins.adaptation import neighbors
from dg_plugins.adaptation.clustering import OUTLIER, cluster_graph, limit_group_sizes
from dg_plugins.adaptation.criterion import compute_contrast, compute_reciprocity
from dg_plugins.adaptation.judging import ModelJudge
from dg_plugins.adaptation.neighbors import Graph, build_jaccard_graph, compute_jaccard_distances, search_neighbors
from dg_plugins.adaptation.objective import SAMPLE_LABEL, ProxyObjective
from dg_plugins.adaptation.partition import partition_site
from dg_plugins.adaptation.projection import fit_projection
from dg_plugins.data.samplers import sample_epoch_indices
from dg_plugins.modeling.projection import Projection


def generate_site(identity_count=60, camera_count=3, shots=3, camera_scale=1.5, width=32):
    """Return embeddings, identities and cameras. Four dimensions have much more noise than the others."""
    identities = torch.arange(identity_count).repeat_interleave(camera_count * shots)
    cameras = torch.arange(camera_count).repeat_interleave(shots).repeat(identity_count)
    noise = torch.randn(len(identities), width) * torch.where(torch.arange(width) < 4, 1.5, 0.3)
    offsets = camera_scale * torch.randn(camera_count, width)
    return F.normalize(torch.randn(identity_count, width)[identities] + offsets[cameras] + noise), identities, cameras


def test_jaccard_distances_match_set_arithmetic():
    nearest = torch.cdist(*[torch.randn(50, 4)] * 2).argsort(1)[:, :21].numpy()

    def find_reciprocal(index, count):
        return {other for other in nearest[index, : count + 1] if index in nearest[other, : count + 1]}

    weights = np.zeros((50, 50))
    for index in range(50):
        members = find_reciprocal(index, 20)
        halves = [find_reciprocal(other, 10) for other in members]
        members = members.union(*(half for half in halves if len(half & members) > 2 / 3 * len(half)))
        weights[index, list(members)] = 1 / len(members)
    weights = weights[nearest[:, :6]].mean(1)
    graph = compute_jaccard_distances(nearest)
    first, second = weights[graph.first], weights[graph.second]
    expected = 1 - np.minimum(first, second).sum(1) / np.maximum(first, second).sum(1)
    np.testing.assert_allclose(graph.distances, expected, atol=1e-5)
    assert set(zip(graph.first, graph.second)) == {tuple(sorted((row[0], j))) for row in nearest for j in row[1:]}


@pytest.mark.parametrize("seed", range(3))
def test_clusters_match_scikit_learn(seed):
    points = np.random.default_rng(seed).random((150, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    first, second = np.triu_indices(150, 1)
    labels = cluster_graph(Graph(first, second, distances[first, second], 150), np.arange(150), 0.07, 4)
    reference = DBSCAN(0.07, min_samples=4).fit(points)
    cores = reference.core_sample_indices_
    assert adjusted_rand_score(labels[cores], reference.labels_[cores]) == 1
    assert ((labels == OUTLIER) == (reference.labels_ == -1)).all()
    assert (labels == labels[cores[distances[:, cores].argmin(1)]])[labels != OUTLIER].all()


def test_tracklet_has_one_label():
    graph = Graph(np.array([3, 4]), np.array([4, 7]), np.array([0.1, 0.9]), 8)
    assert cluster_graph(graph, np.array([0, 0, 0, 0, 1, 1, 2, 3]), 0.5, 4).tolist() == [0] * 6 + [OUTLIER] * 2
    assert limit_group_sizes(np.array([5, 2, 5, 5, 2]), 2).tolist() == [True, True, True, False, True]


def test_inverted_file_finds_the_exact_neighbors_and_never_the_point_itself(monkeypatch):
    points = generate_site(200, camera_scale=0)[0]
    points[:30] = points[0]
    exact = search_neighbors(points, 5)[1]
    assert (exact != np.arange(len(points))[:, None]).all()
    monkeypatch.setattr(neighbors, "_MAX_EXACT_COUNT", 0)
    assert (search_neighbors(points, 5)[1] == exact)[30:].mean() > 0.95


@pytest.mark.parametrize("count", [5, 600])
def test_exhaustive_search_matches_faiss(count):
    points = generate_site()[0]
    (distances, indices), expected = neighbors._search_exhaustively(points, count), search_neighbors(points, count)
    np.testing.assert_allclose(distances, expected[0], atol=1e-5)
    assert (indices == expected[1]).mean() > 0.99


def test_clusters_span_cameras_and_the_projection_helps_unseen_identities():
    embeddings, identities, cameras = generate_site(160)
    is_seen = identities < 100
    graph = build_jaccard_graph(embeddings[is_seen], cameras[is_seen])
    labels = cluster_graph(graph, np.arange(graph.size), 0.5, 4)
    assert adjusted_rand_score(labels, identities[is_seen]) > 0.8
    projection = fit_projection(embeddings[is_seen], cameras[is_seen], graph)
    unseen, test_labels = embeddings[~is_seen], [identities[~is_seen]] * 2 + [cameras[~is_seen]] * 2
    before, after = (evaluate(rows, rows, *test_labels).mAP for rows in (unseen, projection(unseen)))
    assert before < 0.5 and after > 0.9


def test_projection_is_finite_for_equal_embeddings():
    embeddings, cameras = F.normalize(torch.ones(40, 8)), torch.zeros(40, dtype=torch.long)
    assert fit_projection(embeddings, cameras, build_jaccard_graph(embeddings, cameras)).weight.isfinite().all()


def test_contrast_matches_a_loop():
    embeddings, cameras = torch.randn(30, 6), torch.arange(30) % 3
    centered = F.normalize(
        torch.stack([row - embeddings[camera::3].mean(0) for row, camera in zip(embeddings, cameras)])
    )
    expected = []
    for row, camera in zip(centered, cameras):
        similarities = (centered[cameras != camera] @ row).sort().values
        expected.append((similarities[-3:].mean() - similarities.mean()) / similarities.std(correction=0))
    torch.testing.assert_close(compute_contrast(embeddings, cameras, torch.arange(30)), torch.stack(expected))


@pytest.mark.parametrize("camera_count", [1, 3])
def test_reciprocity_matches_a_loop(camera_count):
    embeddings, cameras, tracklets = (
        F.normalize(torch.randn(30, 6)),
        torch.arange(30) % camera_count,
        torch.arange(30) // 2,
    )
    views = tracklets if camera_count == 1 else cameras

    def rank_candidates(index):
        return sorted(
            (j for j in range(30) if views[j] != views[index]), key=lambda j: -embeddings[index] @ embeddings[j]
        )

    expected = [
        1 / ([j for j in rank_candidates(rank_candidates(index)[0]) if cameras[j] == cameras[index]].index(index) + 1)
        for index in range(30)
    ]
    torch.testing.assert_close(compute_reciprocity(embeddings, cameras, tracklets), torch.tensor(expected))


def test_contrast_rewards_identity_and_not_camera_noise_or_collapse():
    identities, cameras = torch.arange(400) // 4, torch.arange(400) % 4
    signal, noise = torch.randn(100, 64)[identities], torch.randn(400, 64)

    def measure_contrast(embeddings):
        return compute_contrast(F.normalize(embeddings), cameras, torch.arange(400)).mean()

    source = measure_contrast(signal + noise)
    assert measure_contrast(signal + noise / 2) > source + 1
    for worse in (signal + 2 * noise, signal + noise + 3 * torch.randn(4, 64)[cameras], (signal + noise)[:, :8]):
        assert measure_contrast(worse) < source
    assert measure_contrast(torch.ones(400, 64)) < 0.1


def test_judge_keeps_the_latest_round_that_is_clearly_better_and_near_the_best():
    identities, labels = torch.arange(400) // 4, (torch.arange(400) % 4, torch.arange(400))
    signal, noise = torch.randn(100, 64)[identities], torch.randn(400, 64)
    model, projection = torch.nn.Linear(1, 1), Projection(torch.eye(64), torch.zeros(64))
    judge = ModelJudge(model, None)
    assert not judge.judge_projection(projection, F.normalize(signal + noise), *labels)["is_kept"]
    assert judge.state["weights"].keys() == {"weight", "bias"}
    kept_rounds = []
    for number, scale in enumerate([1.5, 0.7, 0.3, 0.32, 0.8]):
        torch.nn.init.constant_(model.bias, number)
        if judge.judge_round(projection, F.normalize(signal + scale * noise), *labels)["is_kept"]:
            kept_rounds.append(number)
    assert kept_rounds == [1, 2, 3] and judge.state["weights"]["bias"] == 3


def test_partition_thins_repeated_frames_and_keeps_identities_together():
    embeddings, identities, cameras = generate_site(100)
    frames = F.normalize(embeddings[:1] + 0.005 * torch.randn(2000, 32))
    embeddings, cameras = torch.cat([embeddings, frames]), torch.cat([cameras, cameras[:1].expand(2000)])
    identities = torch.cat([identities, identities[:1].expand(2000)])
    partition, trained, _ = partition_site(lambda indices: embeddings[indices], cameras, np.arange(len(cameras)))
    assert torch.equal(trained, embeddings[partition.trained])
    assert (torch.cat(partition[:2]) >= 900).sum() <= 8
    assert len(partition.held_out) > 200
    assert torch.isin(identities[partition.held_out], identities[partition.trained]).float().mean() < 0.3


def test_proxy_loss_matches_a_loop():
    objective = ProxyObjective(SimpleNamespace(cfg=load_config("DG/adapt"), device=torch.device("cpu")))
    proxies, clusters = F.normalize(torch.randn(6, 5)), torch.tensor([0, 0, 1, 2, 2, 2])
    cameras = torch.tensor([0, 3, 0, 0, 1, 3])
    objective.reset_memory(proxies, torch.stack([clusters, cameras], 1), torch.tensor([5, OUTLIER, 2, 0]))
    embeddings, own_proxies = torch.randn(3, 5), [5, 2, 0]
    expected = 0
    for embedding, own in zip(F.normalize(embeddings), own_proxies):
        scores = (proxies @ embedding / 0.07).exp()
        probabilities = scores / torch.stack([scores[cameras == camera].sum() for camera in cameras])
        expected -= probabilities[clusters == clusters[own]].log().mean() / 3
    loss = objective(Output([], [embeddings], []), {SAMPLE_LABEL: torch.tensor([0, 2, 3])}, 0)["proxy"]
    torch.testing.assert_close(loss, expected)
    proxies[own_proxies] = F.normalize(0.2 * proxies[own_proxies] + 0.8 * F.normalize(embeddings))
    torch.testing.assert_close(objective.memory.prototypes, proxies)


def test_cross_camera_sampler_pairs_cameras_and_skips_outliers():
    random.seed(0)
    items = [("", index // 4 - 1, index % 2, 0) for index in range(132)]
    order = sample_epoch_indices(items, load_config("DG/adapt"))
    assert all(items[a][1] == items[b][1] and items[a][2] != items[b][2] for a, b in zip(order[::2], order[1::2]))
    assert Counter(order) == Counter(range(4, 132))
