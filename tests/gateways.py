"""ASGI apps under a real uvicorn, on the test's own event loop."""

import asyncio
import socket
from contextlib import asynccontextmanager

import uvicorn

from localsync.http import Http, gateway


@asynccontextmanager
async def serving_app(app, **options):
    """Gives its address. Requests that are under way at the end are cancelled.

    It does without uvicorn's main loop, which takes over the signals and ends only at a tick.
    """
    config = uvicorn.Config(app, log_config=None, lifespan="off", ws="none", **options)
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    with socket.socket(proto=socket.IPPROTO_TCP) as listener:  # for which asyncio sets TCP_NODELAY
        listener.bind(("127.0.0.1", 0))
        await server.startup([listener])
        try:
            yield f"{'https' if config.ssl else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await _stop(server)


async def _stop(server):
    state = server.server_state
    for listening in server.servers:
        listening.close()
    for _ in range(3):  # the steps from an accept to a connection that uvicorn knows of
        await asyncio.sleep(0)
    while state.connections or state.tasks:
        for connection in list(state.connections):
            connection.transport.abort()
        for task in state.tasks:
            task.cancel()
        await asyncio.gather(asyncio.sleep(0), *state.tasks, return_exceptions=True)


def gateway_to(remote):
    async def remote_for(request):
        return remote

    return gateway(remote_for)


@asynccontextmanager
async def over_http(remote, **options):
    """An `Http` that leads to this remote."""
    async with serving_app(gateway_to(remote)) as url, Http(url, **options) as http:
        yield http
