"""Event times, kept as whole microseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from nearflow.errors import BadEvent

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_TICK = timedelta(microseconds=1)
_FIRST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _TICK
_END = (datetime(3001, 1, 1, tzinfo=UTC) - _EPOCH) // _TICK
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
# Eight digits are an ISO date.
_NUMBER = re.compile(r"(?!\d{8}$)-?\d{1,30}(\.\d{0,30})?")


def instant(value: Any, unit: str) -> int:
    """Read ISO 8601 text, a datetime, or a Unix number in `unit`."""
    if type(value) is int:
        time = value * _NANOSECONDS[unit] // 1000
    elif (isinstance(value, float) and abs(value) < 1e300) or (isinstance(value, str) and _NUMBER.fullmatch(value)):
        # Through its shortest text, so that 0.1 s is 100,000 microseconds at any distance from 1970.
        time = round(Decimal(str(value)) * _NANOSECONDS[unit] / 1000)
    else:
        moment = value if isinstance(value, datetime) else _iso(value)
        time = (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _TICK
    if not _FIRST <= time < _END:
        when = "after the year 3000" if time > 0 else "before the year 1"
        raise BadEvent(
            f"time {str(value)[:40]} is {when}; if it is a number in another unit than {unit}, set --time-unit"
        )
    return time


def _iso(value: Any) -> datetime:
    try:
        return datetime.fromisoformat(value.strip().upper())
    except (AttributeError, TypeError, ValueError):
        raise BadEvent(
            f"time {repr(value)[:80]} is neither ISO 8601 (such as 2024-05-31T12:00:00Z) nor a Unix number"
        ) from None


def shown(time: int) -> str:
    return (_EPOCH + min(max(time, _FIRST), _END) * _TICK).isoformat().replace("+00:00", "Z")
