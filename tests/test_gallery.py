import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from gallery_helpers import WIDTH, create_gallery, generate_embeddings, list_matches, normalize_rows, read_all_bytes
from PIL import Image

from dg_plugins import Gallery, UserError
from dg_plugins.inference.gallery import vector_search
from dg_plugins.inference.gallery.reader import IndexReader


@pytest.mark.parametrize("seed", range(3))
def test_search_matches_a_reference_after_random_additions_and_removals(seed):
    rng, gallery, other_gallery, entries = np.random.default_rng(seed), create_gallery(), Gallery("gallery"), {}
    for step, count in enumerate([400, 3, 40, 1, 1, 9]):
        for index, embedding in enumerate(embeddings := generate_embeddings(count, [seed, step])):
            identity = rng.choice(np.array(["a", "b", "c", None]), p=[0.93, 0.02, 0.02, 0.03])
            camera, tracklet = rng.choice(np.array(["1", "2", None]), 2)
            labels = {"identity": identity, "camera": camera, "tracklet": tracklet, "time": int(rng.integers(100))}
            entries[1000 * step + index] = labels | {"embedding": embedding}
        frames = list(entries)[-count:]
        gallery.add(embeddings, frame=frames, **{name: [entries[frame][name] for frame in frames] for name in labels})
        start = int(rng.integers(100))
        removed = [frame for frame, entry in entries.items() if start <= entry["time"] < start + 5]
        assert gallery.remove(after=start, before=start + 5) == len(list(map(entries.pop, removed)))
        for options in ({}, {"camera": 1, "after": 20}, {"exclude_camera": ["2"], "before": 70}):
            query = generate_embeddings(1, [seed, step, 1])[0]
            for is_grouped in (False, True):
                (result,) = other_gallery.search(query, 4, group_by_identity=is_grouped, **options)
                expected = rank_reference(entries, query, is_grouped, **options)[:4]
                assert [match["frame"] for match in result["matches"]] == expected
    assert len(other_gallery) == len(entries)


def rank_reference(entries, query, is_grouped, camera=None, exclude_camera=(), after=0, before=100):
    groups = {}
    for frame, entry in sorted(entries.items(), key=lambda item: -item[1]["embedding"] @ query):
        is_camera_allowed = entry["camera"] not in exclude_camera and (not camera or entry["camera"] == str(camera))
        if is_camera_allowed and after <= entry["time"] < before:
            group = entry["identity"] or (entry["tracklet"] and (entry["camera"], entry["tracklet"]))
            groups.setdefault(group if is_grouped and group else frame, frame)
    return list(groups.values())


def test_tracklet_query_scores_the_mean_similarity_of_its_images():
    gallery, embeddings, queries = create_gallery(), generate_embeddings(5), generate_embeddings(3, 1)
    gallery.add(embeddings, identity=range(5))
    (result,) = gallery.search(queries, as_tracklet=True)
    actual = {int(match["identity"]): match["similarity"] for match in result["matches"]}
    assert actual == pytest.approx(dict(enumerate((queries @ embeddings.T).mean(0))), abs=1e-6)


def test_single_additions_keep_the_number_of_shards_logarithmic():
    gallery = create_gallery()
    assert gallery.search(generate_embeddings(1))[0]["matches"] == gallery.search([]) == []
    for index, embedding in enumerate(generate_embeddings(40)):
        gallery.add(embedding, tracklet=np.float32(index))
    assert len(list(Path("gallery").glob("part-*"))) <= 5
    assert list_matches(gallery, "tracklet") == sorted(map(str, range(40)))


def test_gallery_takes_images_and_loads_the_model_of_the_index(finished_run, root):
    paths, now = sorted((root / "a").glob("000[12]_c1_0.png")), datetime.now(UTC)
    images = [np.asarray(Image.open(paths[0])), Image.open(paths[1])]
    Gallery("gallery", finished_run / "model.pth").add(images, identity=["old", "new"], time=[now - timedelta(31), now])
    gallery = Gallery("gallery")
    matches = [result["matches"][0] for result in gallery.search(paths)]
    assert [(match["path"], match["identity"]) for match in matches] == [(None, "old"), (None, "new")]
    assert gallery.remove(before="30d") == 1 and gallery.search(paths[0])[0]["matches"][0]["identity"] == "new"


