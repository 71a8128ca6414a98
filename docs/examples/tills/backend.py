"""A shop's backend: FastAPI before PostgreSQL. It knows each till by its token.

till.py says how to run the two.
"""

import asyncio
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import psycopg
from fastapi import FastAPI, HTTPException, Request

from localsync.http import gateway
from localsync.postgres import Postgres, Table
from localsync.replication import Remote

TABLES = """
CREATE TABLE products (
    id integer PRIMARY KEY,
    shop integer NOT NULL,
    name text NOT NULL,
    stock integer NOT NULL CONSTRAINT in_stock CHECK (stock >= 0)
);
CREATE TABLE sales (
    id uuid PRIMARY KEY,
    shop integer NOT NULL,
    product integer NOT NULL REFERENCES products
);
INSERT INTO products VALUES (1, 7, 'cake', 1), (2, 7, 'tea', 20), (3, 8, 'soup', 5);
"""

server = Postgres(os.environ["DATABASE_URL"])
tills = [entry.split(":", 1) for entry in os.environ["TILL_TOKENS"].split()]  # SHOP:TOKEN ...
if any(len(token) < 32 for _, token in tills):
    raise SystemExit("each token in TILL_TOKENS needs at least 32 random characters")


async def remote_for(request: Request) -> Remote:
    """Asked on each request. The token decides the shop, so a till cannot choose another."""
    given = request.headers.get("authorization", "").encode()
    for shop, token in tills:
        if secrets.compare_digest(given, f"Bearer {token}".encode()):
            return server.scoped({"shop": int(shop)})
    raise HTTPException(401, "unknown token", headers={"WWW-Authenticate": "Bearer"})


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with server:
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/sync", gateway(remote_for))


async def set_up() -> None:
    """Once, as a migration would. It also sets the limits of what a till may write."""
    async with await psycopg.AsyncConnection.connect(os.environ["DATABASE_URL"]) as connection:
        await connection.execute(TABLES)
    products = Table("products", scope="shop", allow=["update"], writable=["stock"])
    sales = Table("sales", scope="shop", allow=["insert"], pull=False)
    async with server:
        await server.install([products, sales])


if __name__ == "__main__":
    asyncio.run(set_up())
