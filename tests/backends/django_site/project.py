"""Running the Django backend from a test."""

import asyncio
from decimal import Decimal

from django.core.management import call_command
from django.db import connection, connections
from django.db.migrations import Migration
from django.db.migrations.loader import MigrationLoader
from psycopg.conninfo import conninfo_to_dict

from tests.backends.django_site.shop.models import Product, Shop


def point_at(url):
    """As Django's own test runner does. Every thread's connection reads this one dict."""
    parts = conninfo_to_dict(url)
    connections.settings["default"].update(
        NAME=parts["dbname"], USER=parts["user"], HOST=parts["host"], PORT=parts["port"]
    )


async def in_django(function, *arguments, **options):
    """Call it as a request would: off the event loop, and closing its connection afterwards."""

    def call():
        try:
            return function(*arguments, **options)
        finally:
            connections.close_all()

    return await asyncio.to_thread(call)


async def migrate(*target):
    await in_django(call_command, "migrate", "shop", *target, verbosity=0)


def apply_one_more(operation):
    """As a migration after the project's last."""
    migration = Migration("one_more", "shop")
    migration.operations = [operation]
    state = MigrationLoader(connection).project_state()
    with connection.schema_editor() as editor:
        migration.apply(state, editor)


def stock_two_shops():
    """Shops 1 and 2, which sell products 1 and 2."""
    for name in ("tea", "milk"):
        shop = Shop.objects.create(name=f"The {name} shop")
        Product.objects.create(shop=shop, name=name, price=Decimal("2.50"))