@pytest.mark.parametrize(
    ("method", "arguments", "options", "message"),
    [
        ("add", [np.ones((2, WIDTH))], {}, "never be removed"),
        ("add", [np.ones((2, WIDTH))], {"identity": [1, 2, 3]}, "3 values for 2"),
        ("add", [np.ones((2, WIDTH + 1))], {"identity": 1}, "not an embedding"),
        ("add", [np.full((2, WIDTH), np.nan)], {"identity": 1}, "not finite"),
        ("search", [np.ones(WIDTH), 0], {}, "top_k"),
        ("search", [np.ones(WIDTH)], {"after": "2024-05-31"}, "times such as '12.5'"),
        ("remove", [], {}, "Specify what to remove"),
        ("remove", [], {"identity": [], "camera": 1}, "identity is empty"),
        ("remove", [], {"path": ""}, "path is empty"),
        ("remove", [], {"before": datetime(2024, 5, 31)}, "times such as '12.5'"),
    ],
)
def test_invalid_arguments_change_nothing(method, arguments, options, message):
    (gallery := create_gallery()).add(generate_embeddings(3), camera=1, time=12.5)
    expected_bytes = read_all_bytes()
    with pytest.raises(UserError, match=message):
        getattr(gallery, method)(*arguments, **options)
    assert read_all_bytes() == expected_bytes


def test_resident_gallery_notices_a_restored_or_deleted_database():
    for name in ("gallery", "backup"):  # The two databases have the same size and change counter.
        create_gallery(name).add(generate_embeddings(1), identity=name[:3])
    gallery = Gallery("gallery")
    assert list_matches(gallery) == ["gal"]
    shutil.copytree("backup", "gallery", dirs_exist_ok=True)
    assert list_matches(gallery) == ["bac"]
    Path("gallery/entries.sqlite").unlink()
    with pytest.raises(UserError, match="missing or corrupt"):
        list_matches(gallery)


def test_resident_gallery_follows_a_rebuilt_index_unless_its_model_changed():
    (gallery := create_gallery()).add(generate_embeddings(2), identity="old")
    assert list_matches(gallery) == ["old", "old"]
    shutil.rmtree("gallery")
    create_gallery().add(generate_embeddings(1), identity="new")
    assert list_matches(gallery) == ["new"]
    shutil.rmtree("gallery")
    create_gallery(model_content=b"another model")
    for call in (lambda: list_matches(gallery), lambda: gallery.add(generate_embeddings(1), identity="x")):
        with pytest.raises(UserError, match="another model"):
            call()


@pytest.mark.parametrize("frame_count", [40, 400])
def test_approximate_recall_holds_for_new_subjects_in_video_frames(frame_count):
    rng, tracklet_count = np.random.default_rng(0), 12_000 // frame_count
    drift = rng.normal(0, 0.4 / frame_count**0.5, (tracklet_count, frame_count, WIDTH)).cumsum(1)
    frames = normalize_rows(rng.normal(size=(tracklet_count, 1, WIDTH)) + drift).reshape(-1, WIDTH)
    gallery, queries, rows = create_gallery(approximate=True), generate_embeddings(200, 1), np.arange(len(frames))
    gallery.add(frames, frame=rows, camera=rows // frame_count % 10)
    gallery.remove(camera=0)
    with IndexReader(Path("gallery")).open_snapshot() as snapshot:
        assert [shard.is_approximate for shard in snapshot.shards] == [True] and snapshot.recall > 0.9
    for cameras in (range(1, 10), [3]):
        similarities = np.where(np.isin(rows // frame_count % 10, cameras), queries @ frames.T, -1)
        results = gallery.search(queries, 10, camera=cameras)
        recall = np.mean(
            [
                np.isin(expected, [match["frame"] for match in result["matches"]])
                for expected, result in zip(np.argpartition(-similarities, 10)[:, :10], results)
            ]
        )
        assert recall > snapshot.recall - 0.02
    assert len(list_matches(gallery, "frame")) == 10_800


def test_approximate_index_retains_no_centroid_of_removed_rows_and_does_not_degrade():
    embeddings = generate_embeddings(10_500)
    embeddings[:300] = normalize_rows(embeddings[0] + 0.02 * embeddings[:300])
    index, _ = vector_search.build_index(embeddings, approximate=True)
    filtered_index, _ = vector_search.filter_rows(index, np.arange(len(embeddings)) >= 300)
    before, after = (
        vector_search.decode_embeddings(item.quantizer) @ embeddings[0] for item in (index, filtered_index)
    )
    assert before.max() > 0.99 and after.max() < 0.9
    errors = vector_search.decode_embeddings(filtered_index) - vector_search.decode_embeddings(index)[300:]
    assert np.quantile(np.abs(errors), 0.999) < 1e-6


def test_package_imports_no_faiss():
    subprocess.run([sys.executable, "-c", "import sys, dg_plugins; assert 'faiss' not in sys.modules"], check=True)
