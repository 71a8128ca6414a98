"""The class that machines hold."""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Self, TypeVar

from localsync._http import bodies, pulls, pushes
from localsync._http.destination import Auth, Destination
from localsync._http.protocol import (
    Malformed,
    SentAnswers,
    SentPage,
    SentWait,
    TooLarge,
)
from localsync._http.transport import Transport
from localsync._replication.remote import Page, Pull, checked_seconds
from localsync._values.mutations import Mutation, Refusal

Sent = TypeVar("Sent")
T = TypeVar("T")

_SHARE_FOR_A_WAIT = 0.75
"""Of `timeout`. By default that is also less than the minute that proxies tend to allow."""


class Http:
    """A remote that reaches a `gateway` over HTTP, so that the machine needs no database password.

    It connects when it is used. Close it, or use `async with`. Use it from one event loop. It
    follows no redirect, and takes proxies and certificates from the environment, as httpx does.

    Args:
        url: Where the gateway is mounted. No error or `repr` shows its password or query.
        headers: Sent with each request, as they are then. So a new token can be put in the dict.
        auth: As for httpx: a user and a password, a function that signs a request, or an
            `httpx.Auth`, which can fetch a new token when it meets a 401.
        timeout: The seconds that a call may go with no progress. A `wait` lasts three quarters of
            that, at most.

    Raises:
        ValueError: `url` is no HTTP address, a header cannot be sent, or `timeout` is not positive.

    Example:
        ```python
        from localsync.http import Http

        headers = {"authorization": "Bearer a-long-random-token"}
        async with Http("https://shop.example/sync", headers=headers) as remote:
            print(remote)  # give it to db.replicate
            headers["authorization"] = "Bearer the-next-token"
        ```
    """

    def __init__(
        self,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: Auth | None = None,
        timeout: float = 60.0,
    ) -> None:
        self._timeout = checked_seconds(timeout, "timeout")
        self._destination = Destination(url, headers, auth)
        self._transport = Transport(self._destination, self._timeout)

    async def push(self, mutations: Sequence[Mutation]) -> list[Refusal | None]:
        """Have mutations decided, in order. One that is sent again gets its first answer.

        Args:
            mutations: In the machine's commit order. About 2 MiB of them are sent, or the first.

        Returns:
            The answers for the first of them: None for accepted.

        Raises:
            RemoteBlockedError: The reply is a 401 or a 403, or the gateway's remote raised it.
            ConnectionError: There is no reply, or it is a failure, or it is not a gateway's.
            TimeoutError: There was no progress for `timeout`.
        """
        if not mutations:
            return []
        push = await asyncio.to_thread(pushes.write_push, mutations)
        return await self._call("push", push, SentAnswers, partial(pushes.read_answers, push=push))

    async def pull(self, request: Pull) -> Page:
        """Give the changes since a cursor.

        Args:
            request: The stores and the cursor.

        Returns:
            The next page, as the gateway's remote made it.

        Raises:
            RemoteBlockedError: As for `push`.
            ConnectionError: As for `push`.
            TimeoutError: As for `push`.
        """
        return await self._call("pull", pulls.write_pull(request), SentPage, pulls.read_page)

    async def wait(self, request: Pull) -> None:
        """Return when a pull may bring news. It is a long poll, which holds no database connection.

        Args:
            request: The pull that would be made.

        Raises:
            RemoteBlockedError: As for `push`.
            ConnectionError: As for `push`.
            TimeoutError: As for `push`.
        """
        wait = SentWait(pulls.write_pull(request), self._timeout * _SHARE_FOR_A_WAIT)
        await self._call("wait", wait, dict, lambda _: None)

    async def close(self) -> None:
        """End the connections. Calls that are under way, and later ones, raise `RuntimeError`."""
        await self._transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<localsync.http.Http at {self._destination.shown}>"

    async def _call(
        self, name: str, message: object, shape: type[Sent], convert: Callable[[Sent], T]
    ) -> T:
        call = secrets.token_hex(8)

        def read(reply: bytes) -> T:
            answered, sent = bodies.unseal(reply, shape)
            if answered != call:
                raise Malformed("it answers another request, so a cache may stand between")
            return convert(sent)

        request = await asyncio.to_thread(bodies.seal, call, message)
        try:
            return await asyncio.to_thread(read, await self._transport.post(name, request))
        except (Malformed, TooLarge) as error:
            problem = f"the reply from {self._destination.shown} cannot be used: {error}"
        raise ConnectionError(problem)
