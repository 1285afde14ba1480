"""Dates as days since the start of 1970 in UTC, and durations and times of day as seconds."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:k]: str(i) for i, name in enumerate(_MONTHS.split(), 1) for k in (3, 4, len(name))}
_MONTH_NUMBERS |= {"q1": "1", "q2": "4", "q3": "7", "q4": "10"}
_TIME = r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.,]*) ?(?P<half>[AP]M)?(?P<zone>Z|UTC|[-+][\d:]+)?)?"
_DATES = [
    re.compile(form + _TIME, re.IGNORECASE | re.ASCII)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<first>\d\d?)(?:/|-(?=\d+-\d{4}))(?P<second>\d\d?)[-/](?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d|\d(?=.*\d{4}))\.(?P<month>\d\d|\d(?=\.\d{4}))\.(?P<year>\d{4}|\d\d)",
        r"(?P<day>\d\d?)(?:st|nd|rd|th)?[- ](?P<month>[a-z]{3,9})[- ](?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
        r"(?P<year>(?:19|20)\d\d)(?:[-/M]|[- ]?(?=Q))(?P<month>\d\d|Q\d)",
        r"(?P<month>[a-z]{3,9}|\d\d?|Q\d)[-/ ](?P<year>(?:19|20)\d\d)",
    )
]
_AMOUNT = r"(\d{1,12}(?:\.\d+)?)"
# As in "1 days 02:03:04", which pandas and Python write, "7:05 PM", or minutes and seconds in "1:40.5".
_CLOCK = re.compile(
    r"(?:(-?\d{1,9}) days?,? \+?)?(-?)(\d{1,9}):([0-5]\d)(?::([0-5]\d))?([.,]\d+)? ?([AP]M)?", re.IGNORECASE
)
# As in "1h 30m", or ISO 8601's "P1DT2H30M".
_UNITS = re.compile(
    rf"(-?)P?(?=T?\d)(?:{_AMOUNT} ?d(?:ays?)? ?)?T?"
    rf"(?:{_AMOUNT} ?h ?)?(?:{_AMOUNT} ?m(?:in)? ?)?(?:{_AMOUNT} ?s)?",
    re.IGNORECASE,
)


class WrittenDate(NamedTuple):
    """A date's parts. ``is_open`` says that ``day`` and ``month`` could be the other way round."""

    year: str
    month: int
    day: int
    time: str
    is_open: bool

    def days(self, order: str | None, first_year: int) -> float | None:
        """``None`` if there is no such day. A year of two digits is ``first_year`` or one of the next 99."""
        month, day = (self.day, self.month) if self.is_open and order == "mdy" else (self.month, self.day)
        year = int(self.year) if len(self.year) > 2 else first_year + (int(self.year) - first_year) % 100
        try:
            moment = datetime.fromisoformat(f"{year:04}-{month:02}-{day:02}T{self.time}")
        except ValueError:
            return None
        return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / _DAY


def parse_date(cell: str) -> WrittenDate | None:
    """A month or a quarter stands for its first day."""
    if not (match := next(filter(None, (form.fullmatch(cell) for form in _DATES)), None)):
        return None
    part = match.groupdict("")
    month, day = part.get("month") or part["second"], part.get("day") or part.get("first", "1")
    if not (month := _MONTH_NUMBERS.get(month.lower(), month)).isdigit():
        return None
    time = f"{_hour(part['hour'] or '0', part['half']):02}{part['rest']}{part['zone'].upper()}"
    return WrittenDate(part["year"], int(month), int(day), time.replace("UTC", "Z"), "first" in part)


def proven_order(dates: list[WrittenDate | None]) -> str | None:
    """Whether dates such as ``01/02/2024`` have the day or the month first, if a day above 12 shows it."""
    lead = sum((date.day > 12) - (date.month > 12) for date in dates if date and date.is_open)
    return "dmy" if lead > 0 else "mdy" if lead < 0 else None


def parse_seconds(cell: str) -> float | None:
    """The length of a duration, or the time since midnight."""
    if match := _CLOCK.fullmatch(cell):
        days, sign, hours, minutes, seconds, fraction, half = match.groups("")
        if fraction and not seconds:
            hours, minutes, seconds = "0", hours, minutes
        whole = 3600 * _hour(hours, half) + 60 * int(minutes) + int(seconds or 0)
        total = 86_400 * int(days or 0) + float(f"{sign}{whole}.{fraction[1:]}")
    elif match := _UNITS.fullmatch(cell):
        sign, *amounts = match.groups("")
        total = sum(
            size * float(sign + (n or "0")) for size, n in zip((86_400, 3600, 60, 1), amounts, strict=True)
        )
    return round(total, 6) if match else None


def _hour(hour: str, half: str) -> int:
    return int(hour) % 12 + 12 * (half.upper() == "PM") if half else int(hour)
