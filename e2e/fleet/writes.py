"""The writes that a till makes.

Each is planned first, so that the history has its `effects` before it begins. An effect is a store,
a key, and for each field its new value, or its difference if it is one that adds up.
"""

from collections.abc import Callable
from dataclasses import dataclass

from e2e.fleet import shop


@dataclass
class Plan:
    kind: str
    effects: list
    make: Callable
    """Makes the write, and gives its `Write`."""


class Planner:
    def __init__(self, db, stores, own_shop, draw):
        self._db, self._stores, self._shop, self._draw = db, stores, own_shop, draw

    def plan(self, id):
        weights = {self._sale: 4, self._transfer: 3, self._edit: 2, self._label: 1}
        [planner] = self._draw.choices(list(weights), list(weights.values()))
        return planner(id)

    def _sale(self, id):
        weights = [1 if each == shop.SOLD_OUT else 3 for each in shop.PRODUCTS]
        [product], quantity = self._draw.choices(shop.PRODUCTS, weights), self._draw.randint(1, 3)
        sale = {"id": id, "shop": self._shop, "product": product, "quantity": quantity}
        gains = {"stock": -quantity, f"sold_{self._shop}": quantity}

        def sell():
            self._stores["sales"].insert(sale)
            self._add("products", product, gains)

        return self._transaction(
            id, "sale", sell, [("sales", id, sale), ("products", product, gains)]
        )

    def _transfer(self, id):
        """Nothing but differences, so a server would apply it twice without a complaint."""
        till, safe = self._draw.choices(shop.ACCOUNTS[self._shop], k=2)
        effects = [("tills", till, {"balance": -id}), ("safes", safe, {"balance": id})]

        def transfer():
            for effect in effects:
                self._add(*effect)

        return self._transaction(id, "transfer", transfer, effects)

    def _edit(self, id):
        """It says which edit it replaces, so the audit shows if it replaced another."""
        note = self._some_note()

        def edit():
            notes = self._stores["notes"]
            notes.update(note, lambda row: row.update(previous_edit=row["edit"], edit=id))

        return self._transaction(id, "edit", edit, [("notes", note, {"edit": id})])

    def _label(self, id):
        """A bare write, of which the last to arrive wins."""
        note, fields = self._some_note(), {"label": id}
        effects = [("notes", note, fields)]
        return Plan("label", effects, lambda: self._stores["notes"].update(note, fields))

    def _some_note(self):
        """It may be in the other shop just now, and then the write fails here."""
        return self._draw.choice(shop.NOTES[self._shop] + shop.MOVING_NOTES)

    def _transaction(self, id, kind, function, effects):
        return Plan(kind, effects, lambda: self._db.transaction(function, meta={"id": id}))

    def _add(self, store, key, gains):
        row = self._stores[store][key]
        self._stores[store].update(key, {name: row[name] + gain for name, gain in gains.items()})
