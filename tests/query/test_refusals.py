"""What `after`, `update`, `delete` and `indexes=` refuse at the call, and what they then say."""

from dataclasses import dataclass

import pytest

import localsync
from localsync import F, InvalidRowError

CALLS = {
    "after": lambda query: query.after({"id": 1}),
    "update": lambda query: query.update({"n": 1}),
    "delete": lambda query: query.delete(),
}
OTHER_ROWS = {
    "select": lambda rows: rows.select(id=F.id),
    "distinct": lambda rows: rows.select(id=F.id).distinct(),
    "agg": lambda rows: rows.agg(id=F.id.max()),
    "group_by": lambda rows: rows.group_by(id=F.id).agg(n=localsync.count()),
    "join": lambda rows: rows.join(rows, on=F.rows.id == F.id.id, name="id"),
}


@dataclass
class Note:
    id: int
    n: int = 0


@pytest.fixture
async def rows():
    rows = localsync.memory_collection("rows")
    await rows.put({"id": 1, "n": 0})
    yield rows
    assert dict(rows) == {1: {"id": 1, "n": 0}}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("step", OTHER_ROWS)
def test_they_are_only_for_rows_that_are_still_a_stores(rows, step, call):
    with pytest.raises(ValueError, match=f"^{call} is for .* still those of 'rows'"):
        CALLS[call](OTHER_ROWS[step](rows).order_by(F.id))


@pytest.mark.parametrize("row", [None, {"id": 1}])
@pytest.mark.parametrize(
    "before",
    [
        lambda rows: rows.query(),
        lambda rows: rows.where(F.n == 0),
        lambda rows: rows.order_by(F.n).where(F.n == 0),
        lambda rows: rows.order_by(F.n).limit(5),
        lambda rows: rows.order_by(F.n).offset(0),
        lambda rows: rows.order_by(F.n).after(None),
        lambda rows: rows.order_by(F.n).after({"id": 0}),
    ],
)
def test_after_must_directly_follow_order_by(rows, before, row):
    with pytest.raises(ValueError, match=r"directly follow order_by, as in order_by\(.*\)\.after"):
        before(rows).after(row)


@pytest.mark.parametrize("row", [1, "a", [{"id": 1}], (0, 1), Note(1)])
def test_after_takes_a_row_and_no_key_or_page(rows, row):
    with pytest.raises(TypeError, match="expected a row of 'rows', not "):
        rows.order_by(F.n).after(row)


@pytest.mark.parametrize("row", [{}, {"n": 1}, {"id": None}, {"id": 1.0}, {"id": True}])
def test_the_row_given_to_after_must_have_its_key(rows, row):
    with pytest.raises(InvalidRowError, match="id") as caught:
        rows.order_by(F.n).after(row)
    assert (caught.value.store, caught.value.field) == ("rows", "id")


def test_a_cursor_holds_only_what_a_row_can(rows):
    with pytest.raises(TypeError, match="no place in the order"):
        rows.order_by(F.n).after({"id": 1, "n": object()})


def test_a_collection_has_no_after_and_its_update_and_delete_still_need_a_key(rows):
    assert not hasattr(rows, "after")
    with pytest.raises(TypeError, match="edit"):
        rows.update({"n": 1})
    with pytest.raises(TypeError, match="key"):
        rows.delete()


async def test_a_collections_update_and_delete_still_give_one_row_and_none(rows):
    rows.put({"id": 2})
    assert await rows.update(2, {"n": 5}) == {"id": 2, "n": 5}
    assert await rows.delete(2) is None


async def not_plain(row):
    pass


@pytest.mark.parametrize(
    ("edit", "error", "hint"),
    [
        (not_plain, TypeError, "async def"),
        (7, TypeError, "mapping"),
        ({"n": object()}, InvalidRowError, "'n'"),
    ],
)
def test_a_bad_edit_is_refused_even_if_no_row_matches(rows, edit, error, hint):
    with pytest.raises(error, match=hint):
        rows.where(F.n == 7).update(edit)


@pytest.mark.parametrize("call", ["update", "delete"])
async def test_a_closed_connection_refuses_them(db, mode, call):
    query = (await db.collection("rows", mode=mode)).query()
    await db.close()
    with pytest.raises(localsync.ConnectionClosedError):
        CALLS[call](query)


@pytest.mark.parametrize(
    ("indexes", "error", "hint"),
    [
        ([()], ValueError, r"needs its terms, as in indexes=\[\(F"),
        ([[F.a, F.b]], TypeError, r"is a tuple, as in indexes=\[\(F"),
        ([F.a.desc()], TypeError, "either direction, so give it just F.a"),
        ([(F.a, F.b.desc())], TypeError, "either direction, so give it just F.b"),
        ([("a", "b")], TypeError, "expression.*'a'"),
        ("state", TypeError, "expression.*'state'"),
        ([(F.a, (F.b, F.c))], TypeError, "expression"),
        ([(F.a, F.b.sum())], TypeError, "agg"),
    ],
)
async def test_bad_indexes_are_refused_and_leave_no_collection(db, mode, indexes, error, hint):
    with pytest.raises(error, match=hint):
        localsync.memory_collection("rows", indexes=indexes)
    with pytest.raises(error, match=hint):
        db.collection("rows", key="a", mode=mode, indexes=indexes)
    await db.collection("rows", key="b").put({"b": 1})


async def test_a_bare_tuple_is_several_indexes_as_it_always_was():
    rows = localsync.memory_collection("rows", indexes=(F.a, F.b))
    await rows.put_many({"id": n, "a": n, "b": n} for n in range(9))
    assert await rows.where(F.b == 3).explain() == localsync.Plan("F.b", 1)
