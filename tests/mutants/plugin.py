"""A pytest plugin that plants a fault, and stops at the first test to fail on its own assertion."""

from pathlib import Path

import pytest
from hypothesis import Phase, settings

import localsync
from tests.gates import Unanswered
from tests.mutants.faults import FAULTS

CAUGHT = "caught by"
_NOT_TESTS = [Path(localsync.__file__).parent, Path(__file__).parent]


def pytest_addoption(parser):
    parser.addoption("--plant", choices=FAULTS, metavar="FAULT", help="the name of a fault")


def pytest_configure(config):
    """Before any test is imported, as it may import a seam by name."""
    name = config.getoption("--plant")
    if name is not None:
        FAULTS[name].plant(pytest.MonkeyPatch())


def pytest_collection():
    phases = [Phase.explicit, Phase.generate]
    settings.register_profile("first", settings.default, phases=phases, report_multiple_bugs=False)
    settings.load_profile("first")


def pytest_runtest_makereport(item, call):
    if call.when == "call" and call.excinfo is not None and _is_a_verdict(call.excinfo):
        item.session.shouldstop = f"{CAUGHT} {item.nodeid}"


def _is_a_verdict(error):
    """A crash or a hang is none, and nor is an assertion in the package or in a fault."""
    if not error.errisinstance(AssertionError) or error.errisinstance(Unanswered):
        return False
    path = error.traceback[-1].path
    return not any(path.is_relative_to(folder) for folder in _NOT_TESTS)
