"""Tables that Django's migrations made, with no review: only the database's own rules apply."""

from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import uuid4

import pytest
from django.core.management import call_command
from django.db import migrations
from django.db import models as fields

from localsync.postgres import Postgres
from tests.backends.django_site import project
from tests.backends.django_site.project import in_django
from tests.backends.django_site.shop import models
from tests.backends.django_site.shop.tables import TABLES
from tests.backends.support import refusal_of


@dataclass
class Product:
    id: int
    shop_id: int
    name: str
    price: Decimal
    gross: Decimal | None = None
    stock: int | None = None
    tags: list[str] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    keeps_for: timedelta | None = None


@pytest.fixture
async def server(direct_url, postgres_url, closing):
    project.point_at(direct_url)
    await project.migrate()
    await in_django(project.stock_two_shops)
    server = await closing.enter_async_context(Postgres(postgres_url))
    await server.install(TABLES)
    return server


@pytest.fixture
async def till(server, connect):
    db = await connect("till")
    products, orders = (
        await db.collection("products", schema=Product),
        await db.collection("orders"),
    )
    replication = await db.replicate(server.scoped({"shop_id": 1}), [products, orders])
    await replication.wait_loaded()
    return products, orders, replication


async def test_django_finds_nothing_to_migrate_and_can_still_empty_its_tables(till):
    products, _, replication = till
    await in_django(call_command, "makemigrations", "--check", "--dry-run", verbosity=0)
    await in_django(call_command, "flush", "--no-input", verbosity=0)
    await replication.sync()
    assert len(products) == 0


async def test_each_kind_of_field_travels_both_ways(till):
    products, _, replication = till
    assert list(products.values()) == [Product(1, 1, "tea", Decimal("2.50"), Decimal("3.00"), 10)]

    edits = {"tags": ["a,b", "NULL"], "details": {"k": [1, None]}, "keeps_for": timedelta(400, 1)}
    await replication.confirm(products.update(1, {"price": Decimal("4.999"), **edits}))
    stored = await in_django(models.Product.objects.values().get, pk=1)
    assert stored == {
        **{"id": 1, "shop_id": 1, "name": "tea", "stock": 10, **edits},
        **{"price": Decimal("5.00"), "gross": Decimal("6.00")},
    }
    assert products[1] == Product(**stored)


async def test_the_orms_bulk_writes_and_cascades_arrive(till):
    products, _, replication = till
    new = [models.Product(shop_id=1 + n % 2, name=f"p{n}", price=n) for n in range(6)]
    await in_django(models.Product.objects.bulk_create, new)
    await in_django(models.Product.objects.filter(name="p2").update, stock=3)
    await replication.sync()
    stocks = {product.name: product.stock for product in products.values()}
    assert stocks == {"tea": 10, "p0": 10, "p2": 3, "p4": 10}

    await in_django(models.Shop.objects.filter(pk=1).delete)
    await replication.sync()
    assert len(products) == 0


@pytest.mark.parametrize(
    "edit", [{"stock": -1}, {"name": "eleven long"}, {"price": Decimal("1E6")}], ids=str
)
async def test_what_django_put_in_the_table_is_enforced(till, edit):
    products, _, replication = till
    before = products[1]
    assert (await refusal_of(replication, products.update(1, edit))).code == "invalid"
    assert products[1] == before


async def test_what_django_keeps_in_python_is_not_applied(till):
    """This is why the recipes have a review."""
    products, orders, replication = till
    await replication.confirm(products.update(1, {"stock": 101}))
    order = {"id": uuid4(), "shop_id": 1, "email": "ann@example.com"}
    assert (await refusal_of(replication, orders.insert(order))).code == "invalid"


@pytest.mark.parametrize(
    "operation",
    [
        migrations.AddField("product", "aisle", fields.IntegerField(db_default=4)),
        migrations.AlterField("product", "name", fields.TextField()),
        migrations.AlterField("product", "id", fields.AutoField(primary_key=True)),
        migrations.AlterField("shop", "id", fields.AutoField(primary_key=True)),
        migrations.RemoveField("product", "keeps_for"),
        migrations.DeleteModel("line"),
    ],
    ids=["new column", "new type", "key's type", "scope's type", "dropped column", "other table"],
)
async def test_writes_go_on_both_ways_after_a_migration(till, sql, operation):
    products, _, replication = till
    await replication.confirm(products.update(1, {"stock": 9}))
    await in_django(project.apply_one_more, operation)
    sql("UPDATE shop_product SET name = 'green tea' WHERE id = 1")
    await replication.confirm(products.update(1, {"stock": 8}))
    assert sql("SELECT name, stock FROM shop_product WHERE id = 1") == [("green tea", 8)]
    assert [(each.name, each.stock) for each in products.values()] == [("green tea", 8)]
