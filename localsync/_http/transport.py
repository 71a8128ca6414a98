"""POSTs through httpx: their deadlines, and what a failure means.

httpx times each read and each write by itself, so a body that goes in small pieces is bounded by
its progress and not by its size. No error of httpx's gets out, even as a cause: it holds the
request, with its credentials.
"""

import asyncio
from collections.abc import AsyncIterator

import httpx

from localsync._errors import RemoteBlockedError
from localsync._http import bodies
from localsync._http.attempt import PIECE, Attempt
from localsync._http.bodies import Body
from localsync._http.destination import Destination
from localsync._http.protocol import (
    LARGEST_REPLY,
    MEDIA_TYPE,
    Malformed,
    Problem,
    TooLarge,
)

_LARGEST_PROBLEM = 2**20
_LONGEST_REASON = 1000
_MOST_PATIENCE = 16
# A server closes an idle connection after five seconds, if it is uvicorn. We let go of it first.
_LIMITS = httpx.Limits(max_connections=None, keepalive_expiry=4.0)


class Transport:
    def __init__(self, destination: Destination, timeout: float) -> None:
        self._destination = destination
        self._timeout = timeout
        self._patience = 1
        """In timeouts, for the reply to a large request. A proxy may have taken it all, and still
        be passing it on, which cannot be seen from here. So it doubles each time that runs out."""
        self._client: httpx.AsyncClient | None = None
        self._under_way: dict[asyncio.Task[bytes], Attempt] = {}
        self._is_closed = False

    async def post(self, call: str, body: Body) -> bytes:
        """The unpacked body of a gateway's reply of 200."""
        if self._is_closed:
            raise _closed()
        attempt = Attempt()
        task = asyncio.Task(self._post(attempt, call, body))
        self._under_way[task] = attempt
        task.add_done_callback(self._forget)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            attempt.leave()
            raise
        return task.result()

    async def close(self) -> None:
        self._is_closed = True
        for attempt in self._under_way.values():
            attempt.end()
        if self._under_way:
            await asyncio.wait(self._under_way)
        if self._client is not None:
            await self._client.aclose()

    def _forget(self, task: asyncio.Task[bytes]) -> None:
        del self._under_way[task]
        if not task.cancelled():
            task.exception()  # its caller may have gone

    async def _post(self, attempt: Attempt, call: str, body: Body) -> bytes:
        is_large = len(body.content) > PIECE
        patience = self._timeout * (self._patience if is_large else 1)
        failure: Exception = _closed()
        with attempt.scope:
            try:
                reply = await self._exchange(attempt, call, body, patience)
            except httpx.HTTPError as error:
                if is_large and isinstance(error, httpx.ReadTimeout):
                    self._patience = min(2 * self._patience, _MOST_PATIENCE)
                failure = self._failure(error)
            else:
                if call == "push":
                    self._patience = 1
                return reply
        if attempt.scope.cancelled_caught:
            await attempt.close_new_connection()
        raise failure

    async def _exchange(self, attempt: Attempt, call: str, body: Body, patience: float) -> bytes:
        if self._client is None:  # making one reads the certificates from the disk
            client = await asyncio.to_thread(
                httpx.AsyncClient, limits=_LIMITS, event_hooks={"response": [_unpack]}
            )
            self._client = self._client or client
        headers = self._destination.headers()
        headers.update(body.headers() | {"accept": MEDIA_TYPE, "accept-encoding": "gzip"})
        request = self._client.build_request(
            "POST",
            self._destination.url_of(call),
            headers=headers,
            content=_InPieces(body),
            timeout=httpx.Timeout(self._timeout, read=patience),
            extensions={"trace": attempt.hear},
        )
        response = await self._client.send(request, auth=self._destination.auth, stream=True)
        try:
            if response.status_code == 200 and _is_a_gateways(response):
                return await response.aread()
            raise await self._refusal(response)
        finally:
            await response.aclose()

    async def _refusal(self, response: httpx.Response) -> Exception:
        status, where = response.status_code, self._destination.shown
        problem, reason = await _problem_in(response), None
        if problem is not None:
            reason = self._destination.without_secrets(problem.error, response.request)
            reason = reason[:_LONGEST_REASON]
            if problem.blocked:
                return RemoteBlockedError(reason)
        said = f"{where} answered {status} {httpx.codes.get_reason_phrase(status)}".rstrip()
        if status in (401, 403):
            return RemoteBlockedError(f"{said} ({reason or 'check the credentials'})")
        if reason is not None:
            return ConnectionError(f"{said} ({reason})")
        return ConnectionError(
            f"{said}, and not as a localsync gateway does; "
            "the address may be wrong, or a proxy or a login page may stand between"
        )

    def _failure(self, error: httpx.HTTPError) -> Exception:
        where = self._destination.shown
        if isinstance(error, httpx.TimeoutException):
            return TimeoutError(f"no progress with {where} for {self._timeout:g} seconds")
        if isinstance(error, httpx.ConnectError | httpx.ProxyError):
            return ConnectionError(f"cannot connect to {where} ({error})")
        if isinstance(error, httpx.LocalProtocolError):  # its text quotes the header
            return ConnectionError("auth made a header that cannot be sent, as with a line break")
        return ConnectionError(f"the connection to {where} broke ({type(error).__name__})")


class _InPieces:
    """It can be gone through again, as when `auth` repeats the request with a new token."""

    def __init__(self, body: Body) -> None:
        self._content = body.content
        self._start = 0

    def __aiter__(self) -> AsyncIterator[bytes]:
        self._start = 0
        return self

    async def __anext__(self) -> bytes:
        piece = bytes(self._content[self._start : self._start + PIECE])
        if not piece:
            raise StopAsyncIteration
        self._start += PIECE
        return piece


def _closed() -> RuntimeError:
    return RuntimeError("this Http is closed; make another")


def _is_a_gateways(response: httpx.Response) -> bool:
    return bodies.is_ours(response.headers.get("content-type"))


async def _unpack(response: httpx.Response) -> None:
    """A hook, which gives a gateway's reply a body that is safe to read. httpx would unpack it with
    no limit, and reads it before we can if `auth` asks for that."""
    if not _is_a_gateways(response):
        return
    is_answer = response.status_code == 200
    limit = LARGEST_REPLY if is_answer else _LARGEST_PROBLEM
    stream, encoding = response.stream, response.headers.pop("content-encoding", None)
    assert isinstance(stream, httpx.AsyncByteStream)
    try:
        body = await bodies.receive(stream, encoding, limit)
        content = await asyncio.to_thread(bodies.unpack, body, limit)
    except (Malformed, TooLarge):
        if is_answer:
            raise
        content = b""  # its status still counts
    await stream.aclose()
    response.stream = httpx.ByteStream(content)


async def _problem_in(response: httpx.Response) -> Problem | None:
    """What a gateway says is wrong. Anyone else's body is left unread."""
    if not _is_a_gateways(response):
        return None
    try:
        return bodies.parse(await response.aread(), Problem)
    except Malformed:
        return None
