import itertools

import numpy as np
import pytest
from scipy import stats

from dg_plugins.data.readers.tracklets import Tracklet, Video
from dg_plugins.inference.linking.appearance import Appearance, normalize_appearance, pool_embeddings
from dg_plugins.inference.linking.clustering import merge_tracklets
from dg_plugins.inference.linking.continuity import compute_continuity
from dg_plugins.inference.linking.linker import link_tracklets
from dg_plugins.inference.linking.odds import Candidates, compute_log_ratios, fit_impostor_tail
from dg_plugins.inference.linking.timeline import NEIGHBOR_COUNT, Timeline

DIMENSION = 128


def generate_tracklets(rng, count, camera_count=2):
    starts, lengths, cameras = rng.integers([[60], [12], [camera_count]], size=(3, count))
    return [
        Tracklet(Video(str(camera)), str(index), [], start, start + length)
        for index, (start, length, camera) in enumerate(zip(starts, lengths, cameras))
    ]


def are_overlapping(first, second):
    first_frames, second_frames = (set(range(item.first_frame, item.last_frame + 1)) for item in (first, second))
    return first.video == second.video and bool(first_frames & second_frames)


def link_visits(visits, seed=0):
    """Link tracklets given as (person, camera, first frame), whose embeddings have a strong bias per camera."""
    rng = np.random.default_rng(seed)
    people, cameras = rng.standard_normal((2, len(visits), DIMENSION))
    embeddings, tracklets = {}, []
    for index, (person, camera, start) in enumerate(visits):
        mean = people[person] + 2 * cameras[camera] + 0.4 * rng.standard_normal(DIMENSION)
        crops = {f"{index}/{crop}": mean + 0.4 * rng.standard_normal(DIMENSION) for crop in range(4)}
        embeddings.update(crops)
        tracklets.append(Tracklet(Video(str(camera)), str(index), list(crops), start, start + 20))
    return link_tracklets(tracklets, lambda paths: np.float32([embeddings[path] for path in paths])).identities


@pytest.mark.parametrize("seed", range(3))
def test_identities_are_recovered_within_and_across_biased_cameras(seed):
    visits = [(person, 0, 3 * person) for person in range(20)]
    visits += [(person, 0, 3 * person + 25) for person in range(5)] + [(7, 0, 900)]
    visits += [(person, 1, 3 * person) for person in range(10, 30)]
    assert link_visits(visits, seed).tolist() == [person + 1 for person, _, _ in visits]


