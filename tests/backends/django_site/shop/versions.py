"""Writes by machines that still run version 1, which has `note` for an order's `comment`."""

from dataclasses import replace


def renamed(fields):
    fields = dict(fields)
    if "note" in fields:
        fields["comment"] = fields.pop("note")  # in a whole row, over the stale one
    return fields


async def translate(mutation):
    if mutation.version >= 2:
        return None
    patches = [
        replace(patch, set=renamed(patch.set), expect=renamed(patch.expect))
        if patch.store == "orders"
        else patch
        for patch in mutation.patches
    ]
    return replace(mutation, patches=patches)
