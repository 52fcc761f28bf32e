import csv
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from dg_plugins.data.readers.mot import read_tracks, relabel_tracks
from dg_plugins.data.readers.observations import read_observations
from dg_plugins.errors import UserError

CLEAN_TRACKS = "1,7,2,3,10,20,1,-1,-1,-1\n2,7,2.5,3,10,20,0.4,-1,-1,-1\n1,3,0,0,5,5,1,-1,-1,-1\n"


def draw_frame(index):
    """Return a 64x48 RGB frame whose red channel encodes `index`."""
    return np.full((48, 64, 3), (20 * index, 100, 30), np.uint8)


def write_frames(directory, numbers=range(1, 13)):
    Path(directory).mkdir(parents=True)
    for index, number in enumerate(numbers):
        Image.fromarray(draw_frame(index)).save(f"{directory}/frame{number}.png")
    return directory


def write_video(path):
    writer = cv2.VideoWriter(path, cv2.VideoWriter_fourcc(*"MJPG"), 10, (64, 48))
    for index in range(12):
        writer.write(draw_frame(index)[..., ::-1].copy())
    writer.release()
    return path


def write_tracks(frames, extra_text=""):
    Path("tracks.txt").write_text("".join(f"{frame},5,8,4,10,20,1\n" for frame in frames) + extra_text)
    return "tracks.txt"


def read_rows(path="out/crops.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_frame_indices():
    """Return the index of the frame that each crop was taken from, by frame number."""
    return {int(row["frame"]): round(Image.open(f"out/{row['path']}").getpixel((0, 0))[0] / 20) for row in read_rows()}


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN_TRACKS,
        "\ufeff" + CLEAN_TRACKS.replace("\n", "\r\n\r\n"),
        *(CLEAN_TRACKS.replace(",", delimiter) for delimiter in (" ", "\t", ";", ", ")),
        "# comment\nframe,id,bb_left,bb_top,bb_width,bb_height,conf\n" + CLEAN_TRACKS,
        CLEAN_TRACKS + "1,3,0,0,5,5\n4,3,0,0,5,5,0,1,1\n4,-1,0,0,5,5,1\n",
        "1.0,7.0,2,3,10,20,0\n2e0,7,2.5,3,10,20,0\n1,3,0,0,5,5,0\n",
    ],
)
def test_equivalent_track_files_give_the_same_boxes(text):
    (file := Path("tracks.txt")).write_text(text)
    tracks = read_tracks(file)
    assert (tracks.frames.tolist(), tracks.track_ids.tolist()) == ([1, 1, 2], [3, 7, 7])
    assert tracks.boxes.tolist() == [[0, 0, 5, 5], [2, 3, 10, 20], [2.5, 3, 10, 20]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no boxes"),
        ("1,2,3,4,5", "line 1: expected 6 or more fields"),
        ("1,-1,3,4,5,6", "Run a tracker"),
        ("1,2,3,4,5,6\n1,2,9,4,5,6", "lines 1 and 2 give track 2 two boxes in frame 1"),
        ("1.5,2,3,4,5,6", "the frame is '1.5'"),
        ("1,2,nan,4,5,6", "the left is 'nan'"),
        ("1;2;3,5;4;5;6", "the left is '3,5'"),
        ("frame,id,x1,y1,x2,y2\n1,2,3,4,5,6", "left, top, width, height"),
    ],
)
def test_invalid_track_file_is_rejected(text, message):
    (file := Path("tracks.txt")).write_text(text)
    with pytest.raises(UserError, match=message):
        read_tracks(file)


def test_relabeling_changes_only_the_ids():
    (file := Path("tracks.txt")).write_text(text := CLEAN_TRACKS + "4,-1,0,0,5,5,1\n")
    assert relabel_tracks(file, {3: 3, 7: 9}) == text.replace(",7,", ",9,")


@pytest.mark.parametrize("first_frame", [0, 1])
@pytest.mark.parametrize("write_source", [write_frames, write_video])
def test_crops_are_spread_over_the_tracklet_and_come_from_their_frame(cli, write_source, first_frame):
    tracks = write_tracks(range(first_frame, first_frame + 12))
    cli("crops", write_source("gate.avi"), tracks, "-o", "out", "--max-crops", 4, "--camera", "gate")
    assert read_frame_indices() == {first_frame + index: index for index in (0, 4, 7, 11)}
    observations = read_observations(Path("out"))
    assert {(observation.camera, observation.tracklet) for observation in observations} == {("gate", "5")}
    np.testing.assert_allclose(Image.open(observations[0].path), draw_frame(0)[:20, :10], atol=4)


