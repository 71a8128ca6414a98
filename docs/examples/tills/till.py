"""A till that goes on selling while its backend is down. It holds a token, and no database login.

From the repository's root, with the URL of an empty PostgreSQL database of yours:

    pip install '.[http,postgres]' fastapi uvicorn
    cd docs/examples/tills
    (umask 077; openssl rand -hex 32 > front.token; openssl rand -hex 32 > back.token)
    export DATABASE_URL=postgresql:///shop TILL_TOKENS="7:$(cat front.token) 7:$(cat back.token)"
    python backend.py
    uvicorn backend:app --timeout-graceful-shutdown 1

Start shop 7's two tills from that folder, each in a new terminal:

    TILL_TOKEN=$(cat front.token) python till.py front http://127.0.0.1:8000/sync
    TILL_TOKEN=$(cat back.token) python till.py back http://127.0.0.1:8000/sync

1. Type `tea` at one till. The stock falls at both.
2. Stop uvicorn with Ctrl-C. It cuts off the tills' long polls, and logs each as an error.
3. Type `cake` at each till. Both sell the last one, offline.
4. Start uvicorn again. Within 30 seconds one sale is accepted, and the other till says REFUND.

Beyond one machine, serve it by HTTPS, or the tokens cross the network in the clear.
"""

import asyncio
import logging
import os
import signal
import sys
from dataclasses import dataclass
from uuid import UUID, uuid4

import localsync
from localsync import Collection, Database, F
from localsync.http import Http
from localsync.replication import Replication


@dataclass
class Product:
    id: int
    shop: int
    name: str
    stock: int


@dataclass
class Sale:
    id: UUID
    shop: int
    product: int


async def sell(
    db: Database, products: Collection[Product], sales: Collection[Sale], name: str
) -> None:
    key = uuid4()  # unique with no server to ask

    def take_one(product: Product) -> None:
        product.stock -= 1

    def record() -> bool:
        """One transaction, so the server accepts or rejects the sale and the stock together."""
        product = products.where((F.name == name) & (F.stock > 0)).first()
        if product is not None:
            sales.insert(Sale(key, product.shop, product.id))
            products.update(product.id, take_one)
        return product is not None

    is_sold = await db.transaction(record)  # waits for this till's disk, never for the network
    print(f"sold {name}" if is_sold else f"no {name} in stock", flush=True)


async def display(products: Collection[Product], replication: Replication) -> None:
    """Show the status and the stock whenever they change, and each sale that was rejected."""
    changed, shown = asyncio.Event(), ""
    products.subscribe(lambda _: changed.set(), committed=True)
    replication.on_status(lambda _: changed.set())
    while True:
        changed.clear()
        if replication.status.rejected:
            for rejection in await replication.rejections():  # kept on disk until dismissed
                [product] = rejection.rows["products"].values()
                print(f"REFUND {product['name']}: {rejection.refusal.message}", flush=True)
                await replication.dismiss(rejection)

        status = replication.status
        stock = ", ".join(f"{p.stock} {p.name}" for p in products.order_by(F.name).all())
        line = f"[{status.state}, {status.unsent} unsent] {stock} {status.error or ''}".rstrip()
        if line != shown:
            print(line, flush=True)
            shown = line
        await changed.wait()


async def main(name: str, url: str) -> None:
    headers = {"Authorization": f"Bearer {os.environ['TILL_TOKEN']}"}
    async with localsync.connect(f"till-{name}") as db, Http(url, headers=headers) as backend:
        products = await db.collection("products", schema=Product)
        sales = await db.collection("sales", schema=Sale)
        # Tills send "one fewer" and not the new stock, so their sales add up and do not conflict.
        merge = {"products": {"stock": "add"}}
        async with (
            db.replicate(backend, [products, sales], merge=merge, identity=name) as replication,
            asyncio.TaskGroup() as tasks,
        ):
            displaying = tasks.create_task(display(products, replication))
            while line := await asyncio.to_thread(sys.stdin.readline):
                await sell(db, products, sales, line.strip())
            displaying.cancel()


if __name__ == "__main__":
    if len(sys.argv) != 3 or "TILL_TOKEN" not in os.environ:
        sys.exit(__doc__)
    logging.getLogger("localsync").setLevel(logging.ERROR)  # the display says what it would
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, which loses no sale
    asyncio.run(main(*sys.argv[1:]))
