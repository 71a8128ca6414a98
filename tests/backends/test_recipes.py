"""Each Django recipe of docs/recipes.md, on the backend whose files the page shows."""

import asyncio
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

import localsync
from localsync.postgres import Postgres
from tests.backends import till as recipes
from tests.backends.django_site import project
from tests.backends.django_site.project import in_django
from tests.backends.django_site.shop.keys import reserve_product_keys
from tests.backends.django_site.shop.models import Line, Order, Product
from tests.backends.django_site.shop.review import review_for
from tests.backends.django_site.shop.tables import TABLES
from tests.backends.django_site.shop.versions import translate
from tests.backends.support import refusal_of

HERE = Path(__file__).parent


def test_the_page_shows_the_code_that_is_tested():
    page = (HERE.parents[1] / "docs/recipes.md").read_text("utf-8")
    _, page = page.split("## A Django backend")
    blocks = re.findall(r'(?ms)^```\w+ title="(.*?)"\n(.*?)^```', page)
    assert len(blocks) == page.count("```") / 2 > 0
    for title, block in blocks:
        [path] = HERE.rglob(title)
        assert block in path.read_text("utf-8"), title


@pytest.fixture
def migration():
    """How far the backend has come."""
    return "0003"


@pytest.fixture
async def server(migration, direct_url, postgres_url, closing):
    project.point_at(direct_url)
    await project.migrate(migration)
    await in_django(project.stock_two_shops)
    server = await closing.enter_async_context(Postgres(postgres_url))
    await server.install(TABLES)
    return server


@pytest.fixture
def open_till(server, connect):
    async def open_one(name, *, shop=1, review=None, **options):
        db = await connect(name, **options)
        stores = {store: await db.collection(store) for store in ("products", "orders", "lines")}
        remote = server.scoped({"shop_id": shop}, review=review)
        merge = {"products": {"stock": "add"}}
        replication = await db.replicate(remote, list(stores.values()), merge=merge)
        await replication.wait_loaded()
        return SimpleNamespace(db=db, replication=replication, remote=remote, **stores)

    return open_one


@pytest.fixture
async def till(open_till):
    return await open_till("till", review=review_for(1))


def new_order(**fields):
    return {"id": uuid4(), "shop_id": 1, "email": "ann@example.com", **fields}


def whole_order(**fields):
    """With all that a table needs when there is no review to fill it in."""
    now = datetime.now(UTC)
    return new_order(status="open", address="", created=now, updated=now, **fields)


def new_line(order, **fields):
    return {"id": uuid4(), "order_id": order, "shop_id": 1, "product_id": 1, **fields}


async def backend_order(shop):
    order = await in_django(Order.objects.create, shop_id=shop, email="bob@example.com")
    line = await in_django(Line.objects.create, order=order, product_id=shop)
    return order.pk, line.pk


# Validation, defaults and auto_now


async def test_an_order_and_its_line_get_their_defaults_and_stamps(till):
    order, began = new_order(), datetime.now(UTC)
    line = new_line(order["id"])

    def place():
        till.orders.insert(order)
        till.lines.insert(line)
        till.orders.update(order["id"], {"comment": "ring twice"})

    await till.replication.confirm(till.db.transaction(place))
    stored = await in_django(Order.objects.values().get)
    assert (stored["status"], stored["address"], stored["comment"]) == ("open", "", "ring twice")
    assert began <= stored["created"] <= stored["updated"] <= datetime.now(UTC)
    assert till.orders[order["id"]].items() >= stored.items()
    assert till.lines[line["id"]]["quantity"] == 1


async def test_auto_now_moves_and_is_no_conflict_between_machines(till, open_till):
    key, _ = await backend_order(1)
    other = await open_till("other", review=review_for(1))
    await other.replication.close()
    await other.orders.update(key, lambda order: order.update(address="1 High Street"))

    await till.replication.sync()
    before = till.orders[key]
    await till.replication.confirm(till.orders.update(key, {"comment": "fragile"}))
    between = till.orders[key]
    async with other.db.replicate(other.remote, [other.orders]) as replication:
        await replication.sync()
    after = other.orders[key]

    assert (after["address"], after["comment"]) == ("1 High Street", "fragile")
    assert before["updated"] < between["updated"] < after["updated"]
    assert after["created"] == before["created"]


@pytest.mark.parametrize(
    ("edit", "fields"),
    [
        ({"email": "not an address"}, ["email"]),
        ({"status": "lost"}, ["status"]),
        ({"status": "sent"}, ["address"]),
        ({"created": 5}, []),
    ],
    ids=["validator", "choices", "clean", "wrong type"],
)
async def test_an_invalid_order_is_rejected_and_the_next_write_goes_on(till, edit, fields):
    key, _ = await backend_order(1)
    await till.replication.sync()
    before = till.orders[key]
    refusal = await refusal_of(till.replication, till.orders.update(key, edit))
    assert (refusal.code, refusal.key, list(refusal.fields)) == ("invalid", key, fields)
    assert till.orders[key] == before
    await till.replication.confirm(till.orders.update(key, {"status": "sent", "address": "here"}))


async def test_a_difference_is_validated_on_top_of_the_stored_value(till):
    def restock(product):
        product["stock"] += 60

    await till.replication.confirm(till.products.update(1, restock))
    refusal = await refusal_of(till.replication, till.products.update(1, restock))
    assert (list(refusal.fields), till.products[1]["stock"]) == (["stock"], 70)


async def test_a_review_tells_nothing_of_another_shops_order(till):
    key, _ = await backend_order(2)
    await in_django(Order.objects.update, address="secret")
    refusal = await refusal_of(till.replication, till.orders.put(new_order(id=key, status="sent")))
    assert list(refusal.fields) == ["address"], "it was validated with the other shop's address"


