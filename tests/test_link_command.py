import csv
import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import REPO
from PIL import Image

from dg_plugins.cli import link
from dg_plugins.data.readers.mot import Tracks, read_tracks
from dg_plugins.data.readers.observations import read_observations

MODEL = "model.pth"  # `pixel_embedder` does not read it.
PERSON_COUNT = 8


@pytest.fixture
def pixel_embedder(monkeypatch):
    """Replace the model with one whose embedding is the crop's pixels, so that the expected identities are certain."""

    def embed_pixels(paths):
        return np.float32([np.ravel(Image.open(path)) for path in paths]) / 255

    monkeypatch.setattr(link, "load_embedder", lambda args: embed_pixels)


@pytest.fixture
def crop_video(cli):
    """Crop a video of 8 textures. Texture `i` has the id `i + 1` in frames 1 and 2, and `i + 11` in frames 4 and 5."""

    def write_crops(name, *options, order=range(PERSON_COUNT), extra_text=""):
        textures = np.random.default_rng(0).integers(256, size=(PERSON_COUNT, 8, 4, 3), dtype=np.uint8)
        Path(name).mkdir()
        for frame in range(1, 6):
            Image.fromarray(np.hstack(textures[list(order)])).save(f"{name}/{frame}.png")
        lines = [
            f"{frame},{index + (1 if frame < 3 else 11)},{4 * index},0,4,8,0.9,-1,-1,-1\n"
            for frame in (1, 2, 4, 5)
            for index in range(PERSON_COUNT)
        ]
        Path(f"{name}.txt").write_text("".join(lines) + extra_text)
        cli("crops", name, f"{name}.txt", "-o", f"crops/{name}", *options)
        return f"crops/{name}/crops.csv"

    return write_crops


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def write_columns(path, rows, columns):
    Path(path).write_text(
        "".join(";".join(cells) + "\n" for cells in [columns, *([row[c] for c in columns] for row in rows)])
    )
    return path


@pytest.mark.usefixtures("pixel_embedder")
@pytest.mark.parametrize(("second_camera", "second_file"), [("b", "b.txt"), ("a", "a.2.txt")])
def test_two_videos_are_linked_and_relabeled(cli, crop_video, second_camera, second_file):
    sources = [
        crop_video("a", extra_text="3,50,900,0,4,8,0.9\n"),
        crop_video("b", "--camera", second_camera, order=range(PERSON_COUNT)[::-1]),
    ]
    for _ in range(2):
        output = cli("link", MODEL, *sources, "-o", "out/linked.csv", "--mot-directory", "out")
    assert "Linked 32 tracklets into 8 identities, calibrated on 112 impostor pairs" in output
    rows = read_rows("out/linked.csv")
    assert [int(row["identity"]) for row in rows] == [
        *(int(row["tracklet"]) % 10 for row in read_rows(sources[0])),
        *(9 - int(row["tracklet"]) % 10 for row in read_rows(sources[1])),
    ]
    assert {row["tracklet_count"] for row in rows} == {"4"}
    assert [item.path for item in read_observations(Path("out/linked.csv"))] == [
        item.path for source in sources for item in read_observations(Path(source))
    ]
    first, second = read_tracks(Path("out/a.txt")), read_tracks(Path("out", second_file))
    assert set(zip(first.track_ids, first.boxes[:, 0])) == {(index + 1, 4 * index) for index in range(8)} | {(9, 900)}
    assert set(zip(second.track_ids, second.boxes[:, 0])) == {(8 - index, 4 * index) for index in range(8)}


@pytest.mark.usefixtures("pixel_embedder")
def test_track_ids_may_have_a_decimal_point(cli, crop_video):
    source = Path(crop_video("a"))
    source.write_text(source.read_text().replace(",a,1,1,", ",a,1.0,1,"))
    assert "Linked 16 tracklets into 8 identities" in cli("link", MODEL, source, "-o", "linked.csv")


