"""The ASGI app. Each request is authorised, read, handed to a remote and answered by itself.

Reading and writing bodies is slow, and a time zone in one is read from the disk, so both run on
threads.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TypeAlias, TypeVar

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import ASGIApp

from localsync._http import bodies, pulls, pushes
from localsync._http.bodies import Body
from localsync._http.problems import Stalled, reply_to
from localsync._http.protocol import (
    LARGEST_PUSH,
    LONGEST_WAIT,
    MEDIA_TYPE,
    ORDINARY_REQUEST,
    Malformed,
    SentPull,
    SentPush,
    SentWait,
    TooLarge,
)
from localsync._http.room import Room
from localsync._replication.line import check_answers, check_remote
from localsync._replication.remote import Pull, Remote
from localsync._replication.tasks import meanwhile
from localsync._values.limits import count_brackets
from localsync._values.mutations import Refusal
from localsync._values.sending import MOST_BRACKETS

Sent = TypeVar("Sent")
T = TypeVar("T")
RemoteFor: TypeAlias = Callable[[Request], Awaitable[Remote]]
_Handler: TypeAlias = Callable[[Request, Remote], Awaitable[Response]]

_LONGEST_SILENCE = 120.0  # seconds, in the middle of a request's body
_POLL = 5.0  # how long a wait lasts if the remote has none


def gateway(remote_for: RemoteFor) -> ASGIApp:
    """An ASGI app that serves `Http` remotes. Mount it in FastAPI or Starlette, or run it alone.

    It trusts nothing in a request, and keeps nothing between two, so any number of workers can
    serve. Its replies tell nothing of a failure's cause but that of a `RemoteBlockedError`; the
    rest goes to the logger `localsync`.

    Args:
        remote_for: An `async def remote_for(request)`, called for each request before its body is
            read. It is given a Starlette request, and returns the remote that the caller may use,
            or raises `HTTPException`. A 401 or a 403 blocks the machine until it is let in again.

    Returns:
        The app. It answers POSTs to `push`, `pull` and `wait`, under the path where it is mounted.

    Example:
        ```python
        from starlette.exceptions import HTTPException
        from starlette.requests import Request

        from localsync.http import gateway
        from localsync.replication import MemoryRemote

        shops = {"Bearer a-long-random-token": MemoryRemote()}


        async def remote_for(request: Request) -> MemoryRemote:
            remote = shops.get(request.headers.get("authorization", ""))
            if remote is None:
                raise HTTPException(401, "unknown token")
            return remote


        app = gateway(remote_for)
        ```
    """
    if not callable(remote_for):
        raise TypeError(
            "gateway takes an async function from a request to a remote, "
            f"not {type(remote_for).__name__}"
        )

    def route(path: str, handler: _Handler) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                remote = await remote_for(request)
                check_remote(remote)
                return await handler(request, remote)
            except Exception as error:
                return reply_to(error)

        return Route(path, endpoint, methods=["POST"], name=f"localsync{path}")

    # A router, and not an application, so that `request.app` stays the one that it is mounted in.
    push = partial(_push, Room())
    return Router([route("/push", push), route("/pull", _pull), route("/wait", _wait)])


async def _push(room: Room, request: Request, remote: Remote) -> Response:
    body = await _receive(request, LARGEST_PUSH)
    size = await asyncio.to_thread(bodies.unpacked_size, body, LARGEST_PUSH)
    async with room.holding(size):
        if size > ORDINARY_REQUEST and await request.is_disconnected():
            raise ClientDisconnect  # while it waited for its turn
        call, answers = await _decide(body, remote)
    return await _reply(request, call, partial(pushes.write_answers, answers))


async def _decide(body: Body, remote: Remote) -> tuple[str, list[Refusal | None]]:
    call, mutations = await _read(body, LARGEST_PUSH, SentPush, pushes.read_push)
    return call, check_answers(await remote.push(mutations), mutations)


async def _pull(request: Request, remote: Remote) -> Response:
    body = await _receive(request, ORDINARY_REQUEST)
    call, pull = await _read(body, ORDINARY_REQUEST, SentPull, pulls.read_pull)
    page = await remote.pull(pull)
    return await _reply(request, call, partial(pulls.write_page, pull, page))


async def _wait(request: Request, remote: Remote) -> Response:
    body = await _receive(request, ORDINARY_REQUEST)
    call, (pull, seconds) = await _read(body, ORDINARY_REQUEST, SentWait, _read_wait)
    async with meanwhile(_news(remote, pull)) as news, meanwhile(_departure(request)) as gone:
        await asyncio.wait([news, gone], timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if news.done():
            news.result()
    return await _reply(request, call, dict)


def _read_wait(sent: SentWait) -> tuple[Pull, float]:
    return pulls.read_pull(sent.pull), min(sent.seconds, LONGEST_WAIT)


async def _news(remote: Remote, pull: Pull) -> None:
    wait = getattr(remote, "wait", None)
    await (asyncio.sleep(_POLL) if wait is None else wait(pull))


async def _departure(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


# Bodies


async def _receive(request: Request, limit: int) -> Body:
    headers = request.headers
    if int(headers.get("content-length", 0)) > limit:  # the server has seen that it is a number
        raise TooLarge.past(limit)
    if not bodies.is_ours(headers.get("content-type")):
        raise Malformed(f"its Content-Type is not {MEDIA_TYPE}")
    return await bodies.receive(_chunks(request), headers.get("content-encoding"), limit)


async def _chunks(request: Request) -> AsyncIterator[bytes]:
    stream = request.stream()
    while True:
        try:
            async with asyncio.timeout(_LONGEST_SILENCE):
                chunk = await anext(stream, None)
        except TimeoutError:
            raise Stalled from None
        if chunk is None:
            return
        yield chunk


async def _read(
    body: Body, limit: int, shape: type[Sent], convert: Callable[[Sent], T]
) -> tuple[str, T]:
    def read() -> tuple[str, T]:
        text = bodies.unpack(body, limit)
        if count_brackets(text) > MOST_BRACKETS:
            raise TooLarge("it has more than the limit of 4 million lists and objects")
        call, sent = bodies.unseal(text, shape)
        return call, convert(sent)

    return await asyncio.to_thread(read)


async def _reply(request: Request, call: str, write: Callable[[], object]) -> Response:
    compress = "gzip" in request.headers.get("accept-encoding", "")

    def seal() -> Body:
        return bodies.seal(call, write(), compress=compress)

    body = await asyncio.to_thread(seal)
    return Response(bytes(body.content), headers=body.headers() | {"cache-control": "no-store"})