async def test_the_review_outlives_its_connections(till, sql):
    for stock in range(8):  # whichever thread it gets
        await till.replication.confirm(till.products.update(1, {"stock": stock}))
        sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND query LIKE 'SELECT \"shop_product\"%'"
        )


# A child table


async def test_the_migration_gives_old_lines_their_shop(direct_url, sql):
    project.point_at(direct_url)
    await project.migrate("0001")
    await in_django(project.stock_two_shops)
    order = uuid4()
    sql(
        "INSERT INTO shop_order (id, shop_id, email, status, address, note, created, updated)"
        " VALUES (%s, 2, '', '', '', '', now(), now())",
        [order],
    )
    await in_django(Line.objects.create, order_id=order, product_id=2)
    await project.migrate("0002")
    assert sql("SELECT order_id, shop_id FROM shop_line") == [(order, 2)]


async def test_lines_follow_their_order_to_another_shop_and_go_with_it(till, open_till):
    other = await open_till("other", shop=2)
    order, line = await backend_order(1)

    async def lines_of_each():
        await asyncio.gather(till.replication.sync(), other.replication.sync())
        return list(till.lines.keys()), list(other.lines.keys())

    assert await lines_of_each() == ([line], [])
    await in_django(Order.objects.update, shop_id=2)
    assert await lines_of_each() == ([], [line])
    await other.replication.confirm(other.orders.delete(order))
    assert await lines_of_each() == ([], [])


@pytest.mark.parametrize("claimed", [1, 2, None])
async def test_a_machine_cannot_add_a_line_to_another_shops_order(till, claimed):
    order, line = await backend_order(2)
    await refusal_of(till.replication, till.lines.insert(new_line(order, shop_id=claimed)))
    assert (await in_django(Line.objects.get)).pk == line


# Keys


async def test_reserved_keys_are_taken_offline_and_never_meet_the_backends(till):
    spare_keys = await till.db.collection("spare_keys")
    reserved = await in_django(reserve_product_keys, 3)
    await spare_keys.put_many({"id": key} for key in reserved)
    await till.replication.close()

    made = {}
    for name in ("jam", "rice"):
        fields = {"shop_id": 1, "name": name, "price": Decimal(1)}
        made[await recipes.add_product(till.db, till.products, spare_keys, fields)] = name
    made[(await in_django(Product.objects.create, shop_id=1, name="oil", price=1)).pk] = "oil"

    async with till.db.replicate(till.remote, [till.products]) as replication:
        await replication.sync()
    assert made == {3: "jam", 4: "rice", 6: "oil"}
    stored = await in_django(
        dict, Product.objects.filter(shop=1).values_list("id", "name").iterator()
    )
    assert stored == {1: "tea", **made}
    assert list(spare_keys.keys()) == [5]


async def test_a_key_that_the_machine_guessed_is_rejected(till):
    guess = {"id": 3, "shop_id": 1, "name": "jam", "price": Decimal(1)}
    assert (await refusal_of(till.replication, till.products.insert(guess))).code == "invalid"


# A migration


@pytest.mark.parametrize("migration", ["0002"])
async def test_an_old_machine_goes_on_through_a_rename(server, open_till):
    old = await open_till("old", version=1)
    order = whole_order(note="first")
    key = order["id"]
    await old.replication.confirm(old.orders.insert(order))
    await old.replication.close()

    # The review is deployed first. The writes that it translates wait for their column.
    edit = old.orders.update(key, lambda row: row.update(note="second"))
    await edit
    remote = server.scoped({"shop_id": 1}, review=translate)
    replication = await old.db.replicate(remote, [old.orders])
    blocked = asyncio.Event()
    replication.on_status(lambda status: status.state == "blocked" and blocked.set())
    await blocked.wait()

    await project.migrate("0003")
    await replication.sync()
    await replication.confirm(edit)
    assert (await in_django(Order.objects.get)).comment == old.orders[key]["note"] == "second"

    new = await open_till("new", version=2, review=translate)
    await new.replication.confirm(new.orders.update(key, {"comment": "third"}))
    await replication.sync()
    assert old.orders[key]["note"] == "third"

    # The old machine's row has both fields now, and a put sends them both.
    await replication.confirm(old.orders.put(old.orders[key] | {"note": "fourth"}))
    assert (await in_django(Order.objects.get)).comment == "fourth"


async def test_without_the_translation_a_write_to_the_old_name_is_lost(open_till):
    key, _ = await backend_order(1)
    old = await open_till("old", version=1)
    await old.replication.confirm(old.orders.update(key, {"note": "lost"}))
    assert old.orders[key]["note"] == ""


# A database for each user


async def test_each_users_queued_work_is_sent_as_that_user(server, sql, tmp_path):
    sql("ALTER TABLE shop_order ADD made_by text DEFAULT current_setting('app.user', true)")
    by_ann, by_bob = whole_order(comment=""), whole_order(comment="")
    async with (
        Postgres(f"host={tmp_path}") as out_of_reach,
        recipes.signed_in(out_of_reach, "ann", 1) as (orders, _),
    ):
        await orders.insert(by_ann)

    async with recipes.signed_in(server, "bob", 1) as (orders, replication):
        await replication.confirm(orders.insert(by_bob))
        assert list(orders.keys()) == [by_bob["id"]]

    async with localsync.connect("till-ann") as db:
        with pytest.raises(ValueError, match="identity"):
            await db.replicate(server, [await db.collection("orders")], identity="bob")

    async with recipes.signed_in(server, "ann", 1) as (_, replication):
        await replication.sync()
    made_by = dict(sql("SELECT id, made_by FROM shop_order"))
    assert made_by == {by_ann["id"]: "ann", by_bob["id"]: "bob"}
