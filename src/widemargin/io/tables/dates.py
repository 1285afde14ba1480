"""Dates as numbers: the days since the start of 1970 in UTC, with the time of day as a fraction."""

import re
from datetime import UTC, date, datetime, timedelta

_EPOCH, _DAY = datetime(1970, 1, 1, tzinfo=UTC), timedelta(days=1)
_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:k]: i for i, name in enumerate(_MONTHS.split(), 1) for k in (3, 4, len(name))}
_TIME = r"(?:(?:T|,? +)(?P<hour>\d\d?)(?P<rest>:\d\d[\d:.,]*) ?(?P<half>[AP]M)?(?P<zone>Z|UTC|[-+][\d:]+)?)?"
_FORMS = [
    re.compile(form + _TIME, re.IGNORECASE)
    for form in (
        r"(?P<year>\d{4})([-/.])(?P<month>\d\d?)\2(?P<day>\d\d?)",
        r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
        r"(?P<day>\d\d?)(?:st|nd|rd|th)?[- ](?P<month>[a-z]{3,9})[- ](?P<year>\d{4}|\d\d)",
        r"(?P<month>[a-z]{3,9})\.? (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{4})",
        r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d{4}|\d\d)",
        r"(?P<first>\d\d?)-(?P<second>\d\d?)-(?P<year>\d{4})",
    )
]


def days(moment: date) -> float:
    """A moment without a time zone is taken to be in UTC."""
    if not isinstance(moment, datetime):
        moment = datetime(moment.year, moment.month, moment.day)
    return ((moment if moment.tzinfo else moment.replace(tzinfo=UTC)) - _EPOCH) / _DAY


def parse_date(cell: str, day_first: bool | None = None) -> float | None:
    """The `days` of a clean cell, if it is a date. One such as ``01/02/2024`` needs ``day_first``."""
    match = next(filter(None, (form.fullmatch(cell) for form in _FORMS)), None)
    if not match:
        return None
    part = match.groupdict("")
    if "first" in part:
        if day_first is None:
            return None
        part["day"], part["month"] = (part["first"], part["second"])[:: 1 if day_first else -1]
    year = int(part["year"])
    if len(part["year"]) == 2:
        year += 1900 if year >= 69 else 2000  # as POSIX reads it
    month, hour = _MONTH_NUMBERS.get(part["month"].lower(), part["month"]), int(part["hour"] or 0)
    if part["half"]:
        hour = hour % 12 + 12 * (part["half"].upper() == "PM")
    time = f"{hour:02}{part['rest']}{part['zone'].upper().replace('UTC', 'Z')}"
    try:
        return days(datetime.fromisoformat(f"{year:04}-{month:0>2}-{part['day']:0>2}T{time}"))
    except ValueError:
        return None
