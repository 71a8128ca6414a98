"""Faults in indexes, live queries and the SQL that narrows a search."""

import pytest

from localsync._api import index
from localsync._query.prefix import Prefix
from localsync._storage import columns
from tests import seams
from tests.mutants.planting import fault

INDEX = "tests/query/test_index.py"
PREFILTER = "tests/on_demand/test_prefilter.py"


@fault("a None bound is taken as omitted", INDEX, around=index.Index.range)
def drop_an_upper_none(real, self, **bounds):
    if "lte" in bounds and bounds["lte"] is None:
        del bounds["lte"]
    return real(self, **bounds)


@fault("a cursor repeats its position", INDEX, around=index.Index.take)
def start_before_the_cursor(real, *args, **options):
    with pytest.MonkeyPatch.context() as patch:
        seams.swap(patch, index._after, index._before)
        return real(*args, **options)


@fault("a window is not refilled", "tests/query/test_generated.py", around=Prefix.is_short)
def never_short(real, prefix):
    return False


@fault("a huge bound is not widened", PREFILTER, around=columns.is_exact)
def exact_up_to_64_bits(real, value):
    return real(value) or (isinstance(value, int | float) and 2**52 <= abs(value) < 2**63)


@fault("SQL lowers only ASCII", PREFILTER, around=columns._column)
def trust_sqlite_with_any_text(real, steps, function):
    careful, field = real(steps, function), real(steps, "")
    if careful is None or not function:
        return careful
    return f"(CASE typeof({field}) WHEN 'text' THEN {function}({field}) ELSE {careful} END)"


@fault("an integer in a path reads only lists", PREFILTER, around=columns._spellings)
def first_spelling_only(real, step):
    return real(step)[:1]