@pytest.mark.parametrize(
    ("numbers", "frames", "options", "expected"),
    [
        (range(12), [1, 12], [], {1: 0, 12: 11}),
        (range(12), [1, 11], ["--first-frame", 0], {1: 1, 11: 11}),
        (range(100, 112), [1, 3], [], {1: 0, 3: 2}),
        (range(100, 112), [101, 103], [], {101: 1, 103: 3}),
        ([1, 2, 4, 5], [2, 4], [], {2: 1, 4: 2}),
        ([1, 2, 4, 5], [3, 4], ["--first-frame", 1], {3: 2, 4: 3}),
    ],
)
def test_frame_numbers_map_to_images(cli, numbers, frames, options, expected):
    cli("crops", write_frames("gate", numbers), write_tracks(frames), "-o", "out", *options)
    assert read_frame_indices() == expected


def test_boxes_are_clipped_and_ignored_rows_are_reported(cli):
    pixels = np.random.default_rng(0).integers(256, size=(48, 64, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(f"{write_frames('gate')}/frame2.png")
    tracks = write_tracks([1], "2,5,-4,40,10,20,1\n3,5,70,4,10,20,1\n1,6,8,4,10,20,0\n")
    output = cli("crops", "gate", tracks, "-o", "out", "--max-crops", 2)
    assert "Skipped 1 rows" in output and "Skipped 1 boxes" in output
    assert [(row["tracklet"], row["frame"]) for row in read_rows()] == [("5", "1"), ("5", "2")]
    np.testing.assert_array_equal(Image.open(f"out/{read_rows()[1]['path']}"), pixels[40:, :6])


def test_cameras_share_a_directory_and_a_rerun_replaces_only_its_camera(cli):
    for sequence in "ab":
        cli("crops", write_frames(f"{sequence}/img1"), write_tracks([1, 2]), "-o", "out")
    cli("crops", "a/img1", write_tracks([3]), "-o", "out")
    assert [(row["camera"], row["frame"]) for row in read_rows()] == [("b", "1"), ("b", "2"), ("a", "3")]
    assert set(Path("out").rglob("*.png")) == {Path("out", row["path"]) for row in read_rows()}


@pytest.mark.parametrize(
    ("source", "text", "options", "message"),
    [
        (
            "gate.avi",
            "13,5,8,4,10,20",
            [],
            "has 12 readable frames, numbered from 1, but the tracks continue to frame 13",
        ),
        ("other", "13,5,8,4,10,20", [], "has 12 readable frames"),
        ("other", "", ["--camera", "Gate"], "already has the camera 'gate'"),
        ("other", "", ["--camera", "=1+1"], "cannot name a camera"),
        ("other", "", ["--max-crops", 1], "Set 2 or more"),
        ("other", "", ["--first-frame", 2], "the tracks have frame 1"),
        ("other", "2,5,80,4,10,20\n3,5,80,4,10,20", [], "outside the 64x48 frame"),
        ("gaps", "3,5,8,4,10,20", [], "without the tracked frame 3"),
        ("tracks.txt", "", [], "is a text file"),
        ("missing.mp4", "", [], "does not exist"),
        ("corrupt.mp4", "", [], "Cannot decode the video"),
        (".", "", [], "Give the one with the frames"),
    ],
)
def test_invalid_input_leaves_earlier_output_unchanged(cli, source, text, options, message):
    cli("crops", write_video("gate.avi"), write_tracks([1, 2]), "-o", "out")
    write_frames("other")
    write_frames("gaps", [1, 2, 4])
    Path("corrupt.mp4").write_bytes(b"no video")
    expected_files = read_files("out")
    assert message in cli("crops", source, write_tracks([1], text), "-o", "out", *options, status=2)
    assert read_files("out") == expected_files


@pytest.mark.parametrize("name", ["crops.csv", "gate/notes.csv"])
def test_files_of_the_user_are_not_replaced(cli, name):
    Path("out/gate").mkdir(parents=True)
    Path("out", name).write_text("path,camera,tracklet,frame\na.png,1,1,1\n")
    expected_files = read_files("out")
    assert name in cli("crops", write_frames("gate"), write_tracks([1]), "-o", "out", status=2)
    assert read_files("out") == expected_files
