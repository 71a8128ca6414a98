"""What `Model.save()` and `full_clean()` would have done to a machine's writes."""

import asyncio
from dataclasses import replace

from django.core.exceptions import ValidationError
from django.db import close_old_connections

from localsync import MISSING
from localsync.replication import Refusal

from .models import Line, Order, Product


def review_for(shop):
    tables = {
        "products": Product.objects.filter(shop=shop),
        "orders": Order.objects.filter(shop=shop),
        "lines": Line.objects.filter(order__shop=shop),
    }

    async def review(mutation):
        return await asyncio.to_thread(check, mutation, tables)

    return review


def check(mutation, tables):
    rows, patches = {}, []
    try:
        for patch in mutation.patches:
            patches.append(cleaned(patch, tables[patch.store], rows))
    except (ValidationError, TypeError, ValueError) as error:
        fields = tuple(getattr(error, "error_dict", ()))
        return Refusal(
            code="invalid", message=str(error), store=patch.store, key=patch.key, fields=fields
        )
    finally:
        close_old_connections()  # as after a request, or a broken one would be kept for ever
    return replace(mutation, patches=patches)


def cleaned(patch, table, rows):
    """`rows` has the instances as the mutation's earlier patches left them."""
    place = patch.store, patch.key
    if patch.kind == "delete":
        rows[place] = None
        return patch
    row = rows[place] if place in rows else table.filter(pk=patch.key).first()
    if row is None and patch.kind == "update":
        return patch  # the server refuses it as "gone"
    is_new = row is None
    row = rows[place] = table.model() if is_new else row

    values = {**patch.set, **set_by_django(row, patch, is_new)}
    for name, value in values.items():
        setattr(row, name, None if value is MISSING else value)
    for name, difference in patch.add.items():
        setattr(row, name, (getattr(row, name) or 0) + difference)
    # PostgreSQL checks these three, when the rest of the mutation is there too.
    relations = [field.name for field in row._meta.fields if field.is_relation]
    row.full_clean(exclude=relations, validate_unique=False, validate_constraints=False)
    return replace(patch, set=values)


def set_by_django(row, patch, is_new):
    values = {}
    for field in row._meta.concrete_fields:
        if field.generated or field.has_db_default():
            continue
        left_out = is_new and patch.set.get(field.attname) is None
        stamped = getattr(field, "auto_now", False) or (
            is_new and getattr(field, "auto_now_add", False)
        )
        if left_out or stamped:
            values[field.attname] = field.pre_save(row, is_new)
    return values
