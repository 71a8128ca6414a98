"""A pytest plugin that ends the run at the first test to fail on an assertion of its own."""

from hypothesis import Phase, settings

from tests.gates import Unanswered

CAUGHT = "caught by"


def pytest_collection():
    phases = [Phase.explicit, Phase.generate]
    settings.register_profile("first", settings.default, phases=phases, report_multiple_bugs=False)
    settings.load_profile("first")


def pytest_runtest_makereport(item, call):
    error = call.when == "call" and call.excinfo
    own = error and "localsync" not in error.traceback[-1].path.parts[-3:]
    if own and error.errisinstance(AssertionError) and not error.errisinstance(Unanswered):
        item.session.shouldstop = f"{CAUGHT} {item.nodeid}"
