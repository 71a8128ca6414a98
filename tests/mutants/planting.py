"""How a fault is declared: as a function that stands in for one of the package's."""

from collections.abc import Callable
from typing import NamedTuple

from tests import seams


class Fault(NamedTuple):
    name: str
    tests: tuple[str, ...]
    """Where a test should notice it."""
    plant: Callable
    """It takes a `pytest.MonkeyPatch`."""


FAULTS: dict[str, Fault] = {}


def fault(name, *tests, around=None):
    """Declare a fault: `function(real, *args)` `around` a seam, or else `function(patch)`."""

    def declare(function):
        def plant_around(patch):
            seams.wrap(patch, around, function)

        assert name not in FAULTS
        FAULTS[name] = Fault(name, tests, function if around is None else plant_around)
        return function

    return declare


def do_nothing(*args, **options):
    pass
