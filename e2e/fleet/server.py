"""Sets up PostgreSQL, and reads it at the end by plain SQL.

A trigger of our own copies each row that a machine changes into `audit`, in the same transaction.
That is the evidence of what was applied, and it owes nothing to localsync's own tables.
"""

import psycopg
from psycopg.rows import dict_row

from e2e.fleet import shop
from localsync.postgres import Postgres, Table

SETTINGS = {
    "wal_writer_delay": "10s",  # so that a crash does lose the commits that did not wait
    "deadlock_timeout": "100ms",
}

AUDIT = """
CREATE TABLE audit (place bigserial PRIMARY KEY, xid bigint, store text, old jsonb, new jsonb);

CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.audit (xid, store, old, new)
    VALUES (txid_current(), TG_TABLE_NAME, to_jsonb(OLD), to_jsonb(NEW));
    RETURN NULL;
END $$;
"""
TRIGGER = """
CREATE TRIGGER audit AFTER INSERT OR UPDATE OR DELETE ON {} FOR EACH ROW
WHEN (current_setting('application_name') <> 'backend') EXECUTE FUNCTION audit()
"""


async def set_up(url):
    async with await psycopg.AsyncConnection.connect(url) as session:
        await session.execute(shop.TABLES + AUDIT)
        for store in shop.STORES:
            await session.execute(TRIGGER.format(store))
    scoped = [Table(store, scope="shop") for store in shop.STORES if store not in shop.SHARED]
    products = Table("products", allow=["update"], writable=shop.ADDED["products"])
    async with Postgres(url) as server:
        await server.install([products, "posters", *scoped])


async def read(url):
    """The rows of each store, and of the audit, from one snapshot."""
    async with await psycopg.AsyncConnection.connect(url, row_factory=dict_row) as session:
        await session.set_isolation_level(psycopg.IsolationLevel.REPEATABLE_READ)
        rows = {}
        for table in [*shop.STORES, "audit"]:
            cursor = await session.execute(f"SELECT * FROM {table} ORDER BY 1")
            rows[table] = await cursor.fetchall()
        return rows
