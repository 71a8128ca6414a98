import threading
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pytest

import localsync
from localsync import MISSING, track_changes


class Tally:
    def __init__(self):
        self.count = 0

    def bump(self):
        self.count += 1


def sample():
    return {"id": 1, "list": [1, 2, 3], "sets": [{1}], "buffer": bytearray(b"ab"), "meta": {"a": 1}}


@pytest.mark.parametrize(
    ("edit", "changes"),
    [
        (lambda row: row["list"].sort(), {}),
        (lambda row: row["list"].sort(reverse=True), {"list": [3, 2, 1]}),
        (lambda row: row["list"].__setitem__(slice(1, None), [9]), {"list": [1, 9]}),
        (lambda row: row["sets"][0].add(1), {}),
        (lambda row: row["sets"][0].add(2), {"sets": [{1, 2}]}),
        (lambda row: row["buffer"].reverse(), {"buffer": bytearray(b"ba")}),
        (lambda row: row.update(new=None), {"new": None}),
        (lambda row: row.pop("meta"), {"meta": MISSING}),
        (lambda row: row.update(meta=MISSING, absent=MISSING), {"meta": MISSING}),
        (lambda row: row.update(list=row.pop("list")), {}),
        (lambda row: row.pop("absent", {}), {}),
        (lambda row: row.setdefault("meta", {}), {}),
        (lambda row: row, {}),
        ({"meta": MISSING, "list": [1, 2, 3], "new": None}, {"meta": MISSING, "new": None}),
    ],
)
async def test_the_changes_are_the_fields_whose_final_value_differs(edit, changes):
    original = sample()
    assert track_changes(original, edit) == changes
    assert original == sample()

    rows, heard = localsync.memory_collection("rows"), []
    await rows.put(original)
    rows.subscribe(heard.extend, committed=True)
    await rows.update(1, edit)
    assert [change.fields for change in heard] == ([changes] if changes else [])


def test_a_method_writes_through_self_to_the_draft():
    tally = Tally()
    row = {"tally": tally, "bump": tally.bump}
    assert track_changes(row, lambda draft: None) == {}
    for edit in (lambda draft: draft["tally"].bump(), lambda draft: draft["bump"]()):
        changes = track_changes(row, edit)
        assert list(changes) == ["tally"]
        assert (changes["tally"].count, tally.count) == (1, 0)


def test_functions_and_sentinels_keep_their_identity():
    kept = [sample, lambda: 0, len, Tally, partial(max, 1), Tally().bump, object(), threading]
    changes = track_changes({"kept": kept}, lambda draft: draft["kept"].append(None))
    assert list(map(id, changes["kept"][:-1])) == list(map(id, kept))
    assert track_changes({"kept": kept}, lambda draft: None) == {}
    assert track_changes({"f": len}, {"f": max}) == {"f": max}


def test_an_instance_with_no_attributes_is_still_private():
    class Empty:
        pass

    row = {"empty": Empty()}
    assert track_changes(row, lambda draft: None) == {}
    assert list(track_changes(row, lambda draft: setattr(draft["empty"], "x", 1))) == ["empty"]
    assert vars(row["empty"]) == {}


def test_a_change_that_a_class_overlooks_is_found_and_reading_is_none():
    class User:
        __slots__ = ("id", "name")

        def __init__(self):
            self.id, self.name = 1, "a"

        def __eq__(self, other):
            return self.id == other.id

    row = {"user": User(), "path": Path("a")}
    assert list(track_changes(row, lambda draft: setattr(draft["user"], "name", "b"))) == ["user"]
    assert track_changes(row, lambda draft: hash(draft["path"])) == {}


def test_aliases_and_cycles_stay_within_the_draft():
    shared, loop = [], []
    loop.append(loop)
    row = {"a": shared, "b": shared, "loop": loop}
    assert track_changes(row, lambda draft: draft["a"].append(1)) == {"a": [1], "b": [1]}
    assert list(track_changes(row, lambda draft: draft["loop"][0].append(1))) == ["loop"]
    assert (shared, len(loop)) == ([], 1)


def test_an_instance_is_a_row_too():
    @dataclass(slots=True)
    class Todo:
        tags: list
        done: bool = False

    todo = Todo(["a"])
    assert track_changes(todo, lambda draft: draft.tags.append("b")) == {"tags": ["a", "b"]}
    assert track_changes(todo, {"done": True}) == {"done": True}
    assert todo == Todo(["a"])
    with pytest.raises(TypeError, match="returned a new row"):
        track_changes(todo, lambda draft: replace(draft, done=True))


async def asynchronous(row):
    row["done"] = True


@pytest.mark.parametrize(
    ("row", "edit", "message"),
    [
        ({"id": 1}, lambda row: {**row, "done": True}, "returned a new row"),
        ({"id": 1}, asynchronous, "async def"),
        ({"id": 1}, lambda row: asynchronous(row), "coroutine"),
        ({"id": 1}, None, "mapping of fields or a plain function"),
        ([1], list.clear, "a row must be"),
        ({"lock": threading.Lock()}, {}, "cannot be copied"),
    ],
)
def test_a_mistake_is_no_silent_no_op(row, edit, message):
    with pytest.raises(TypeError, match=message):
        track_changes(row, edit)
