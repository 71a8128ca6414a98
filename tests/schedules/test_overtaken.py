"""The thread gives the write lock up before the loop hears of a stale commit.

Another program can then commit, and a catch-up can bring its rows, ahead of the stale result.
"""

import pytest

from tests.schedules.busy import busy_world
from tests.schedules.stories import OVERTAKEN, STORIES


@pytest.mark.parametrize("story", STORIES, ids=lambda story: story.program.__name__)
async def test_giving_up_the_lock_loses_nothing(request, template, story):
    for seed in range(50 if request.config.getoption("--stress") else 3):
        async with busy_world(template, story._replace(keeps_lock=False)) as world:
            await world.play(seed)
            errors = await world.check_outcomes()
            world.check_never_went_back()
            if world.db.close_reason is None:
                await world.check_current()
            if story is OVERTAKEN:
                assert world.overtaken and errors == []
