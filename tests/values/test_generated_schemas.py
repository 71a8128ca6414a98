"""Under any schema, a row comes back as it went in, or its write is refused by field."""

import copy

from hypothesis import given, settings

import localsync
from localsync import InvalidRowError
from tests.values.schemas import described, schemas


def assign(draft, values):
    for name, value in copy.deepcopy(values).items():
        if isinstance(draft, dict):
            draft[name] = value
        else:
            setattr(draft, name, value)


def writes(rows, record, samples):
    """Each way to give a row's fields to a collection."""
    values = {name: each.value for name, each in samples.items()}
    inputs = {name: each.given for name, each in samples.items()}
    row = record.make(id=1, **(inputs if record.make is dict else values))
    yield lambda: rows.put(row)
    yield lambda: rows.put({"id": 1} | inputs)
    yield lambda: rows.put_many([row])
    if 1 in rows:
        yield lambda: rows.update(1, inputs)
        yield lambda: rows.update(1, lambda draft: assign(draft, values))
    else:
        yield lambda: rows.update(1, {}, default=row)


@settings(max_examples=300)
@given(schemas())
async def test_a_row_comes_back_or_is_refused_and_only_if_it_could_not(case):
    record, earlier, samples = case
    rows = localsync.memory_collection("rows", schema=record.cls)
    has_earlier = not any(each.is_lost for each in earlier.values())
    expected = record.make(id=1, **{name: each.value for name, each in samples.items()})
    lost = {name for name, each in samples.items() if each.is_lost}

    async def start_again():
        await rows.clear()
        if has_earlier:
            await next(writes(rows, record, earlier))()

    await start_again()
    before = described(dict(rows))
    for write in writes(rows, record, samples):
        try:
            await write()
        except InvalidRowError as error:
            assert error.field in lost, error
            assert repr(error.field) in str(error)
            assert described(dict(rows)) == before
        else:
            assert described(rows[1]) == described(expected)
            assert not lost
        await start_again()

    if has_earlier and "x" not in lost:  # an update of one field leaves the others as they were
        kept = {name: each.value for name, each in earlier.items()}
        await rows.update(1, {"x": samples["x"].given})
        expected = record.make(id=1, **kept | {"x": samples["x"].value})
        assert described(rows[1]) == described(expected)
