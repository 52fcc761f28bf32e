"""Reading images whose labels are optional."""

import pytest

from dg_plugins import UserError
from dg_plugins.data.readers.observations import Observation, read_observations


def read_labels(directory, names, patterns=()):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return [observation[1:4] for observation in read_observations(directory, patterns)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a.jpg", "b.jpg"], [(None, None, None)] * 2),
        (["cam1/a.jpg", "cam_gate/b.jpg"], [(None, "1", None), (None, "gate", None)]),
        (["cam1_001.jpg", "cam2_001.jpg"], [(None, "1", None), (None, "2", None)]),
        (["0001_c1_a.jpg", "0002_c2_a.jpg"], [("0001", "1", None), ("0002", "2", None)]),
        (["anna/cam1/a.jpg", "ben/cam2/a.jpg"], [("anna", "1", None), ("ben", "2", None)]),
        (["cam1_001.jpg", "other.jpg"], [(None, None, None)] * 2),
    ],
)
def test_directory_gives_the_labels_that_it_has(tmp_path, names, expected):
    assert read_labels(tmp_path, names) == expected


def test_single_image_has_the_labels_in_its_name(tmp_path):
    (path := tmp_path / "0001_c2_a.jpg").touch()
    assert read_observations(path) == [Observation(str(path), "0001", "2")]


def test_pattern_needs_no_identity(tmp_path):
    labels = read_labels(tmp_path, ["gate/7/1.jpg", "hall/7/1.jpg"], ["{camera}/{tracklet}/*"])
    assert labels == [(None, "gate", "7"), (None, "hall", "7")]


def test_directory_stands_for_its_crop_list(tmp_path):
    (tmp_path / "crops.csv").write_text("Path;Camera;Tracklet;Frame;note\na.jpg;gate;7.0;12.0;x\nb.jpg;gate;-1;;\n")
    assert read_observations(tmp_path) == [
        Observation(str(tmp_path / "a.jpg"), None, "gate", "7", 12),
        Observation(str(tmp_path / "b.jpg"), None, "gate"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,frame\na.jpg,first\n", "the frame is 'first'"),
        ("path,track_id\na.jpg,1\n", "Name it 'tracklet'"),
        ("path,camera\na.jpg,1\na.jpg,2\n", "lines 2 and 3"),
        ("file\na.jpg\n", "the column path"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, text, message):
    (tmp_path / "site.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_observations(tmp_path / "site.csv")
