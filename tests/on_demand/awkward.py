"""Values on which SQLite and Python, or two versions of SQLite, disagree."""

import math
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

NOON = datetime(2026, 6, 1, 12, tzinfo=UTC)

NUMBERS = [0, -0.0, 1, 1.0, True, False, -1, 0.1, 0.30000000000000004, 5e-324, 1.7e308, 2**53]
NUMBERS += [2**53 + 1, float(2**53), 2**63 - 1, 2**63, float(2**63), -(2**63), -(2**63) - 1]
NUMBERS += [2**64, 2**64 + 1, float(2**64), 10**30, 10**30 + 1, 1e30, 10**400, -(10**400)]
TEXTS = ["", "1", "a", "A", "ab", "a\0", "a\0b", "a\1", "k", "K", "\u212a", "é", "É", "ß", "SS"]
TEXTS += ["[1]", '{"a":1}', "true", "%", "a\\", "\uffff", "\U0010ffff", "a\U0010ffff"]
CONTAINERS = [[], [1], ["a", [1]], {}, {"a": 1}]
PLAIN = [None, *NUMBERS, *TEXTS, *CONTAINERS]
"""What a plain tool can write as it is."""

VALUES = [*PLAIN, math.nan, math.inf, -math.inf, Decimal(1), Decimal("0.1"), Decimal(2**64 + 1)]
VALUES += ["\ud800", "a\udfff", b"a", (1,), {1}, {"$ls.date": "2026-06-01"}, timedelta(1)]
VALUES += [UUID(int=1), UUID(int=2**127), date(2026, 6, 1), date(1, 1, 1), NOON]
VALUES += [NOON.replace(tzinfo=None), NOON + timedelta(microseconds=1), datetime(999, 1, 1)]
VALUES += [NOON.astimezone(ZoneInfo("Asia/Tokyo")), NOON.replace(tzinfo=timezone(timedelta(0, 60)))]

ODD_NAMES = ['a"b', "a\\b", "a\nb", "it's", "a.b", "é", "", "$", "a[0]", "?"]
