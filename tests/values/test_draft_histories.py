"""Generated edits, against a model that never mutates anything.

The model rebuilds its state from tuples at each step and compares by `repr`, so it cannot share
a fault of copying or of comparing with the code under test.
"""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from localsync import MISSING, track_changes
from tests.values.strategies import spelled
from tests.values.support import SHARED_FIXTURES

leaves = st.sampled_from([0, 1, 1.0, True, 0.0, -0.0, None, "a", float("nan")])
names = st.sampled_from(["n", "m"])
inner = st.sampled_from(["x", "y"])
positions = st.integers(0, 1)
states = st.fixed_dictionaries(
    {"n": leaves, "items": st.tuples(leaves, leaves), "meta": st.tuples(st.tuples(inner, leaves))}
)
steps = st.one_of(
    st.tuples(st.just("set"), names, leaves),
    st.tuples(st.just("delete"), names),
    st.tuples(st.just("revert"), st.sampled_from(["n", "m", "items", "meta"])),
    st.tuples(st.just("set nested"), inner, leaves),
    st.tuples(st.just("delete nested"), inner),
    st.tuples(st.just("add then delete"), leaves),
    st.tuples(st.just("set by iterating"), leaves),
    st.tuples(st.just("revert item"), positions),
)


@st.composite
def histories(draw):
    """Any steps, and then the steps that undo some of what they may have done, or all."""
    undo = [("revert", name) for name in ("n", "m", "meta")]
    undo += [("revert item", 0), ("revert item", 1)]
    ending = st.permutations(undo) | st.lists(st.sampled_from(undo), min_size=1, max_size=4)
    return [*draw(st.lists(steps, min_size=1, max_size=6)), *draw(st.just([]) | ending)]


def build(state):
    """A new row from a state of the model."""
    return state | {
        "id": 1,
        "items": [{"v": leaf} for leaf in state["items"]],
        "meta": {"deep": dict(state["meta"])},
    }


def model_step(start, state, step):
    match step:
        case "set", name, leaf:
            return state | {name: leaf}
        case "revert", name if name in start:
            return state | {name: start[name]}
        case (("delete" | "revert"), name):
            return {other: value for other, value in state.items() if other != name}
        case "set nested", name, leaf:
            return state | {"meta": tuple((dict(state["meta"]) | {name: leaf}).items())}
        case "delete nested", name:
            return state | {"meta": tuple(pair for pair in state["meta"] if pair[0] != name)}
        case "set by iterating", leaf:
            return state | {"items": (leaf, leaf)}
        case "revert item", 0:
            return state | {"items": (start["items"][0], state["items"][1])}
        case "revert item", 1:
            return state | {"items": (state["items"][0], start["items"][1])}
    return state


def draft_step(start, draft, step):
    match step:
        case "set", name, leaf:
            draft[name] = leaf
        case "revert", name if name in start:
            draft[name] = build(start)[name]
        case (("delete" | "revert"), name):
            draft.pop(name, None)
        case "set nested", name, leaf:
            draft["meta"]["deep"][name] = leaf
        case "delete nested", name:
            draft["meta"]["deep"].pop(name, None)
        case "add then delete", leaf:
            draft["meta"]["deep"]["extra"] = leaf
            draft["items"].append(leaf)
            del draft["meta"]["deep"]["extra"], draft["items"][-1]
        case "set by iterating", leaf:
            for item in draft["items"]:
                item["v"] = leaf
        case "revert item", position:
            draft["items"][position]["v"] = start["items"][position]


def differing(start, state):
    return {
        name for name in start | state if repr(start.get(name, ...)) != repr(state.get(name, ...))
    }


def predict(start, history):
    """The final row, the changes, and every field that differed at some step."""
    state, touched = start, set()
    for step in history:
        state = model_step(start, state, step)
        touched |= differing(start, state)
    row = build(state)
    return row, {name: row.get(name, MISSING) for name in differing(start, state)}, touched


def by_field(row):
    return {name: spelled(value) for name, value in row.items()}


def test_track_changes_agrees_with_the_model():
    reached = Counter()

    @settings(max_examples=300, deadline=None, derandomize=True)
    @given(states, histories())
    def check(start, history):
        final, changes, touched = predict(start, history)
        original, drafts = build(start), []

        def edit(draft):
            drafts.append(draft)
            for step in history:
                draft_step(start, draft, step)

        assert by_field(track_changes(original, edit)) == by_field(changes)
        assert by_field(drafts[0]) == by_field(final)
        assert spelled(original) == spelled(build(start))

        reached["full revert"] += bool(touched and not changes)
        reached["partial revert"] += bool(changes and touched - set(changes))
        reached["partial revert within a field"] += "items" in changes and any(
            step[0] == "revert item" for step in history[-3:]
        )
        reached["deleted field"] += any(value is MISSING for value in changes.values())

    check()
    assert min(reached.values()) >= 5, reached


@settings(SHARED_FIXTURES, max_examples=100)
@given(states, histories())
async def test_update_agrees_with_the_model(db, start, history):
    final, changes, _ = predict(start, history)
    rows = await db.collection("rows")
    await rows.put(build(start))
    held, heard = rows[1], []

    def edit(draft):
        for step in history:
            draft_step(start, draft, step)

    unsubscribe = rows.subscribe(heard.extend, committed=True)
    try:
        assert by_field(await rows.update(1, edit)) == by_field(final)
    finally:
        unsubscribe()
    assert by_field((await rows.export())[0]) == by_field(final)
    assert [by_field(change.fields) for change in heard] == ([by_field(changes)] if changes else [])
    assert spelled(held) == spelled(build(start))
