"""One file that every process appends to, so that the order of its lines is the order in time.

| Event | By | Says |
| --- | --- | --- |
| ready | a till | it has connected, and is about to work |
| begin | a till | it is about to make a write, which is to have these `effects` |
| stored, failed | a till | how awaiting it ended; there is neither if the till was killed |
| withdrawing | a till | it is about to withdraw a write, whose mutation has this `alias` |
| confirmed | a till | how `confirm` ended: `refusal` is a code, or None |
| syncing, synced | a till | a call of `sync` began, and returned |
| saw | a till | a summary of what a reader was shown, and which of its rows were `pending` |
| backing up | a till | it is about to take a backup |
| listing, listed | a till | just before a restore: its unsent writes and its rejections |
| restored | the test | the machine's latest backup has replaced its file |
| answered | a gateway | the server's answer to one mutation, which may yet be lost on its way |
| pulled | a gateway | a page that was not the last, or that began a load |
| fault | the test | a fault has done its harm, and work has got through since |
| final | a till | its rows, rejections and unsent writes at the end |
| crash | anyone | an exception that should not be |

A write's `id` is a number that is also in the rows that it changes, where the audit finds it.
"""

import asyncio
import json
from contextlib import asynccontextmanager, suppress

PATIENCE = 120
"""Seconds after which a wait counts as a hang. A machine may back off for 30."""


@asynccontextmanager
async def patiently(what):
    try:
        async with asyncio.timeout(PATIENCE):
            yield
    except TimeoutError:
        raise AssertionError(f"wedged: waited {PATIENCE} s for {what}") from None


def id_of(mutation):
    """A bare write has no `meta`, and the only kind that tills make sets a label.

    A withdrawn one reaches a gateway with nothing of ours in it, and goes by its alias there.
    """
    if not mutation.patches:
        return mutation.id
    return mutation.meta["id"] if mutation.meta else mutation.patches[0].set["label"]


class Follower:
    """Reads the file as it grows, so that the test can wait for progress."""

    def __init__(self, path):
        self.events = []
        self._path = path
        self._position = 0
        self._ids_by_alias = {}

    def catch_up(self):
        with self._path.open("rb") as file:
            file.seek(self._position)
            whole_lines, newline, _ = file.read().rpartition(b"\n")
        self._position += len(whole_lines) + len(newline)
        for line in whole_lines.split(b"\n"):
            with suppress(json.JSONDecodeError):  # it is blank, or a kill cut it short
                self._take(json.loads(line))

    def _take(self, event):
        assert event["event"] != "crash", event["why"]
        if event["event"] == "withdrawing":
            self._ids_by_alias[event["alias"]] = event["id"]
        elif event["event"] == "answered":
            event["id"] = self._ids_by_alias.get(event["id"], event["id"])
        self.events.append(event)

    def now(self):
        self.catch_up()
        return len(self.events)

    async def next(self, *kinds, since=None, **facts):
        """The first event of one of these kinds with these facts, from `since` or from now on."""
        position = self.now() if since is None else since
        async with patiently(f"{kinds} with {facts}"):
            while True:
                end = self.now()
                for found in self.events[position:end]:
                    if found["event"] in kinds and facts.items() <= found.items():
                        return found
                position = end
                await asyncio.sleep(0.02)
