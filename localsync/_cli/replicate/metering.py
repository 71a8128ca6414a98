"""A remote that counts the rows that come through it, to show a load's progress."""

from collections.abc import Awaitable, Callable, Sequence

from localsync._cli.replicate.reporting import Reporter
from localsync._cli.terminal import counted
from localsync._replication.remote import Page, Pull, Remote
from localsync._values.mutations import Mutation, Refusal


class MeteredRemote:
    def __init__(
        self, remote: Remote, reporter: Reporter, before_pull: Callable[[], Awaitable[None]]
    ) -> None:
        self.is_used = False
        """It is not while another process leads."""
        self._before_pull = before_pull
        self._remote = remote
        self._reporter = reporter
        self.wait = getattr(remote, "wait", None)
        self._rows = 0
        """Of the pull that is under way."""
        self._is_long = False

    async def push(self, mutations: Sequence[Mutation]) -> Sequence[Refusal | None]:
        self.is_used = True
        return await self._remote.push(mutations)

    async def pull(self, request: Pull) -> Page:
        self.is_used = True
        await self._before_pull()
        page = await self._remote.pull(request)
        self._rows += sum(map(len, page.rows.values()))
        if page.more:
            self._is_long = True
            self._reporter.progress(self._rows)
            return page
        if self._is_long:  # its one commit takes a while too
            self._reporter.say(f"Received {counted(self._rows, 'row')}; storing them...")
        self._rows, self._is_long = 0, False
        return page
