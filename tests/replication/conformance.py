"""What the tests of a remote need: short ways to make mutations, and the simplest of clients."""

import itertools
import secrets
from contextlib import asynccontextmanager

from localsync.replication import Mutation, Patch, Pull
from tests.gateways import over_http
from tests.replication.servers import KEYS, key_of, whole_row


@asynccontextmanager
async def directly(remote):
    yield remote


ROUTES = {"direct": directly, "http": over_http}
"""The ways to a server's remote. Each takes it, and gives the remote that the tests are to call."""


def item(key, **fields):
    return whole_row("items", key, **fields)


def insert(key, *, store="items", checked=True, **fields):
    row = whole_row(store, key, **fields)
    return Patch(store=store, key=key, kind="insert", checked=checked, set=row)


def put(key, **fields):
    """It has only the fields that are given, besides the key and the shop."""
    row = {name: value for name, value in item(key).items() if value is not None} | fields
    return Patch(store="items", key=key, kind="put", set=row)


def update(key, *, store="items", add=None, expect=None, **fields):
    """It is checked if it has an `expect`, even an empty one."""
    checks = {} if expect is None else {"checked": True, "expect": expect}
    return Patch(store=store, key=key, kind="update", set=fields, add=add or {}, **checks)


def delete(key, *, store="items", expect=None):
    checks = {} if expect is None else {"checked": True, "expect": expect}
    return Patch(store=store, key=key, kind="delete", **checks)


class Writer:
    """Called with patches, it makes its next mutation. The numbers have gaps."""

    def __init__(self):
        self.secret = secrets.token_hex(16)
        self._numbers = itertools.count(5, 3)

    def __call__(self, *patches, **options):
        number = next(self._numbers)
        return Mutation(writer=self.secret, number=number, patches=patches, **options)


async def push_all(remote, *mutations):
    """The answer to each, however few the remote answers at a time."""
    answers = []
    while len(answers) < len(mutations):
        rest = mutations[len(answers) :]
        some = await remote.push(rest)
        assert 1 <= len(some) <= len(rest)
        answers += some
    return answers


def codes(answers):
    return [None if answer is None else answer.code for answer in answers]


class Mirror:
    """Pulls, and applies the pages by the rules."""

    def __init__(self, remote, stores=KEYS):
        self.remote = remote
        self.stores = {store: KEYS[store] for store in stores}
        self.cursor = None
        self.rows = {}
        """(store, key) -> row."""

    def request(self, writers=()):
        return Pull(stores=self.stores, cursor=self.cursor, writers=[w.secret for w in writers])

    async def take_page(self, writers=()):
        page = await self.remote.pull(self.request(writers))
        assert page.cursor is not None
        assert {*page.rows, *page.removed, *page.reset} <= set(self.stores)
        emptied = self.stores if self.cursor is None else page.reset
        self.rows = {place: row for place, row in self.rows.items() if place[0] not in emptied}
        for store, keys in page.removed.items():
            for key in keys:
                self.rows.pop((store, key), None)
        for store, rows in page.rows.items():
            self.rows |= {(store, key_of(store, row)): row for row in rows}
        self.cursor = page.cursor
        return page

    async def catch_up(self, writers=()):
        """The pages, up to the first with no more."""
        pages = [await self.take_page(writers)]
        while pages[-1].more:
            pages.append(await self.take_page(writers))
        return pages


def mentioned(pages):
    """The (store, key) of each row that some pages send or remove."""
    places = set()
    for page in pages:
        places |= {(store, key_of(store, row)) for store in page.rows for row in page.rows[store]}
        places |= {(store, key) for store in page.removed for key in page.removed[store]}
    return places