@pytest.mark.usefixtures("pixel_embedder")
def test_boxes_outside_the_frame_count_as_overlap(cli, crop_video):
    cli("link", MODEL, crop_video("a", extra_text="4,1,900,0,4,8,0.9\n"), "-o", "linked.csv")
    identities = {row["tracklet"]: row["identity"] for row in read_rows("linked.csv")}
    assert identities["1"] != identities["11"] and identities["2"] == identities["12"]


@pytest.mark.usefixtures("pixel_embedder")
def test_own_csv_needs_no_boxes_and_keeps_its_identities(cli, crop_video):
    rows = [{**row, "Identity": "own"} for row in read_rows(crop_video("a"))]
    source = write_columns("crops/a/own.csv", rows, ["Identity", "path", "camera", "tracklet", "frame"])
    cli("link", MODEL, source, "-o", "crops/a/linked.csv")
    assert [(row["path"], row["previous_identity"], row["identity"]) for row in read_rows("crops/a/linked.csv")] == [
        (row["path"], "own", row["tracklet"][-1]) for row in rows
    ]
    assert "column `tracks`" in cli("link", MODEL, source, "-o", "new.csv", "--mot-directory", "out", status=2)
    copy = write_columns("crops/a/copy.csv", rows, ["path", "camera", "tracklet", "frame"])
    assert "both have tracklet 1 of camera a" in cli("link", MODEL, source, copy, "-o", "new.csv", status=2)


def test_trained_model_links_identical_crops(cli, crop_video, finished_run):
    crop_video("a")
    cli("link", finished_run / "model.pth", "crops/a", "-o", "linked.csv")
    assert all(row["identity"] == row["tracklet"][-1] for row in read_rows("linked.csv"))


@pytest.mark.usefixtures("pixel_embedder")
def test_too_few_impostors_are_reported(cli, crop_video):
    source = crop_video("a")
    rows = [row for row in read_rows(source) if row["tracklet"] in ("1", "2", "11")]
    output = cli("link", MODEL, write_columns("crops/a/few.csv", rows, list(rows[0])), "-o", "linked.csv")
    assert "Nothing was linked: there are too few impostor pairs" in output
    assert [row["identity"] for row in read_rows("linked.csv")] == ["1", "1", "2", "2", "3", "3"]


@pytest.mark.usefixtures("pixel_embedder")
@pytest.mark.parametrize(
    ("old", "new", "options", "message"),
    [
        ("tracklet,frame", "tracklet,other", [], "path and tracklet and frame"),
        (",a,1,1,", ",a,,1,", [], "line 2: the camera, tracklet or frame is missing"),
        (",a,1,1,", ",a,1,3,", [], "has no track 1 in frames 2 to 3"),
        ("source_tracks", "missing", [], "does not exist"),
        ("track0001_frame000001", "missing", [], "1 images cannot be read"),
        ("", "", ["-o", "crops/a/crops.csv"], "an input of this command"),
        ("", "", ["-o", "own.csv"], "did not write"),
        ("", "", ["--mot-directory", "."], "a.txt"),
    ],
)
def test_invalid_input_writes_nothing(cli, crop_video, old, new, options, message):
    source = Path(crop_video("a"))
    source.write_text(source.read_text().replace(old, new))
    Path("own.csv").write_text("path,identity\na.png,1\n")
    assert message in cli("link", MODEL, source, "-o", "linked.csv", *options, status=2)
    assert not Path("linked.csv").exists()


def test_benchmark_counts_identity_matches():
    count_identity_matches = runpy.run_path(str(REPO / "benchmarks/linking.py"))["count_identity_matches"]
    boxes = np.array([[0, 0, 10, 10]] * 6, float)
    truth = Tracks(np.arange(6), np.ones(6, int), boxes)
    shifted_boxes = boxes + np.outer([0, 0, 0, 3, 4, 0], [1, 0, 0, 0])  # A shift of 4 gives an IoU below 0.5.
    assert count_identity_matches(truth, Tracks(np.arange(6), np.array([5, 5, 9, 9, 9, 9]), shifted_boxes)) == 3
