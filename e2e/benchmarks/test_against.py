"""The comparison of two builds: that it runs the right ones, in turn, and judges the right way."""

import gc
from functools import partial

import pytest

from e2e.benchmarks.against import Row, side_by_side
from e2e.benchmarks.measure import alone, spans, together
from e2e.benchmarks.turns import in_blocks


@pytest.fixture(autouse=True)
def no_semaphores_left():
    """An error's traceback keeps them in a cycle. Freeing one writes to a pipe, and in a later test
    that would count as a blocking call of whatever the collector interrupted."""
    yield
    gc.collect()


@pytest.fixture
def builds(tmp_path):
    """Two packages that are called localsync, and only know their names."""
    for name in "ab":
        (tmp_path / name / "localsync").mkdir(parents=True)
        (tmp_path / name / "localsync" / "__init__.py").write_text(f"NAME = {name!r}")
    return tmp_path / "a", tmp_path / "b"


def sign(log, turns):
    import localsync

    for _ in turns():
        with log.open("a") as file:
            file.write(localsync.NAME)


@pytest.mark.parametrize(
    ("processes", "turns", "expected"),
    [(1, partial(in_blocks, range(5), 2), "ababab"), (2, partial(spans, 0.2), "aabbaabb")],
)
def test_each_side_runs_its_own_build_and_they_take_turns(
    builds, tmp_path, processes, turns, expected
):
    log = tmp_path / "log"
    side_by_side(lambda folder: together(*[(sign, log, turns)] * processes), *builds)
    assert log.read_text() == expected


def test_a_side_that_imports_another_build_fails_and_frees_the_other(builds, tmp_path):
    with pytest.raises(AssertionError, match=r"came from .* not from .*empty"):
        side_by_side(lambda folder: [alone(int)], tmp_path / "empty", builds[0])


@pytest.mark.parametrize(
    ("unit", "new", "worse"),
    [
        ("ms", [112, 224, 50], True),
        ("ms", [108, 216, 900], False),
        ("/s", [88, 176, 900], True),
        ("/s", [150, 300, 50], False),
    ],
)
def test_a_row_is_worse_if_most_of_its_pairs_are_by_over_a_tenth(unit, new, worse):
    assert Row("a row", unit, old=[100, 200, 300], new=new).is_worse == worse
