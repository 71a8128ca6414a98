"""What replication costs the server: its triggers, and a pull from a long log."""

import asyncio
import re
import statistics
import subprocess
from functools import cache

from e2e.benchmarks.measure import ROWS, Figure, alone, check, scratch, timed
from e2e.benchmarks.server import (
    TODOS,
    cluster,
    database,
    execute,
    install,
    new_database,
    settle,
    todos,
)
from localsync.postgres import Postgres, Table
from localsync.replication import Pull

SCOPED = Table("todos", scope="user")
STORES = {"todos": "id"}
ONE_UPDATE = f"""\
\\set id random(0, {ROWS - 1})
UPDATE todos SET score = score + 1 WHERE id = :id;
"""
UPDATES_EACH = 1000
OTHERS_CHANGE = """
DO $$ BEGIN
    FOR batch IN 1..1000 LOOP
        UPDATE todos SET score = score + 1 WHERE id BETWEEN 1 AND 1000;
        COMMIT;
    END LOOP;
END $$
"""


def update_rate(url):
    """pgbench is the client, since Python's own time would hide the triggers'."""
    total = "SELECT sum(score) FROM todos"
    [(before,)] = execute(url, total)
    with scratch() as folder:
        (folder / "update.sql").write_text(ONE_UPDATE)
        command = [cluster().programs / "pgbench", "--no-vacuum", "--protocol=prepared"]
        command += ["--client=8", "--jobs=2", f"--transactions={UPDATES_EACH}"]
        report = subprocess.check_output([*command, "-f", folder / "update.sql", url], text=True)
    check(execute(url, total), [(before + 8 * UPDATES_EACH,)])
    return float(re.findall(r"tps = ([\d.]+)", report)[-1])  # the last leaves out connecting


def triggers():
    with database(TODOS, todos(ROWS)) as watched, database(TODOS, todos(ROWS)) as plain:
        asyncio.run(install(watched, SCOPED))
        # The first turn of each is left out: after a checkpoint, it logs whole pages.
        turns = [(update_rate(watched), update_rate(plain)) for _ in range(3)][1:]
    ours, theirs = (1e6 / statistics.harmonic_mean(rates) for rates in zip(*turns, strict=True))
    figure = Figure("the backend's one-row updates from 8 clients", "µs", ours)
    yield figure.beside("no triggers", theirs, at_most=1.75)


async def cursor_now(url):
    async with Postgres(url) as server:
        remote = server.scoped({"user": 0})
        page = await remote.pull(Pull(stores=STORES))
        while page.more:
            page = await remote.pull(Pull(stores=STORES, cursor=page.cursor))
        return page.cursor


@cache
def one_change_behind(others_change):
    """A database and a cursor of user 0, after which came all the others' changes and one own."""
    url = new_database(TODOS, todos(1001), 'UPDATE todos SET "user" = id')
    asyncio.run(install(url, SCOPED))
    cursor = asyncio.run(cursor_now(url))
    if others_change:
        execute(url, OTHERS_CHANGE)
    execute(url, "UPDATE todos SET text = 'changed' WHERE id = 0")
    settle(url)
    return url, cursor


async def pull_times(*places):
    """The same pull again and again, in each database by turns."""
    servers, times = [Postgres(url) for url, _ in places], [[] for _ in places]
    for _ in range(200):
        for server, (_, cursor), its_times in zip(servers, places, times, strict=True):
            with timed(its_times):
                page = await server.scoped({"user": 0}).pull(Pull(stores=STORES, cursor=cursor))
            texts = [row["text"] for row in page.rows["todos"]]
            check((texts, page.more, list(page.reset)), (["changed"], False, []))
    for server in servers:
        await server.close()
    return [statistics.median(its_times) * 1000 for its_times in times]


def long_log():
    ours, theirs = alone(pull_times, one_change_behind(True), one_change_behind(False))
    figure = Figure("a pull of one change, past 1,000,000 of other scopes", "ms", ours)
    yield figure.beside("itself with none", theirs, at_most=1.5)
