"""Hypothesis strategies for every value that a row can hold, and an oracle for comparing them."""

from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

from hypothesis import strategies as st

_LOOKALIKES = ["$ls.", "$ls.date", "$ls.dict", "$ls.tuple", '"$ls.int', "\\u0000"]
_offsets = st.timedeltas(timedelta(hours=-23, minutes=-59), timedelta(hours=23, minutes=59))

texts = st.one_of(
    st.text(max_size=6),
    st.text('a\0\ud800\udc00\udfff"\\\né\U0001f600', max_size=4),
    st.sampled_from(_LOOKALIKES),
)
int64s = st.integers(-(2**63), 2**63 - 1)
integers = st.one_of(
    st.integers(-3, 3),
    st.integers(),
    st.sampled_from([2**53 + 1, 2**63 - 1, 2**63, -(2**63), -(2**63) - 1, 2**64, -(7**900)]),
)
decimals = st.one_of(
    st.decimals(-1000, 1000, places=2),
    st.sampled_from(["1", "1.0", "1.00", "-0", "1E+400", "NaN", "-Infinity"]).map(Decimal),
)
zones = st.one_of(
    st.sampled_from([UTC, ZoneInfo("UTC"), ZoneInfo("Europe/Berlin"), ZoneInfo("Asia/Kathmandu")]),
    st.builds(timezone, _offsets),
    st.builds(timezone, _offsets, texts),
)
hashable_scalars = st.one_of(
    st.none(),
    st.booleans(),
    integers,
    st.floats(),
    texts,
    st.binary(max_size=6),
    st.dates(),
    st.times(timezones=st.none() | zones),
    st.datetimes(timezones=st.none() | zones),
    st.timedeltas(),
    decimals,
    st.uuids(),
)
scalars = hashable_scalars | st.binary(max_size=6).map(bytearray)
hashables = st.one_of(
    hashable_scalars,
    st.lists(hashable_scalars, max_size=2).map(tuple),
    st.frozensets(hashable_scalars, max_size=2),
)
values = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.lists(inner, max_size=3).map(tuple),
        st.dictionaries(texts, inner, max_size=3),
        st.dictionaries(hashables, inner, max_size=3),
        st.sets(hashables, max_size=3),
        st.frozensets(hashables, max_size=3),
    ),
    max_leaves=8,
)
fields = st.dictionaries(texts.filter(lambda name: name != "id"), values, max_size=4)
"""A row without its `id`."""

_plain_texts = st.text(st.characters(codec="utf-8", exclude_characters="\0$"), max_size=6)
ordinary_values = st.recursive(
    st.none() | st.booleans() | int64s | st.floats(-1e308, 1e308) | _plain_texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_plain_texts, inner, max_size=3),
    max_leaves=8,
)
"""Values that JSON holds with no tag."""

keys = int64s | texts | st.uuids()


def spelled(value):
    """All that a reader can tell about a value, in a form that `==` compares exactly."""
    kind = type(value)
    if kind is dict:
        return "dict", [(spelled(name), spelled(item)) for name, item in value.items()]
    if kind in (list, tuple):
        return kind.__name__, [spelled(item) for item in value]
    if kind in (set, frozenset):
        return kind.__name__, sorted(repr(spelled(item)) for item in value)
    if kind in (datetime, time):
        zone = getattr(value.tzinfo, "key", None)
        return kind.__name__, value.isoformat(), value.fold, value.tzname(), zone
    return kind.__name__, hex(value) if kind is int else repr(value)
