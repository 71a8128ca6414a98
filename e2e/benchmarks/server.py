"""The PostgreSQL that the replication workloads share, with its default, durable settings."""

import atexit
from contextlib import contextmanager
from functools import cache

import psycopg
from psycopg.conninfo import conninfo_to_dict

from localsync.postgres import Postgres
from tests.cluster import Cluster

TODOS = """
CREATE TABLE todos (
    id bigint PRIMARY KEY, text text, done boolean, score integer, "user" integer,
    tags text[], meta jsonb
)
"""


def todos(count):
    """SQL that fills the table with `measure.row(0)` and those after it."""
    return f"""
        INSERT INTO todos
        SELECT n, 'item number ' || n, n % 3 = 0, n * 7919 % 100003, n % 1000, '{{red,new}}',
            jsonb_build_object('owner', 'team', 'rank', n % 7)
        FROM generate_series(0, {count - 1}::bigint) n
    """


@cache
def cluster():
    started = Cluster()
    atexit.register(started.close)
    return started


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def settle(url):
    """Do now what the server would otherwise do in the middle of a measurement."""
    execute(url, "VACUUM ANALYZE")
    execute(url, "CHECKPOINT")


def new_database(*statements):
    """The address of a new database, in which these have run."""
    url = cluster().url(cluster().create_database())
    for statement in statements:
        execute(url, statement)
    settle(url)
    return url


@contextmanager
def database(*statements):
    """The same, dropped afterwards."""
    url = new_database(*statements)
    yield url
    cluster().drop_database(conninfo_to_dict(url)["dbname"])


async def install(url, *tables):
    async with Postgres(url) as server:
        await server.install(tables)
