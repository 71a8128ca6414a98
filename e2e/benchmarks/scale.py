"""Many machines on one gateway worker: what idle ones cost, and what busy ones get through."""

import asyncio
import resource
import sys
from contextlib import contextmanager
from statistics import median

import psycopg

from e2e.benchmarks.measure import Figure, check, meet, scratch, together
from e2e.benchmarks.scale_machines import (
    PATIENCE,
    PRODUCTS_EACH,
    Name,
    stay_busy,
    stay_idle,
    tables,
)
from e2e.benchmarks.scale_meters import Meters, serving
from e2e.benchmarks.server import cluster, database, execute, install
from localsync.postgres import Table

POOL = 10
"""The connections that the manual allows a `Postgres`."""

SHOPS = 100
MACHINES_A_SHOP = 10
CHANGED_SHOPS = 30
IDLE_PROCESSES = 4

BUSY_MACHINES = 50
BUSY_PROCESSES = 2
BUSY_SECONDS = 10
BURSTS = {1: "one at a time", 100: "100 at a time"}


@contextmanager
def site_for(shops):
    # A machine takes over a dozen descriptors, and the usual limit is 1,024 for a process.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with database(tables(shops)) as url:
        asyncio.run(install(url, Table("products", scope="shop"), Table("sales", scope="shop")))
        with serving(url, int((cluster().folder / "pid").read_text())) as site:
            yield site


def run(site, names, processes, machines, observer):
    """Share the machines among processes, beside one that observes. Each is (function, *more).

    Returns the results of the first kind, and that of the observer.
    """
    (behave, *how), (observe, *what) = machines, observer
    with scratch() as folder:
        shares = [names[first::processes] for first in range(processes)]
        calls = [(behave, folder, f"{site.url}/sync", share, *how) for share in shares]
        *results, observed = together(*calls, (observe, site, *what))
    return results, observed


def cpu_figures(spell, count, each, unit="ms"):
    yield Figure(f"the gateway's CPU {each}", unit, spell.spent.gateway_cpu * 1000 / count)
    yield Figure(f"PostgreSQL's CPU {each}", unit, spell.spent.postgres_cpu * 1000 / count)


def is_measurable():
    if sys.platform != "linux":
        print("skipped: it reads CPU times from Linux's /proc", file=sys.stderr)
    return sys.platform == "linux"


def observe_idle(site, names):
    """First until every machine has ended a long poll. Then the backend changes shop after shop."""
    everyone, strays = len(names), 0
    with Meters(site) as meters, psycopg.connect(site.database_url, autocommit=True) as backend:
        meet(PATIENCE)
        meters.requests(waiting=everyone)
        with meters.spell() as idle:
            idle.requests += meters.requests(waiting=everyone, polled=[n.token for n in names])
        full_length = min(poll.seconds for poll in idle.calls("wait")) - 1

        with meters.spell() as changing:
            for shop in range(CHANGED_SHOPS):
                own = [name.token for name in names if name.shop == shop]
                change = "UPDATE products SET stock = 1 WHERE id = %s"
                backend.execute(change, [shop * PRODUCTS_EACH])
                ended = meters.requests(waiting=everyone, polled=own)
                changing.requests += ended
                woken = [r.token for r in ended if r.call == "wait" and r.seconds < full_length]
                strays += sum(token not in own for token in woken)
    meet(PATIENCE)
    return idle, changing, strays, meters.most_connections


def idle_machines():
    if not is_measurable():
        return
    names = [Name(shop, number) for number in range(MACHINES_A_SHOP) for shop in range(SHOPS)]
    with site_for(SHOPS) as site:
        shown, observed = run(site, names, IDLE_PROCESSES, (stay_idle,), (observe_idle, names))
    expected = [(name.shop, int(name.shop < CHANGED_SHOPS)) for name in names]
    check(sorted(each for share in shown for each in share), sorted(expected))

    idle, changing, strays, connections = observed
    polls, minutes = idle.calls("wait"), len(names) * idle.spent.seconds / 60
    yield Figure(
        f"connections held for {len(names):,} idle machines", "", connections, at_most=POOL
    )
    yield Figure("length of their long polls", "s", median(poll.seconds for poll in polls))
    yield Figure("pulls for each that ends", "", len(idle.calls("pull")) / len(polls), at_most=1)
    yield Figure("SQL transactions for each", "", idle.spent.transactions / len(polls))
    yield from cpu_figures(idle, minutes, "for an idle machine", "ms a minute")

    ended = len(changing.calls("wait"))
    yield Figure(
        f"machines of other scopes woken by {CHANGED_SHOPS} changes", "", strays, at_most=0
    )
    yield Figure("SQL transactions for a wake", "", changing.spent.transactions / ended)
    yield from cpu_figures(changing, ended, "for a wake")


def observe_busy(site):
    spells = []
    with Meters(site) as meters:
        meet(PATIENCE)
        for _ in BURSTS:
            meters.requests()
            with meters.spell() as spell:
                meet(PATIENCE)
                meet(PATIENCE)
                spell.requests += meters.requests()
            spells.append(spell)
    meet(PATIENCE)
    return spells, meters.most_connections


def busy_machines():
    if not is_measurable():
        return
    names = [Name(shop, 0) for shop in range(BUSY_MACHINES)]
    with site_for(BUSY_MACHINES) as site:
        machines = stay_busy, list(BURSTS), BUSY_SECONDS
        shares, (spells, connections) = run(site, names, BUSY_PROCESSES, machines, (observe_busy,))
        sold = [sum(each) for each in zip(*shares, strict=True)]
        totals = "SELECT (SELECT count(*) FROM sales), sum(stock) FROM products"
        check(execute(site.database_url, totals), [(sum(sold), -sum(sold))])

    yield Figure(f"connections held for {len(names)} busy machines", "", connections, at_most=POOL)
    for how, spell, count in zip(BURSTS.values(), spells, sold, strict=True):
        each = f"for a mutation, {how}"
        yield Figure(f"their mutations, {how}", "/s", count / spell.spent.seconds)
        yield Figure(f"requests {each}", "", len(spell.requests) / count)
        yield Figure(f"SQL transactions {each}", "", spell.spent.transactions / count)
        yield from cpu_figures(spell, count, each)