@pytest.mark.parametrize("seed", range(3))
def test_distinct_people_are_rarely_linked_even_if_one_starts_as_another_ends(seed):
    visits = [(person, person % 2, 21 * (person // 10)) for person in range(100)]
    assert len(set(link_visits(visits, seed))) >= 0.95 * len(visits)


def test_overlapping_tracklets_are_not_joined_through_a_third():
    visits = [(person, camera, 0) for camera in (0, 1) for person in range(20)] + [(0, 0, 20)]
    identities = link_visits(visits)
    assert identities[0] != identities[-1]
    assert identities[20] in identities[[0, -1]]


def test_timeline_pairs_match_a_loop():
    tracklets = generate_tracklets(np.random.default_rng(0), 40)
    timeline, pairs = Timeline(tracklets), list(itertools.permutations(enumerate(tracklets), 2))
    impostors = [(i, j) for (i, first), (j, second) in pairs if i < j and are_overlapping(first, second)]
    successors = [(i, j) for (i, a), (j, b) in pairs if a.video == b.video and a.last_frame < b.first_frame]
    assert sorted(map(tuple, np.sort(timeline.list_impostor_pairs()))) == impostors
    assert sorted(map(tuple, timeline.list_successor_pairs())) == successors


def test_pair_counts_are_linear_in_the_tracklet_count():
    rng = np.random.default_rng(0)
    timeline = Timeline(generate_tracklets(rng, 1000))
    appearance = Appearance(rng.standard_normal((1000, 4)), np.ones(4))
    assert len(timeline.list_impostor_pairs()) <= 1000 * NEIGHBOR_COUNT
    assert len(timeline.list_successor_pairs()) <= 1000 * NEIGHBOR_COUNT
    assert len(appearance.list_nearest_pairs(timeline)) == 2 * 1000 * NEIGHBOR_COUNT


def test_pooled_embeddings_have_the_mahalanobis_products_of_the_means():
    crops = np.random.default_rng(0).standard_normal((70, 3, 4)) * [1, 1, 1, 5]
    covariance = sum(np.cov(tracklet.T) for tracklet in crops)
    precision = np.linalg.inv(covariance / covariance.diagonal().mean() + 3 * np.eye(4))
    pooled = pool_embeddings(crops)
    np.testing.assert_allclose(pooled @ pooled.T, crops.mean(1) @ precision @ crops.mean(1).T, atol=1e-5)


def test_impostor_scores_are_standardized_in_each_camera():
    rng, cameras = np.random.default_rng(0), np.repeat([0, 1], 100)
    embeddings = rng.standard_normal((200, 32)) + 3 * rng.standard_normal((2, 32))[cameras]
    embeddings[100:, 8:] = 0
    pairs = np.array([pair for start in (0, 100) for pair in itertools.combinations(range(start, start + 100), 2)])
    scores = normalize_appearance(embeddings, cameras, pairs).score_pairs(pairs).reshape(2, -1)
    np.testing.assert_allclose([scores.mean(1), scores.std(1)], [[0, 0], [1, 1]], atol=0.02)


def test_log_ratios_match_scipy_and_never_decrease():
    parameters, scores = np.array([6, -0.5, 0.7]), np.linspace(0, 6)
    expected = stats.norm.logpdf(scores, 6, 1.5) - stats.logistic.logpdf(scores, -0.5, 0.7)
    np.testing.assert_allclose(compute_log_ratios(scores, parameters), expected)
    assert (np.diff(compute_log_ratios(np.linspace(-20, 40), parameters)) > 0).all()


def test_tail_fit_recovers_a_logistic_distribution():
    tail = fit_impostor_tail(np.random.default_rng(0).logistic(-1, 0.8, 200_000))
    assert tail == pytest.approx((-1, 0.8), abs=0.1)


def test_continuity_falls_with_gap_and_distance_in_any_units():
    first_frames, last_frames = np.array([0, 50, 50, 400]), np.array([40, 90, 90, 440])
    boxes = np.array([[[left, 0, 20, 50], [left + 40, 0, 20, 50]] for left in (0, 45, 400, 45)], float)
    pairs = np.array([[0, 1], [0, 2], [0, 3]])
    ratios = compute_continuity(first_frames, last_frames, boxes, pairs)
    assert ratios[0] > 5 * ratios[1:].max()
    np.testing.assert_allclose(compute_continuity(3 * first_frames, 3 * last_frames, 2 * boxes, pairs), ratios, 0.05)


@pytest.mark.parametrize("seed", range(5))
def test_clustering_matches_an_exhaustive_search(seed):
    rng = np.random.default_rng(seed)
    tracklets, features, weights = generate_tracklets(rng, 24), rng.standard_normal((24, 4)), rng.uniform(1, 5, 24)
    pairs = np.array([pair for pair in itertools.combinations(range(24), 2) if rng.random() < 0.5])
    candidates = Candidates(pairs, rng.standard_normal(len(pairs)), np.tile([3, 0, 0.6], (len(pairs), 1)))
    priors, similarities = dict(zip(map(frozenset, pairs.tolist()), candidates.log_priors)), features @ features.T

    def compute_log_odds(clusters):
        members = list(itertools.product(*clusters))
        if any(are_overlapping(tracklets[i], tracklets[j]) for i, j in members):
            return -np.inf
        score = np.average([similarities[pair] for pair in members], 0, [weights[i] * weights[j] for i, j in members])
        prior = max(priors.get(frozenset(pair), -np.inf) for pair in members)
        return prior + compute_log_ratios(score, candidates.parameters[0])

    clusters = [[index] for index in range(24)]
    while compute_log_odds(best := max(itertools.combinations(clusters, 2), key=compute_log_odds)) > 0:
        clusters = [cluster for cluster in clusters if cluster not in best] + [best[0] + best[1]]
    expected = [min(cluster) for index in range(24) for cluster in clusters if index in cluster]
    assert 1 < len(clusters) < 20
    labels = merge_tracklets(Appearance(features, np.ones(4)), weights, Timeline(tracklets), candidates)
    assert labels.tolist() == expected
