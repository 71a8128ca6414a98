"""What uvicorn serves in the scale workloads: a gateway with its defaults, and a count before it.

A machine's token is its shop and its number, so that each request can be laid at someone's door.
"""

import asyncio
import os
import time

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Mount, Route

from localsync.http import gateway
from localsync.postgres import Postgres


class Tally:
    """ASGI middleware that notes each request, and knows nothing of what serves it."""

    def __init__(self, app):
        self._app = app
        self._ended = []
        self._polled = set()
        """The machines with a long poll among those requests."""
        self._waiting = set()
        self._changed = asyncio.Event()

    async def __call__(self, scope, receive, send):
        machine = dict(scope["headers"])[b"authorization"].decode()
        call, began = scope["path"].rpartition("/")[2], time.monotonic()
        if call == "wait":
            self._waiting.add(machine)
            self._changed.set()
        try:
            await self._app(scope, receive, send)
        finally:
            self._ended.append((machine, call, time.monotonic() - began))
            if call == "wait":
                self._waiting.discard(machine)
                self._polled.add(machine)

    async def take(self, request):
        """Answer with the requests that have ended since the last answer.

        It first waits until each machine in `polled` has ended a long poll, and so many as
        `waiting` are in one. Then no machine is counted halfway between a poll and its pull.
        """
        wanted = await request.json()
        polled = set(wanted["polled"])
        while len(self._waiting) < wanted["waiting"] or not polled <= self._polled:
            self._changed.clear()
            await self._changed.wait()
        ended, self._ended, self._polled = self._ended, [], set()
        return JSONResponse(ended)


def make_app():
    server = Postgres(os.environ["DATABASE_URL"])

    async def remote_for(request):
        shop, _ = request.headers["authorization"].split("-")
        return server.scoped({"shop": int(shop)})

    tally = Tally(gateway(remote_for))
    return Starlette(routes=[Route("/tally", tally.take, methods=["POST"]), Mount("/sync", tally)])
