"""The event loop and the process that a connection belongs to."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any

from localsync._errors import WrongContextError
from localsync._platform.forks import ForkGuard


class Home:
    def __init__(self, loop: asyncio.AbstractEventLoop | None, forks: ForkGuard | None) -> None:
        """With no `forks` to watch, it may be used in a forked child."""
        self._loop = loop
        self._forks = forks
        self._tasks: set[asyncio.Task[None]] = set()  # the loop holds its tasks only weakly

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        assert self._loop is not None, "`check` comes first"
        return self._loop

    def is_here(self) -> bool:
        """Whether the caller is running on this loop."""
        return self._loop is not None and asyncio._get_running_loop() is self._loop

    @property
    def is_forked(self) -> bool:
        """Whether this is a child process, which may not use it."""
        return self._forks is not None and self._forks.forked

    def check_process(self) -> None:
        if self._forks is not None and self._forks.forked:
            raise self._forks.refusal()

    def check(self) -> asyncio.AbstractEventLoop:
        """Raise unless the caller may change things: in this process, and on the loop returned."""
        if self._forks is not None and self._forks.forked:
            raise self._forks.refusal()
        loop = self._loop
        if loop is None or asyncio._get_running_loop() is not loop:
            return self._called_from_elsewhere()
        return loop

    def _called_from_elsewhere(self) -> asyncio.AbstractEventLoop:
        raise WrongContextError(
            "this belongs to another thread or event loop; open a connection in each loop, "
            "or hand the work over with asyncio.run_coroutine_threadsafe"
        )

    def spawn(
        self, coroutine: Coroutine[Any, Any, None], context: Context | None = None
    ) -> asyncio.Task[None]:
        """Start a task, which runs no code until the caller has yielded to the loop.

        `loop.create_task` would not promise that: under an eager task factory it runs the coroutine
        at once, in the middle of whatever started it.
        """
        task = asyncio.Task(coroutine, loop=self.loop, context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task


class MovableHome(Home):
    """For a collection in memory, which may be made before any loop runs, and may outlive one."""

    def __init__(self, on_move: Callable[[], None] = lambda: None) -> None:
        """`on_move` is called on each new loop, for the work that the last one left undone."""
        super().__init__(None, None)
        self._on_move = on_move

    def _called_from_elsewhere(self) -> asyncio.AbstractEventLoop:
        if self._loop is not None and not self._loop.is_closed():
            return super()._called_from_elsewhere()
        self._loop = asyncio.get_running_loop()
        self._on_move()
        return self._loop
