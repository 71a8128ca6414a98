"""The program of a gateway worker. A machine's token is its name."""

import socket

import uvicorn

from e2e.fleet import shop
from e2e.fleet.history import id_of
from localsync.http import gateway
from localsync.postgres import Postgres


class Witness:
    """A remote that passes each call on, and records what the server said."""

    def __init__(self, remote, record, **who):
        self._remote, self._record, self._who = remote, record, who
        self.wait = remote.wait

    async def push(self, mutations):
        answers = await self._remote.push(mutations)
        for mutation, refusal in zip(mutations, answers, strict=False):
            code = None if refusal is None else refusal.code
            self._record.add("answered", id=id_of(mutation), refusal=code, **self._who)
        return answers

    async def pull(self, request):
        page = await self._remote.pull(request)
        if page.more or page.reset:
            afresh = request.cursor is not None and bool(page.reset)
            self._record.add("pulled", more=page.more, afresh=afresh, **self._who)
        return page


class Gateway:
    def __init__(self, record, name, url):
        self._record, self._name = record, name
        self._server = Postgres(url)

    async def listen(self):
        """Gives its port."""
        self._socket = socket.create_server(("127.0.0.1", 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        return self._socket.getsockname()[1]

    async def run(self):
        config = uvicorn.Config(gateway(self._remote_for), log_config=None, access_log=False)
        await uvicorn.Server(config).serve([self._socket])

    async def _remote_for(self, request):
        machine = request.headers["authorization"].removeprefix("Bearer ")
        remote = self._server.scoped({"shop": shop.MACHINES[machine]})
        return Witness(remote, self._record, machine=machine, gateway=self._name)
