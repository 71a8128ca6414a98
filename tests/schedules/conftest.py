import pytest

import localsync

SIZES = {"a": 3, "b": 3, "big": 20}


@pytest.fixture
async def template():
    """The database that each of the busy world's schedules starts from."""
    async with localsync.connect("template", durability="normal") as db:
        for name, size in SIZES.items():
            await db.collection(name).put_many({"id": n, "n": n} for n in range(1, size + 1))
    return db.path
