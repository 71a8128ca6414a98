"""The event loop and the process that a connection belongs to."""

import asyncio
from collections.abc import Coroutine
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

    def check(self) -> None:
        """Raise unless the caller may change things: in this process, and on this loop."""
        if self._forks is not None and self._forks.forked:
            raise self._forks.refusal()
        if self._loop is None or asyncio._get_running_loop() is not self._loop:
            self._called_from_elsewhere()

    def _called_from_elsewhere(self) -> None:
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

    def __init__(self) -> None:
        super().__init__(None, None)

    def _called_from_elsewhere(self) -> None:
        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.get_running_loop()
        else:
            super()._called_from_elsewhere()
