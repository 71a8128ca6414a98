"""The program that writes to the tables by SQL, and knows nothing of localsync."""

import asyncio
import itertools
from random import Random

import psycopg

from e2e.fleet import shop

SESSIONS = 2
SALES_KEPT = 20


class Backend:
    def __init__(self, record, seed, url):
        self._url = url
        self._draw = Random(seed)
        self._edits = itertools.count(-1, -1)  # a till's are positive
        self._is_calm = False

    async def run(self):
        self._sessions = asyncio.gather(*(self._keep_writing() for _ in range(SESSIONS)))
        await self._sessions

    async def calm_down(self):
        self._is_calm = True
        await self._sessions

    async def print_last_edition(self):
        async with await self._connect() as session:
            return await self._reprint(session)

    def _connect(self):
        # A crash then takes back commits that machines have seen, which they must forget.
        options = "-c synchronous_commit=off"
        return psycopg.AsyncConnection.connect(
            self._url, application_name="backend", options=options
        )

    async def _keep_writing(self):
        while not self._is_calm:
            try:
                async with await self._connect() as session:
                    while not self._is_calm:
                        await self._write(session)
            except psycopg.OperationalError:  # the server is down, or it broke a deadlock
                await asyncio.sleep(0.05)

    async def _write(self, session):
        weights = {
            self._transfer: 40,
            self._restock: 15,
            self._archive_sales: 15,
            self._edit_note: 20,
            self._swap_notes: 8,
            self._reprint: 2,
        }
        [write] = self._draw.choices(list(weights), list(weights.values()))
        await write(session)
        await asyncio.sleep(self._draw.uniform(0, 0.03))  # so that commits come out of order
        await session.commit()
        await asyncio.sleep(self._draw.uniform(0, 0.4))

    async def _transfer(self, session):
        accounts = shop.ACCOUNTS[self._draw.choice(shop.SHOPS)]
        amount = self._draw.randint(1, 100)
        for table, gain in [("tills", -amount), ("safes", amount)]:
            statement = f"UPDATE {table} SET balance = balance + %s WHERE id = %s"
            await session.execute(statement, [gain, self._draw.choice(accounts)])

    async def _restock(self, session):
        await session.execute(
            """UPDATE products SET received = received + 100, stock = stock + 100
            WHERE id <> %s AND stock < 100""",
            [shop.SOLD_OUT],
        )

    async def _archive_sales(self, session):
        """Take sales off the books, which keeps the stores small enough to read at each change."""
        await session.execute(
            """WITH archived AS (
                DELETE FROM sales WHERE id IN (SELECT id FROM sales ORDER BY random() OFFSET %s)
                RETURNING *
            ), totals AS (
                SELECT product,
                    sum(quantity * (shop = 'north')::int) AS north,
                    sum(quantity * (shop = 'south')::int) AS south
                FROM archived GROUP BY product
            )
            UPDATE products SET received = received - north - south,
                sold_north = sold_north - north, sold_south = sold_south - south
            FROM totals WHERE id = product""",
            [SALES_KEPT],
        )

    async def _edit_note(self, session):
        statement = "UPDATE notes SET previous_edit = edit, edit = %s WHERE id = %s"
        note = self._draw.choice(shop.NOTES[self._draw.choice(shop.SHOPS)])
        await session.execute(statement, [next(self._edits), note])

    async def _swap_notes(self, session):
        await session.execute(
            """UPDATE notes SET shop = CASE shop WHEN 'north' THEN 'south' ELSE 'north' END
            WHERE id = ANY (%s)""",
            [shop.MOVING_NOTES],
        )

    async def _reprint(self, session):
        cursor = await session.execute("UPDATE posters SET edition = edition + 1 RETURNING edition")
        [edition] = await cursor.fetchone()
        return edition
