"""Seeded histories of three machines on bad lines, each checked against the model."""

import logging

import pytest

from tests.replication.histories import checker, model, network
from tests.replication.histories.story import Story
from tests.replication.servers import KINDS, serving, urls_for

STEPS = 80
SEEDS = {"memory": (12, 150), "postgres": (2, 12), "scoped": (2, 12)}
"""How many each kind of server gets, and how many under --stress."""


def pytest_generate_tests(metafunc):
    stress = metafunc.config.getoption("--stress")
    cases = []
    for kind in KINDS:
        [name], marks = getattr(kind, "values", [kind]), getattr(kind, "marks", ())
        first = 1000 * list(SEEDS).index(name)
        seeds = range(first, first + SEEDS[name][stress])
        cases += [pytest.param(name, seed, marks=marks) for seed in seeds]
    metafunc.parametrize(("kind", "seed"), cases)


@pytest.fixture
def urls(request, kind):
    return urls_for(kind, request)


async def test_a_history_is_that_of_correct_machines(kind, seed, urls, tmp_path, caplog):
    review = network.review if seed % 2 else None
    tells_decided = seed % 10 != 9
    async with serving(kind, urls, review=review) as server:
        story = Story(seed, server, tmp_path, tells_decided=tells_decided)
        await story.play(STEPS)
    rules = model.Server(server.columns, reviews=review is not None)
    checker.check(story.history.events, rules, views=tells_decided)
    assert [each.getMessage() for each in caplog.records if each.levelno >= logging.ERROR] == []
