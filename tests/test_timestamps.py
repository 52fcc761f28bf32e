import random

import pytest

from dg_plugins import UserError
from dg_plugins.data.timestamps import compute_time_bins, parse_time_bound, parse_time_values


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["1", "2", "10", "0200"], ["1 to 2", "10 to 0200"]),
        (["2024-03-02T08:00:00+01:00", "8:30", "3:10 p.m.", "5 PM"], ["08:00:00 to 08:30:00", "15:10:00 to 17:00:00"]),
        (
            ["20240502_081000", "20240501-091000", "20240501151000", "20240430T161000"],
            ["08:10:00 to 09:10:00", "15:10:00 to 16:10:00"],
        ),
        ([f"2024-05-0{day} 00:00:00" for day in range(1, 5)], ["2024-05-01 to 2024-05-02", "2024-05-03 to 2024-05-04"]),
        (
            ["13/01/2024", "01/02/2024", "02/02/2024", "01/03/2024"],
            ["2024-01-13 to 2024-02-01", "2024-02-02 to 2024-03-01"],
        ),
        (
            ["01/02/2024", "01/13/2024", "02/01/2024", "Mar 1, 2024"],
            ["2024-01-02 to 2024-01-13", "2024-02-01 to 2024-03-01"],
        ),
        (["T1", "T1", "night", "Night"], ["T1", "night"]),
        ([f"2024:05:0{day} 00:00:00" for day in range(1, 5)], ["2024-05-01 to 2024-05-02", "2024-05-03 to 2024-05-04"]),
    ],
)
def test_four_times_form_two_named_bins(times, expected):
    assert compute_time_bins(times, 2) == [expected[0]] * 2 + [expected[1]] * 2


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["08:15", "09:00", "unknown"], "unknown"),
        (["12", "13", "n/a"], "n/a"),
        (["morning", "noon", "Unknown"], "Unknown"),
        (["45425.34375", "45428.59375"], "serial dates"),
        (["2024-05-01 08:15", "2024-05-01 09:00", "2024-05-02"], "2024-05-02"),
        (["01/02/2024", "03/02/2024"], "day or the month"),
        (["13/02/2024", "02/13/2024"], "day or the month"),
        (["2024-05-01_15-10-00", "2024-05-01_16-10-00"], "dg.data.time_format"),
        ([f"frame{index}" for index in range(40)], "dg.data.time_format"),
    ],
)
def test_ambiguous_times_are_rejected(times, message):
    with pytest.raises(UserError, match=message):
        compute_time_bins(times, 2)


def test_time_format_resolves_the_ambiguity():
    assert compute_time_bins(["01/02/2024", "03/01/2024"], 2, "%d/%m/%Y") == ["2024-02-01", "2024-01-03"]


@pytest.mark.parametrize("seed", range(3))
def test_bins_match_a_sorted_reference(seed):
    minutes = random.Random(seed).sample(range(24 * 60), 30)
    bins = compute_time_bins([f"{minute // 60}:{minute % 60:02d}" for minute in minutes], 3)
    assert [sorted(set(bins)).index(name) for name in bins] == [
        sorted(minutes).index(minute) // 10 for minute in minutes
    ]


@pytest.mark.parametrize(
    "time",
    [
        *("2024-05-31 14:30", "2024-05-31T16:30:00+02:00", "2024-05-31T14:30:00Z", "20240531_143000"),
        *("31/05/2024 14:30", "5/31/24 2:30 PM", "2024:05:31 14:30:00", "31 May 2024 16:30 GMT+2", "2024/05/31 14:30"),
        *("1717165800", "1717165800.0", "1717165800000"),
    ],
)
def test_spellings_of_one_instant_have_one_value(time):
    assert parse_time_values([time]) == {time: ("date", 1717165800)}


def test_times_without_a_date_have_other_scales():
    expected = {"8:30": ("time of day", 30600), "12,5": ("number", 12.5), "night": None}
    assert parse_time_values(expected) == expected
    assert parse_time_values(["0830"], "%H%M") == {"0830": expected["8:30"]}
    assert parse_time_bound("1d").value - parse_time_bound("48h").value == pytest.approx(86400, abs=60)


@pytest.mark.parametrize(
    ("time", "message"),
    [
        *(("01/02/2024", "day or the month"), ("31 May 14:30", "incomplete"), ("2024-05-31 14:30 CET", "offset")),
        *(("yesterday", "not a time"), ("", "not a time"), ("2024-13-45", "Cannot parse")),
    ],
)
def test_ambiguous_time_bounds_are_rejected(time, message):
    with pytest.raises(UserError, match=message):
        parse_time_bound(time)
