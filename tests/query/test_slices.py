"""Rows change between the slices that a long query is read in."""

import asyncio

import localsync


async def test_rows_that_come_while_the_keys_are_sorted_do_not_displace_the_first_page():
    rows = localsync.memory_collection("rows")
    await rows.put_many({"id": key} for key in range(2000))
    fetching = asyncio.ensure_future(rows.limit(3).fetch())
    await asyncio.sleep(0)
    assert not fetching.done()
    rows.put_many({"id": key} for key in range(5000, 5003))
    assert await fetching == [{"id": 0}, {"id": 1}, {"id": 2}]
