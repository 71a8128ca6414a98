"""The calls to a remote. It is the user's code, so whatever it raises or returns is looked at."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

from localsync._errors import RemoteBlockedError
from localsync._replication.redaction import describe_safely
from localsync._replication.remote import Page, Pull, Remote
from localsync._replication.tasks import meanwhile
from localsync._storage.replicated.rejections import pack_refusal
from localsync._storage.replicated.summary import Condition
from localsync._values.mutations import Mutation, Refusal

T = TypeVar("T")


class Failure(Exception):
    """A call got no answer. It decides nothing."""

    def __init__(self, error: BaseException, writers: Sequence[str] = ()) -> None:
        text = describe_safely(error, writers)
        is_blocked = isinstance(error, RemoteBlockedError)
        self.condition = Condition("blocked" if is_blocked else "offline", text)


def check_remote(remote: object) -> None:
    if not all(callable(getattr(remote, name, None)) for name in ("push", "pull")):
        raise TypeError(
            f"remote must have the methods push and pull, which {type(remote).__name__} lacks; "
            "for an address, give Postgres(address) or Http(address)"
        )


def check_answers(
    given: Iterable[Refusal | None], mutations: Sequence[Mutation]
) -> list[Refusal | None]:
    answers = list(given)
    if not 0 < len(answers) <= len(mutations):
        raise TypeError(f"push gave {len(answers)} answers to {len(mutations)} mutations")
    for answer in answers:
        if isinstance(answer, Refusal):
            pack_refusal(answer)  # only to see that it can be
        elif answer is not None:
            raise TypeError(f"push gave a {type(answer).__name__}, not None or a Refusal")
    return answers


class Line:
    """Its methods raise only `Failure`."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote
        self._wait: Callable[[Pull], Awaitable[object]] | None = getattr(remote, "wait", None)
        self.can_wait = self._wait is not None

    async def push(self, mutations: Sequence[Mutation]) -> list[Refusal | None]:
        async def call() -> list[Refusal | None]:
            return check_answers(await self._remote.push(list(mutations)), mutations)

        return await _answer_to(call, [mutation.writer for mutation in mutations])

    async def pull(self, request: Pull) -> Page:
        async def call() -> Page:
            page = await self._remote.pull(request)
            if not isinstance(page, Page):
                raise TypeError(f"pull gave a {type(page).__name__}, and not a Page")
            return page

        return await _answer_to(call, list(request.writers))

    async def wait(self, request: Pull) -> None:
        async def call() -> None:
            assert self._wait is not None
            await self._wait(request)

        await _answer_to(call, [])


async def _answer_to(call: Callable[[], Coroutine[Any, Any, T]], writers: Sequence[str]) -> T:
    """In a task of its own, so that a remote's cancellations are never taken for ours. It may let
    one out, or swallow one, and a `TaskGroup` that fails leaves its task marked as cancelled."""
    async with meanwhile(call()) as task:
        await asyncio.wait([task])
        try:
            return task.result()
        except (Exception, asyncio.CancelledError) as error:
            raise Failure(error, writers) from None
