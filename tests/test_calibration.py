import itertools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import REPO

import dg_plugins
from dg_plugins import Record, UserError
from dg_plugins.cli import main
from dg_plugins.data import select_data
from dg_plugins.inference.calibration import calibrate_threshold
from dg_plugins.inference.calibration_file import PAIR_KINDS, read_calibration


class FakeEmbedder:
    """Maps row indices, given as paths, to one noisy embedding per identity in each of two cameras."""

    fingerprint = ""

    def __init__(self, identity_count, seed, camera_bias=0):
        rng = np.random.default_rng(seed)
        features = rng.normal(size=(identity_count, 32)).repeat(2, 0) + 0.4 * rng.normal(size=(2 * identity_count, 32))
        features[:, 0] += np.tile([camera_bias, -camera_bias], identity_count)
        self.embeddings = (features / np.linalg.norm(features, axis=1, keepdims=True)).astype(np.float32)
        self.records = [Record(str(row), str(row // 2), str(row % 2)) for row in range(2 * identity_count)]

    def __call__(self, paths):
        return self.embeddings[list(map(int, paths))]


@pytest.fixture
def calibrate(cli, finished_run, root):
    """Copies a model to run/m.pth, and returns a function that calibrates it or another model."""
    Path("run").mkdir()
    shutil.copy(finished_run / "model.pth", "run/m.pth")

    def run_calibrate(rate=0.2, model_path="run/m.pth", source=root / "c"):
        return json.loads(cli("calibrate", model_path, source, "--false-match-rate", rate, "--json"))

    return run_calibrate


@pytest.fixture
def search(cli, root, capsys):
    """Returns a function that searches an index for one of its images, and returns the verdict and standard error."""

    def run_search(*options, directory="gallery"):
        capsys.readouterr()
        assert main(["search", directory, str(root / "a/0001_c1_0.png"), "--json", *options]) == 0
        output = capsys.readouterr()
        return json.loads(output.out)[0]["verdict"], output.err

    return run_search


def test_calibration_matches_a_reference_loop():
    embedder = FakeEmbedder(40, 0, camera_bias=2)
    calibration = calibrate_threshold(embedder, embedder.records, 0.05)
    similarities = {kind: [] for kind in (*PAIR_KINDS, "true")}
    for first, second in itertools.combinations(range(80), 2):
        kind = "true" if first // 2 == second // 2 else PAIR_KINDS[(first + second) % 2]
        similarities[kind].append(embedder.embeddings[first] @ embedder.embeddings[second])
    true_matches = np.array(similarities.pop("true"))
    assert calibration.pairs == sum(map(len, similarities.values()))
    assert calibration.true_match_rate == np.mean(true_matches >= calibration.threshold)
    for kind, impostors in similarities.items():
        point = calibration.compute_operating_point(1, kind)
        assert 0.03 < np.mean(np.array(impostors) >= point.threshold) < 0.05
        assert point.miss_rate == np.mean(true_matches < point.threshold)
    assert calibration.compute_operating_point(1) == calibration.compute_operating_point(1, "same_camera")


@pytest.mark.parametrize(("identity_count", "min_fraction"), [(60, 0), (600, 0.3)])
def test_rate_holds_for_new_identities_in_each_kind_of_pair_and_gallery_size(identity_count, min_fraction):
    embedder, held_out = FakeEmbedder(identity_count, 0, 2), FakeEmbedder(4000, 1, 2).embeddings
    calibration = calibrate_threshold(embedder, embedder.records, 0.05)
    for camera, kind in enumerate(PAIR_KINDS):
        similarities = held_out[2000::2] @ held_out[camera:2000:2].T
        for gallery_size in (1, 10, 100, 1000):
            threshold = calibration.compute_operating_point(gallery_size, kind).threshold
            rate = np.mean(similarities.reshape(-1, gallery_size).max(1) >= threshold)
            assert min_fraction * 0.05 <= rate <= 0.055


def test_small_calibration_extrapolates_and_states_the_data_that_would_measure_the_threshold():
    calibration = calibrate_threshold(embedder := FakeEmbedder(30, 0), embedder.records, 0.05)
    point = calibration.compute_operating_point(10**6)
    assert point.is_extrapolated and not calibration.compute_operating_point(1).is_extrapolated
    assert [point.get_verdict(similarity) for similarity in (0.2, 0.7, 0.9999)] == ["no match", "uncertain", "match"]
    required_count = calibration.estimate_identity_count(100)
    for factor, expected in ((0.8, True), (1.2, False)):
        embedder = FakeEmbedder(int(factor * required_count), 1)
        assert (
            calibrate_threshold(embedder, embedder.records, 0.05).compute_operating_point(100).is_extrapolated
            is expected
        )


@pytest.mark.parametrize(("camera", "expected_kinds"), [(None, []), ("1", ["same_camera"])])
def test_calibration_without_two_cameras_has_one_threshold(camera, expected_kinds):
    embedder = FakeEmbedder(30, 0)
    calibration = calibrate_threshold(embedder, [record._replace(camera=camera) for record in embedder.records], 0.05)
    assert list(calibration.camera_curves) == expected_kinds
    assert {calibration.compute_operating_point(1, kind).threshold for kind in PAIR_KINDS} == {calibration.threshold}


def test_format_1_calibration_keeps_its_verdicts():
    calibration = read_calibration(REPO / "tests/fixtures/format1/model.pth.calibration.json")
    assert calibration.compute_operating_point(1, "cross_camera").threshold == calibration.threshold
    point = calibration.compute_operating_point(8)
    assert [point.get_verdict(similarity) for similarity in (0.5, 1)] == ["no match", "uncertain"]


def test_each_match_has_the_threshold_for_its_cameras_and_the_searched_entries(cli, calibrate, root):
    calibrate()
    calibration = read_calibration(Path("run/m.pth.calibration.json"))
    cli("index", "run/m.pth", root / "a", "-o", "gallery")
    query_path = root / "a/0001_c1_0.png"
    for options, gallery_size, kinds in (
        ([], 32, PAIR_KINDS),
        (["--other-cameras"], 16, PAIR_KINDS),
        (["--query-camera", "gate"], 32, [None, None]),
    ):
        (result,) = json.loads(cli("search", "gallery", query_path, "--top-k", 32, "--json", *options))
        assert len(result["matches"]) == result["candidate_count"] == gallery_size
        for match in result["matches"]:
            point = calibration.compute_operating_point(gallery_size, kinds[int(match["camera"]) - 1])
            assert (match["threshold"], match["miss_rate"]) == (point.threshold, point.miss_rate)
            assert (match["verdict"] == "match") == (match["similarity"] >= point.threshold)
    assert f"threshold {point.threshold:.4f}, misses" in cli("search", "gallery", query_path, *options)
    assert dg_plugins.Gallery("gallery").search(query_path)[0]["verdict"] == "match"


@pytest.mark.parametrize("identity_count", [1, 3, 30])
def test_too_few_pairs_are_refused(identity_count):
    with pytest.raises(UserError, match="Too few pairs"):
        calibrate_threshold(embedder := FakeEmbedder(identity_count, 0), embedder.records, 0.001)


def test_duplicate_images_are_not_true_matches(calibrate, root):
    for path in (root / "c").glob("*_0.png"):
        identity, camera, _ = path.stem.split("_")
        for copy_path in (f"clean/{identity}/{camera}.png", *(f"copies/{identity}/{camera}{s}.png" for s in "xy")):
            Path(copy_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy_path)
    expected = calibrate(0.02, source=Path("clean").absolute())["true_match_rate"]
    assert expected < 0.9
    assert calibrate(0.02, source=Path("copies").absolute())["true_match_rate"] == pytest.approx(expected)


def test_model_replaced_during_calibration_keeps_its_fingerprint(calibrate, finished_run, monkeypatch):
    def replace_model(*args, **kwargs):
        shutil.copy(finished_run / "checkpoint-0003.pth", "run/m.pth")
        return select_data(*args, **kwargs)

    monkeypatch.setattr("dg_plugins.inference.calibration.select_data", replace_model)
    assert calibrate()["fingerprint"] == dg_plugins.load(finished_run / "model.pth").fingerprint


def test_search_gives_verdicts_once_calibrated(cli, calibrate, search, root):
    cli("index", "run/m.pth", *(root / "a").glob("000[12]_*"), "-o", "gallery")
    verdict, note = search()
    assert verdict is None and "No verdicts" in note and "m.pth.calibration.json" in note
    assert "trained on it" in cli("calibrate", "run/m.pth", root / "a", "--false-match-rate", 0.2, status=2)
    assert "threshold" in cli("calibrate", "run/m.pth", root / "c", "--false-match-rate", "20%")
    assert "0001_c1_0.png: match" in cli("search", "gallery", root / "a/0001_c1_0.png")
    verdicts = [result["verdict"] for result in json.loads(cli("search", "gallery", root / "c", "--json"))]
    assert verdicts.count("no match") > 0.6 * len(verdicts)


def test_search_refuses_the_calibration_of_another_model(cli, calibrate, search, finished_run, root):
    query_path = root / "a/0001_c1_0.png"
    cli("index", "run/m.pth", query_path, "-o", "gallery")
    shutil.copy(finished_run / "checkpoint-0003.pth", "run/m.pth")
    calibrate()
    for options in ((), ("--calibration", "run/m.pth.calibration.json")):
        assert "belongs to another model" in cli("search", "gallery", query_path, *options, status=2)
    assert search("--no-calibration") == (None, "")
    calibrate(model_path="gallery/index-model.pth")
    assert search() == ("match", "")


def test_index_keeps_its_calibration_when_the_file_is_moved_or_replaced(cli, calibrate, search, finished_run, root):
    calibrate()
    cli("index", "run/m.pth", root / "a/0001_c1_0.png", "-o", "gallery")
    assert search() == ("match", "")
    Path("run").rename("archive")
    verdict, note = search()
    assert verdict == "match" and "stored in the index, with a false-match rate of 0.2" in note
    Path("run").mkdir()
    shutil.copy(finished_run / "checkpoint-0003.pth", "run/m.pth")
    calibrate(0.1)
    assert search() == (verdict, note)


def test_calibration_is_found_after_moving_model_and_index_together(cli, calibrate, search, root):
    cli("index", "run/m.pth", root / "a/0001_c1_0.png", "-o", "run/gallery")
    calibrate()
    Path("run").rename("archive")
    assert search(directory="archive/gallery") == ("match", "")


@pytest.mark.parametrize(
    "change", [{"curve": []}, {"curve": [[0.1, "high"]]}, {"false_match_rate": "1%"}, {"false_match_rate": 5}, {"x": 1}]
)
def test_invalid_calibration_file_is_refused(tmp_path, change):
    content = json.loads((REPO / "tests/fixtures/format1/model.pth.calibration.json").read_text())
    (path := tmp_path / "edited.json").write_text(json.dumps(content | change))
    with pytest.raises(UserError, match="Recreate it"):
        read_calibration(path)
