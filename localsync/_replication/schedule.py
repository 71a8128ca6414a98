"""When the leader pushes and pulls. No I/O, and no clock: times are passed in.

1. What is unsent is pushed at once, and a pull follows, since only a pull settles a write.
2. Pushes and pulls take turns, so a stream of writes cannot keep the news out.
3. Each backs off by itself, so a write that the server fails on does not stop the pulls.
4. When one works again after failing, the line is back, and the other is tried at once.
"""

import math
import random
from typing import Literal

from localsync._storage.replicated.summary import Condition

FIRST_DELAY = 0.1
LONGEST_DELAY = 30.0
LARGEST_BATCH = 1000

_ONLINE = Condition("online")
_jitter = random.SystemRandom()  # the program may seed `random`, alike on all its machines


def backoff(failures: int) -> float:
    """Seconds to wait after so many in a row. Machines that lost a server do not return as one."""
    longest = min(LONGEST_DELAY, FIRST_DELAY * 2.0 ** min(failures - 1, 32))
    return _jitter.uniform(longest / 2, longest)


class _Lane:
    """The pushes, or the pulls."""

    def __init__(self) -> None:
        self.due = -math.inf
        self.problem: Condition | None = None
        self._failures = 0

    def fail(self, now: float, problem: Condition) -> None:
        self._failures += 1
        self.problem = problem
        self.due = now + backoff(self._failures)

    def succeed(self) -> None:
        self._failures = 0
        self.problem = None

    def hurry(self) -> None:
        self.due = -math.inf


class Schedule:
    def __init__(self, poll: float, condition: Condition) -> None:
        """`poll` is infinite for a remote that says when to pull. The `condition` stands until a
        pull works, or anything fails."""
        self._poll = poll
        self._pushes = _Lane()
        self._pulls = _Lane()
        self._if_no_problem = condition
        self._pushed_last = False
        self.batch = LARGEST_BATCH
        """How many mutations to push at a time."""
        self._ceiling = LARGEST_BATCH
        """Below the size of a batch that failed, where one mutation then did not."""

    def next_step(self, now: float, *, has_unsent: bool) -> Literal["push", "pull"] | float:
        """What to do now, or else the time until which there is nothing."""
        push_due = self._pushes.due if has_unsent else math.inf
        may_push, may_pull = now >= push_due, now >= self._pulls.due
        if may_pull and (self._pushed_last or not may_push):
            return "pull"
        if may_push:
            return "push"
        return min(push_due, self._pulls.due)

    @property
    def condition(self) -> Condition:
        problems = [lane.problem for lane in (self._pushes, self._pulls) if lane.problem]
        if problems:
            return max(problems, key=lambda problem: problem.state == "blocked")
        return self._if_no_problem

    # What happened

    def asked(self) -> None:
        """Someone wants a round at once."""
        self._pushes.hurry()
        self._pulls.hurry()

    def news_may_wait(self) -> None:
        self._pulls.hurry()

    def pushed(self) -> None:
        self._pushes.succeed()
        self._pulls.hurry()
        self._pushed_last = True
        if self.batch == self._ceiling:
            self._ceiling = min(LARGEST_BATCH, self._ceiling + self._ceiling // 32 + 1)
        self.batch = min(self._ceiling, self.batch * 4)

    def push_failed(self, now: float, problem: Condition, size: int) -> None:
        """The next is of one mutation: this may have been too large, or have held a bad one."""
        self._pushes.fail(now, problem)
        self._pushed_last = True
        self.batch = 1
        self._ceiling = size // 2 if size > 1 else LARGEST_BATCH

    def pulled(self, now: float, *, more: bool) -> None:
        if self._pulls.problem is not None:
            self._pushes.hurry()
        self._pulls.succeed()
        self._pulls.due = now if more else now + self._poll
        self._if_no_problem = _ONLINE
        self._pushed_last = False

    def pull_failed(self, now: float, problem: Condition) -> None:
        self._pulls.fail(now, problem)
        self._pushed_last = False
