"""Parsing time labels, to compare them or to group them into bins."""

import contextlib
import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import numpy as np
from dateutil import parser

from ..errors import UserError, format_items
from .records import MISSING_MARKERS

_NUMBER = re.compile(r"-?\d+([.,]\d+)?")
_COMPACT_TIMESTAMP = re.compile(r"((?:19|20)\d{6})[T_ -]?(\d{6})")
_EXIF_DATE = re.compile(r"^(\d{4}):(\d\d):(\d\d)")
_CLOCK = re.compile(r"\d:\d\d|\dh\d\d|\d\s*[ap]\.?m\b|\d{8}[T_ -]\d{4}", re.IGNORECASE)
_DATE = re.compile(
    r"\d[/.-]\d+[/.-]\d|\d.*\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)|[a-z]{3} \d+,? \d{4}", re.I
)
_DAY_AND_MONTH = re.compile(r"\b(\d{1,2})[/.-](\d{1,2})[/.-]\d{2,4}")
_MAX_NAME_COUNT = 31
_SPREADSHEET_DAYS = range(36526, 54789)  # The serial numbers of the years 2000 to 2049.
_FORMAT_REMEDY = "set dg.data.time_format to their strptime format, such as '%d/%m/%Y %H:%M'"
_ISO_REMEDY = "write times like 2024-05-31 14:30:00, or pass their strptime format to `index` as --time-format"
_AGE = re.compile(r"(\d{1,5})([dh])")
_UTC_BEFORE_OFFSET = re.compile(r"(?:UTC|GMT)(?=[+-]\d)")  # dateutil reverses the sign of such an offset.
_UNIX_SECONDS = (1e9, 4e9)  # The years 2001 to 2096.
_DEFAULT_DATES = (datetime(1904, 1, 1), datetime(1908, 3, 3))  # A field that a label omits differs between them.


class TimeValue(NamedTuple):
    """A time in comparable form. Values of different scales are not comparable.

    Attributes:
        scale: "date", "time of day" or "number".
        value: The Unix time, the seconds since midnight, or the number.
    """

    scale: str
    value: float


def parse_time_values(times: Collection[str], time_format: str = "") -> dict[str, TimeValue | None]:
    """Return the value of each time label, or None for a name such as "morning".

    A date without a UTC offset is in UTC. A number in the range of Unix times, in seconds, milliseconds, microseconds
    or nanoseconds, is a date.

    Args:
        times: The labels.
        time_format: A `strptime` format for all labels. If empty, the format is inferred.

    Raises:
        UserError: A label has an unknown format or an incomplete date, or its day and month are ambiguous.
    """
    is_day_first = not time_format and _is_day_first(times, _ISO_REMEDY)
    return {time: _parse_time_value(time, time_format, is_day_first) for time in times}


def parse_time_bound(time: str) -> TimeValue:
    """Return the value of a time label, or of an age such as "30d" or "12h". Raises as `parse_time_values` does."""
    if age := _AGE.fullmatch(time):
        hours = int(age[1]) * (24 if age[2] == "d" else 1)
        return TimeValue("date", (datetime.now(UTC) - timedelta(hours=hours)).timestamp())
    if value := parse_time_values([time])[time]:
        return value
    raise UserError(f"'{time}' is not a time. Write it like 2024-05-31 14:30:00, or as an age such as 30d or 12h.")


def compute_time_bins(times: Sequence[str], bin_count: int, time_format: str = "") -> list[str]:
    """Return the name of each time label's bin.

    Numbers, times of day and dates are split into `bin_count` equally full bins. Timestamps count as their time of
    day, or as their date if all have the same time of day. Any other text is already a bin's name.

    Args:
        times: The labels.
        bin_count: The maximum number of bins.
        time_format: A `strptime` format for all labels. If empty, the format is inferred.

    Raises:
        UserError: If the labels mix these kinds, have an unknown format, or have an ambiguous day and month.
    """
    distinct_times = dict.fromkeys(times)
    parsed = _parse_times(distinct_times, time_format)
    if parsed is None:
        spellings = {time.casefold(): time for time in reversed(distinct_times)}
        return [spellings[time.casefold()] for time in times]
    values = np.array([parsed[time][0] for time in times])
    indices = np.unique(values, return_inverse=True)[1]
    if indices.max() >= bin_count:
        indices = np.quantile(values, np.arange(1, bin_count) / bin_count).searchsorted(values)
    texts = dict(parsed.values())
    bounds = {index: (values[indices == index].min(), values[indices == index].max()) for index in np.unique(indices)}
    names = {index: " to ".join(dict.fromkeys(texts[value] for value in pair)) for index, pair in bounds.items()}
    return [names[index] for index in indices]


def _convert_number(number: float) -> TimeValue:
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if _UNIX_SECONDS[0] <= number / units_per_second < _UNIX_SECONDS[1]:
            return TimeValue("date", number / units_per_second)
    return TimeValue("number", number)


def _parse_time_value(time: str, time_format: str, is_day_first: bool) -> TimeValue | None:
    if not time_format and (kind := _classify_time(time)) in ("number", "name"):
        return _convert_number(float(time.replace(",", "."))) if kind == "number" else None
    try:
        first, second = _parse_with_default_dates(time, time_format, is_day_first)
    except (ValueError, OverflowError) as error:
        raise UserError(f"Cannot parse the time '{time}': {error}. To correct that, {_ISO_REMEDY}.") from error
    if first == second:
        return TimeValue("date", first.replace(tzinfo=first.tzinfo or UTC).timestamp())
    if [first.date(), second.date()] != [default.date() for default in _DEFAULT_DATES]:
        raise UserError(f"The time '{time}' has an incomplete date. To correct that, {_ISO_REMEDY}.")
    return TimeValue("time of day", (first.replace(tzinfo=None) - _DEFAULT_DATES[0]).total_seconds())


def _parse_with_default_dates(time: str, time_format: str, is_day_first: bool) -> Sequence[datetime]:
    """Return `time` parsed with each of `_DEFAULT_DATES` for the fields that it omits."""
    if time_format:
        timestamp = datetime.strptime(time, time_format)
        has_year = timestamp.year != 1900  # The default of strptime.
        return [timestamp if has_year else datetime.combine(default, timestamp.time()) for default in _DEFAULT_DATES]
    text = _UTC_BEFORE_OFFSET.sub("", _normalize_timestamp(time))
    with contextlib.suppress(ValueError):
        return [datetime.fromisoformat(text)] * 2
    is_day_first &= bool(_DAY_AND_MONTH.search(time))
    return [parser.parse(text, default=day, dayfirst=is_day_first, tzinfos=_get_utc_offset) for day in _DEFAULT_DATES]


def _get_utc_offset(zone_name: str | None, offset_seconds: int | None) -> int | None:
    if zone_name and offset_seconds is None:
        raise ValueError(f"the time zone {zone_name} needs an offset, such as +01:00")
    return offset_seconds


def _normalize_timestamp(time: str) -> str:
    return _EXIF_DATE.sub(r"\1-\2-\3", _COMPACT_TIMESTAMP.sub(r"\1T\2", time))


def _parse_times(times: Collection[str], time_format: str) -> dict[str, tuple[float, str]] | None:
    """Return each label's numeric value and display text, or None if the labels are bin names."""
    kinds: dict[str, list[str]] = {}
    for time in times:
        kinds.setdefault("timestamp" if time_format else _classify_time(time), []).append(time)
    if len(kinds) > 1:
        majority, *others = sorted(kinds, key=lambda kind: -len(kinds[kind]))
        raise UserError(
            f"Most time labels are {majority}s, such as '{kinds[majority][0]}', but these are not. Correct them, or "
            f"remove their images:{format_items([time for kind in others for time in kinds[kind]])}"
        )
    if "number" in kinds:
        return _parse_numbers(times)
    if "name" in kinds:
        if missing := [time for time in times if time.lower() in MISSING_MARKERS]:
            raise UserError(f"Some images have the time label '{missing[0]}'. Correct it, or remove those images.")
        if len(times) > _MAX_NAME_COUNT:
            raise UserError(
                f"There are {len(times)} different time labels of an unknown format, such as '{kinds['name'][0]}'. "
                f"Replace them with at most {_MAX_NAME_COUNT} bin names, or {_FORMAT_REMEDY}."
            )
        return None
    timestamps = {time: _parse_timestamp(time, time_format) for time in times}
    if len({timestamp.time() for timestamp in timestamps.values()}) > 1:
        return {
            time: (timestamp.hour * 3600 + timestamp.minute * 60 + timestamp.second, f"{timestamp:%H:%M:%S}")
            for time, timestamp in timestamps.items()
        }
    if not time_format and _is_day_first(times):
        timestamps = {time: _parse_timestamp(time, "", bool(_DAY_AND_MONTH.search(time))) for time in times}
    return {time: (timestamp.toordinal(), f"{timestamp:%Y-%m-%d}") for time, timestamp in timestamps.items()}


def _parse_numbers(times: Collection[str]) -> dict[str, tuple[float, str]]:
    values = {time: float(time.replace(",", ".")) for time in times}
    if all(int(value) in _SPREADSHEET_DAYS for value in values.values()) and any(v % 1 for v in values.values()):
        raise UserError(
            f"Time labels such as '{next(iter(times))}' can be plain numbers or a spreadsheet's serial dates. Save "
            "them formatted as dates and times, or round them to whole numbers."
        )
    return {time: (value, time) for time, value in values.items()}


def _classify_time(time: str) -> str:
    if _CLOCK.search(time) or _COMPACT_TIMESTAMP.fullmatch(time):
        return "timestamp"
    return "number" if _NUMBER.fullmatch(time) else "date" if _DATE.search(time) else "name"


def _parse_timestamp(time: str, time_format: str, is_day_first: bool = False) -> datetime:
    try:
        if time_format:
            return datetime.strptime(time, time_format)
        return parser.parse(
            _normalize_timestamp(time), default=datetime(2000, 1, 1), dayfirst=is_day_first, ignoretz=True
        )
    except (ValueError, OverflowError) as error:
        remedy = "Correct it, or dg.data.time_format" if time_format else f"Correct it, or {_FORMAT_REMEDY}"
        raise UserError(f"Cannot parse the time label '{time}': {error}. {remedy}.") from error


def _is_day_first(times: Collection[str], remedy: str = _FORMAT_REMEDY) -> bool:
    """Return whether dates such as 13/05/2024 start with the day, or raise a `UserError` if that is ambiguous."""
    pairs = {time: tuple(map(int, match.groups())) for time in times if (match := _DAY_AND_MONTH.search(time))}
    is_day_first, is_month_first = (any(pair[index] > 12 for pair in pairs.values()) for index in (0, 1))
    example = next((time for time, (first, second) in pairs.items() if first != second), None)
    if example and is_day_first == is_month_first:
        raise UserError(f"Dates such as '{example}' can start with the day or the month. To decide, {remedy}.")
    return is_day_first
